// Which functions serve each op.
#include "backends/cuda/device.h"

const OpKernels *find_kernels(Op op) {
    static const OpKernels *const lists[] = {convolution_kernels, connected_kernels, epilogue_kernels, pool_kernels,
                                             elementwise_kernels, rearrange_kernels, head_kernels};
    for (int i = 0; i < COUNT_OF(lists); i++)
        for (const OpKernels *kernels = lists[i]; kernels->forward; kernels++)
            if (kernels->op == op && kernels->backward)
                return kernels;
    return NULL;
}

Call call_of(Device *device, const Program *program, int index) {
    const Node *node = &program->plan->nodes[index];
    NodeViews views = {.raw = view_of(device, &node->raw), .activation = node->operation.activation};
    views.out = view_of(device, &node->out.value);
    views.out_delta = view_of(device, &node->out.delta);
    for (int i = 0; i < 2; i++) {
        views.in[i] = view_of(device, &node->in[i].value);
        views.in_delta[i] = view_of(device, &node->in[i].delta);
        views.add[i] = node->in[i].add;
    }
    NodeState *state = &program->nodes[index];
    return (Call){device, program->plan, node, state, program->tables + state->table, views};
}

static bool supports(Op op) {
    return find_kernels(op) != NULL;
}

static bool forward(Device *device, Program *program, int index) {
    Call call = call_of(device, program, index);
    Op op = call.node->operation.op;
    if (!find_kernels(op)->forward(&call))
        return false;
    return !OP_TRAITS[op].epilogue || forward_epilogue(&call);
}

static bool backward(Device *device, Program *program, int index) {
    Call call = call_of(device, program, index);
    Op op = call.node->operation.op;
    if (OP_TRAITS[op].epilogue && !backward_epilogue(&call))
        return false;
    return find_kernels(op)->backward(&call);
}

const NodeCalls node_calls = {supports, forward, clear_tensor, backward};
