#include "profile/marks.h"

#include <stdlib.h>
#include <string.h>

/* How far back an end looks for its start. Compiled code can leave starts without ends. */
#define SEARCH_DEPTH 256

struct mark {
    int64_t time_ns, thread, label;
};

struct pairing {
    DD_ARRAY(struct dd_record) labels;
    DD_ARRAY(struct mark) open;
    struct dd_events *events;
    bool with_stand_ins;
};

/* The index of the innermost open range below `limit` that `mark` could end, or DD_NONE. */
static int32_t find_open(const struct pairing *pairing, int32_t limit, const struct mark *mark)
{
    for (int32_t i = limit - 1; i >= DD_MAX(limit - SEARCH_DEPTH, 0); i--)
        if (pairing->open.at[i].thread == mark->thread && pairing->open.at[i].label == mark->label)
            return i;
    return DD_NONE;
}

static void write_range(const struct pairing *pairing, const struct mark *start, int64_t end_ns)
{
    const struct dd_record *label = &pairing->labels.at[start->label - 1];
    int64_t role = dd_record_value(label, 0);
    if (!dd_events_want(pairing->events, start->time_ns) ||
        (role == DD_LABEL_STAND_IN && !pairing->with_stand_ins))
        return;
    struct dd_event event = dd_event_of(pairing->events, "user_annotation", label);
    event.tid = start->thread;
    event.start_ns = start->time_ns;
    event.end_ns = end_ns;
    if (role == DD_LABEL_MODULE) {
        event.category = "python_function";
        event.prefix = "nn.Module: ";
    }
    dd_events_open(pairing->events, &event);
    fputs("}}", pairing->events->file);
}

static void end_range(struct pairing *pairing, const struct mark *end)
{
    int32_t index = find_open(pairing, pairing->open.count, end);
    if (index == DD_NONE)
        return;
    struct mark *start = &pairing->open.at[index];
    /* A wrapper has the path of the module in it, and one call is enough. */
    if (!index || start[-1].label != start->label || start[-1].thread != start->thread)
        write_range(pairing, start, end->time_ns);
    memmove(start, start + 1, (--pairing->open.count - index) * sizeof *start);
}

static bool pair_marks(struct pairing *pairing, const struct dd_record *record)
{
    for (int64_t i = 0; i + 2 < record->header.value_count; i += 3) {
        int64_t label = dd_record_value(record, i + 2);
        if (!label || label > pairing->labels.count || label < -pairing->labels.count)
            continue;
        struct mark mark = {dd_record_time(record, i), dd_record_value(record, i + 1),
                            llabs(label)};
        if (label < 0)
            end_range(pairing, &mark);
        else if (!dd_array_push(pairing->open, mark))
            return false;
    }
    return true;
}

bool dd_marks_write(const struct dd_spool *spool, bool with_stand_ins, struct dd_events *events)
{
    struct pairing pairing = {.events = events, .with_stand_ins = with_stand_ins};
    bool ok = true;
    DD_EACH_RECORD (label, spool, DD_RECORD_LABEL)
        ok = ok && dd_array_push(pairing.labels, *label);
    DD_EACH_RECORD (marks, spool, DD_RECORD_MARKS)
        ok = ok && pair_marks(&pairing, marks);
    free(pairing.labels.at);
    free(pairing.open.at);
    return ok;
}
