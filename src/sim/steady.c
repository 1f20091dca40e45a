/* Step time and GPU busy time of a run. */
#include "sim/engine.h"

#include <math.h>
#include <stdlib.h>

enum {
    MOST_REPETITIONS = 32
};

/* The mean over ranks of when the latest repetition was done. */
static double done_ns(struct dd_engine *engine)
{
    const struct dd_graph *graph = engine->plan.graph;
    int32_t ranks = graph->trace->ranks.count;
    for (int32_t rank = 0; rank < ranks; rank++)
        engine->last_done[rank] = DD_NONE;
    for (int32_t lane = 0; lane < graph->lanes.count; lane++) {
        int32_t *last = &engine->last_done[graph->lanes.at[lane].rank];
        int32_t first = engine->counted_at[lane], end = engine->counted_at[lane + 1];
        if (!graph->lanes.at[lane].by_priority)
            first = DD_MAX(first, end - 1);
        for (int32_t i = first; i < end; i++)
            if (*last == DD_NONE || engine->end_ns[engine->counted[i]] > engine->end_ns[*last])
                *last = engine->counted[i];
    }
    double sum_ns = 0;
    for (int32_t rank = 0; rank < ranks; rank++)
        if (engine->last_done[rank] != DD_NONE)
            sum_ns += (double)engine->end_ns[engine->last_done[rank]];
    return sum_ns / ranks;
}

double dd_engine_settle(struct dd_engine *engine)
{
    double done[MOST_REPETITIONS];
    int32_t steps = engine->plan.graph->step_count;
    engine->repetition = 0;
    for (int i = 0; i < MOST_REPETITIONS; i++) {
        dd_engine_run(engine);
        done[i] = done_ns(engine);
        if (i >= 2 &&
            fabs(done[i] - 2 * done[i - 1] + done[i - 2]) <= 1e-6 * (done[i] - done[i - 1]))
            return (done[i] - done[i - 1]) / steps;
    }
    /* The period alternates. Twelve repetitions are whole cycles of 2, 3, 4 or 6. */
    return (done[MOST_REPETITIONS - 1] - done[MOST_REPETITIONS - 13]) / 12 / steps;
}

struct span {
    int64_t start_ns, end_ns;
};

/* Merges two lists of spans that are sorted by start, joining those that touch. */
static int32_t unite(const struct span *a, int32_t a_count, const struct span *b, int32_t b_count,
                     struct span *both)
{
    int32_t count = 0;
    for (int32_t i = 0, j = 0; i < a_count || j < b_count;) {
        struct span next =
            j == b_count || (i < a_count && a[i].start_ns <= b[j].start_ns) ? a[i++] : b[j++];
        if (count && next.start_ns <= both[count - 1].end_ns)
            both[count - 1].end_ns = DD_MAX(both[count - 1].end_ns, next.end_ns);
        else
            both[count++] = next;
    }
    return count;
}

static int compare_spans(const void *left, const void *right)
{
    const struct span *a = left, *b = right;
    return (a->start_ns > b->start_ns) - (a->start_ns < b->start_ns);
}

static int32_t lane_spans(const struct dd_engine *engine, int32_t lane, int32_t first_step,
                          int32_t last_step, struct span *spans)
{
    const struct dd_graph *graph = engine->plan.graph;
    int32_t count = 0;
    for (int32_t i = engine->counted_at[lane]; i < engine->counted_at[lane + 1]; i++) {
        int32_t id = engine->counted[i];
        if (graph->loops ||
            (graph->tasks.at[id].step >= first_step && graph->tasks.at[id].step <= last_step))
            spans[count++] = (struct span){dd_engine_arrival_ns(engine, id), engine->end_ns[id]};
    }
    if (graph->lanes.at[lane].by_priority)
        qsort(spans, (size_t)count, sizeof *spans, compare_spans);
    return count;
}

double dd_engine_busy_ns(struct dd_engine *engine, int32_t first, int32_t last)
{
    const struct dd_graph *graph = engine->plan.graph;
    size_t most = 1;
    for (int32_t lane = 0; lane < graph->lanes.count; lane++)
        if (graph->lanes.at[lane].role == DD_LANE_STREAM)
            most += (size_t)(engine->counted_at[lane + 1] - engine->counted_at[lane]);
    struct span *room = calloc(3 * most, sizeof *room);
    if (!room) {
        engine->failed = true;
        return 0;
    }
    struct span *own = room, *so_far = room + most, *both = room + 2 * most;
    double busy_ns = 0;
    for (int32_t rank = 0; rank < graph->trace->ranks.count; rank++) {
        int32_t count = 0;
        for (int32_t lane = 0; lane < graph->lanes.count; lane++) {
            if (graph->lanes.at[lane].rank != rank || graph->lanes.at[lane].role != DD_LANE_STREAM)
                continue;
            count = unite(so_far, count, own, lane_spans(engine, lane, first, last, own), both);
            struct span *merged = both;
            both = so_far;
            so_far = merged;
        }
        for (int32_t i = 0; i < count; i++)
            busy_ns += (double)(so_far[i].end_ns - so_far[i].start_ns);
    }
    free(room);
    return busy_ns / (last - first + 1) / graph->trace->ranks.count;
}
