/* Memory from shapes alone: what autograd saves for each common operator, until its backward. */
#include "base/parse_json.h"
#include "graph/buffers.h"

#include <stdlib.h>
#include <string.h>

/* Arguments are given as bit masks. */
static const struct saver {
    const char *name; /* after "aten::", without an in-place underscore */
    unsigned saved, weights;
    bool keeps_result;  /* of its first argument's size, which the next operator may save too */
    double extra_bytes; /* for each element of its first argument: a mask, or indices */
} savers[] = {
    {"conv1d", 1, 6, false, 0},
    {"conv2d", 1, 6, false, 0},
    {"conv3d", 1, 6, false, 0},
    {"conv_transpose2d", 1, 6, false, 0},
    {"conv_transpose3d", 1, 6, false, 0},
    {"convolution", 1, 6, false, 0},
    {"linear", 1, 6, false, 0},
    {"addmm", 2, 5, false, 0},
    {"mm", 1, 2, false, 0},
    {"matmul", 3, 0, false, 0},
    {"bmm", 3, 0, false, 0},
    {"embedding", 0, 1, false, 0},
    {"batch_norm", 1, 6, false, 0},
    {"layer_norm", 1, 12, false, 0},
    {"group_norm", 1, 12, false, 0},
    {"instance_norm", 1, 6, false, 0},
    {"rms_norm", 1, 4, false, 0},
    {"gelu", 1, 0, false, 0},
    {"silu", 1, 0, false, 0},
    {"leaky_relu", 1, 0, false, 0},
    {"hardswish", 1, 0, false, 0},
    {"hardtanh", 1, 0, false, 0},
    {"pow", 1, 0, false, 0},
    {"relu", 1, 0, true, 0},
    {"tanh", 1, 0, true, 0},
    {"sigmoid", 1, 0, true, 0},
    {"softmax", 1, 0, true, 0},
    {"log_softmax", 1, 0, true, 0},
    {"cross_entropy_loss", 1, 0, false, 0},
    {"dropout", 0, 0, false, 1},
    {"max_pool2d", 1, 0, false, 2},
    {"max_pool3d", 1, 0, false, 1},
    {"scaled_dot_product_attention", 7, 0, false, 0},
};

/* A forward operator whose backward is still to come. */
struct pending {
    int32_t scope, buffer;
    int64_t weight_bytes, input_bytes;
};

/* How a forward scope stands to backward work. */
enum tie {
    UNTIED,
    HOLDS_A_TWIN,
    IS_A_TWIN
};

struct estimator {
    struct dd_graph *graph;
    int32_t rank;
    bool add_buffers, trains;
    uint8_t *saver_of; /* by name: 0 unknown, 1 none, else 2 more than its index */
    uint8_t *ties;     /* by scope; NULL where the trace ties no backward work to forward */
    DD_ARRAY(struct pending) pending;
    int32_t last_scope, first_gradient;
    int64_t result_bytes, weight_bytes;
};

static const struct saver *saver_of(struct estimator *estimator, const struct dd_scope *scope)
{
    uint8_t *known = &estimator->saver_of[scope->name];
    const char *name = dd_trace_text(estimator->graph->trace, scope->name);
    for (size_t i = 0; !*known && !strncmp(name, "aten::", 6) && i < DD_COUNT_OF(savers); i++) {
        size_t length = strlen(savers[i].name);
        if (!strncmp(name + 6, savers[i].name, length) &&
            !name[6 + length + (name[6 + length] == '_')])
            *known = (uint8_t)(i + 2);
    }
    *known = DD_MAX(*known, 1);
    return *known > 1 && scope->shapes ? &savers[*known - 2] : NULL;
}

static double elements_of(const cJSON *shape)
{
    double elements = shape && shape->child;
    for (const cJSON *size = shape ? shape->child : NULL; size; size = size->next)
        elements *= cJSON_IsNumber(size) && size->valuedouble > 0 ? size->valuedouble : 0;
    return elements < 1e11 ? elements : 0;
}

