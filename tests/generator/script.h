/* One rank's training step, as the list of things that its host does, in order. The main and
 * autograd threads take turns, so one list holds both. */
#ifndef GENERATOR_SCRIPT_H
#define GENERATOR_SCRIPT_H

#include "model.h"

enum stream {
    COMPUTE_STREAM,
    SIDE_STREAM,
    NCCL_STREAM,
    STREAM_COUNT
};
enum {
    MAX_DEPTH = 16,
    NO_SEQUENCE = -1
};

enum action {
    ENTER,              /* opens an operator, module or range */
    LEAVE,              /* closes the innermost */
    WORK,               /* the host computes */
    ALLOCATE,           /* or frees, with negative `bytes` */
    LAUNCH,             /* queues a GPU operation and returns */
    LAUNCH_AND_WAIT,    /* returns once the operation has run */
    LAUNCH_COLLECTIVE,  /* whose transfer starts when every rank's kernel has */
    RECORD_EVENT,       /* on `stream` */
    WAIT_EVENT,         /* `stream` waits for the event recorded last */
    SYNCHRONISE_STREAM, /* the host waits */
    SYNCHRONISE_DEVICE,
};

/* The constant parts of a trace event. `args` is empty, or JSON members that start with a comma. */
struct label {
    const char *category, *name, *args;
};

struct instruction {
    enum action action;
    bool on_autograd_thread;
    enum stream stream;
    int64_t host_ns, gpu_ns;
    struct label host, gpu;
    int sequence; /* ENTER: autograd's number within the step */
    int64_t bytes, address;
};

struct script {
    struct instruction *instructions;
    size_t count;
    int sequence_count;
    int64_t resident_bytes; /* parameters and optimizer state */
};

/* Appends instructions to a script, and applies the options' changes as it goes. */
struct author {
    const struct options *options;
    struct pool *pool;
    struct script script;
    int rank;
    const char *phase, *layer;
    bool on_autograd_thread;
    enum stream stream;
    const char *open[MAX_DEPTH];
    int depth;
    int removed_depth; /* of the open operator that is being removed, or 0 */
    int64_t next_address;
    bool change_used[MAX_CHANGES];
};

struct buffer {
    int64_t address, bytes;
};

int stream_id(enum stream stream);

void script_enter(struct author *author, struct label label, int sequence);
void script_enter_range(struct author *author, const char *name);
void script_enter_operator(struct author *author, struct operation operation, int sequence);
void script_leave(struct author *author);
void script_work(struct author *author, double us);

struct buffer script_allocate(struct author *author, double elements);
void script_release(struct author *author, struct buffer buffer);

/* Runs an operator and its kernels. With an `output`, allocates `output_elements` for it. */
void script_call(struct author *author, const struct call *call, int sequence,
                 struct buffer *output, double output_elements);
void script_copy(struct author *author, enum action action, const char *name, double bytes);
void script_all_reduce(struct author *author, double elements);
void script_synchronise(struct author *author, enum action action);

/* Makes what `waiting` runs from now on wait for all that `awaited` has been given so far. */
void script_order_streams(struct author *author, enum stream awaited, enum stream waiting);

#endif
