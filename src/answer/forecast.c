#include "answer/forecast.h"

#include <stdlib.h>
#include <string.h>

enum dd_status dd_forecast_make(struct dd_forecast *forecast, const struct dd_study *study,
                                const struct dd_scenario *scenario, struct dd_error *err)
{
    *forecast = (struct dd_forecast){0};
    DD_TRY(dd_scenario_append(&forecast->scenario, scenario, err));
    forecast->text = dd_words_join(&scenario->words);
    forecast->graph = dd_graph_copy(study->loop);
    if (!forecast->text || !forecast->graph)
        return dd_fail_memory(err);
    DD_TRY(dd_scenario_apply(scenario, forecast->graph, &forecast->changed, err));
    return dd_predict(forecast->graph, &study->baseline.outcome, &forecast->prediction,
                      &forecast->schedule, err);
}

#define RELEASE(array) (free((array).at), memset(&(array), 0, sizeof(array)))

void dd_forecast_shrink(struct dd_forecast *forecast)
{
    dd_schedule_clear(&forecast->schedule);
    forecast->schedule = (struct dd_schedule){0};
    struct dd_graph *graph = forecast->graph;
    if (!graph)
        return;
    RELEASE(graph->tasks);
    RELEASE(graph->edges);
    RELEASE(graph->collectives);
    RELEASE(graph->buffers);
    RELEASE(graph->dependences);
    graph->first_task = graph->last_task = DD_NONE;
}

void dd_forecast_clear(struct dd_forecast *forecast)
{
    dd_schedule_clear(&forecast->schedule);
    dd_graph_free(forecast->graph);
    free(forecast->text);
    dd_scenario_clear(&forecast->scenario);
    *forecast = (struct dd_forecast){0};
}
