/* Work shared among threads. The calling thread is always one of them, so where others cannot
 * start, the work is only slower. */
#ifndef DD_BASE_PARALLEL_H
#define DD_BASE_PARALLEL_H

#include <stdbool.h>
#include <stdint.h>

enum {
    DD_MOST_THREADS = 1024
};

/* Those that this process may run on. */
int32_t dd_usable_cores(void);

/* Runs `work` once on each of up to `threads` threads, and waits for all. */
void dd_run_together(int32_t threads, void (*work)(void *context, bool is_caller), void *context);

/* Calls `body` for each index below `count`, in any order, on up to `most_threads` cores. */
void dd_for_each(int32_t count, int32_t most_threads, void (*body)(void *context, int32_t index),
                 void *context);

#endif
