#include "script.h"

#include <fnmatch.h>
#include <math.h>
#include <string.h>

/* Round figures for an A100 in plain fp32 under eager PyTorch. None is fitted to a recording. */
static const double FLOPS_PER_US = 15e6, BYTES_PER_US = 1.3e6, COPY_BYTES_PER_US = 20e3;
static const double KERNEL_FLOOR_US = 2, COLLECTIVE_FLOOR_US = 20;
static const double LAUNCH_US = 5, EVENT_US = 1.5, SYNCHRONISE_US = 4;
static const double PYTHON_US = 7, DISPATCH_US = 4, RETURN_US = 2;

#define TEXT(...) pool_format(author->pool, __VA_ARGS__)

int stream_id(enum stream stream)
{
    static const int ids[] = {[COMPUTE_STREAM] = 7, [SIDE_STREAM] = 13, [NCCL_STREAM] = 20};
    return ids[stream];
}

static bool allows(const char *wanted, const char *actual)
{
    return !wanted || (actual && !strcmp(wanted, actual));
}

static bool inside(const struct author *author, const char *op)
{
    for (int i = 0; i < author->depth; i++)
        if (!strcmp(author->open[i], op))
            return true;
    return false;
}

/* Whether `change` selects work of `class`, which is NULL on the host, at the author's place. */
static bool selects(const struct author *author, const struct change *change, const char *class)
{
    bool on_side = allows(change->on, class ? "gpu" : "host") ||
                   allows(change->on, class ? class : author->phase);
    bool in_layer = !change->layer || (author->layer && !fnmatch(change->layer, author->layer, 0));
    return on_side && in_layer && allows(change->class, class) &&
           allows(change->phase, author->phase) && (!change->op || inside(author, change->op)) &&
           (change->rank < 0 || change->rank == author->rank) &&
           (change->stream < 0 || (class && change->stream == stream_id(author->stream)));
}

static int64_t changed_ns(struct author *author, double us, const char *class)
{
    for (int i = 0; i < author->options->change_count; i++) {
        const struct change *change = &author->options->changes[i];
        if (!change->removes && selects(author, change, class)) {
            us /= change->speedup;
            author->change_used[i] = true;
        }
    }
    return llround(us * 1e3);
}

static void append(struct author *author, struct instruction instruction)
{
    struct script *script = &author->script;
    if (author->removed_depth && instruction.action != ALLOCATE)
        return;
    instruction.on_autograd_thread = author->on_autograd_thread;
    script->instructions =
        pool_grow(author->pool, script->instructions, script->count, sizeof instruction);
    script->instructions[script->count++] = instruction;
}

/* An operator that is removed takes along the Python that led up to it. */
static void drop_lead_in(struct script *script)
{
    while (script->count && script->instructions[script->count - 1].action == WORK)
        script->count--;
}

void script_enter(struct author *author, struct label label, int sequence)
{
    author->open[author->depth++] = label.name;
    for (int i = 0; i < author->options->change_count && !author->removed_depth; i++) {
        const struct change *change = &author->options->changes[i];
        if (change->removes && selects(author, change, NULL)) {
            drop_lead_in(&author->script);
            author->removed_depth = author->depth;
            author->change_used[i] = true;
        }
    }
    append(author, (struct instruction){ENTER, .host = label, .sequence = sequence});
}

void script_enter_range(struct author *author, const char *name)
{
    script_enter(author, (struct label){"user_annotation", name, ""}, NO_SEQUENCE);
}

static const char *type_name(char letter)
{
    static const char letters[] = "fiTSL-";
    static const char *const names[] = {"float",  "long int",   "TensorList",
                                        "Scalar", "ScalarList", ""};
    return names[strchr(letters, letter) - letters];
}

/* Expands the words of `struct operation` into the three lists that the profiler writes. */
static const char *input_args(struct author *author, const char *inputs)
{
    const char *dims = "", *types = "", *values = "", *comma = "";
    char *rest = TEXT("%s", inputs);
    for (const char *word; (word = strsep(&rest, " ")); comma = ", ") {
        bool tensor = strchr("fiT", word[0]);
        dims = TEXT("%s%s%s", dims, comma, tensor ? word + 1 : "[]");
        types = TEXT("%s%s\"%s\"", types, comma, type_name(word[0]));
        values = TEXT("%s%s\"%s\"", values, comma, tensor ? "" : word + 1);
    }
    return TEXT(", \"Concrete Inputs\": [%s], \"Input type\": [%s], \"Input Dims\": [%s]", values,
                types, dims);
}

void script_enter_operator(struct author *author, struct operation operation, int sequence)
{
    const char *args = operation.inputs ? input_args(author, operation.inputs) : "";
    script_enter(author, (struct label){"cpu_op", operation.name, args}, sequence);
    script_work(author, DISPATCH_US);
}

void script_leave(struct author *author)
{
    script_work(author, RETURN_US);
    append(author, (struct instruction){.action = LEAVE});
    if (author->removed_depth == author->depth--)
        author->removed_depth = 0;
}

void script_work(struct author *author, double us)
{
    append(author, (struct instruction){WORK, .host_ns = changed_ns(author, us, NULL)});
}

