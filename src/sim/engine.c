#include "sim/engine.h"

#include <stdlib.h>

/* Far enough back that a link from before the first repetition never binds. */
#define LONG_AGO_NS (INT64_MIN / 4)

static bool mark_roles(struct dd_engine *engine)
{
    const struct dd_graph *graph = engine->plan.graph;
    bool contended = false;
    for (int32_t i = 0; i < graph->collectives.count; i++)
        contended |= graph->collectives.at[i].slowdown > 1;
    if (!contended)
        return true;
    engine->role = dd_allocate(engine->plan.node_count, sizeof *engine->role);
    engine->contentions = dd_allocate(graph->trace->ranks.count, sizeof *engine->contentions);
    engine->contention_at = dd_allocate(graph->lanes.count, sizeof *engine->contention_at);
    if (!engine->role || !engine->contentions || !engine->contention_at)
        return false;
    for (int32_t id = 0; id < graph->tasks.count; id++) {
        const struct dd_task *task = &graph->tasks.at[id];
        if (task->collective != DD_NONE && graph->collectives.at[task->collective].slowdown > 1)
            engine->role[id] = DD_NODE_SLOWS;
        else if (task->kind == DD_TASK_KERNEL && task->class_ != DD_CLASS_COMMUNICATION)
            engine->role[id] = DD_NODE_SLOWED;
    }
    return true;
}

/* A step is done when its GPU work and the training loop's own thread are. */
static bool counts(const struct dd_graph *graph, const struct dd_task *task)
{
    return dd_task_on_gpu(task) || graph->lanes.at[task->lane].role == DD_LANE_MAIN;
}

static void list_counted(struct dd_engine *engine)
{
    const struct dd_graph *graph = engine->plan.graph;
    const struct dd_task *tasks = graph->tasks.at;
    int32_t *at = engine->counted_at;
    for (int32_t id = 0; id < graph->tasks.count; id++) {
        engine->duration_ns[id] = tasks[id].duration_ns;
        at[tasks[id].lane + 2] += counts(graph, &tasks[id]);
    }
    for (int32_t lane = 0; lane < graph->lanes.count; lane++)
        at[lane + 2] += at[lane + 1];
    for (int32_t id = graph->first_task; id != DD_NONE; id = tasks[id].next)
        if (counts(graph, &tasks[id]))
            engine->counted[at[tasks[id].lane + 1]++] = id;
}

enum dd_status dd_engine_open(struct dd_engine *engine, const struct dd_graph *graph,
                              struct dd_error *err)
{
    *engine = (struct dd_engine){0};
    DD_TRY(dd_plan_make(graph, &engine->plan, err));
    int64_t nodes = engine->plan.node_count;
    bool by_priority = false;
    for (int32_t lane = 0; lane < graph->lanes.count; lane++)
        by_priority |= graph->lanes.at[lane].by_priority;
    engine->duration_ns = dd_allocate(nodes, sizeof(int64_t));
    engine->start_ns = dd_allocate(nodes, sizeof(int64_t));
    engine->end_ns = dd_allocate(nodes, sizeof(int64_t));
    engine->earlier_end_ns = dd_allocate(graph->loops ? nodes : 0, sizeof(int64_t));
    engine->counted = dd_allocate(graph->tasks.count, sizeof(int32_t));
    engine->counted_at = dd_allocate(graph->lanes.count + 2, sizeof(int32_t));
    engine->last_done = dd_allocate(graph->trace->ranks.count, sizeof(int32_t));
    engine->priorities = by_priority ? dd_priorities_new(&engine->plan) : NULL;
    if (!engine->duration_ns || !engine->start_ns || !engine->end_ns || !engine->earlier_end_ns ||
        !engine->counted || !engine->counted_at || !engine->last_done ||
        (by_priority && !engine->priorities) || !mark_roles(engine)) {
        dd_engine_close(engine);
        return dd_fail_memory(err);
    }
    list_counted(engine);
    return DD_OK;
}

void dd_engine_close(struct dd_engine *engine)
{
    for (int32_t rank = 0; engine->contentions && rank < engine->plan.graph->trace->ranks.count;
         rank++)
        free(engine->contentions[rank].list.at);
    dd_priorities_free(engine->priorities);
    dd_plan_clear(&engine->plan);
    free(engine->duration_ns);
    free(engine->start_ns);
    free(engine->end_ns);
    free(engine->earlier_end_ns);
    free(engine->role);
    free(engine->contentions);
    free(engine->contention_at);
    free(engine->counted);
    free(engine->counted_at);
    free(engine->last_done);
    *engine = (struct dd_engine){0};
}

