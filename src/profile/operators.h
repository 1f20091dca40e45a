/* The operators, ranges and allocations that PyTorch's own profiler saved. */
#ifndef DD_PROFILE_OPERATORS_H
#define DD_PROFILE_OPERATORS_H

#include "profile/events.h"
#include "profile/recording.h"

/* Copies the window's events with all their arguments, and none of the file's metadata. Nothing
 * is taken from a file that was cut off, because its events are not in order of time.
 * `start_bytes` is what tensors held when the window opened. False when memory runs out. */
bool dd_operators_write(const struct dd_recording *recording, int64_t start_bytes,
                        struct dd_events *events, struct dd_recording_summary *summary);

#endif
