/* What the whole step gains as one part of it gets faster. */
#ifndef DD_ANSWER_GAIN_H
#define DD_ANSWER_GAIN_H

#include "sim/simulate.h"

enum {
    DD_GAIN_POINTS = 9,
    DD_GAIN_MOST_CURVES = 7
};

/* The part's own speedup at each point. */
extern const double dd_gain_speedups[DD_GAIN_POINTS];

struct dd_gain_curve {
    char selection[40]; /* the part, as a rule's words select it: "on=gpu", "class=gemm" */
    double step_ns[DD_GAIN_POINTS];
};

struct dd_gains {
    struct dd_gain_curve curves[DD_GAIN_MOST_CURVES];
    int count;
};

/* A curve for each resource that has work, and for the kernel classes with the most. Every point
 * is a simulation. */
enum dd_status dd_gains_make(struct dd_gains *gains, const struct dd_graph *loop,
                             struct dd_error *err);

#endif
