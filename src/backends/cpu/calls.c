// Finds a node's memory, and calls its kernel.
#include "backends/cpu/parts.h"

Map cpu_map(float *arena, const Tensor *tensor) {
    float *data = arena && tensor->n ? arena + tensor->offset / sizeof(float) : NULL;
    return (Map){data, tensor->n, tensor->h, tensor->w, tensor->c, (size_t)tensor->stride};
}

static LayerArrays arrays_of(float *state, const Parameters *at) {
    if (!state)
        return (LayerArrays){0};
    return (LayerArrays){state + at->weights, state + at->biases, state + at->scales, state + at->means,
                         state + at->variances};
}

size_t arena_floats_before(const Program *program, ArenaPart part) {
    const Workspace *workspace = &program->workspace;
    const size_t floats[] = {
        [TENSORS] = program->plan->arena_bytes / sizeof(float) + SLACK_FLOATS,
        [KEPT] = program->offsets[program->plan->node_count].kept,
        [LASTING_STACK] = workspace->lasting.most,
        [SHARED_STACK] = MAX(workspace->shared.most, program->part_shared * (size_t)program->plan->parts.workers),
        [SCRATCH_STACK] = workspace->scratch.most * (size_t)team_size()};
    size_t start = 0;
    for (ArenaPart earlier = 0; earlier < part; earlier++)
        start += floats[earlier];
    return start;
}

float *arena_part(const Device *device, const Program *program, ArenaPart part) {
    return (float *)device->regions[ARENA].memory + arena_floats_before(program, part);
}

static Call call_of(Device *device, const Program *program, Turn turn, int index) {
    const Node *node = &program->plan->nodes[index];
    Workspace *workspace = turn.workspace;
    float *memory = workspace->measuring ? NULL : device->regions[ARENA].memory;
    Call call = {.node = node,
                 .plan = program->plan,
                 .pass = &device->pass,
                 .batch = &device->batch,
                 .workspace = workspace,
                 .arena = memory,
                 .in = {cpu_map(memory, &node->in[0].value), cpu_map(memory, &node->in[1].value)},
                 .in_delta = {cpu_map(memory, &node->in[0].delta), cpu_map(memory, &node->in[1].delta)},
                 .raw = cpu_map(memory, &node->raw),
                 .out = cpu_map(memory, &node->out.value),
                 .out_delta = cpu_map(memory, &node->out.delta),
                 .parameters = arrays_of(device->states[STATE_PARAMETERS], &node->parameters),
                 .deltas = arrays_of(device->states[STATE_DELTAS], &node->parameters),
                 .kept = memory ? arena_part(device, program, KEPT) + program->offsets[index].kept : NULL,
                 .weights_ready = memory && !node->has_backward && index < device->ready_nodes,
                 .loss = &device->loss};
    if (index < program->plan->parts.nodes)
        narrow_to_part(&call, turn);
    return call;
}

static const Kernels *kernels_for(const Device *device, const Node *node) {
    return MAX(node->in[0].value.c, node->out.value.c) <= MOST_NARROW_CHANNELS ? device->narrow_kernels
                                                                               : device->kernels;
}

void run_kernel(Device *device, const Program *program, Turn turn, int index, bool backward) {
    const Plan *plan = program->plan;
    Call call = call_of(device, program, turn, index), producer, consumer;
    if (index > 0 && call.node[-1].feeds_next && index != plan->parts.nodes)
        producer = call_of(device, program, turn, index - 1), call.producer = &producer;
    if (call.node->feeds_next && index + 1 != plan->parts.nodes)
        consumer = call_of(device, program, turn, index + 1), call.consumer = &consumer;
    release_shared(turn.workspace);
    if (!backward)
        turn.workspace->lasting.used = program->offsets[index].lasting;
    const OpKernels *kernels = kernels_for(device, call.node)->find(call.node->operation.op);
    (backward ? kernels->backward : kernels->forward)(&call);
    // Backward may first clear a delta whose memory the last epilogue still reads.
    if ((device->pass.stepwise && !turn.workspace->measuring) || index + 1 == plan->node_count ||
        index + 1 == plan->parts.nodes)
        run_queue(turn.workspace);
}
