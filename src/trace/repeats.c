/* Steps that no range marks, found from what repeats. */
#include "trace/steps.h"

#include <stdio.h>
#include <stdlib.h>

/* An outermost operator, or a launch, of the threads that train. */
struct symbol {
    int64_t start_ns, end_ns;
    dd_name name;
    int32_t scope;
    uint8_t phase;
    bool opens; /* the kind of work that a forward pass begins with */
};

struct sequence {
    DD_ARRAY(struct symbol) symbols;
};

static struct dd_key symbol_key(const void *context, const void *item)
{
    (void)context;
    return (struct dd_key){.value = ((const struct symbol *)item)->start_ns};
}

static bool sort_symbols(struct sequence *sequence)
{
    const struct dd_order by_start = {symbol_key, NULL, NULL};
    return dd_sort(sequence->symbols, &by_start);
}

static bool list_operators(const struct dd_analysis *analysis, int32_t rank,
                           struct sequence *sequence)
{
    const struct dd_trace *trace = analysis->trace;
    struct dd_span rows = analysis->ranks[rank].scopes;
    for (int32_t i = rows.begin; i < rows.end; i++) {
        const struct dd_scope *scope = &trace->scopes.at[i];
        if (!dd_lane_trains(trace, scope->lane) || dd_top_operator(trace, i) != i)
            continue;
        struct symbol symbol = {scope->start_ns,
                                scope->end_ns,
                                scope->name,
                                i,
                                scope->phase,
                                scope->phase == DD_PHASE_INPUT ||
                                    analysis->facts[scope->name].operator_class ==
                                        DD_CLASS_EMBEDDING};
        if (!dd_array_push(sequence->symbols, symbol))
            return false;
    }
    return sort_symbols(sequence);
}

static bool list_launches(const struct dd_analysis *analysis, int32_t rank,
                          struct sequence *sequence)
{
    const struct dd_trace *trace = analysis->trace;
    struct dd_span rows = analysis->ranks[rank].operations;
    for (int32_t i = rows.begin; i < rows.end; i++) {
        const struct dd_gpu_operation *operation = &trace->operations.at[i];
        if (operation->call == DD_NONE || (i > rows.begin && operation[-1].call == operation->call))
            continue;
        const struct dd_call *call = &trace->calls.at[operation->call];
        int32_t top = dd_top_operator(trace, call->scope);
        struct symbol symbol = {top == DD_NONE ? call->start_ns : trace->scopes.at[top].start_ns,
                                top == DD_NONE ? call->end_ns : trace->scopes.at[top].end_ns,
                                operation->name,
                                call->scope,
                                call->phase,
                                call->phase == DD_PHASE_INPUT ||
                                    operation->class_ == DD_CLASS_EMBEDDING};
        if (dd_lane_trains(trace, call->lane) && !dd_array_push(sequence->symbols, symbol))
            return false;
    }
    return sort_symbols(sequence);
}

/* Training: a step ends where the input or forward phase begins again after an update or, in a
 * trace with no updates, after a backward pass. */
bool dd_cut_between_passes(const struct dd_analysis *analysis, int32_t rank, struct dd_cuts *cuts)
{
    struct sequence sequence = {0};
    bool cut = list_launches(analysis, rank, &sequence) &&
               (sequence.symbols.count || list_operators(analysis, rank, &sequence));
    const struct symbol *symbols = sequence.symbols.at;
    uint8_t closing = DD_PHASE_BACKWARD;
    for (int32_t i = 0; cut && i < sequence.symbols.count; i++)
        closing = symbols[i].phase == DD_PHASE_OPTIMIZER ? DD_PHASE_OPTIMIZER : closing;
    bool closed = true;
    int32_t whole = 0;
    for (int32_t i = 0; cut && i < sequence.symbols.count; i++) {
        if (closed &&
            (symbols[i].phase == DD_PHASE_INPUT || symbols[i].phase == DD_PHASE_FORWARD)) {
            closed = false;
            cut = dd_cuts_add(cuts, symbols[i].start_ns, symbols[i].end_ns, 0);
        }
        whole += !closed && symbols[i].phase == closing;
        closed |= symbols[i].phase == closing;
        if (cut && cuts->steps.count)
            cuts->steps.at[cuts->steps.count - 1].end_ns = symbols[i].end_ns;
    }
    if (!whole)
        cuts->steps.count = 0;
    snprintf(cuts->source, sizeof cuts->source, "forward and backward passes");
    free(sequence.symbols.at);
    return cut;
}

