/* Writes one rank's events as Kineto JSON. A failure to write is fatal. */
#ifndef GENERATOR_WRITER_H
#define GENERATOR_WRITER_H

#include "script.h"

#include <stdio.h>

struct writer {
    FILE *file;
    const char *path;
    int rank;
    int64_t clock_ns; /* what the rank's clock shows at time 0 */
    char *buffer;
    size_t used;
    int64_t flushed_bytes;
};

struct span {
    int64_t start_ns, end_ns;
};

/* The event that a stream waits for. */
struct event {
    enum stream stream;
    int64_t correlation, done_ns;
};

struct writer *writer_open(const char *path, const struct options *options, int rank,
                           struct pool *pool);
void writer_close(struct writer *writer);

/* An operator, module or range. `sequence` may be NO_SEQUENCE. */
void write_scope(struct writer *writer, const struct instruction *entered, struct span span,
                 int64_t id, int64_t sequence);
void write_call(struct writer *writer, const struct instruction *call, struct span span,
                int64_t correlation);
void write_gpu_operation(struct writer *writer, const struct instruction *launch, struct span span,
                         int64_t correlation);

/* The cuda_sync record of `call`. `event` matters only to WAIT_EVENT. */
void write_sync_record(struct writer *writer, const struct instruction *call, struct span span,
                       int64_t correlation, struct event event);
void write_memory(struct writer *writer, const struct instruction *allocation, int64_t time_ns,
                  int64_t allocated_bytes, int64_t reserved_bytes);

#endif
