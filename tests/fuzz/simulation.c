/* Any trace that the JSON reader accepts, through analysis, graph building and simulation. */
#include "imported.h"

#include "sim/simulate.h"

static enum dd_status simulate(struct dd_trace *trace, struct dd_graph **graph,
                               struct dd_schedule *schedule, struct dd_error *err)
{
    const struct dd_step_options found = {NULL, DD_NONE, DD_NONE};
    struct dd_step_times times;
    DD_TRY(dd_trace_analyse(trace, "fuzz", &found, err));
    DD_TRY(dd_trace_measure(trace, &times, err));
    DD_TRY(dd_graph_build(trace, graph, err));
    DD_TRY(dd_replay(*graph, &times, err));
    DD_TRY(dd_graph_close_loop(*graph, err));
    return dd_simulate(*graph, schedule, err);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct dd_trace *trace = import_bytes(data, size);
    struct dd_graph *graph = NULL;
    struct dd_schedule schedule = {0};
    struct dd_error err;
    if (trace && simulate(trace, &graph, &schedule, &err) == DD_OK)
        REQUIRE(schedule.outcome.step_ns >= 0);
    dd_schedule_clear(&schedule);
    dd_graph_free(graph);
    dd_trace_free(trace);
    return 0;
}
