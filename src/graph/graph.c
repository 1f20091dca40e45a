#include "graph/graph.h"

#include "graph/work.h"

#include <stdlib.h>
#include <string.h>

const char *const dd_task_kind_words[] = {"host",   "launch", "sync",        "kernel",
                                          "memcpy", "memset", "unexplained", NULL};
const char *const dd_resource_words[] = {"gpu",   "host",        "communication",
                                         "input", "unexplained", NULL};

const char *const dd_buffer_role_words[] = {"parameter",  "gradient",  "optimizer-state",
                                            "activation", "temporary", NULL};

struct dd_graph *dd_graph_new(const struct dd_trace *trace)
{
    struct dd_graph *graph = malloc(sizeof *graph);
    if (graph)
        *graph = (struct dd_graph){.trace = trace,
                                   .first_task = DD_NONE,
                                   .last_task = DD_NONE,
                                   .step_count = trace->step_count,
                                   .queue_depth = 1020,
                                   .launch_ns = 5000,
                                   .latency_ns = 5000,
                                   .gap_ns = 1000,
                                   .samples = 1};
    return graph;
}

static bool copy_tables(struct dd_graph *copy, const struct dd_graph *graph)
{
    for (dd_name name = 1; name < graph->names.entries.count; name++)
        if (dd_graph_intern(copy, dd_names_text(&graph->names, name)) == DD_NONE)
            return false;
    /* Some room to spare, so that a rule's first insertion does not move every task. */
    return dd_array_reserve(copy->tasks, (int64_t)graph->tasks.count + 1024) &&
           dd_array_copy(copy->tasks, graph->tasks) && dd_array_copy(copy->lanes, graph->lanes) &&
           dd_array_copy(copy->edges, graph->edges) &&
           dd_array_copy(copy->collectives, graph->collectives) &&
           dd_array_copy(copy->buffers, graph->buffers) &&
           dd_array_copy(copy->assumptions, graph->assumptions) &&
           dd_array_copy(copy->dependences, graph->dependences) &&
           dd_array_copy(copy->settings, graph->settings) &&
           dd_array_copy(copy->warnings.list, graph->warnings.list) &&
           dd_array_copy(copy->remarks.list, graph->remarks.list);
}

struct dd_graph *dd_graph_copy(const struct dd_graph *graph)
{
    struct dd_graph *copy = dd_graph_new(graph->trace);
    if (!copy || !copy_tables(copy, graph)) {
        dd_graph_free(copy);
        return NULL;
    }
    copy->first_task = graph->first_task;
    copy->last_task = graph->last_task;
    copy->loops = graph->loops;
    copy->step_count = graph->step_count;
    copy->queue_depth = graph->queue_depth;
    copy->launch_ns = graph->launch_ns;
    copy->latency_ns = graph->latency_ns;
    copy->gap_ns = graph->gap_ns;
    copy->samples = graph->samples;
    copy->estimates = dd_estimates_share(graph->estimates);
    return copy;
}

void dd_graph_free(struct dd_graph *graph)
{
    if (!graph)
        return;
    dd_estimates_release(graph->estimates);
    dd_names_clear(&graph->names);
    free(graph->tasks.at);
    free(graph->lanes.at);
    free(graph->edges.at);
    free(graph->collectives.at);
    free(graph->buffers.at);
    free(graph->allocation_tasks);
    free(graph->assumptions.at);
    free(graph->dependences.at);
    free(graph->settings.at);
    free(graph->warnings.list.at);
    free(graph->remarks.list.at);
    free(graph);
}

const char *dd_graph_text(const struct dd_graph *graph, dd_name name)
{
    int32_t traced = dd_names_count(&graph->trace->names);
    return name < traced ? dd_trace_text(graph->trace, name)
                         : dd_names_text(&graph->names, name - traced + 1);
}

dd_name dd_graph_intern(struct dd_graph *graph, const char *text)
{
    dd_name own = dd_names_intern(&graph->names, text, strlen(text));
    return own > 0 ? own - 1 + dd_names_count(&graph->trace->names) : own;
}

int32_t dd_graph_name_count(const struct dd_graph *graph)
{
    return dd_names_count(&graph->trace->names) + dd_names_count(&graph->names) - 1;
}

const struct dd_setting *dd_graph_setting(const struct dd_graph *graph, const char *name)
{
    for (int32_t i = 0; i < graph->settings.count; i++)
        if (!strcmp(graph->settings.at[i].name, name))
            return &graph->settings.at[i];
    return NULL;
}

static int32_t innermost(const struct dd_trace *trace, int32_t scope, enum dd_scope_kind kind)
{
    while (scope != DD_NONE && trace->scopes.at[scope].kind != kind)
        scope = trace->scopes.at[scope].parent;
    return scope;
}

int32_t dd_task_top_operator(const struct dd_graph *graph, const struct dd_task *task)
{
    const struct dd_scope *scopes = graph->trace->scopes.at;
    int32_t scope = innermost(graph->trace, task->scope, DD_SCOPE_OPERATOR);
    while (scope != DD_NONE && scopes[scope].parent != DD_NONE &&
           scopes[scopes[scope].parent].kind == DD_SCOPE_OPERATOR)
        scope = scopes[scope].parent;
    return scope;
}

int32_t dd_task_scope(const struct dd_graph *graph, const struct dd_task *task,
                      enum dd_scope_kind kind)
{
    int32_t scope = innermost(graph->trace, task->scope, kind);
    if (scope == DD_NONE && kind == DD_SCOPE_RANGE)
        return innermost(graph->trace, task->outer, kind);
    return scope;
}
