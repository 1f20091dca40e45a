#include "sim/engine.h"

/* Tasks that may be simulated in all, so that a lead which grows slowly costs little. */
static const int64_t BUDGET = 20000000;

/* Whether some rank's host gained on the step in the latest repetition. */
static bool is_gaining(const struct dd_engine *engine, double period_ns)
{
    const struct dd_graph *loop = engine->plan.graph;
    for (int32_t lane = 0; lane < loop->lanes.count; lane++) {
        if (loop->lanes.at[lane].role != DD_LANE_MAIN ||
            engine->counted_at[lane] == engine->counted_at[lane + 1])
            continue;
        int32_t last = engine->counted[engine->counted_at[lane + 1] - 1];
        if ((double)(engine->end_ns[last] - engine->earlier_end_ns[last]) < 0.999 * period_ns)
            return true;
    }
    return false;
}

enum dd_status dd_simulate_full_lead(const struct dd_graph *loop, int64_t *start_ns,
                                     int64_t *end_ns, struct dd_error *err)
{
    struct dd_engine engine;
    DD_TRY(dd_engine_open(&engine, loop, err));
    double period_ns = dd_engine_settle(&engine) * loop->step_count;
    while ((int64_t)engine.repetition * loop->tasks.count < BUDGET &&
           is_gaining(&engine, period_ns))
        dd_engine_run(&engine);
    for (int32_t id = 0; id < loop->tasks.count; id++) {
        start_ns[id] = dd_engine_arrival_ns(&engine, id);
        end_ns[id] = engine.end_ns[id];
    }
    bool failed = engine.failed;
    dd_engine_close(&engine);
    return failed ? dd_fail_memory(err) : DD_OK;
}
