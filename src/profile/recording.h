/* Turns what one process recorded into a trace. docs/recording.md describes the result. */
#ifndef DD_PROFILE_RECORDING_H
#define DD_PROFILE_RECORDING_H

#include "base/error.h"
#include "base/notes.h"
#include "profile/spool.h"

#include <stdio.h>

struct dd_recording {
    struct dd_spool spool; /* the records of both files */
    const char *operators; /* the trace that PyTorch's profiler saved, or NULL */
    size_t operators_size; /* without the NUL that must follow it */
    bool gpu_cut_off;      /* the injected library did not finish, so it lacks its last records */
};

struct dd_recording_summary {
    int32_t steps;
    int64_t step_ns, unprofiled_step_ns; /* 0 if unknown */
    int64_t operators, gpu_operations, dropped_records;
    struct dd_notes notes; /* for the caller to release */
};

/* Whether there is anything to write: a whole step, or a run that was recorded from its start. */
bool dd_recording_is_usable(const struct dd_recording *recording);

/* How many steps the process finished, recorded or not. */
int64_t dd_recording_steps_seen(const struct dd_recording *recording);

/* Adds what the process had to tell the user. */
void dd_recording_add_notes(const struct dd_recording *recording, struct dd_notes *notes);

/* Writes the whole steps, or with no steps everything. Write errors stay on `file`. */
enum dd_status dd_recording_write(const struct dd_recording *recording, FILE *file,
                                  struct dd_recording_summary *summary, struct dd_error *err);

#endif
