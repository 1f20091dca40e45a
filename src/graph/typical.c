/* What this trace's launches and queues are usually like. */
#include "graph/builder.h"

#include <stdlib.h>

enum {
    /* ROCm has been seen with 1,839 operations pending and no launch blocked. */
    ROCM_QUEUE = 16384
};

/* Fills `depth`, and returns the greatest. A graph launch counts once. */
static int32_t measure_depths(struct dd_builder *builder)
{
    const struct dd_trace *trace = builder->trace;
    const struct dd_gpu_operation *operations = trace->operations.at;
    int32_t oldest = 0, pending = 0, deepest = 0;
    for (int32_t i = 0; i < trace->operations.count; i++) {
        int32_t call = operations[i].call;
        if (operations[oldest].lane != operations[i].lane) {
            oldest = i;
            pending = 0;
        }
        for (; call != DD_NONE && oldest < i &&
               operations[oldest].end_ns <= trace->calls.at[call].start_ns;
             oldest++)
            pending -= operations[oldest].correlation != operations[oldest + 1].correlation;
        builder->depth[i] = (uint16_t)DD_MIN(DD_MAX(pending, 0), UINT16_MAX);
        if (call != DD_NONE)
            deepest = DD_MAX(deepest, pending);
        pending += i + 1 == trace->operations.count ||
                   operations[i].correlation != operations[i + 1].correlation;
    }
    return deepest;
}

enum sample {
    LAUNCH,
    LATENCY,
    GAP
};

/* Negative where an operation says nothing about `what`. */
static int64_t sample(const struct dd_builder *builder, int32_t index, enum sample what)
{
    const struct dd_gpu_operation *operation = &builder->trace->operations.at[index];
    if (operation->call == DD_NONE || operation->kind != DD_GPU_KERNEL)
        return -1;
    const struct dd_call *call = &builder->trace->calls.at[operation->call];
    if (what == LAUNCH)
        return call->kind == DD_CALL_LAUNCH && builder->depth[index] < 1000
                   ? call->end_ns - call->start_ns
                   : -1;
    bool follows = index > 0 && operation[-1].lane == operation->lane;
    if (what == LATENCY)
        return !follows || operation[-1].end_ns <= call->start_ns
                   ? operation->start_ns - call->start_ns
                   : -1;
    return follows && call->end_ns + DD_LATE_NS < operation[-1].end_ns
               ? DD_MAX(operation->start_ns - operation[-1].end_ns, 0)
               : -1;
}

/* Leaves `typical_ns` alone when there is nothing to go by. */
static void take_median(const struct dd_builder *builder, int64_t *samples, enum sample what,
                        int32_t *typical_ns)
{
    int32_t count = 0;
    for (int32_t i = 0; i < builder->trace->operations.count; i++) {
        samples[count] = sample(builder, i, what);
        count += samples[count] >= 0 && samples[count] <= DD_LONGEST_LAG_NS;
    }
    if (count)
        *typical_ns = (int32_t)dd_quantile(samples, count, 0.5);
}

bool dd_builder_measure(struct dd_builder *builder)
{
    struct dd_graph *graph = builder->graph;
    int32_t deepest = measure_depths(builder);
    graph->queue_depth =
        DD_MAX(builder->trace->device.rocm ? ROCM_QUEUE : graph->queue_depth, deepest);
    int64_t *samples = dd_allocate(builder->trace->operations.count, sizeof *samples);
    if (!samples)
        return false;
    take_median(builder, samples, LAUNCH, &graph->launch_ns);
    take_median(builder, samples, LATENCY, &graph->latency_ns);
    take_median(builder, samples, GAP, &graph->gap_ns);
    free(samples);
    return true;
}
