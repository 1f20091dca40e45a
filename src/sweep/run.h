/* Runs a sweep's scenarios on several threads. */
#ifndef DD_SWEEP_RUN_H
#define DD_SWEEP_RUN_H

#include "answer/study.h"
#include "sweep/request.h"

struct dd_run_options {
    int32_t first_row, end_row; /* the part of the request's rows to run */
    int32_t threads;            /* 0 for one on each core that this process may use */
    struct dd_step_options steps;
    enum dd_status (*load)(struct dd_study *study, const char *path,
                           const struct dd_step_options *steps, struct dd_error *err);
    const struct dd_progress *progress; /* in rows, on the calling thread; may be NULL */
};

/* Adds the rows to `sweep`, and the traces that they need. One trace is in memory at a time. A
 * scenario that fails, or one of several traces, leaves rows with the error. */
enum dd_status dd_sweep_run(struct dd_sweep *sweep, const struct dd_request *request,
                            const struct dd_run_options *options, struct dd_error *err);

#endif
