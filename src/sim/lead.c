#include "sim/engine.h"

enum {
    MOST_REPETITIONS = 64
};

/* What a host lane gained on the step in the latest repetition; 0 if next to nothing. */
static double gain_ns(const struct dd_engine *engine, int32_t lane, double period_ns)
{
    if (engine->plan.graph->lanes.at[lane].role != DD_LANE_MAIN ||
        engine->counted_at[lane] == engine->counted_at[lane + 1])
        return 0;
    int32_t last = engine->counted[engine->counted_at[lane + 1] - 1];
    double gained_ns = period_ns - (double)(engine->end_ns[last] - engine->earlier_end_ns[last]);
    return gained_ns > period_ns / 1000 ? gained_ns : 0;
}

static bool is_gaining(const struct dd_engine *engine, double period_ns)
{
    for (int32_t lane = 0; lane < engine->plan.graph->lanes.count; lane++)
        if (gain_ns(engine, lane, period_ns) > 0)
            return true;
    return false;
}

enum dd_status dd_simulate_full_lead(const struct dd_graph *loop, int64_t *start_ns,
                                     int64_t *end_ns, struct dd_error *err)
{
    struct dd_engine engine;
    DD_TRY(dd_engine_open(&engine, loop, err));
    double period_ns = dd_engine_settle(&engine) * loop->step_count;
    while (engine.repetition < MOST_REPETITIONS && is_gaining(&engine, period_ns))
        dd_engine_run(&engine);
    for (int32_t id = 0; id < loop->tasks.count; id++) {
        /* A loop too short to fill the launch queue never holds its host back. The wait that a
         * longer run would bring is shared among the steps. */
        const struct dd_task *task = &loop->tasks.at[id];
        int64_t wait_ns =
            (int64_t)(gain_ns(&engine, task->lane, period_ns) * task->step / loop->step_count);
        start_ns[id] = dd_engine_arrival_ns(&engine, id) + wait_ns;
        end_ns[id] = engine.end_ns[id] + wait_ns;
    }
    bool failed = engine.failed;
    dd_engine_close(&engine);
    return failed ? dd_fail_memory(err) : DD_OK;
}
