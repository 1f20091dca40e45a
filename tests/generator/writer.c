#include "writer.h"

#include <err.h>
#include <math.h>
#include <string.h>

/* printf would take most of the time of a large trace, so events are put together by hand. */
enum {
    BUFFER_BYTES = 1 << 20,
    FIRST_PID = 4000,
    PIDS_PER_RANK = 100,
    AUTOGRAD_THREAD = 31
};
/* Late enough that no clock offset makes a time negative. */
static const int64_t START_NS = 100000000000000;

static void flush(struct writer *writer)
{
    if (fwrite(writer->buffer, 1, writer->used, writer->file) != writer->used)
        err(1, "%s", writer->path);
    writer->flushed_bytes += (int64_t)writer->used;
    writer->used = 0;
}

/* No single piece comes near the buffer's size. */
static inline void put_bytes(struct writer *writer, const char *bytes, size_t count)
{
    if (writer->used + count > BUFFER_BYTES)
        flush(writer);
    memcpy(writer->buffer + writer->used, bytes, count);
    writer->used += count;
}

static inline void put(struct writer *writer, const char *text)
{
    put_bytes(writer, text, strlen(text));
}

static inline void put_number(struct writer *writer, const char *prefix, int64_t number)
{
    char digits[24], *first = digits + sizeof digits;
    uint64_t rest = (uint64_t)(number < 0 ? -number : number);
    do {
        *--first = (char)('0' + rest % 10);
    } while (rest /= 10);
    if (number < 0)
        *--first = '-';
    put(writer, prefix);
    put_bytes(writer, first, (size_t)(digits + sizeof digits - first));
}

static inline void put_us(struct writer *writer, const char *prefix, int64_t ns)
{
    const char fraction[] = {'.', (char)('0' + ns / 100 % 10), (char)('0' + ns / 10 % 10),
                             (char)('0' + ns % 10)};
    put_number(writer, prefix, ns / 1000);
    put_bytes(writer, fraction, sizeof fraction);
}

struct row {
    int pid, tid;
};

static struct row host_row(const struct writer *writer, const struct instruction *instruction)
{
    int pid = FIRST_PID + writer->rank * PIDS_PER_RANK;
    return (struct row){pid, instruction->on_autograd_thread ? pid + AUTOGRAD_THREAD : pid};
}

static struct row gpu_row(const struct writer *writer, enum stream stream)
{
    return (struct row){writer->rank, stream_id(stream)};
}

static void begin_event(struct writer *writer, const char *type, struct label label, struct row row,
                        int64_t time_ns)
{
    put(writer, ",\n  {\"ph\": \"");
    put(writer, type);
    put(writer, "\", \"cat\": \"");
    put(writer, label.category);
    put(writer, "\", \"name\": \"");
    put(writer, label.name);
    put_number(writer, "\", \"pid\": ", row.pid);
    put_number(writer, ", \"tid\": ", row.tid);
    put_us(writer, ", \"ts\": ", writer->clock_ns + time_ns);
}

/* Leaves the event's args open. */
static void begin_span(struct writer *writer, struct label label, struct row row, struct span span,
                       int64_t id)
{
    begin_event(writer, "X", label, row, span.start_ns);
    put_us(writer, ", \"dur\": ", span.end_ns - span.start_ns);
    put_number(writer, ", \"args\": {\"External id\": ", id);
    put(writer, label.args);
}

static void write_flow(struct writer *writer, const char *type, struct row row, int64_t time_ns,
                       int64_t correlation)
{
    begin_event(writer, type, (struct label){"ac2g", "ac2g", ""}, row, time_ns);
    put_number(writer, ", \"id\": ", correlation);
    put(writer, *type == 'f' ? ", \"bp\": \"e\"}" : "}");
}

void write_scope(struct writer *writer, const struct instruction *entered, struct span span,
                 int64_t id, int64_t sequence)
{
    begin_span(writer, entered->host, host_row(writer, entered), span, id);
    if (sequence != NO_SEQUENCE) {
        put_number(writer, ", \"Sequence number\": ", sequence);
        put_number(writer, ", \"Fwd thread id\": ", entered->on_autograd_thread);
    }
    put(writer, "}}");
}

void write_call(struct writer *writer, const struct instruction *call, struct span span,
                int64_t correlation)
{
    begin_span(writer, call->host, host_row(writer, call), span, correlation);
    put_number(writer, ", \"correlation\": ", correlation);
    put(writer, "}}");
    if (call->gpu.name)
        write_flow(writer, "s", host_row(writer, call), span.start_ns, correlation);
}

