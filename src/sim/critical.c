/* The critical path of a steady state is a cycle. Following what held each task up, back from the
 * last one done, may first pass through work that only trails the cycle, such as the GPU's tail of
 * a host-bound step. That part sets no period, and is left out. */
#include "sim/engine.h"

#include <stdlib.h>

/* The link that a node waited for last; its `from` is DD_NONE if there is none. */
static inline struct dd_link binding_link(const struct dd_engine *engine, int32_t node)
{
    const struct dd_plan *plan = &engine->plan;
    struct dd_link best = {.from = DD_NONE};
    if (engine->priorities)
        best.from = dd_priorities_before(engine->priorities, node);
    if (best.from != DD_NONE)
        return best;
    if (plan->first_link[node + 1] - plan->first_link[node] == 1)
        return plan->links[plan->first_link[node]];
    int64_t best_ns = INT64_MIN;
    for (int32_t link = plan->first_link[node]; link < plan->first_link[node + 1]; link++) {
        int64_t allowed_ns = dd_engine_link_ns(engine, &plan->links[link]);
        if (allowed_ns > best_ns) {
            best = plan->links[link];
            best_ns = allowed_ns;
        }
    }
    return best;
}

/* Adds each task's time on the cycle through `entry`, times `weight`, unless `critical_ns` is NULL.
 * Returns the cycle's length. A lag belongs to the task that it delays. */
static double go_round(const struct dd_engine *engine, int32_t entry, double weight,
                       double *critical_ns)
{
    int32_t tasks = engine->plan.graph->tasks.count, node = entry, delayed = entry;
    double total_ns = 0;
    do {
        struct dd_link link = binding_link(engine, node);
        if (link.from == DD_NONE)
            break;
        double work_ns = link.kind == DD_LINK_LAUNCH
                             ? 0
                             : (double)(engine->end_ns[link.from] - engine->start_ns[link.from]);
        delayed = node < tasks ? node : delayed;
        total_ns += link.lag_ns + work_ns;
        if (critical_ns) {
            work_ns += DD_MIN(link.lag_ns, 0);
            critical_ns[delayed] += DD_MAX(link.lag_ns, 0) * weight;
            critical_ns[link.from < tasks ? link.from : delayed] += work_ns * weight;
        }
        node = link.from;
    } while (node != entry);
    return total_ns;
}

/* A task on the cycle that `node` leads back to. */
static int32_t find_cycle(const struct dd_engine *engine, int32_t node, int32_t *visitor,
                          int32_t visit)
{
    int32_t start = node;
    while (visitor[node] != visit || node >= engine->plan.graph->tasks.count) {
        visitor[node] = visit;
        node = binding_link(engine, node).from;
        if (node == DD_NONE)
            return start;
    }
    return node;
}

bool dd_engine_critical_path(const struct dd_engine *engine, double step_ns, double *critical_ns)
{
    int32_t ranks = engine->plan.graph->trace->ranks.count;
    int32_t *visitor = dd_allocate(engine->plan.node_count, sizeof *visitor);
    if (!visitor)
        return false;
    for (int32_t rank = 0; rank < ranks; rank++) {
        if (engine->last_done[rank] == DD_NONE)
            continue;
        int32_t entry = find_cycle(engine, engine->last_done[rank], visitor, rank + 1);
        double length_ns = go_round(engine, entry, 0, NULL);
        if (length_ns > 0)
            go_round(engine, entry, step_ns / ranks / length_ns, critical_ns);
        else
            critical_ns[entry] += step_ns / ranks;
    }
    free(visitor);
    return true;
}
