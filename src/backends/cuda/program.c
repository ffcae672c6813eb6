// Sizes and takes all that a plan's passes need, so that a step allocates nothing.
#include "backends/cuda/device.h"

#include <limits.h>
#include <stdlib.h>

enum { BASE_WORKSPACE = 64 << 20, MAX_GRID_ROWS = 65535 };

// In bytes.
typedef struct {
    size_t tables, filters, scratch, workspace, readback;
} Needs;

// Whether cuDNN or cuBLAS reads the node's weights.
static bool has_filter(const Node *node) {
    return node->operation.op == OP_CONVOLUTION || node->operation.op == OP_CONNECTED;
}

static size_t scratch_bytes(const Device *device, const Node *node) {
    const OpKernels *kernels = find_kernels(node->operation.op);
    size_t own = kernels->scratch_bytes ? kernels->scratch_bytes(node) : 0;
    size_t epilogue = OP_TRAITS[node->operation.op].epilogue ? epilogue_scratch_bytes(device, node) : 0;
    return MAX(own, epilogue);
}

static size_t table_bytes(const Node *node) {
    if (node->operation.op == OP_DETECT)
        return round_up(sizeof(Head), TENSOR_ALIGNMENT);
    return node->operation.batch_norm && node->learns ? 2 * channel_array_bytes(node->out.value.c) : 0;
}

static size_t readback_bytes(const Node *node) {
    Tensor dense = dense_floats(head_tensor(node));
    return OP_TRAITS[node->operation.op].head ? tensor_bytes(&dense) : 0;
}

static size_t segment_table_bytes(const Plan *plan) {
    return round_up((size_t)plan->segment_count * sizeof(Segment), TENSOR_ALIGNMENT);
}

// Also places each node's filter and table, if there are `states` to note that in.
static Needs measure(const Device *device, const Plan *plan, NodeState *states) {
    Needs needs = {.tables = segment_table_bytes(plan) +
                             round_up((size_t)plan->node_count * sizeof(FilterLayout), TENSOR_ALIGNMENT)};
    for (int i = 0; i < plan->node_count; i++) {
        const Node *node = &plan->nodes[i];
        NodeState state = {.table = needs.tables};
        needs.tables += table_bytes(node);
        if (has_filter(node)) {
            state.layout = filter_layout(node);
            state.layout.working = needs.filters;
            needs.filters += device->mixed ? filter_bytes(&state.layout, ELEMENT_F16) : 0;
        }
        // Room for the algorithms that transform all three operands, as Winograd's does.
        if (node->operation.op == OP_CONVOLUTION) {
            size_t operands = tensor_bytes(&node->in[0].value) + tensor_bytes(&node->raw) +
                              filter_bytes(&state.layout, node->raw.element);
            needs.workspace = MAX(needs.workspace, MIN(BASE_WORKSPACE + 4 * operands, device->workspace_limit));
        }
        size_t scratch = scratch_bytes(device, node), readback = plan->training ? 0 : readback_bytes(node);
        needs.scratch = MAX(needs.scratch, scratch);
        needs.readback = MAX(needs.readback, readback);
        if (states)
            states[i] = state;
    }
    return needs;
}

enum { SHARED_BUFFERS = 5 + SLOT_COUNT };

// All programs share these buffers, and each is as large as the largest claim on it.
typedef struct {
    struct {
        Buffer *buffer;
        size_t bytes;
    } on[SHARED_BUFFERS];
} Claims;

// The estimate and the allocation both go by this list.
static Claims claims_of(Device *device, const Plan *plan, Needs needs) {
    Claims claims = {{{&device->arena, plan->arena_bytes},
                      {&device->filters, needs.filters},
                      {&device->scratch, needs.scratch},
                      {&device->workspace, needs.workspace},
                      {&device->readback, needs.readback}}};
    for (int slot = 0, i = SHARED_BUFFERS - SLOT_COUNT; slot < SLOT_COUNT; slot++, i++)
        claims.on[i].buffer = &device->slots[slot].uploaded, claims.on[i].bytes = batch_bytes(plan);
    return claims;
}