/* The bytes of the arguments in `mask`, or with `element_bytes` of that many for each element. */
static int64_t bytes_of(const struct dd_trace *trace, const struct dd_scope *scope, unsigned mask,
                        double element_bytes)
{
    if (!mask)
        return 0;
    cJSON *shapes = dd_parse_json(dd_trace_text(trace, scope->shapes), NULL);
    cJSON *dtypes = dd_parse_json(dd_trace_text(trace, scope->dtypes), NULL);
    double bytes = 0;
    for (int i = 0; mask >> i; i++) {
        const char *dtype = cJSON_GetStringValue(cJSON_GetArrayItem(dtypes, i));
        dtype = dtype ? dtype : "";
        double each = element_bytes > 0                                   ? element_bytes
                      : strstr(dtype, "Half") || strstr(dtype, "Float16") ? 2
                      : strstr(dtype, "double") || strstr(dtype, "long")  ? 8
                                                                          : 4;
        bytes += (mask >> i & 1) * each * elements_of(cJSON_GetArrayItem(shapes, i));
    }
    cJSON_Delete(shapes);
    cJSON_Delete(dtypes);
    return (int64_t)bytes;
}

static bool add(struct estimator *estimator, enum dd_buffer_role role, int64_t bytes, int32_t from,
                int32_t to)
{
    struct dd_buffer buffer = {.bytes = bytes,
                               .allocated_by = from,
                               .freed_by = to,
                               .freed_order = INT32_MAX,
                               .rank = estimator->rank,
                               .layer = estimator->graph->tasks.at[from].layer,
                               .role = (uint8_t)role,
                               .grows = role != DD_BUFFER_GRADIENT};
    return !estimator->add_buffers || dd_array_push(estimator->graph->buffers, buffer);
}

/* Autocast records an operator again, inside itself, with the arguments that it really gets. */
static const struct dd_scope *as_run(const struct dd_trace *trace, int32_t outer)
{
    const struct dd_scope *scopes = trace->scopes.at;
    for (int32_t i = outer + 1; i < trace->scopes.count && scopes[i].parent >= outer; i++)
        if (scopes[i].name == scopes[outer].name && scopes[i].shapes)
            return &scopes[i];
    return &scopes[outer];
}

/* Frozen layers and those under no_grad have none, and so save nothing. In a compiled region, only
 * the region has a twin. */
static bool has_backward(const struct estimator *estimator, int32_t scope)
{
    if (!estimator->trains || !estimator->ties || estimator->ties[scope] != UNTIED)
        return estimator->trains;
    while (scope != DD_NONE && estimator->ties[scope] != IS_A_TWIN)
        scope = estimator->graph->trace->scopes.at[scope].parent;
    return scope != DD_NONE;
}

static bool forward(struct estimator *estimator, int32_t id)
{
    const struct dd_trace *trace = estimator->graph->trace;
    const struct dd_task *task = &estimator->graph->tasks.at[id];
    int32_t outermost = DD_NONE;
    for (int32_t scope = task->scope; scope != DD_NONE; scope = trace->scopes.at[scope].parent)
        outermost = saver_of(estimator, &trace->scopes.at[scope]) ? scope : outermost;
    if (outermost == DD_NONE || outermost == estimator->last_scope)
        return true;
    estimator->last_scope = outermost;
    const struct dd_scope *scope = as_run(trace, outermost);
    const struct saver *saver = saver_of(estimator, scope);
    struct pending op = {.scope = outermost,
                         .buffer = estimator->graph->buffers.count,
                         .weight_bytes =
                             bytes_of(trace, &trace->scopes.at[outermost], saver->weights, 0),
                         .input_bytes = bytes_of(trace, scope, saver->saved & -saver->saved, 0)};
    int64_t saved = bytes_of(trace, scope, saver->saved, 0);
    saved += saver->extra_bytes > 0 ? bytes_of(trace, scope, 1, saver->extra_bytes) : 0;
    saved -= op.input_bytes == estimator->result_bytes ? op.input_bytes : 0;
    estimator->result_bytes = saver->keeps_result ? op.input_bytes : 0;
    estimator->weight_bytes += task->step == 0 ? op.weight_bytes : 0;
    if (!has_backward(estimator, outermost))
        return add(estimator, DD_BUFFER_TEMPORARY, 2 * op.input_bytes, id, id);
    return add(estimator, DD_BUFFER_ACTIVATION, saved, id, DD_NONE) &&
           dd_array_push(estimator->pending, op);
}

/* The operators that came after `twin` have had their backward by the task `id`: each made its
 * weights' gradients, held two of its input's size for a while, and let go of what it had saved. */
