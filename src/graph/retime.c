#include "graph/retime.h"

#include "graph/edit.h"

#include <math.h>

static double kernel_ns(const struct dd_graph *graph, const struct dd_gpu *gpu,
                        struct dd_task *task, const struct dd_change *change)
{
    struct dd_work before;
    struct dd_measured kernel;
    dd_task_work(graph, gpu, task, &before, &kernel);
    struct dd_work after = before;
    dd_work_grow(&after, change->samples);
    if (change->precision)
        after.precision = change->precision;
    if (change->name)
        after.family = dd_family_of(dd_graph_hardware(graph), dd_graph_text(graph, change->name),
                                    task->class_);
    task->flops *= (float)change->samples;
    task->bytes *= (float)(dd_work_bytes(&after) / dd_work_bytes(&before));
    return dd_cost_change(&kernel, gpu, &before, change->gpu, &after);
}

/* The host is the same, so a copy to or from it can only be slowed, by a narrower link. */
static double copy_ns(const struct dd_gpu *gpu, struct dd_task *task,
                      const struct dd_change *change)
{
    double measured_ns = (double)task->duration_ns;
    double fixed_ns = fmin(dd_cost_copy(gpu, 0, task->direction, false), measured_ns);
    double bytes = task->bytes > 0 ? task->bytes : measured_ns * gpu->bytes_per_s / 2e9;
    double growth = change->samples;
    if (change->precision)
        growth *= dd_precision_bytes(change->precision) / dd_precision_bytes(task->precision);
    task->bytes *= (float)growth;
    if (task->direction == DD_COPY_TO_DEVICE || task->direction == DD_COPY_TO_HOST) {
        double floor_ns = change->gpu->host_bytes_per_s < gpu->host_bytes_per_s
                              ? dd_cost_copy(change->gpu, task->bytes, task->direction, false)
                              : 0;
        return fmax(fixed_ns + (measured_ns - fixed_ns) * growth, floor_ns);
    }
    double before_ns = dd_cost_copy(gpu, bytes, task->direction, false);
    return measured_ns * dd_cost_copy(change->gpu, bytes * growth, task->direction, false) /
           before_ns;
}

void dd_task_retime(const struct dd_graph *graph, const struct dd_gpu *gpu, struct dd_task *task,
                    const struct dd_change *change)
{
    if (dd_task_resource(task) != DD_RESOURCE_GPU || task->removed)
        return;
    double time_ns = task->kind == DD_TASK_KERNEL ? kernel_ns(graph, gpu, task, change)
                                                  : copy_ns(gpu, task, change);
    task->duration_ns = llround(fmin(time_ns, DD_LONGEST_TASK_NS));
    task->size *= (float)change->samples;
    if (change->precision)
        task->precision = change->precision;
    if (change->name)
        task->name = change->name;
}
