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

static bool supports(Op op) {
    return find_kernels(op) != NULL;
}

static bool forward(Device *device, Program *program, int index) {
    Op op = program->plan->nodes[index].operation.op;
    if (!find_kernels(op)->forward(device, program, index))
        return false;
    return !OP_TRAITS[op].epilogue || forward_epilogue(device, program, index);
}

static bool backward(Device *device, Program *program, int index) {
    Op op = program->plan->nodes[index].operation.op;
    if (OP_TRAITS[op].epilogue && !backward_epilogue(device, program, index))
        return false;
    return find_kernels(op)->backward(device, program, index);
}

const NodeCalls node_calls = {supports, forward, clear_tensor, backward};
