#include "answer/combination.h"

#include <math.h>
#include <stdlib.h>

/* An optimization earns its place by taking this share off the step. */
static const double WORTHWHILE = 0.005;

struct member {
    int32_t candidate;
    bool gained; /* at once, when it was added */
};

struct search {
    const struct dd_study *study;
    const struct dd_scenario *candidates;
    int32_t count;
    bool *spent; /* by candidate: its rule is in the chain */
    DD_ARRAY(struct member) chain;
    double step_ns;
};

static double simulate_edit(const struct dd_graph *loop, const struct dd_scenario *scenario,
                            bool must_change, struct dd_graph **edited)
{
    struct dd_graph *graph = dd_graph_copy(loop);
    struct dd_schedule schedule = {0};
    struct dd_error ignored;
    bool changed;
    bool done = graph && !dd_scenario_apply(scenario, graph, &changed, &ignored) &&
                (changed || !must_change) && !dd_simulate(graph, &schedule, &ignored);
    double step_ns = done ? schedule.outcome.step_ns : NAN;
    dd_schedule_clear(&schedule);
    if (done && edited)
        *edited = graph;
    else
        dd_graph_free(graph);
    return step_ns;
}

double dd_scenario_step_ns(const struct dd_graph *loop, const struct dd_scenario *scenario,
                           struct dd_graph **edited)
{
    return simulate_edit(loop, scenario, false, edited);
}

/* Replaces `*graph` with the fastest that one more candidate makes of it, and returns that
 * candidate. One that gains nothing will do: where host and GPU bound the step alike, only a pair
 * of optimizations shortens it. */
static int32_t extend(struct search *search, struct dd_graph **graph, double *step_ns)
{
    int32_t chosen = DD_NONE;
    struct dd_graph *best = NULL;
    double best_ns = *step_ns * (1 + WORTHWHILE);
    for (int32_t i = 0; i < search->count; i++) {
        struct dd_graph *edited = NULL;
        double ns = search->spent[i] ? NAN
                                     : simulate_edit(*graph ? *graph : search->study->loop,
                                                     &search->candidates[i], true, &edited);
        dd_graph_free(ns < best_ns ? best : edited);
        if (ns < best_ns) {
            best = edited;
            best_ns = ns;
            chosen = i;
        }
    }
    dd_graph_free(*graph);
    *graph = best;
    *step_ns = best_ns;
    return chosen;
}

/* Grows the chain while anything applies, and keeps it up to its last worthwhile member. */
static bool grow(struct search *search)
{
    struct dd_graph *graph = NULL;
    double step_ns = search->step_ns;
    int32_t kept = 0, chosen;
    while ((chosen = extend(search, &graph, &step_ns)) != DD_NONE) {
        struct member member = {chosen, step_ns < search->step_ns * (1 - WORTHWHILE)};
        if (!dd_array_push(search->chain, member))
            break;
        if (member.gained) {
            kept = search->chain.count;
            search->step_ns = step_ns;
        }
        const struct dd_rule *rule = search->candidates[chosen].parts.at[0].rule;
        for (int32_t i = 0; i < search->count; i++)
            search->spent[i] |= search->candidates[i].parts.at[0].rule == rule;
    }
    dd_graph_free(graph);
    search->chain.count = kept;
    return chosen == DD_NONE;
}

static enum dd_status join_chain(const struct search *search, struct dd_scenario *scenario,
                                 struct dd_error *err)
{
    for (int32_t i = 0; i < search->chain.count; i++)
        if (search->chain.at[i].candidate != DD_NONE)
            DD_TRY(dd_scenario_append(scenario, &search->candidates[search->chain.at[i].candidate],
                                      err));
    return DD_OK;
}

/* Drops the members that gained nothing at once, and that the later ones do not need either. */
static enum dd_status prune(struct search *search, struct dd_error *err)
{
    for (int32_t i = search->chain.count - 1; i >= 0; i--) {
        struct member *member = &search->chain.at[i];
        if (member->gained)
            continue;
        int32_t candidate = member->candidate;
        member->candidate = DD_NONE;
        struct dd_scenario rest = {0};
        enum dd_status status = join_chain(search, &rest, err);
        double ns = status ? NAN : dd_scenario_step_ns(search->study->loop, &rest, NULL);
        dd_scenario_clear(&rest);
        DD_TRY(status);
        if (isnan(ns) || search->step_ns < ns * (1 - WORTHWHILE))
            member->candidate = candidate;
    }
    return DD_OK;
}

enum dd_status dd_combination_find(const struct dd_study *study,
                                   const struct dd_scenario *candidates, int32_t count,
                                   struct dd_scenario *best, struct dd_error *err)
{
    struct search search = {.study = study,
                            .candidates = candidates,
                            .count = count,
                            .spent = dd_allocate(count, sizeof(bool)),
                            .step_ns = study->baseline.outcome.step_ns};
    enum dd_status status =
        search.spent && grow(&search) ? prune(&search, err) : dd_fail_memory(err);
    if (!status)
        status = join_chain(&search, best, err);
    free(search.chain.at);
    free(search.spent);
    return status;
}
