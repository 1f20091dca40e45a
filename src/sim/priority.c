/* Lanes that run their highest ready task first. Everything else runs as far as it can before
 * such a lane chooses. Whatever is still blocked then waits for a task that is yet to be chosen,
 * so it cannot be ready before the earliest choice, which is therefore safe to make. */
#include "sim/engine.h"

#include <stdlib.h>

struct dd_priorities {
    int32_t *first_follower, *followers; /* by node, as a plan's links are */
    int32_t *blockers;                   /* by node: links not yet timed */
    int32_t *runnable;                   /* a queue of nodes */
    int32_t *offered, offered_count;     /* ready tasks of lanes that choose */
    int32_t *before;                     /* by task */
    int32_t *latest;                     /* by lane */
    int64_t *free_ns;                    /* by lane */
};

void dd_priorities_free(struct dd_priorities *priorities)
{
    if (!priorities)
        return;
    free(priorities->first_follower);
    free(priorities->free_ns);
    free(priorities);
}

struct dd_priorities *dd_priorities_new(const struct dd_plan *plan)
{
    int64_t nodes = plan->node_count, links = plan->first_link[nodes],
            lanes = plan->graph->lanes.count;
    struct dd_priorities *p = calloc(1, sizeof *p);
    if (!p)
        return NULL;
    p->first_follower = dd_allocate(5 * nodes + 2 + links + lanes, sizeof(int32_t));
    p->free_ns = dd_allocate(lanes, sizeof *p->free_ns);
    if (!p->first_follower || !p->free_ns) {
        dd_priorities_free(p);
        return NULL;
    }
    p->blockers = p->first_follower + nodes + 2;
    p->runnable = p->blockers + nodes;
    p->offered = p->runnable + nodes;
    p->before = p->offered + nodes;
    p->followers = p->before + nodes;
    p->latest = p->followers + links;
    for (int32_t link = 0; link < links; link++)
        p->first_follower[plan->links[link].from + 2] += !plan->links[link].wraps;
    for (int32_t node = 0; node < nodes; node++)
        p->first_follower[node + 2] += p->first_follower[node + 1];
    for (int32_t node = 0; node < nodes; node++)
        for (int32_t link = plan->first_link[node]; link < plan->first_link[node + 1]; link++)
            if (!plan->links[link].wraps)
                p->followers[p->first_follower[plan->links[link].from + 1]++] = node;
    return p;
}

int32_t dd_priorities_before(const struct dd_priorities *priorities, int32_t task)
{
    return priorities->before[task];
}

/* Takes the task that can start earliest off the offer; of those that tie, the highest. While a
 * task is on offer, its start holds the time at which it became ready. */
static int32_t choose(struct dd_engine *engine)
{
    struct dd_priorities *p = engine->priorities;
    const struct dd_task *tasks = engine->plan.graph->tasks.at;
    int32_t best = 0;
    int64_t best_ns = INT64_MAX;
    for (int32_t i = 0; i < p->offered_count; i++) {
        int32_t id = p->offered[i], rival = p->offered[best];
        int64_t start_ns = DD_MAX(engine->start_ns[id], p->free_ns[tasks[id].lane]);
        bool higher = tasks[id].priority > tasks[rival].priority ||
                      (tasks[id].priority == tasks[rival].priority && id < rival);
        if (start_ns < best_ns || (start_ns == best_ns && higher)) {
            best = i;
            best_ns = start_ns;
        }
    }
    int32_t id = p->offered[best], lane = tasks[id].lane;
    p->offered[best] = p->offered[--p->offered_count];
    p->before[id] = best_ns > engine->start_ns[id] ? p->latest[lane] : DD_NONE;
    dd_engine_start(engine, id, best_ns);
    p->latest[lane] = id;
    p->free_ns[lane] = engine->end_ns[id];
    return id;
}

void dd_priorities_run(struct dd_engine *engine)
{
    const struct dd_plan *plan = &engine->plan;
    const struct dd_graph *graph = plan->graph;
    struct dd_priorities *p = engine->priorities;
    int32_t head = 0, tail = 0;
    for (int32_t lane = 0; !engine->repetition && lane < graph->lanes.count; lane++) {
        p->free_ns[lane] = 0;
        p->latest[lane] = DD_NONE;
    }
    for (int32_t node = 0; node < plan->node_count; node++) {
        p->before[node] = DD_NONE;
        p->blockers[node] = 0;
        for (int32_t link = plan->first_link[node]; link < plan->first_link[node + 1]; link++)
            p->blockers[node] += !plan->links[link].wraps;
        if (!p->blockers[node])
            p->runnable[tail++] = node;
    }
    while (head < tail || p->offered_count) {
        int32_t node;
        if (head < tail) {
            node = p->runnable[head++];
            engine->start_ns[node] = dd_engine_ready_ns(engine, node);
            if (node < graph->tasks.count &&
                graph->lanes.at[graph->tasks.at[node].lane].by_priority) {
                p->offered[p->offered_count++] = node;
                continue;
            }
            dd_engine_start(engine, node, engine->start_ns[node]);
        } else {
            node = choose(engine);
        }
        for (int32_t i = p->first_follower[node]; i < p->first_follower[node + 1]; i++)
            if (!--p->blockers[p->followers[i]])
                p->runnable[tail++] = p->followers[i];
    }
}
