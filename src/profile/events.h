/* Writes trace events as PyTorch's profiler does. Errors stay on the stream, for ferror. */
#ifndef DD_PROFILE_EVENTS_H
#define DD_PROFILE_EVENTS_H

#include "profile/spool.h"

#include <stdio.h>

struct dd_events {
    FILE *file;
    int64_t base_ns; /* what "ts" counts from */
    int64_t pid;
    int64_t start_ns, end_ns; /* the window: host events that start outside it are left out */
    bool started;
};

struct dd_event {
    const char *category;
    const char *prefix; /* of the name, or NULL; not escaped */
    const char *name;
    size_t name_length;
    int64_t pid, tid, start_ns, end_ns;
};

bool dd_events_want(const struct dd_events *events, int64_t start_ns);

/* Starts the next element of "traceEvents". */
void dd_events_next(struct dd_events *events);

/* Writes a complete event as far as the opening of its "args". The caller ends it with "}}". */
void dd_events_open(struct dd_events *events, const struct dd_event *event);

/* A record with span values, as an event of the recorded process. */
struct dd_event dd_event_of(const struct dd_events *events, const char *category,
                            const struct dd_record *record);

struct dd_microseconds {
    char text[32];
};

/* Exact, with three decimals. */
struct dd_microseconds dd_microseconds_of(int64_t ns);

/* Writes what stands between a JSON string's quotes. Bytes that are not UTF-8 become '?'. */
void dd_write_escaped(FILE *file, const char *text, size_t length);

/* Writes a record's text as a JSON string. */
void dd_write_record_text(FILE *file, const struct dd_record *record);

#endif
