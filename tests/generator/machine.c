#include "machine.h"

#include <math.h>
#include <string.h>

enum {
    LAUNCH_LATENCY_NS = 7000, /* from a launch's start to its kernel's, on an idle stream */
    KERNEL_GAP_NS = 1200,     /* between kernels that run back to back */
    EVENT_LATENCY_NS = 2500,  /* from a kernel's end to the start of one on another stream */
};

static int64_t later(int64_t a, int64_t b)
{
    return a > b ? a : b;
}

/* Draws from Knuth's 64-bit linear congruential generator, the same on every platform. */
static int64_t noisy(struct machine *machine, int64_t ns)
{
    if (machine->noise == 0)
        return ns;
    machine->random_state = machine->random_state * 6364136223846793005U + 1442695040888963407U;
    double uniform = ldexp((double)(machine->random_state >> 11), -53);
    return llround((double)ns * (1 + machine->noise * (2 * uniform - 1)));
}

static int64_t device_idle_ns(const struct rank *rank)
{
    int64_t idle_ns = 0;
    for (int stream = 0; stream < STREAM_COUNT; stream++)
        idle_ns = later(idle_ns, rank->queues[stream].idle_ns);
    return idle_ns;
}

/* An API call that can begin its own work at `unblocked_ns`. */
static void call(struct machine *machine, struct rank *rank, const struct instruction *instruction,
                 int64_t unblocked_ns)
{
    struct span span = {rank->now_ns,
                        later(rank->now_ns, unblocked_ns) + noisy(machine, instruction->host_ns)};
    rank->now_ns = span.end_ns;
    rank->last_id++;
    if (!rank->writer)
        return;
    write_call(rank->writer, instruction, span, rank->last_id);
    if (machine->sync_records && instruction->action >= WAIT_EVENT)
        write_sync_record(rank->writer, instruction, span, rank->last_id, rank->event);
}

/* When the stream's queue has room for the next launch. */
static int64_t admission_ns(const struct rank *rank, const struct queue *queue)
{
    return later(rank->now_ns, queue->recent[queue->launched % QUEUE_DEPTH].span.end_ns);
}

static int64_t start_ns(const struct rank *rank, const struct instruction *instruction)
{
    const struct queue *queue = &rank->queues[instruction->stream];
    return later(queue->ready_ns, admission_ns(rank, queue) + LAUNCH_LATENCY_NS);
}

static void record_operation(struct rank *rank, const struct run *run)
{
    write_gpu_operation(rank->writer, run->instruction, run->span, run->correlation);
    if (strcmp(run->instruction->gpu.category, "kernel"))
        rank->tally.memcpys++;
    else
        rank->tally.kernels++;
}

static void launch(struct machine *machine, struct rank *rank,
                   const struct instruction *instruction, int64_t end_ns)
{
    struct queue *queue = &rank->queues[instruction->stream];
    struct run run = {.instruction = instruction, .span = {start_ns(rank, instruction), end_ns}};
    int64_t admitted_ns = admission_ns(rank, queue);
    rank->tally.blocked_launches += rank->writer && admitted_ns > rank->now_ns;
    call(machine, rank, instruction, instruction->action == LAUNCH_AND_WAIT ? end_ns : admitted_ns);
    run.correlation = rank->last_id;
    queue->recent[queue->launched++ % QUEUE_DEPTH] = run;
    queue->idle_ns = end_ns;
    queue->ready_ns = end_ns + KERNEL_GAP_NS;
    if (rank->writer)
        record_operation(rank, &run);
}

static void wait_for_event(struct rank *rank, struct queue *queue)
{
    queue->ready_ns = later(queue->ready_ns, rank->event.done_ns + EVENT_LATENCY_NS);
    queue->idle_ns = later(queue->idle_ns, rank->event.done_ns);
}

static void leave(const struct machine *machine, struct rank *rank)
{
    struct run *scope = &rank->open[--rank->depth];
    int64_t sequence = scope->instruction->sequence;
    if (sequence != NO_SEQUENCE)
        sequence += machine->step * rank->script.sequence_count;
    scope->span.end_ns = rank->now_ns;
    if (rank->writer)
        write_scope(rank->writer, scope->instruction, scope->span, scope->correlation, sequence);
}

static void allocate(struct rank *rank, const struct instruction *instruction)
{
    rank->allocated_bytes += instruction->bytes;
    int64_t total = rank->script.resident_bytes + rank->allocated_bytes;
    rank->tally.peak_bytes = later(rank->tally.peak_bytes, total);
    if (rank->writer)
        write_memory(rank->writer, instruction, rank->now_ns, total, rank->tally.peak_bytes);
}

