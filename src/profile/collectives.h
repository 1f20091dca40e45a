/* Gives NCCL's kernels the sizes that its NVTX ranges carried. */
#ifndef DD_PROFILE_COLLECTIVES_H
#define DD_PROFILE_COLLECTIVES_H

#include "profile/spool.h"

#include <stdio.h>

/* What one kernel moves. Zeroed is unknown. */
struct dd_collective {
    const char *name; /* static, as PyTorch spells it */
    uint64_t input_bytes, output_bytes, communicator;
    uint64_t group_size; /* 0 if unknown */
};

struct dd_collectives;

/* NULL when memory runs out. */
struct dd_collectives *dd_collectives_new(const struct dd_spool *spool);
void dd_collectives_free(struct dd_collectives *collectives);

/* What the kernel launched at `launch_ns` does: the call that it is launched in, or at the end of
 * a group, all calls on one communicator since the last launch. Ask in each thread's order. */
struct dd_collective dd_collectives_take(struct dd_collectives *collectives, int64_t thread,
                                         int64_t launch_ns);

/* Writes more members of a kernel's "args", or nothing for an unknown collective. */
void dd_collective_write(const struct dd_collective *collective, FILE *file);

#endif
