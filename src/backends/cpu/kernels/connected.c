// Connected layers: three products, each cut into blocks that are single-threaded calls of OpenBLAS.
#include "backends/cpu/blas.h"
#include "backends/cpu/kernels/convolution.h"
#include "backends/cpu/kernels/partials.h"

enum { BLOCK_SIDE = 256, LEAST_BLOCK_DEPTH = 128, LEAST_TASK_PRODUCTS = 1 << 19 };

// OpenBLAS may round a row by its place in the matrix, so outside training the layer is an ordinary convolution.
static bool suits(const Call *call) {
    return call->node->operation.op == OP_CONNECTED && call->plan->training;
}

typedef struct {
    Product whole;
    Blocks rows, columns, depths;
    Partials partials;
} Job;

static void multiply_block(void *context, int task, int worker) {
    (void)worker;
    const Job *job = context;
    int part = task / (job->rows.count * job->columns.count);
    Range rows = block_at(job->rows, task / job->columns.count % job->rows.count);
    Range columns = block_at(job->columns, task % job->columns.count), depth = block_at(job->depths, part);
    Product block = job->whole;
    block.m = rows.count, block.n = columns.count, block.k = depth.count;
    block.a +=
        block.transpose_a ? depth.first * block.a_stride + rows.first : rows.first * block.a_stride + depth.first;
    block.b +=
        block.transpose_b ? columns.first * block.b_stride + depth.first : depth.first * block.b_stride + columns.first;
    block.c = partial_at(&job->partials, part) + rows.first * block.c_stride + columns.first;
    block.add = partial_adds(&job->partials);
    blas_multiply(&block);
}

// Where the result is small, and dense, the depth is cut too.
static void multiply(Workspace *workspace, const char *name, Product whole) {
    Job job = {whole, blocks_of(whole.m, BLOCK_SIDE, 16), blocks_of(whole.n, BLOCK_SIDE, 16), {0}, {0}};
    int blocks = job.rows.count * job.columns.count;
    int parts = whole.c_stride == (size_t)whole.n && whole.k > whole.n ? TASK_TARGET / 4 / blocks : 1;
    job.depths = blocks_for_tasks(whole.k, parts, MAX(LEAST_BLOCK_DEPTH, LEAST_TASK_PRODUCTS / whole.m / whole.n), 16);
    job.partials = take_partials(workspace, whole.c, whole.add, (size_t)whole.m * whole.n, job.depths.count);
    ENQUEUE(workspace, PRODUCTS, name, blocks * job.depths.count, multiply_block, &job);
    queue_partials(workspace, AFTER_PRODUCTS, &job.partials);
}

static int input_count(const Call *call) {
    return call->in[0].h * call->in[0].w * call->in[0].c;
}

static ChannelSums forward(const Call *call) {
    int inputs = input_count(call);
    multiply(call->workspace, "connected",
             (Product){call->raw.n, call->raw.c, inputs, call->in[0].data, call->parameters.weights, call->raw.data,
                       (size_t)inputs, (size_t)inputs, call->raw.stride, .transpose_b = true});
    run_queue(call->workspace);
    return sum_raw(call);
}

static void weight_deltas(const Call *call) {
    int inputs = input_count(call);
    multiply(call->workspace, "connected weight deltas",
             (Product){call->raw.c, inputs, call->raw.n, call->raw.data, call->in[0].data, call->deltas.weights,
                       call->raw.stride, (size_t)inputs, (size_t)inputs, .transpose_a = true,
                       .add = call->pass->accumulate});
}

static void input_delta(const Call *call) {
    int inputs = input_count(call);
    multiply(call->workspace, "connected input delta",
             (Product){call->raw.n, inputs, call->raw.c, call->raw.data, call->parameters.weights,
                       call->in_delta[0].data, call->raw.stride, (size_t)inputs, (size_t)inputs,
                       .add = call->node->in[0].add});
}

static void backward(const Call *call) {
    weight_deltas(call);
    if (call->in_delta[0].n)
        input_delta(call);
}

const Method connected_method = {suits, forward, backward, .can_finish = false};
