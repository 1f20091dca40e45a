#include "step.h"

static const double MODULE_US = 5, LOOP_US = 10, ENGINE_US = 4, HAND_OVER_US = 30,
                    OPTIMIZER_US = 40;
static const int64_t FIRST_ADDRESS = 0x7f0000000000;

struct step {
    struct author *author;
    const struct model *model;
    struct buffer input;
    struct buffer *activations; /* by node */
    struct buffer *gradients;   /* by node and parameter */
    struct buffer flowing;      /* the gradient that backward hands from node to node */
    double bucket_elements;
};

#define TEXT(...) pool_format(author->pool, __VA_ARGS__)

static void load_batch(struct step *step)
{
    struct author *author = step->author;
    struct tensor batch = step->model->input;
    author->phase = "input";
    script_work(author, LOOP_US);
    script_enter_range(author, "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__");
    script_work(author, author->options->input_us);
    script_leave(author);
    script_enter_operator(author, (struct operation){"aten::to", TEXT("f%s", batch.dims)},
                          NO_SEQUENCE);
    step->input = script_allocate(author, batch.elements);
    script_enter_operator(
        author, (struct operation){"aten::copy_", TEXT("f%s f%s", batch.dims, batch.dims)},
        NO_SEQUENCE);
    script_copy(author, LAUNCH, "Memcpy HtoD (Pinned -> Device)", batch.elements * FLOAT_BYTES);
    if (author->options->workload == SYNCHRONISING)
        script_synchronise(author, SYNCHRONISE_STREAM);
    script_leave(author);
    script_leave(author);
}

static void enter_module(struct author *author, const char *name)
{
    author->layer = name;
    script_enter(author, (struct label){"python_function", TEXT("nn.Module: %s", name), ""},
                 NO_SEQUENCE);
    script_work(author, MODULE_US);
}

static const char *layer_of(const struct step *step, const struct node *node)
{
    if (node->module)
        return node->module;
    return node->block ? node->block : step->model->name;
}

static void run_node(struct step *step, int index)
{
    struct author *author = step->author;
    const struct node *node = &step->model->nodes[index];
    const char *parent = author->layer;
    if (node->aside)
        script_order_streams(author, COMPUTE_STREAM, SIDE_STREAM);
    if (node->joins)
        script_order_streams(author, SIDE_STREAM, COMPUTE_STREAM);
    author->stream = node->aside ? SIDE_STREAM : COMPUTE_STREAM;
    if (node->module)
        enter_module(author, node->module);
    script_call(author, &node->forward, index, &step->activations[index], node->output.elements);
    if (node->module)
        script_leave(author);
    author->layer = parent;
    author->stream = COMPUTE_STREAM;
}

static void run_nodes(struct step *step, int first, int end)
{
    struct author *author = step->author;
    const struct node *nodes = step->model->nodes;
    const char *parent = author->layer;
    for (int i = first; i < end; i++) {
        const char *block = nodes[i].block;
        if (block && (i == first || nodes[i - 1].block != block))
            enter_module(author, block);
        run_node(step, i);
        if (block && (i + 1 == end || nodes[i + 1].block != block)) {
            script_leave(author);
            author->layer = parent;
        }
    }
}

static void forward(struct step *step)
{
    struct author *author = step->author;
    author->phase = "forward";
    enter_module(author, step->model->name);
    run_nodes(step, 0, step->model->loss_start);
    script_leave(author);
    author->layer = NULL;
    run_nodes(step, step->model->loss_start, step->model->node_count);
}

static void read_loss(struct author *author)
{
    script_enter_operator(author, (struct operation){"aten::item", "f[]"}, NO_SEQUENCE);
    script_enter_operator(author, (struct operation){"aten::_local_scalar_dense", "f[]"},
                          NO_SEQUENCE);
    script_copy(author, LAUNCH_AND_WAIT, "Memcpy DtoH (Device -> Pageable)", FLOAT_BYTES);
    script_synchronise(author, SYNCHRONISE_STREAM);
    script_leave(author);
    script_leave(author);
}

static void enter_gradient(struct author *author, struct operation function, int sequence)
{
    const char *name = TEXT("autograd::engine::evaluate_function: %s", function.name);
    script_work(author, ENGINE_US);
    script_enter_operator(author, (struct operation){name, NULL}, sequence);
    script_enter_operator(author, function, sequence);
}

