/* The training step: load a batch, forward, backward, update. Host time between two phases counts
 * towards the one that it leads up to. */
#ifndef GENERATOR_STEP_H
#define GENERATOR_STEP_H

#include "script.h"

/* Every rank's script has the same actions, and differs only in durations. Sets `change_used` for
 * each of the options' changes that selected something. */
struct script step_script(const struct options *options, const struct model *model, int rank,
                          struct pool *pool, bool change_used[MAX_CHANGES]);

#endif