struct buffer script_allocate(struct author *author, double elements)
{
    enum {
        GRANULE = 512
    }; /* of PyTorch's caching allocator */
    struct buffer buffer = {author->next_address,
                            (int64_t)ceil(elements * FLOAT_BYTES / GRANULE) * GRANULE};
    author->next_address += buffer.bytes;
    append(author,
           (struct instruction){ALLOCATE, .bytes = buffer.bytes, .address = buffer.address});
    script_work(author, 1);
    return buffer;
}

void script_release(struct author *author, struct buffer buffer)
{
    if (buffer.bytes)
        append(author,
               (struct instruction){ALLOCATE, .bytes = -buffer.bytes, .address = buffer.address});
}

static struct instruction api_call(struct author *author, enum action action, const char *name,
                                   double us)
{
    return (struct instruction){action, .stream = author->stream,
                                .host_ns = changed_ns(author, us, NULL),
                                .host = {"cuda_runtime", name, ""}};
}

static void launch(struct author *author, enum action action, struct label gpu, const char *class,
                   double us)
{
    const char *api = strcmp(class, "memcpy") ? "cudaLaunchKernel" : "cudaMemcpyAsync";
    struct instruction instruction = api_call(author, action, api, LAUNCH_US);
    instruction.gpu = gpu;
    instruction.gpu_ns = changed_ns(author, us, class);
    append(author, instruction);
    script_work(author, 1);
}

static void launch_kernel(struct author *author, const struct kernel *kernel)
{
    double us = fmax(kernel->flops / FLOPS_PER_US, kernel->elements * FLOAT_BYTES / BYTES_PER_US);
    const char *args = TEXT(", \"registers per thread\": 32, \"shared memory\": 0, "
                            "\"grid\": [%.0f, 1, 1], \"block\": [128, 1, 1]",
                            ceil(kernel->elements / 1024));
    launch(author, LAUNCH, (struct label){"kernel", kernel->name, args}, kernel->class,
           KERNEL_FLOOR_US + us);
}

void script_call(struct author *author, const struct call *call, int sequence,
                 struct buffer *output, double output_elements)
{
    script_work(author, PYTHON_US);
    script_enter_operator(author, call->outer, sequence);
    if (call->inner.name)
        script_enter_operator(author, call->inner, sequence);
    if (output)
        *output = script_allocate(author, output_elements);
    for (int i = 0; i < MAX_KERNELS && call->kernels[i].name; i++)
        launch_kernel(author, &call->kernels[i]);
    if (call->inner.name)
        script_leave(author);
    script_leave(author);
}

void script_copy(struct author *author, enum action action, const char *name, double bytes)
{
    launch(author, action, (struct label){"gpu_memcpy", name, TEXT(", \"bytes\": %.0f", bytes)},
           "memcpy", KERNEL_FLOOR_US + bytes / COPY_BYTES_PER_US);
}

static const char *collective_args(struct author *author, double elements)
{
    int ranks = (int)author->options->ranks;
    const char *members = "0";
    for (int rank = 1; rank < ranks; rank++)
        members = TEXT("%s, %d", members, rank);
    return TEXT(", \"Collective name\": \"allreduce\", \"In msg nelems\": %.0f, "
                "\"Out msg nelems\": %.0f, \"Group size\": %d, \"dtype\": \"Float\", "
                "\"Process Group Name\": \"0\", \"Process Group Description\": \"default_pg\", "
                "\"Process Group Ranks\": \"[%s]\"",
                elements, elements, ranks, members);
}

void script_all_reduce(struct author *author, double elements)
{
    const struct options *options = author->options;
    const char *args = collective_args(author, elements);
    double ring_bytes = elements * FLOAT_BYTES * 2 * (options->ranks - 1) / options->ranks;
    enum stream stream = author->stream;
    script_enter_operator(author, (struct operation){"c10d::allreduce_", NULL}, NO_SEQUENCE);
    script_enter(author, (struct label){"cpu_op", "record_param_comms", args}, NO_SEQUENCE);
    script_order_streams(author, stream, NCCL_STREAM);
    script_enter_range(author, "nccl:all_reduce");
    script_work(author, PYTHON_US);
    author->stream = NCCL_STREAM;
    launch(author, LAUNCH_COLLECTIVE,
           (struct label){"kernel",
                          "ncclDevKernel_AllReduce_Sum_f32_RING_LL(ncclDevComm*, unsigned long, "
                          "ncclWork*)",
                          TEXT(", \"grid\": [8, 1, 1], \"block\": [544, 1, 1]%s", args)},
           "communication", COLLECTIVE_FLOOR_US + ring_bytes / (options->link_gb_per_s * 1e3));
    author->stream = stream;
    for (int open = 3; open > 0; open--)
        script_leave(author);
}

void script_synchronise(struct author *author, enum action action)
{
    const char *name =
        action == SYNCHRONISE_DEVICE ? "cudaDeviceSynchronize" : "cudaStreamSynchronize";
    append(author, api_call(author, action, name, SYNCHRONISE_US));
}

void script_order_streams(struct author *author, enum stream awaited, enum stream waiting)
{
    struct instruction record = api_call(author, RECORD_EVENT, "cudaEventRecord", EVENT_US);
    struct instruction wait = api_call(author, WAIT_EVENT, "cudaStreamWaitEvent", EVENT_US);
    record.stream = awaited;
    wait.stream = waiting;
    script_work(author, 1);
    append(author, record);
    script_work(author, 1);
    append(author, wait);
    script_work(author, 1);
}
