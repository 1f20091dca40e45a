/* Reading a trace, whatever its format. Nothing outside this folder knows one. */
#ifndef DD_IMPORT_IMPORT_H
#define DD_IMPORT_IMPORT_H

#include "trace/trace.h"

/* Called now and then, from any thread but never from two at once. `total` is 0 if unknown. */
struct dd_progress {
    void (*report)(void *context, int64_t done, int64_t total);
    void *context;
};

/* Reads a file, a folder of ranks, or "-" for standard input. The caller owns `*trace`, which is
 * not yet analysed. `progress` may be NULL. */
enum dd_status dd_import(const char *path, const struct dd_progress *progress,
                         struct dd_trace **trace, struct dd_error *err);

#endif