static void reduce_bucket(struct step *step)
{
    if (step->bucket_elements > 0)
        script_all_reduce(step->author, step->bucket_elements);
    step->bucket_elements = 0;
}

static void accumulate(struct step *step, struct tensor parameter)
{
    struct author *author = step->author;
    const struct options *options = author->options;
    enter_gradient(
        author, (struct operation){"torch::autograd::AccumulateGrad", TEXT("f%s", parameter.dims)},
        NO_SEQUENCE);
    script_leave(author);
    if (options->ranks > 1)
        step->bucket_elements += parameter.elements;
    if (step->bucket_elements * FLOAT_BYTES >= options->bucket_mib * (1 << 20) &&
        author->stream == COMPUTE_STREAM)
        reduce_bucket(step);
    script_leave(author);
}

static void differentiate(struct step *step, int index)
{
    struct author *author = step->author;
    const struct node *node = &step->model->nodes[index];
    const struct buffer incoming = step->flowing;
    author->layer = layer_of(step, node);
    author->stream = node->aside ? SIDE_STREAM : COMPUTE_STREAM;
    enter_gradient(author, (struct operation){node->gradient, TEXT("f%s", node->output.dims)},
                   index);
    step->flowing = script_allocate(author, (index ? node[-1].output : node->output).elements);
    for (int i = 0; i < MAX_PARAMETERS && node->parameters[i].dims; i++)
        step->gradients[index * MAX_PARAMETERS + i] =
            script_allocate(author, node->parameters[i].elements);
    for (int i = 0; i < MAX_CALLS && node->backward[i].outer.name; i++)
        script_call(author, &node->backward[i], NO_SEQUENCE, NULL, 0);
    script_leave(author);
    script_release(author, incoming);
    script_release(author, step->activations[index]);
    script_leave(author);
    author->layer = NULL;
    for (int i = 0; i < MAX_PARAMETERS && node->parameters[i].dims; i++)
        accumulate(step, node->parameters[i]);
    author->stream = COMPUTE_STREAM;
}

/* A branch on the second stream starts as soon as the node that joined it has its gradient, and is
 * waited for where it forked. */
static void backward(struct step *step)
{
    struct author *author = step->author;
    const struct node *nodes = step->model->nodes;
    author->phase = "backward";
    script_work(author, HAND_OVER_US);
    author->on_autograd_thread = true;
    for (int i = step->model->node_count - 1; i >= 0; i--) {
        if (nodes[i].aside) {
            script_order_streams(author, SIDE_STREAM, COMPUTE_STREAM);
            continue;
        }
        differentiate(step, i);
        if (nodes[i].joins) {
            int branch = i;
            while (!nodes[branch].aside)
                branch--;
            script_order_streams(author, COMPUTE_STREAM, SIDE_STREAM);
            differentiate(step, branch);
        }
    }
    script_release(author, step->flowing);
    script_release(author, step->input);
    if (author->options->ranks > 1) {
        reduce_bucket(step);
        script_order_streams(author, NCCL_STREAM, COMPUTE_STREAM);
    }
    author->on_autograd_thread = false;
    author->phase = author->options->workload == SYNCHRONISING ? "other" : "optimizer";
    script_work(author, HAND_OVER_US);
}

/* Adam's arithmetic, as PyTorch spells it, with the tensors that each part reads and writes. */
static const struct {
    const char *op, *functor, *list_functor;
    int passes;
} adam[] = {
    {"lerp_", "lerp_scalar_kernel<float>", "TernaryOpScalarFunctor<float, 2, 2, 0>", 3},
    {"mul_", "AUnaryFunctor<float, float, float, MulFunctor<float> >",
     "BinaryOpScalarFunctor<float, 1, 1, 0>", 2},
    {"addcmul_", "addcmul_cuda_kernel<float>", "PointwiseOpScalarFunctor<float, 3, 3, 0>", 3},
    {"sqrt", "sqrt_kernel_cuda<float>", "UnaryOpFunctor<float, 2, 1, 1>", 2},
    {"div_", "BUnaryFunctor<float, float, float, MulFunctor<float> >",
     "BinaryOpScalarListFunctor<float, 1, 1, 0>", 2},
    {"add_", "CUDAFunctorOnSelf_add<float>", "BinaryOpScalarFunctor<float, 1, 1, 0>", 2},
    {"addcdiv_", "addcdiv_cuda_kernel<float>", "PointwiseOpScalarListFunctor<float, 3, 3, 0>", 4},
};
enum {
    ADAM_PARTS = sizeof adam / sizeof *adam,
    FUSED_ADAM_PASSES = 7
};