static bool backward(struct estimator *estimator, int32_t id, int32_t twin)
{
    struct dd_graph *graph = estimator->graph;
    int64_t passing = 0;
    while (estimator->pending.count &&
           estimator->pending.at[estimator->pending.count - 1].scope > twin) {
        struct pending op = estimator->pending.at[--estimator->pending.count];
        if (estimator->add_buffers)
            graph->buffers.at[op.buffer].freed_by = id;
        passing = DD_MAX(passing, 2 * op.input_bytes);
        if (op.weight_bytes && !add(estimator, DD_BUFFER_GRADIENT, op.weight_bytes, id, DD_NONE))
            return false;
    }
    return !passing || add(estimator, DD_BUFFER_TEMPORARY, passing, id, id);
}

static void end_step(struct estimator *estimator, int32_t id)
{
    struct dd_graph *graph = estimator->graph;
    for (; estimator->first_gradient < graph->buffers.count; estimator->first_gradient++)
        if (graph->buffers.at[estimator->first_gradient].freed_by == DD_NONE)
            graph->buffers.at[estimator->first_gradient].freed_by = id;
    estimator->pending.count = 0;
}

int32_t dd_task_twin(const struct dd_graph *graph, const struct dd_task *task)
{
    const struct dd_scope *scopes = graph->trace->scopes.at;
    for (int32_t scope = task->scope; scope != DD_NONE; scope = scopes[scope].parent)
        if (scopes[scope].twin != DD_NONE)
            return scopes[scope].twin;
    return DD_NONE;
}

static bool is_ours(const struct estimator *estimator, const struct dd_task *task)
{
    const struct dd_lane *lane = &estimator->graph->lanes.at[task->lane];
    return lane->rank == estimator->rank && lane->role == DD_LANE_MAIN;
}

static bool walk(struct estimator *estimator)
{
    const struct dd_graph *graph = estimator->graph;
    for (int32_t id = 0; id < graph->tasks.count && !estimator->trains; id++)
        estimator->trains = graph->tasks.at[id].phase == DD_PHASE_BACKWARD;
    int32_t before = DD_NONE;
    bool done = true;
    for (int32_t id = 0; done && id < graph->tasks.count; id++) {
        const struct dd_task *task = &graph->tasks.at[id];
        if (!is_ours(estimator, task))
            continue;
        if (before != DD_NONE && graph->tasks.at[before].phase == DD_PHASE_BACKWARD &&
            task->phase != DD_PHASE_BACKWARD)
            done = backward(estimator, before, DD_NONE);
        if (before != DD_NONE && graph->tasks.at[before].step != task->step)
            end_step(estimator, before);
        int32_t twin = task->phase == DD_PHASE_BACKWARD ? dd_task_twin(graph, task) : DD_NONE;
        if (twin != DD_NONE)
            done = done && backward(estimator, id, twin);
        else if (task->phase == DD_PHASE_FORWARD)
            done = done && forward(estimator, id);
        before = id;
    }
    if (before != DD_NONE)
        end_step(estimator, before);
    return done;
}

static bool find_ties(struct estimator *estimator)
{
    const struct dd_trace *trace = estimator->graph->trace;
    const struct dd_scope *scopes = trace->scopes.at;
    for (int32_t i = 0; i < trace->scopes.count; i++) {
        if (scopes[i].twin == DD_NONE)
            continue;
        if (!estimator->ties)
            estimator->ties = dd_allocate(trace->scopes.count, sizeof *estimator->ties);
        if (!estimator->ties)
            return false;
        for (int32_t at = scopes[i].twin; at != DD_NONE && estimator->ties[at] == UNTIED;
             at = scopes[at].parent)
            estimator->ties[at] = HOLDS_A_TWIN;
        estimator->ties[scopes[i].twin] = IS_A_TWIN;
    }
    return true;
}

int64_t dd_graph_estimate_buffers(struct dd_graph *graph, int32_t rank, bool add_buffers)
{
    struct estimator estimator = {.graph = graph,
                                  .rank = rank,
                                  .add_buffers = add_buffers,
                                  .saver_of = dd_allocate(dd_names_count(&graph->trace->names), 1),
                                  .last_scope = DD_NONE,
                                  .first_gradient = graph->buffers.count};
    bool done = estimator.saver_of && (!add_buffers || find_ties(&estimator)) && walk(&estimator);
    free(estimator.ties);
    free(estimator.saver_of);
    free(estimator.pending.at);
    return done ? estimator.weight_bytes : -1;
}
