/* The entry points of libdaydream-inject.so, which exports nothing else.
 *
 * CUDA and NVTX load it into the recorded process. Left alone, it traces from CUDA's
 * initialisation to the exit. It never makes a call that waits for the GPU. */
#ifndef DD_PROFILE_INJECT_INJECT_H
#define DD_PROFILE_INJECT_INJECT_H

#include <stdint.h>

#pragma GCC visibility push(default)

int InitializeInjection(void);
int InitializeInjectionNvtx2(const void *(*get_table)(uint32_t id));
int InitializeInjectionNvtxExtension(void *module);

/* For the PyTorch hooks, which know the steps. Leaves CUPTI alone until daydream_start. */
void daydream_hold(void);

/* Traces from now on, or from CUDA's initialisation. Nonzero if this call began it. */
int daydream_start(void);

/* Returns at once. Tracing goes on for `linger_ms`, so that the GPU can work off its backlog. */
void daydream_stop(int linger_ms);

/* After daydream_stop, returns when the spool is complete. */
void daydream_wait(void);

#pragma GCC visibility pop

#endif