size_t program_footprint(Device *device, const Plan *plans, int count) {
    size_t most[SHARED_BUFFERS] = {0}, bytes = 0;
    for (const Plan *plan = plans; plan < plans + count; plan++) {
        Needs needs = measure(device, plan, NULL);
        Claims claims = claims_of(device, plan, needs);
        bytes += needs.tables;
        for (int i = 0; i < SHARED_BUFFERS; i++)
            most[i] = MAX(most[i], claims.on[i].bytes);
    }
    for (int i = 0; i < SHARED_BUFFERS; i++)
        bytes += most[i];
    return bytes;
}

static bool take_memory(Device *device, Program *program) {
    Needs needs = measure(device, program->plan, program->nodes);
    Claims claims = claims_of(device, program->plan, needs);
    device->filters_owner = NULL;
    bool ok = true;
    for (int i = 0; ok && i < SHARED_BUFFERS; i++)
        ok = grow_buffer(device, claims.on[i].buffer, claims.on[i].bytes);
    for (int slot = 0; ok && slot < SLOT_COUNT; slot++)
        ok = grow_pinned_buffer(device, &device->slots[slot].pinned, batch_bytes(program->plan));
    return ok && CUDA(cudaMalloc((void **)&program->tables, needs.tables));
}

static bool write_table(Device *device, Program *program, size_t offset, const void *values, size_t bytes) {
    return copy_and_wait(device, program->tables + offset, values, bytes, cudaMemcpyHostToDevice);
}

static bool prepare_segments(Device *device, Program *program) {
    const Plan *plan = program->plan;
    if (plan->segment_count > MAX_GRID_ROWS || plan->node_count > MAX_GRID_ROWS)
        return fail("a GPU takes at most %d layers and as many arrays of parameters", MAX_GRID_ROWS);
    for (int i = 0; i < plan->segment_count; i++) {
        if (plan->segments[i].count > INT_MAX - PACK)
            return fail("a GPU takes fewer than 2^31 parameters in one layer");
        program->largest_segment = MAX(program->largest_segment, plan->segments[i].count / PACK + 1);
    }
    program->layouts = segment_table_bytes(plan);
    return write_table(device, program, 0, plan->segments, (size_t)plan->segment_count * sizeof(Segment));
}

static bool prepare_node(Device *device, Program *program, int index) {
    const Node *node = &program->plan->nodes[index];
    const NodeState *state = &program->nodes[index];
    if (node->operation.op == OP_DETECT)
        return write_table(device, program, state->table, node->operation.head, sizeof(Head));
    if (!has_filter(node))
        return true;
    if (node->in[0].value.element != node->raw.element)
        return fail("it reads a head's output, which needs --precision fp32");
    const FilterLayout *layout = &state->layout;
    size_t rows = (size_t)layout->padded_filters * (size_t)layout->taps;
    if (rows * (size_t)layout->padded_channels > INT_MAX)
        return fail("a GPU takes fewer than 2^31 weights in one layer");
    program->largest_filter = MAX(program->largest_filter, rows * (size_t)divide_up(layout->padded_channels, PACK));
    size_t entry = program->layouts + (size_t)program->layout_count++ * sizeof *layout;
    if (!write_table(device, program, entry, layout, sizeof *layout))
        return false;
    Call call = call_of(device, program, index);
    return node->operation.op != OP_CONVOLUTION || prepare_convolution(&call);
}

static bool prepare_nodes(Device *device, Program *program) {
    for (int i = 0; i < program->plan->node_count; i++)
        if (!prepare_node(device, program, i))
            return fail("layer %d: %s", program->plan->nodes[i].layer, error_message());
    return true;
}

Program *prepare_program(Device *device, const Plan *plan) {
    Program *program = calloc(1, sizeof *program);
    if (program) {
        program->plan = plan;
        program->nodes = calloc((size_t)plan->node_count, sizeof *program->nodes);
    }
    if (!program || !program->nodes)
        error_set("out of memory");
    else if (take_memory(device, program) && prepare_segments(device, program) && prepare_nodes(device, program))
        return program;
    release_program(device, program);
    return NULL;
}

// As in close_device(), a failure here could only hide the error that led to it.
void release_program(Device *device, Program *program) {
    if (!program)
        return;
    (void)cudaSetDevice(device->index);
    (void)cudaDeviceSynchronize();
    if (device->filters_owner == program)
        device->filters_owner = NULL;
    if (program->graph)
        (void)cudaGraphExecDestroy(program->graph);
    (void)cudaFree(program->tables);
    free(program->nodes);
    free(program);
}
