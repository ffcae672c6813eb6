// The back-end table, and which functions serve each kind of node.
#include "backends/cuda/device.h"

static bool do_nothing(Device *device, Program *program, int index) {
    (void)device, (void)program, (void)index;
    return true;
}

static const struct {
    NodeFunction *forward, *backward;
    bool epilogue;
} operations[OP_COUNT] = {
    [OP_INPUT] = {forward_input, do_nothing, false},
    [OP_CONVOLUTION] = {forward_convolution, backward_convolution, true},
    [OP_CONNECTED] = {forward_connected, backward_connected, true},
    [OP_BATCHNORM] = {do_nothing, do_nothing, true},
    [OP_MAXPOOL] = {forward_maxpool, backward_maxpool, false},
    [OP_AVGPOOL] = {forward_avgpool, backward_avgpool, false},
    [OP_DROPOUT] = {forward_dropout, backward_dropout, false},
    [OP_SHORTCUT] = {forward_shortcut, backward_shortcut, false},
    [OP_MULTIPLY] = {forward_multiply, backward_multiply, false},
    [OP_COPY] = {forward_copy, backward_copy, false},
    [OP_UPSAMPLE] = {forward_upsample, backward_upsample, false},
    [OP_REORG] = {forward_reorg, backward_reorg, false},
    [OP_CROP] = {forward_crop, backward_crop, false},
    [OP_SOFTMAX] = {forward_classes, backward_classes, false},
    [OP_COST] = {forward_classes, backward_classes, false},
    [OP_DETECT] = {do_nothing, backward_detect, false},
};

bool forward_node(Device *device, Program *program, int index) {
    Op op = program->plan->nodes[index].operation.op;
    return operations[op].forward(device, program, index) &&
           (!operations[op].epilogue || forward_epilogue(device, program, index));
}

bool backward_node(Device *device, Program *program, int index) {
    Op op = program->plan->nodes[index].operation.op;
    return (!operations[op].epilogue || backward_epilogue(device, program, index)) &&
           operations[op].backward(device, program, index);
}

__attribute__((visibility("default"))) const Backend trainer_backend = {
    .version = BACKEND_VERSION,
    .open = open_device,
    .close = close_device,
    .hold_state = hold_state,
    .write_state = write_state,
    .read_state = read_state,
    .footprint = program_footprint,
    .prepare = prepare_program,
    .release = release_program,
    .borrow_batch = borrow_batch,
    .begin_pass = begin_pass,
    .forward = forward_node,
    .clear = clear_tensor,
    .backward = backward_node,
    .end_pass = end_pass,
    .update = queue_update,
    .collect = collect_update,
    .read_tensor = read_tensor,
    .wait = wait_for_device,
    .usage = read_usage,
    .fork_stream = fork_stream,
    .join_stream = join_stream,
};
