/* The baseline file: what a later trace is compared with. */
#ifndef DD_SWEEP_BASELINE_H
#define DD_SWEEP_BASELINE_H

#include "answer/sweep.h"
#include "sweep/document.h"

/* Fails for a sweep with a trace that could not be read. */
enum dd_status dd_baseline_write(FILE *out, const struct dd_sweep *sweep, struct dd_error *err);

/* Fills the empty `baseline` with traces. Clear it whatever the status. */
enum dd_status dd_baseline_read(struct dd_sweep *baseline, const char *path, struct dd_error *err);

/* The list of traces, which shards hold too. */
void dd_json_trace_records(struct dd_json object, const char *key, const struct dd_sweep *sweep);
enum dd_status dd_baseline_add_traces(struct dd_sweep *baseline, const struct dd_document *document,
                                      const cJSON *list, struct dd_error *err);

#endif
