#include "profile/events.h"

#include <inttypes.h>

bool dd_events_want(const struct dd_events *events, int64_t start_ns)
{
    return start_ns >= events->start_ns && start_ns < events->end_ns;
}

void dd_events_next(struct dd_events *events)
{
    fputs(events->started ? ",\n" : "\n", events->file);
    events->started = true;
}

void dd_events_open(struct dd_events *events, const struct dd_event *event)
{
    dd_events_next(events);
    fprintf(events->file, "{\"ph\":\"X\",\"cat\":\"%s\",\"name\":\"%s", event->category,
            event->prefix ? event->prefix : "");
    dd_write_escaped(events->file, event->name, event->name_length);
    fprintf(events->file,
            "\",\"pid\":%" PRId64 ",\"tid\":%" PRId64 ",\"ts\":%s,\"dur\":%s,\"args\":{",
            event->pid, event->tid, dd_microseconds_of(event->start_ns - events->base_ns).text,
            dd_microseconds_of(DD_MAX(event->end_ns - event->start_ns, 0)).text);
}

struct dd_event dd_event_of(const struct dd_events *events, const char *category,
                            const struct dd_record *record)
{
    return (struct dd_event){
        .category = category,
        .name = dd_record_text(record),
        .name_length = record->header.text_length,
        .pid = events->pid,
        .tid = dd_record_value(record, DD_SPAN_LANE),
        .start_ns = dd_record_time(record, DD_SPAN_START),
        .end_ns = dd_record_time(record, DD_SPAN_END),
    };
}

struct dd_microseconds dd_microseconds_of(int64_t ns)
{
    struct dd_microseconds result;
    uint64_t size = ns < 0 ? -(uint64_t)ns : (uint64_t)ns;
    snprintf(result.text, sizeof result.text, "%s%" PRIu64 ".%03" PRIu64, ns < 0 ? "-" : "",
             size / 1000, size % 1000);
    return result;
}

/* The length of the well-formed multi-byte character at `text`, or 0. */
static size_t character_length(const unsigned char *text, size_t room)
{
    static const uint32_t smallest[] = {0, 0, 0x80, 0x800, 0x10000};
    size_t length = text[0] >= 0xf0 ? 4 : text[0] >= 0xe0 ? 3 : 2;
    if (text[0] < 0xc0 || text[0] > 0xf4 || length > room)
        return 0;
    uint32_t code = text[0] & (0x7f >> length);
    for (size_t i = 1; i < length; i++) {
        if ((text[i] & 0xc0) != 0x80)
            return 0;
        code = code << 6 | (text[i] & 0x3f);
    }
    bool surrogate = code >= 0xd800 && code <= 0xdfff;
    return code < smallest[length] || code > 0x10ffff || surrogate ? 0 : length;
}

void dd_write_escaped(FILE *file, const char *text, size_t length)
{
    const unsigned char *bytes = (const unsigned char *)text;
    for (size_t at = 0; at < length;) {
        size_t whole = bytes[at] < 0x80 ? 0 : character_length(bytes + at, length - at);
        if (whole)
            fwrite(bytes + at, 1, whole, file);
        else if (bytes[at] < 0x20 || bytes[at] == '"' || bytes[at] == '\\')
            fprintf(file, "\\u%04x", bytes[at]);
        else
            putc_unlocked(bytes[at] < 0x80 ? bytes[at] : '?', file);
        at += DD_MAX(whole, 1);
    }
}

void dd_write_record_text(FILE *file, const struct dd_record *record)
{
    fputc('"', file);
    dd_write_escaped(file, dd_record_text(record), record->header.text_length);
    fputc('"', file);
}
