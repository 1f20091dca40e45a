/* A synthetic CUDA program for the scripted CUPTI, with real NVTX and a clock of its own, so that
 * every time is exact.
 *
 * usage: program [plain|lossy|killed|bench|nccl LIBNCCL]
 *
 * A step, in microseconds: a copy (100) and a GEMM (400) on one stream; then an all-reduce (300)
 * on a second, beside a graph of three kernels (50 each); then a memset (20) and an update (100),
 * which the host waits for. With 10 from the step's start to the copy's, and 10 after the wait,
 * that is 940. */
#include "scripted.h"

#include <dlfcn.h>
#include <nvtx3/nvToolsExtPayload.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define US 1000ULL
#define RUNTIME(name) false, CUPTI_RUNTIME_TRACE_CBID_##name
#define DRIVER(name) true, CUPTI_DRIVER_TRACE_CBID_##name
#define MAX(a, b) ((a) > (b) ? (a) : (b))

enum {
    STEPS = 8,
    COMPUTE = 7,
    NETWORK = 20,
    RANKS = 4,
};

struct nccl_payload {
    uint64_t communicator;
    union {
        size_t bytes;
        int ranks;
    };
};

static _Atomic uint64_t now_ns = 1800000000ULL * 1000000 * US;
static uint64_t idle_ns[NETWORK + 1], event_ns[16];
static nvtxDomainHandle_t nccl;

/* Takes the C library's place for the whole process. */
int clock_gettime(clockid_t clock_id, struct timespec *tp)
{
    if (clock_id != CLOCK_REALTIME && clock_id != CLOCK_MONOTONIC)
        return (int)syscall(SYS_clock_gettime, clock_id, tp);
    uint64_t time_ns = now_ns;
    *tp = (struct timespec){(time_t)(time_ns / 1000000000), (long)(time_ns % 1000000000)};
    return 0;
}

/* Takes 5 µs, and is 1 after the last. */
static struct scripted_work call(bool is_driver, CUpti_CallbackId id, uint32_t stream)
{
    struct scripted_work work = {now_ns + US, now_ns + 6 * US, 0, stream, 0};
    work.correlation = scripted_call(is_driver, id, work.start_ns, work.end_ns);
    now_ns += 6 * US;
    return work;
}

static struct scripted_work queue(struct scripted_work launch, uint64_t duration_us)
{
    launch.start_ns = MAX(launch.start_ns + 9 * US, idle_ns[launch.stream]);
    launch.end_ns = idle_ns[launch.stream] = launch.start_ns + duration_us * US;
    return launch;
}

static void order(uint32_t first, uint32_t then, uint32_t event)
{
    scripted_event_record(call(RUNTIME(cudaEventRecord_v3020), first), event);
    event_ns[event] = idle_ns[first];
    scripted_stream_wait(call(RUNTIME(cudaStreamWaitEvent_v3020), then), event);
    idle_ns[then] = MAX(idle_ns[then], event_ns[event]);
}

static nvtxPayloadData_t describe(uint64_t schema, const char *field,
                                  const struct nccl_payload *payload)
{
    nvtxPayloadSchemaEntry_t entries[] = {{.name = "NCCL communicator ID"},
                                          {.name = field, .offset = 8}};
    nvtxPayloadSchemaAttr_t about = {.entries = entries,
                                     .numEntries = 2,
                                     .schemaId = NVTX_PAYLOAD_SCHEMA_ID_STATIC_START + schema};
    return (nvtxPayloadData_t){nvtxPayloadSchemaRegister(nccl, &about), sizeof *payload, payload};
}

static void push_nccl(const char *name, const nvtxPayloadData_t *data)
{
    nvtxEventAttributes_t about = {.version = NVTX_VERSION,
                                   .size = sizeof about,
                                   .payloadType = data ? NVTX_PAYLOAD_TYPE_EXT : 0,
                                   .reserved0 = 1,
                                   .payload.ullValue = (uintptr_t)data,
                                   .messageType = NVTX_MESSAGE_TYPE_REGISTERED,
                                   .message.registered = nvtxDomainRegisterStringA(nccl, name)};
    nvtxDomainRangePushEx(nccl, &about);
}

static void make_communicator(void)
{
    struct nccl_payload payload = {.communicator = 0xc0ffee, .ranks = RANKS};
    nccl = nvtxDomainCreateA("NCCL");
    push_nccl("ncclCommInitRank", NULL);
    nvtxPayloadData_t data = describe(0, "No. of ranks", &payload);
    nvtxRangePopPayload(nccl, &data, 1);
}