/* Periods */

/* The symbols from `begin` up to `end` repeat every `period`. */
struct repeat {
    int32_t period, begin, end;
};

static struct repeat longest_repeat(const struct sequence *sequence, int32_t period)
{
    const struct symbol *symbols = sequence->symbols.at;
    struct repeat best = {period, 0, 0};
    for (int32_t i = period, begin = 0; i < sequence->symbols.count; i++)
        if (symbols[i].name != symbols[i - period].name)
            begin = i - period + 1;
        else if (i + 1 - begin >= 2 * period && i + 1 - begin > best.end - best.begin)
            best = (struct repeat){period, begin, i + 1};
    return best;
}

enum {
    MOST_PERIODS = 96,
    MOST_USES_IN_A_PERIOD = 4,
};

struct periods {
    int32_t at[MOST_PERIODS], count;
};

static void offer_period(struct periods *periods, int32_t period)
{
    for (int32_t i = 0; i < periods->count; i++)
        if (periods->at[i] == period)
            return;
    if (periods->count < MOST_PERIODS)
        periods->at[periods->count++] = period;
}

/* Offers the distances between uses of each name, taken midway through its uses. `uses` holds each
 * symbol's name and position, sorted. */
static void list_periods(const struct dd_key *uses, int32_t count, struct periods *periods)
{
    for (int32_t stride = 1; stride <= MOST_USES_IN_A_PERIOD; stride++)
        for (int32_t begin = 0, end = 0; begin < count; begin = end) {
            while (end < count && uses[end].value == uses[begin].value)
                end++;
            int32_t from = begin + (end - begin - stride) / 2;
            if (end - begin > stride)
                offer_period(periods, uses[from + stride].index - uses[from].index);
        }
}

/* A layer repeats too, but only within a pass, so the longest unbroken repeat is the step's. Its
 * multiples are as long, and lose for being larger. */
static struct repeat best_repeat(const struct sequence *sequence, const struct periods *periods)
{
    struct repeat repeats[MOST_PERIODS], best = {0};
    int32_t longest = 0;
    for (int32_t i = 0; i < periods->count; i++) {
        repeats[i] = longest_repeat(sequence, periods->at[i]);
        longest = DD_MAX(longest, repeats[i].end - repeats[i].begin);
    }
    for (int32_t i = 0; i < periods->count && longest > sequence->symbols.count / 3; i++)
        if (repeats[i].end - repeats[i].begin > 0.7 * longest &&
            (!best.period || repeats[i].period < best.period))
            best = repeats[i];
    return best;
}

/* Names are taken by their last use, latest first: start-up comes last, whatever the file's order.
 */
static bool find_repeat(const struct dd_analysis *analysis, const struct sequence *sequence,
                        struct repeat *repeat)
{
    int32_t count = sequence->symbols.count;
    struct dd_key *uses = dd_allocate(count, sizeof *uses);
    int32_t *last_use = dd_allocate(analysis->name_count, sizeof *last_use);
    for (int32_t i = count - 1; uses && last_use && i >= 0; i--) {
        int32_t *last = &last_use[sequence->symbols.at[i].name];
        *last = *last ? *last : i + 1;
        uses[i] = (struct dd_key){.value = -*last, .index = i};
    }
    bool found = uses && last_use && dd_sort_keys(uses, count);
    if (found) {
        struct periods periods = {0};
        list_periods(uses, count, &periods);
        *repeat = best_repeat(sequence, &periods);
    }
    free(uses);
    free(last_use);
    return found;
}