/* `collective_end_ns` matters only to LAUNCH_COLLECTIVE. */
static void execute(struct machine *machine, struct rank *rank,
                    const struct instruction *instruction, int64_t collective_end_ns)
{
    struct queue *queue = &rank->queues[instruction->stream];
    switch (instruction->action) {
    case ENTER:
        rank->open[rank->depth++] = (struct run){instruction, {rank->now_ns, 0}, ++rank->last_id};
        break;
    case LEAVE:
        leave(machine, rank);
        break;
    case WORK:
        rank->now_ns += noisy(machine, instruction->host_ns);
        break;
    case ALLOCATE:
        allocate(rank, instruction);
        break;
    case LAUNCH:
    case LAUNCH_AND_WAIT:
        launch(machine, rank, instruction,
               start_ns(rank, instruction) + noisy(machine, instruction->gpu_ns));
        break;
    case LAUNCH_COLLECTIVE:
        launch(machine, rank, instruction, collective_end_ns);
        break;
    case RECORD_EVENT:
        call(machine, rank, instruction, 0);
        rank->event = (struct event){instruction->stream, rank->last_id, queue->idle_ns};
        break;
    case WAIT_EVENT:
        call(machine, rank, instruction, 0);
        wait_for_event(rank, queue);
        break;
    case SYNCHRONISE_STREAM:
        call(machine, rank, instruction, queue->idle_ns);
        break;
    case SYNCHRONISE_DEVICE:
        call(machine, rank, instruction, device_idle_ns(rank));
        break;
    }
}

/* A collective ends everywhere at once: after the last rank arrives, at the slowest one's pace. */
static int64_t collective_end(struct machine *machine, size_t index)
{
    int64_t arrival_ns = 0, transfer_ns = 0;
    for (int i = 0; i < machine->rank_count; i++) {
        const struct instruction *instruction = &machine->ranks[i].script.instructions[index];
        arrival_ns = later(arrival_ns, start_ns(&machine->ranks[i], instruction));
        transfer_ns = later(transfer_ns, instruction->gpu_ns);
    }
    return arrival_ns + noisy(machine, transfer_ns);
}

double machine_step(struct machine *machine)
{
    const struct script *shape = &machine->ranks[0].script;
    char name[40];
    snprintf(name, sizeof name, "ProfilerStep#%lld", (long long)machine->step);
    const struct instruction marker = {ENTER, .host = {"user_annotation", name, ""},
                                       .sequence = NO_SEQUENCE};
    for (int i = 0; i < machine->rank_count; i++)
        execute(machine, &machine->ranks[i], &marker, 0);
    for (size_t index = 0; index < shape->count; index++) {
        bool collective = shape->instructions[index].action == LAUNCH_COLLECTIVE;
        int64_t end_ns = collective ? collective_end(machine, index) : 0;
        for (struct rank *rank = machine->ranks; rank < machine->ranks + machine->rank_count;
             rank++)
            execute(machine, rank, &rank->script.instructions[index], end_ns);
    }
    double done_ns = 0;
    for (struct rank *rank = machine->ranks; rank < machine->ranks + machine->rank_count; rank++) {
        leave(machine, rank);
        done_ns += (double)later(rank->now_ns, device_idle_ns(rank));
    }
    machine->step++;
    return done_ns / machine->rank_count;
}

void rank_start_recording(struct rank *rank, struct writer *writer)
{
    rank->writer = writer;
    for (const struct queue *queue = rank->queues; queue < rank->queues + STREAM_COUNT; queue++) {
        for (int64_t i = later(0, queue->launched - QUEUE_DEPTH); i < queue->launched; i++)
            if (queue->recent[i % QUEUE_DEPTH].span.start_ns >= rank->now_ns)
                record_operation(rank, &queue->recent[i % QUEUE_DEPTH]);
    }
}

void rank_stop_recording(struct rank *rank)
{
    const struct instruction drain = {SYNCHRONISE_DEVICE,
                                      .host = {"cuda_runtime", "cudaDeviceSynchronize", ""}};
    int64_t called_ns = rank->now_ns + LAUNCH_LATENCY_NS;
    struct span span = {called_ns, later(called_ns, device_idle_ns(rank)) + LAUNCH_LATENCY_NS};
    write_call(rank->writer, &drain, span, ++rank->last_id);
    writer_close(rank->writer);
    rank->writer = NULL;
}