/* A group of two, which launch together as it ends. */
static void all_reduce(void)
{
    struct nccl_payload payload = {.communicator = 0xc0ffee, .bytes = 1 << 20};
    nvtxPayloadData_t data = describe(5, "Message size [bytes]", &payload);
    for (int i = 0; i < 2; i++) {
        push_nccl("ncclAllReduce", &data);
        now_ns += US;
        nvtxDomainRangePop(nccl);
    }
    scripted_kernel(queue(call(DRIVER(cuLaunchKernelEx), NETWORK), 300),
                    "ncclDevKernel_AllReduce_Sum_f32_RING_LL");
}

static void launch_graph(void)
{
    struct scripted_work launch = call(RUNTIME(cudaGraphLaunch_v10000), COMPUTE);
    launch.graph = 3;
    for (int node = 0; node < 3; node++)
        scripted_kernel(queue(launch, 50), "graph_node");
}

static void synchronise(void)
{
    struct scripted_work wait = {now_ns + US, idle_ns[COMPUTE], 0, COMPUTE, 0};
    wait.correlation =
        scripted_call(RUNTIME(cudaStreamSynchronize_v3020), wait.start_ns, wait.end_ns);
    scripted_stream_sync(wait);
    now_ns = wait.end_ns + 10 * US;
}

static void step(int number)
{
    char name[32];
    snprintf(name, sizeof name, "step %d", number);
    nvtxRangePushA(name);
    scripted_copy(queue(call(RUNTIME(cudaMemcpyAsync_v3020), COMPUTE), 100), 5ULL << 30);
    call(RUNTIME(cudaGetDevice_v3020), COMPUTE);

    /* Here the kernel has the correlation of the driver's call inside the runtime's. */
    nvtxRangeId_t forward = nvtxRangeStartA("forward");
    struct scripted_work launch = call(RUNTIME(cudaLaunchKernel_v7000), COMPUTE);
    launch.correlation =
        scripted_call(DRIVER(cuLaunchKernel), launch.start_ns + US, launch.end_ns - US);
    scripted_kernel(queue(launch, 400), "_Z11gemm_kernelIfEvPT_");
    nvtxRangeEnd(forward);

    order(COMPUTE, NETWORK, 1);
    all_reduce();
    launch_graph();
    order(NETWORK, COMPUTE, 2);
    scripted_memset(queue(call(RUNTIME(cudaMemsetAsync_v3020), COMPUTE), 20), 4096);
    scripted_kernel(queue(call(RUNTIME(cudaLaunchKernel_v7000), COMPUTE), 100), "update");
    synchronise();
    nvtxRangePop();
}

static void lose_records(void)
{
    struct scripted_work launch = call(RUNTIME(cudaLaunchKernel_v7000), COMPUTE);
    scripted_kernel((struct scripted_work){0, 0, launch.correlation, COMPUTE, 0}, "untimed");
    scripted_kernel((struct scripted_work){now_ns, 1, launch.correlation, COMPUTE, 0}, "reversed");
    scripted_drop(40);
    scripted_call(DRIVER(cuInit), 0, now_ns); /* older than the tracing, so not counted */
}

/* With no communicator the call fails, but only after it has opened its range. */
static void call_real_nccl(const char *path)
{
    void *library = dlopen(path, RTLD_NOW);
    int (*reduce)(void *, void *, size_t, int, int, void *, void *) =
        library ? dlsym(library, "ncclAllReduce") : NULL;
    const int float32 = 7;
    if (reduce)
        reduce(NULL, NULL, 1000, float32, 0, NULL, NULL);
}

static void time_callback(void)
{
    for (int i = 0; i < 500000; i++)
        scripted_launch(now_ns, now_ns, now_ns + US);
    printf("%.1f\n", scripted_callback_ns());
}

int main(int argc, char **argv)
{
    const char *mode = argc > 1 ? argv[1] : "plain";
    make_communicator();
    scripted_initialise();
    if (!strcmp(mode, "bench")) {
        time_callback();
        return 0;
    }
    if (!strcmp(mode, "lossy"))
        lose_records();
    for (int number = 0; number < STEPS; number++)
        step(number);
    if (!strcmp(mode, "nccl") && argc > 2)
        call_real_nccl(argv[2]);
    puts("trained");
    if (!strcmp(mode, "killed")) {
        sleep(1);
        raise(SIGKILL);
    }
    return 0;
}
