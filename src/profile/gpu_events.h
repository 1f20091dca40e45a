/* What the injected library recorded, joined up: launches to their work, waits to their events,
 * and NCCL's sizes to its kernels. */
#ifndef DD_PROFILE_GPU_EVENTS_H
#define DD_PROFILE_GPU_EVENTS_H

#include "profile/events.h"
#include "profile/recording.h"

struct dd_gpu_events;

/* Borrows `recording`. NULL when memory runs out. O(n log n). */
struct dd_gpu_events *dd_gpu_events_new(const struct dd_recording *recording);
void dd_gpu_events_free(struct dd_gpu_events *gpu);

/* The host time up to which nothing was lost by a cut-off; INT64_MAX if there was none. */
int64_t dd_gpu_events_horizon_ns(const struct dd_gpu_events *gpu);

/* Writes the window's calls, their work, and the earlier work that was still running. */
void dd_gpu_events_write(const struct dd_gpu_events *gpu, struct dd_events *events,
                         struct dd_recording_summary *summary);

#endif