/* When `work_ns` of compute ends, given the transfers that were launched before it. */
static int64_t end_under_contention(const struct dd_contentions *all, int32_t *first,
                                    int64_t now_ns, int64_t work_ns)
{
    while (*first < all->list.count && all->list.at[*first].end_ns <= now_ns)
        ++*first;
    for (int32_t i = *first; i < all->list.count && all->list.at[i].start_ns < now_ns + work_ns;
         i++) {
        const struct dd_contention *transfer = &all->list.at[i];
        if (transfer->start_ns > now_ns) {
            work_ns -= transfer->start_ns - now_ns;
            now_ns = transfer->start_ns;
        }
        double possible_ns = (double)DD_MAX(transfer->end_ns - now_ns, 0) / transfer->slowdown;
        if ((double)work_ns <= possible_ns)
            return now_ns + (int64_t)((double)work_ns * transfer->slowdown);
        work_ns -= (int64_t)possible_ns;
        now_ns = DD_MAX(now_ns, transfer->end_ns);
    }
    return now_ns + work_ns;
}

static void contend(struct dd_engine *engine, int32_t node)
{
    const struct dd_graph *graph = engine->plan.graph;
    const struct dd_task *task = &graph->tasks.at[node];
    struct dd_contentions *all = &engine->contentions[dd_task_rank(graph, task)];
    if (engine->role[node] == DD_NODE_SLOWED) {
        engine->end_ns[node] =
            end_under_contention(all, &engine->contention_at[task->lane], engine->start_ns[node],
                                 engine->duration_ns[node]);
        return;
    }
    struct dd_contention transfer = {engine->start_ns[node], engine->end_ns[node],
                                     graph->collectives.at[task->collective].slowdown};
    engine->failed |= !dd_array_push(all->list, transfer);
}

static inline int64_t allowed_ns(const struct dd_engine *engine, int32_t node)
{
    const struct dd_plan *plan = &engine->plan;
    int64_t time_ns = LONG_AGO_NS;
    for (int32_t link = plan->first_link[node]; link < plan->first_link[node + 1]; link++) {
        int64_t link_ns = dd_engine_link_ns(engine, &plan->links[link]);
        time_ns = DD_MAX(time_ns, link_ns);
    }
    return time_ns;
}

/* For a node that nothing holds, as the first on its lane. An arrival stands for its task. */
static int64_t lane_ready_ns(const struct dd_engine *engine, int32_t node)
{
    const struct dd_graph *graph = engine->plan.graph;
    for (int32_t id = 0; node >= graph->tasks.count && id < graph->tasks.count; id++)
        node = engine->plan.arrival[id] == node ? id : node;
    return node < graph->tasks.count ? graph->lanes.at[graph->tasks.at[node].lane].ready_ns : 0;
}

static inline void place(const struct dd_engine *engine, int32_t node, int64_t start_ns)
{
    engine->start_ns[node] = start_ns;
    /* Saturates, so that absurd edits cannot overflow. */
    engine->end_ns[node] = DD_MIN(start_ns + engine->duration_ns[node], INT64_MAX / 4);
}

int64_t dd_engine_ready_ns(const struct dd_engine *engine, int32_t node)
{
    int64_t time_ns = allowed_ns(engine, node);
    return time_ns > LONG_AGO_NS / 2 ? time_ns : lane_ready_ns(engine, node);
}

void dd_engine_start(struct dd_engine *engine, int32_t node, int64_t start_ns)
{
    place(engine, node, start_ns);
    if (engine->role && engine->role[node] != DD_NODE_PLAIN)
        contend(engine, node);
}

static void start_afresh(struct dd_engine *engine)
{
    const struct dd_graph *graph = engine->plan.graph;
    for (int32_t node = 0; graph->loops && node < engine->plan.node_count; node++)
        engine->end_ns[node] = LONG_AGO_NS;
    for (int32_t lane = 0; engine->role && lane < graph->lanes.count; lane++) {
        engine->contention_at[lane] = 0;
        engine->contentions[graph->lanes.at[lane].rank].list.count = 0;
    }
}

/* Nearly all of a sweep's time. The copy is one that no store can change, so its pointers stay in
 * registers. */
static void run_in_order(struct dd_engine *engine)
{
    const struct dd_engine fixed = *engine;
    for (int32_t i = 0; i < fixed.plan.node_count; i++) {
        int32_t node = fixed.plan.order[i];
        int64_t start_ns = allowed_ns(&fixed, node);
        place(&fixed, node, start_ns > LONG_AGO_NS / 2 ? start_ns : lane_ready_ns(engine, node));
        if (fixed.role && fixed.role[node] != DD_NODE_PLAIN)
            contend(engine, node);
    }
}

void dd_engine_run(struct dd_engine *engine)
{
    if (!engine->repetition)
        start_afresh(engine);
    if (engine->plan.graph->loops) {
        int64_t *earlier_ns = engine->end_ns;
        engine->end_ns = engine->earlier_end_ns;
        engine->earlier_end_ns = earlier_ns;
    }
    if (engine->priorities) {
        dd_priorities_run(engine);
    } else {
        run_in_order(engine);
    }
    engine->repetition++;
}
