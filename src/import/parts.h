/* Traces that were read apart, from the files of a folder or the documents of a file. */
#ifndef DD_IMPORT_PARTS_H
#define DD_IMPORT_PARTS_H

#include "trace/trace.h"

struct dd_part {
    struct dd_trace *trace;
    int64_t base_ns; /* what its times count from, or DD_NONE */
    bool numbered;   /* the file states its ranks' numbers */
};

/* Zeroed is empty. */
struct dd_parts {
    DD_ARRAY(struct dd_part) list;
};

/* Takes the part's trace, even on failure, and notes `path` as its ranks' file. */
enum dd_status dd_parts_add(struct dd_parts *parts, struct dd_part part, const char *path,
                            struct dd_error *err);

/* Makes one trace, on one clock, of one or more parts, which are used up. */
enum dd_status dd_parts_merge(struct dd_parts *parts, struct dd_trace **trace,
                              struct dd_error *err);

void dd_parts_clear(struct dd_parts *parts);

/* A sum that stays within 2^62 either way, so that any two times can be subtracted. */
static inline int64_t dd_time_add(int64_t time_ns, int64_t more_ns)
{
    const int64_t highest = ((int64_t)1 << 62) - 1;
    int64_t sum = 0;
    if (__builtin_add_overflow(time_ns, more_ns, &sum))
        sum = time_ns;
    return DD_MAX(DD_MIN(sum, highest), -highest);
}

#endif