static void update_tensor(struct author *author, struct tensor parameter)
{
    for (int i = 0; i < ADAM_PARTS; i++) {
        struct call call = {.outer = {TEXT("aten::%s", adam[i].op), TEXT("f%s", parameter.dims)},
                            .kernels = {elementwise_kernel(author->pool, adam[i].functor,
                                                           adam[i].passes * parameter.elements)}};
        call.kernels[0].class = "optimizer";
        script_call(author, &call, NO_SEQUENCE, NULL, 0);
    }
}

static void update_list(struct author *author, struct tensor list, const char *op,
                        const char *functor, int passes)
{
    const char *kernel = TEXT("void at::native::(anonymous namespace)::multi_tensor_apply_kernel<"
                              "at::native::(anonymous namespace)::%s>",
                              functor);
    struct call call = {.outer = {op, TEXT("T[%s]", list.dims)},
                        .kernels = {{kernel, "optimizer", 0, passes * list.elements}}};
    script_call(author, &call, NO_SEQUENCE, NULL, 0);
}

static void update(struct step *step)
{
    struct author *author = step->author;
    enum optimizer form = author->options->optimizer;
    struct tensor all = {0};
    author->phase = "optimizer";
    script_work(author, MODULE_US);
    script_enter_range(author, "Optimizer.step#Adam.step");
    script_work(author, OPTIMIZER_US);
    for (int i = 0; i < step->model->node_count * MAX_PARAMETERS; i++) {
        struct tensor tensor =
            step->model->nodes[i / MAX_PARAMETERS].parameters[i % MAX_PARAMETERS];
        if (!tensor.dims)
            continue;
        all.dims = all.dims ? TEXT("%s,%s", all.dims, tensor.dims) : tensor.dims;
        all.elements += tensor.elements;
        if (form == PER_TENSOR)
            update_tensor(author, tensor);
    }
    for (int i = 0; form == FOREACH && i < ADAM_PARTS; i++)
        update_list(author, all, TEXT("aten::_foreach_%s", adam[i].op), adam[i].list_functor,
                    adam[i].passes);
    if (form == FUSED)
        update_list(author, all, "aten::_fused_adam_", "FusedAdamMathFunctor<float, 4>",
                    FUSED_ADAM_PASSES);
    script_leave(author);
    author->script.resident_bytes = (int64_t)all.elements * FLOAT_BYTES * 3;
}

static void drop_gradients(struct step *step)
{
    step->author->phase = "other";
    script_enter_range(step->author, "Optimizer.zero_grad#Adam.zero_grad");
    script_work(step->author, MODULE_US);
    for (int i = 0; i < step->model->node_count * MAX_PARAMETERS; i++)
        script_release(step->author, step->gradients[i]);
    script_leave(step->author);
}

struct script step_script(const struct options *options, const struct model *model, int rank,
                          struct pool *pool, bool change_used[MAX_CHANGES])
{
    size_t buffers_bytes = (size_t)model->node_count * sizeof(struct buffer);
    struct author author = {.options = options,
                            .pool = pool,
                            .script.sequence_count = model->node_count,
                            .rank = rank,
                            .phase = "other",
                            .next_address = FIRST_ADDRESS};
    struct step step = {.author = &author,
                        .model = model,
                        .activations = pool_take(pool, buffers_bytes),
                        .gradients = pool_take(pool, buffers_bytes * MAX_PARAMETERS)};
    bool synchronising = options->workload == SYNCHRONISING;
    load_batch(&step);
    forward(&step);
    author.phase = "other";
    if (synchronising)
        read_loss(&author);
    backward(&step);
    if (synchronising)
        script_synchronise(&author, SYNCHRONISE_DEVICE);
    update(&step);
    drop_gradients(&step);
    for (int i = 0; i < MAX_CHANGES; i++)
        change_used[i] |= author.change_used[i];
    return author.script;
}
