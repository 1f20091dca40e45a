/* What collectives cost a step, and which rank the others wait for. */
#ifndef DD_ANSWER_COMMUNICATION_H
#define DD_ANSWER_COMMUNICATION_H

#include "sim/simulate.h"

/* Per step, as the mean over ranks. */
struct dd_traffic {
    double calls, transfer_ns, waiting_ns;
    /* Over the calls whose size is known, and for the bus their group's size too; else NAN. The
     * rates are nccl-tests' algbw and busbw. */
    double bytes, bytes_per_s, bus_bytes_per_s;
};

/* Per step. */
struct dd_rank_load {
    int32_t number;
    double work_ns[DD_RESOURCE_COUNT];
    double waiting_ns; /* in collectives, for other ranks */
    double delay_ns;   /* what the mean other rank waits in the collectives that it reaches last */
};

struct dd_communication {
    bool present; /* the step has collectives */
    bool whole;   /* peers are missing from the trace, so transfers may hold waiting */
    /* Time in collectives, waiting included, while the rank's GPU does nothing else, or does. */
    double exposed_ns, hidden_ns;
    struct dd_traffic traffic[DD_COLLECTIVE_COUNT];
    DD_ARRAY(struct dd_rank_load) ranks;
    int32_t straggler;      /* into `ranks`: the one most waited for; DD_NONE if none stands out */
    enum dd_resource cause; /* the work that it has most in excess; DD_RESOURCE_COUNT for none */
    double excess_ns;       /* of that work, over the median of the other ranks */
};

/* Clear `communication` whatever the status. */
enum dd_status dd_communication_make(struct dd_communication *communication,
                                     const struct dd_graph *loop,
                                     const struct dd_schedule *schedule, struct dd_error *err);
void dd_communication_clear(struct dd_communication *communication);

#endif