static void end_gpu_span(struct writer *writer, struct row row, int64_t correlation)
{
    put_number(writer, ", \"device\": ", row.pid);
    put_number(writer, ", \"context\": 1, \"stream\": ", row.tid);
    put_number(writer, ", \"correlation\": ", correlation);
    put(writer, "}}");
}

void write_gpu_operation(struct writer *writer, const struct instruction *launch, struct span span,
                         int64_t correlation)
{
    struct row row = gpu_row(writer, launch->stream);
    begin_span(writer, launch->gpu, row, span, correlation);
    end_gpu_span(writer, row, correlation);
    write_flow(writer, "f", row, span.start_ns, correlation);
}

void write_sync_record(struct writer *writer, const struct instruction *call, struct span span,
                       int64_t correlation, struct event event)
{
    struct row row = gpu_row(writer, call->stream);
    const char *kind = call->action == WAIT_EVENT ? "Stream Wait Event" : "Stream Sync";
    if (call->action == SYNCHRONISE_DEVICE) {
        kind = "Context Sync";
        row.tid = -1;
    }
    begin_span(writer, (struct label){"cuda_sync", kind, ", \"cuda_sync_kind\": \""}, row, span,
               correlation);
    put(writer, kind);
    put(writer, "\"");
    if (call->action == WAIT_EVENT) {
        put_number(writer, ", \"wait_on_stream\": ", stream_id(event.stream));
        put_number(writer, ", \"wait_on_cuda_event_record_corr_id\": ", event.correlation);
    }
    end_gpu_span(writer, row, correlation);
}

void write_memory(struct writer *writer, const struct instruction *allocation, int64_t time_ns,
                  int64_t allocated_bytes, int64_t reserved_bytes)
{
    begin_event(writer, "i", (struct label){"cpu_instant_event", "[memory]", ""},
                host_row(writer, allocation), time_ns);
    put_number(writer,
               ", \"s\": \"t\", \"args\": {\"Device Type\": 1, \"Device Id\": ", writer->rank);
    put_number(writer, ", \"Addr\": ", allocation->address);
    put_number(writer, ", \"Bytes\": ", allocation->bytes);
    put_number(writer, ", \"Total Allocated\": ", allocated_bytes);
    put_number(writer, ", \"Total Reserved\": ", reserved_bytes);
    put(writer, "}}");
}

static void write_header(struct writer *writer, int ranks)
{
    put(writer, "{\n \"schemaVersion\": 1,\n \"synthetic\": true,\n"
                " \"traceName\": \"synthetic: made by Daydream's trace generator, not recorded\",\n"
                " \"deviceProperties\": [");
    for (int device = 0; device < ranks; device++) {
        put_number(writer, device ? ",\n  {\"id\": " : "\n  {\"id\": ", device);
        put(writer, ", \"name\": \"NVIDIA A100-SXM4-40GB\", \"totalGlobalMem\": 42297524224, "
                    "\"computeMajor\": 8, \"computeMinor\": 0, \"maxThreadsPerBlock\": 1024, "
                    "\"warpSize\": 32, \"numSms\": 108}");
    }
    put(writer, "],\n");
    if (ranks > 1) {
        put_number(writer,
                   " \"distributedInfo\": {\"backend\": \"nccl\", \"rank\": ", writer->rank);
        put_number(writer, ", \"world_size\": ", ranks);
        put(writer, "},\n");
    }
    put(writer, " \"record_shapes\": 1,\n \"profile_memory\": 1,\n \"displayTimeUnit\": \"ms\",\n"
                " \"baseTimeNanoseconds\": 1700000000000000000,\n \"traceEvents\": [\n");
    put_number(writer, "  {\"ph\": \"M\", \"name\": \"process_name\", \"tid\": 0, \"pid\": ",
               FIRST_PID + writer->rank * PIDS_PER_RANK);
    put(writer, ", \"args\": {\"name\": \"python\"}}");
}

struct writer *writer_open(const char *path, const struct options *options, int rank,
                           struct pool *pool)
{
    struct writer *writer = pool_take(pool, sizeof *writer);
    *writer = (struct writer){.file = strcmp(path, "-") ? fopen(path, "w") : stdout,
                              .path = path,
                              .rank = rank,
                              .clock_ns = START_NS + llround(options->clock_offset_us * 1e3) * rank,
                              .buffer = pool_take(pool, BUFFER_BYTES)};
    if (!writer->file)
        err(1, "%s", path);
    write_header(writer, (int)options->ranks);
    return writer;
}

void writer_close(struct writer *writer)
{
    put(writer, "\n ]\n}\n");
    flush(writer);
    if (fclose(writer->file))
        err(1, "%s", writer->path);
}
