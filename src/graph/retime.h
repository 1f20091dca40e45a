/* Gives a GPU task the time that it would take with other work, or on another GPU. */
#ifndef DD_GRAPH_RETIME_H
#define DD_GRAPH_RETIME_H

#include "graph/work.h"

struct dd_change {
    double samples;              /* its work is for this many times as many; 1 for the same */
    enum dd_precision precision; /* DD_PRECISION_UNKNOWN for the same */
    const struct dd_gpu *gpu;    /* the graph's own for the same */
    dd_name name;                /* of another kernel that does the work; 0 for the same */
};

/* Updates the task's duration, size, precision, name, FLOPs and bytes. `gpu` is the graph's.
 * Host work and communication are left alone. */
void dd_task_retime(const struct dd_graph *graph, const struct dd_gpu *gpu, struct dd_task *task,
                    const struct dd_change *change);

#endif
