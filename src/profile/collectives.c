#include "profile/collectives.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* A payload gives one rank's share, and some functions read or write one for every rank. */
static const struct function {
    const char *nccl, *name;
    bool reads_all, writes_all;
} functions[] = {
    {"ncclAllReduce", "allreduce", false, false},
    {"ncclAllGather", "allgather", false, true},
    {"ncclReduceScatter", "reduce_scatter", true, false},
    {"ncclAlltoAll", "all_to_all", true, true},
    {"ncclBroadcast", "broadcast", false, false},
    {"ncclBcast", "broadcast", false, false},
    {"ncclReduce", "reduce", false, false},
    {"ncclGather", "gather", false, true},
    {"ncclScatter", "scatter", true, false},
    {"ncclSend", "send", false, false},
    {"ncclRecv", "recv", false, false},
};

struct request {
    const struct function *function;
    int64_t thread, start_ns;
    uint64_t bytes, communicator;
    bool taken;
};

struct group {
    uint64_t communicator, size;
};

struct dd_collectives {
    DD_ARRAY(struct request) requests; /* by thread, then time */
    DD_ARRAY(struct group) groups;
};

static int by_thread_and_time(const void *left, const void *right)
{
    const struct request *a = left, *b = right;
    if (a->thread != b->thread)
        return a->thread < b->thread ? -1 : 1;
    return (a->start_ns > b->start_ns) - (a->start_ns < b->start_ns);
}

static const struct function *function_of(const struct dd_record *range)
{
    for (size_t i = 0; i < DD_COUNT_OF(functions); i++)
        if (range->header.text_length == strlen(functions[i].nccl) &&
            dd_record_text_has(range, functions[i].nccl))
            return &functions[i];
    return NULL;
}

struct dd_collectives *dd_collectives_new(const struct dd_spool *spool)
{
    struct dd_collectives *collectives = calloc(1, sizeof *collectives);
    bool ok = collectives != NULL;
    DD_EACH_RECORD (record, spool, DD_RECORD_GROUP) {
        struct group group = {dd_record_value(record, 0), dd_record_value(record, 1)};
        ok = ok && dd_array_push(collectives->groups, group);
    }
    DD_EACH_RECORD (range, spool, DD_RECORD_RANGE) {
        struct request request = {.function = function_of(range),
                                  .thread = dd_record_value(range, DD_SPAN_LANE),
                                  .start_ns = dd_record_time(range, DD_SPAN_START),
                                  .bytes = dd_record_value(range, DD_RANGE_BYTES),
                                  .communicator = dd_record_value(range, DD_RANGE_COMMUNICATOR)};
        if (request.function && request.bytes <= INT64_MAX)
            ok = ok && dd_array_push(collectives->requests, request);
    }
    if (!ok) {
        dd_collectives_free(collectives);
        return NULL;
    }
    if (collectives->requests.count)
        qsort(collectives->requests.at, collectives->requests.count, sizeof(struct request),
              by_thread_and_time);
    return collectives;
}

void dd_collectives_free(struct dd_collectives *collectives)
{
    if (!collectives)
        return;
    free(collectives->requests.at);
    free(collectives->groups.at);
    free(collectives);
}

/* An old NCCL names no communicator, and then the size is known only if all groups share it. */
static uint64_t group_size(const struct dd_collectives *collectives, uint64_t communicator)
{
    uint64_t size = 0;
    for (int32_t i = 0; i < collectives->groups.count; i++) {
        const struct group *group = &collectives->groups.at[i];
        if (group->communicator != communicator)
            continue;
        if (size && size != group->size)
            return 0;
        size = group->size;
    }
    return size;
}

static void add_request(struct dd_collective *sum, const struct request *request)
{
    const struct function *function = request->function;
    uint64_t ranks = DD_MAX(sum->group_size, 1);
    if (strcmp(function->name, "recv"))
        sum->input_bytes += request->bytes * (function->reads_all ? ranks : 1);
    if (strcmp(function->name, "send"))
        sum->output_bytes += request->bytes * (function->writes_all ? ranks : 1);
}

struct dd_collective dd_collectives_take(struct dd_collectives *collectives, int64_t thread,
                                         int64_t launch_ns)
{
    struct request key = {.thread = thread, .start_ns = launch_ns};
    struct dd_collective sum = {0};
    int32_t low = 0, high = collectives->requests.count, count = 0;
    while (low < high) {
        int32_t middle = low + (high - low) / 2;
        if (by_thread_and_time(&collectives->requests.at[middle], &key) <= 0)
            low = middle + 1;
        else
            high = middle;
    }
    for (int32_t i = low - 1; i >= 0; i--, count++) {
        struct request *request = &collectives->requests.at[i];
        if (request->taken || request->thread != thread ||
            (count && request->communicator != sum.communicator))
            break;
        request->taken = true;
        if (!count)
            sum = (struct dd_collective){.name = request->function->name,
                                         .communicator = request->communicator,
                                         .group_size =
                                             group_size(collectives, request->communicator)};
        add_request(&sum, request);
    }
    /* PyTorch's all-to-all is a group with a send and a receive for every rank. */
    if (count > 2 && (uint64_t)count == 2 * sum.group_size && !strcmp(sum.name, "recv"))
        sum.name = "all_to_all";
    return sum;
}

void dd_collective_write(const struct dd_collective *collective, FILE *file)
{
    if (!collective->name)
        return;
    fprintf(file,
            ",\"Collective name\":\"%s\",\"In msg nelems\":%" PRIu64 ",\"Out msg nelems\":%" PRIu64
            ",\"dtype\":\"Byte\",\"Process Group Name\":\"%016" PRIx64 "\"",
            collective->name, collective->input_bytes, collective->output_bytes,
            collective->communicator);
    if (collective->group_size)
        fprintf(file, ",\"Group size\":%" PRIu64, collective->group_size);
}