/* Whether the periods are layers: a module around the first is still running after it. */
static bool is_within_a_module(const struct dd_trace *trace, const struct sequence *sequence,
                               int32_t begin, int32_t period)
{
    const struct symbol *first = &sequence->symbols.at[begin];
    for (int32_t at = first->scope; at != DD_NONE; at = trace->scopes.at[at].parent)
        if (trace->scopes.at[at].kind == DD_SCOPE_MODULE &&
            trace->scopes.at[at].end_ns > first[period].start_ns)
            return true;
    return false;
}

/* Where in the first period a pass begins. */
static int32_t natural_start(const struct sequence *sequence, struct repeat repeat)
{
    for (int32_t i = repeat.begin; repeat.begin && i < repeat.begin + repeat.period; i++)
        if (sequence->symbols.at[i].opens)
            return i;
    return repeat.begin;
}

/* The first symbol from `begin` whose name a period holds only once; DD_NONE for none. `counts` is
 * zeroed room for each name. */
static int32_t find_anchor(const struct sequence *sequence, int32_t begin, int32_t period,
                           int32_t *counts)
{
    for (int32_t i = begin; i < begin + period; i++)
        counts[sequence->symbols.at[i].name]++;
    for (int32_t i = begin; i < begin + period; i++)
        if (counts[sequence->symbols.at[i].name] == 1)
            return i;
    return DD_NONE;
}

/* Cuts by an anchor where there is one, which also finds the steps that differ a little. */
static bool cut_periods(const struct sequence *sequence, struct repeat repeat, int32_t anchor,
                        struct dd_cuts *cuts)
{
    const struct symbol *symbols = sequence->symbols.at;
    int32_t count = sequence->symbols.count, offset = DD_MAX(anchor - repeat.begin, 0);
    for (int32_t i = 0; i + offset < count; i++) {
        bool starts = anchor == DD_NONE ? i >= repeat.begin && i < repeat.end &&
                                              (i - repeat.begin) % repeat.period == 0
                                        : symbols[i + offset].name == symbols[anchor].name;
        int32_t last = i + DD_MIN(repeat.period, count - i) - 1;
        if (starts &&
            (!cuts->steps.count ||
             cuts->steps.at[cuts->steps.count - 1].start_ns < symbols[i].start_ns) &&
            !dd_cuts_add(cuts, symbols[i].start_ns, symbols[last].end_ns, 0))
            return false;
    }
    return true;
}

static bool cut_repeats(const struct dd_analysis *analysis, const struct sequence *sequence,
                        struct dd_cuts *cuts)
{
    struct repeat repeat;
    if (!find_repeat(analysis, sequence, &repeat))
        return false;
    if (!repeat.period)
        return true;
    repeat.begin = natural_start(sequence, repeat);
    if (is_within_a_module(analysis->trace, sequence, repeat.begin, repeat.period))
        return true;
    int32_t *counts = dd_allocate(analysis->name_count, sizeof *counts);
    bool cut =
        counts && cut_periods(sequence, repeat,
                              find_anchor(sequence, repeat.begin, repeat.period, counts), cuts);
    free(counts);
    return cut;
}

bool dd_cut_repeating_operators(const struct dd_analysis *analysis, int32_t rank,
                                struct dd_cuts *cuts)
{
    struct sequence sequence = {0};
    snprintf(cuts->source, sizeof cuts->source, "the repeating sequence of operators");
    bool cut = list_operators(analysis, rank, &sequence) && cut_repeats(analysis, &sequence, cuts);
    free(sequence.symbols.at);
    return cut;
}

bool dd_cut_repeating_kernels(const struct dd_analysis *analysis, int32_t rank,
                              struct dd_cuts *cuts)
{
    struct sequence sequence = {0};
    snprintf(cuts->source, sizeof cuts->source, "the repeating sequence of kernels");
    bool cut = list_launches(analysis, rank, &sequence) && cut_repeats(analysis, &sequence, cuts);
    free(sequence.symbols.at);
    return cut;
}
