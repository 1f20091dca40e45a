/* A neural network in fp32, as the operators and kernels that PyTorch would run for it. */
#ifndef GENERATOR_MODEL_H
#define GENERATOR_MODEL_H

#include "options.h"
#include "pool.h"

enum {
    FLOAT_BYTES = 4,
    MAX_KERNELS = 2,
    MAX_CALLS = 3,
    MAX_PARAMETERS = 2
};

struct kernel {
    const char *name, *class;
    double flops;
    double elements; /* read and written */
};

/* `inputs` has a word for each argument: f[8,3] is a float tensor, i[8] a tensor of indices,
 * T[[8],[3]] a list of tensors, S1 a scalar, L[1,1] a list of scalars, and - is None. */
struct operation {
    const char *name, *inputs;
};

/* An operator, the one that it dispatches to, if any, and the kernels of the innermost. */
struct call {
    struct operation outer, inner;
    struct kernel kernels[MAX_KERNELS];
};

struct tensor {
    const char *dims; /* "[8,3]"; NULL for no tensor */
    double elements;
};

/* One node of the autograd graph. */
struct node {
    const char *block, *module; /* the modules around it; either may be NULL */
    struct call forward;
    const char *gradient;
    struct call backward[MAX_CALLS];
    struct tensor output, parameters[MAX_PARAMETERS];
    bool aside; /* runs on the second stream, until the next node that `joins` */
    bool joins;
};

struct model {
    const char *name;
    struct tensor input;
    struct node *nodes;
    int node_count;
    int loss_start; /* the nodes from here on are outside the model's module */
};

struct model model_build(const struct options *options, struct pool *pool);

/* A kernel that applies ATen's `functor` to each element, moving `elements` in all. */
struct kernel elementwise_kernel(struct pool *pool, const char *functor, double elements);

#endif
