/* Hosts and GPUs that run scripts.
 *
 * Nothing here builds a graph. Each host has a clock and each stream a time at which it falls idle,
 * and a GPU operation's times are known as soon as it is launched. The ranks go through their
 * scripts in lockstep, so that at a collective every rank's arrival is known too. */
#ifndef GENERATOR_MACHINE_H
#define GENERATOR_MACHINE_H

#include "writer.h"

enum {
    QUEUE_DEPTH = 1020
};

/* One execution of a launch or of a scope. */
struct run {
    const struct instruction *instruction;
    struct span span;
    int64_t correlation;
};

struct queue {
    struct run recent[QUEUE_DEPTH]; /* a ring, indexed by `launched` */
    int64_t launched;
    int64_t ready_ns; /* the earliest start of the next operation */
    int64_t idle_ns;  /* when all that it has been given, waits included, is done */
};

/* Totals over the recorded steps. */
struct tally {
    int64_t kernels, memcpys, blocked_launches, peak_bytes;
};

struct rank {
    struct script script;
    struct writer *writer; /* NULL while nothing is recorded */
    int64_t now_ns, allocated_bytes, last_id;
    struct queue queues[STREAM_COUNT];
    struct event event;
    struct run open[MAX_DEPTH];
    int depth;
    struct tally tally;
};

struct machine {
    struct rank *ranks;
    int rank_count;
    int64_t step;
    double noise;
    uint64_t random_state;
    bool sync_records;
};

/* Runs one step on every rank, and returns the mean time at which it is done: when its host has
 * finished it and its last GPU operation has ended. */
double machine_step(struct machine *machine);

/* Starts recording `rank`, with the operations that are still queued but without their launches. */
void rank_start_recording(struct rank *rank, struct writer *writer);

/* Waits for the GPU, as the profiler does, and ends the file. */
void rank_stop_recording(struct rank *rank);

#endif
