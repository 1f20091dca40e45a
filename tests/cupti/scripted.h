/* A libcupti whose records a test dictates. They have the newest layouts of the headers that it
 * is built with, and the real libcupti at $SCRIPTED_REAL_CUPTI steps through them and names the
 * calls. Each buffer holds its records in reverse.
 *
 * $SCRIPTED_VERSION overrides its version, and with $SCRIPTED_OWNED it has a subscriber already. */
#ifndef SCRIPTED_H
#define SCRIPTED_H

#include <cupti.h>
#include <stdbool.h>

/* Loads and starts the injected library, as the driver does. */
void scripted_initialise(void);

/* Gives the call's correlation. */
uint32_t scripted_call(bool is_driver, CUpti_CallbackId id, uint64_t start_ns, uint64_t end_ns);

/* Work on a stream, or a call's use of one. */
struct scripted_work {
    uint64_t start_ns, end_ns;
    uint32_t correlation, stream, graph;
};

void scripted_kernel(struct scripted_work work, const char *name);
void scripted_copy(struct scripted_work work, uint64_t bytes);
void scripted_memset(struct scripted_work work, uint64_t bytes);
void scripted_event_record(struct scripted_work call, uint32_t event);
void scripted_stream_wait(struct scripted_work call, uint32_t event);
void scripted_stream_sync(struct scripted_work call);
void scripted_drop(size_t count);

/* cudaLaunchKernel and its kernel, for a caller that has no structures. */
void scripted_launch(uint64_t call_ns, uint64_t start_ns, uint64_t end_ns);

/* The CPU time that the injected library's buffer callback has taken for each record. */
double scripted_callback_ns(void);

#endif
