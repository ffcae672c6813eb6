#include "model/plan.h"

#include "base/memory.h"
#include "model/parts.h"

#include <stdlib.h>
#include <string.h>

enum { NO_BUFFER = 0 };

// Pixels of some width, which one or several values share. Its delta has the same layout.
typedef struct {
    Shape shape;
    int stride;
    Element element;
    uint8_t *written; // for each channel, whether the backward pass has stored its delta yet
    bool clear_first;
} Buffer;

// Some channels of a buffer.
typedef struct {
    int buffer, first_channel;
    Shape shape;
    bool has_delta;
} Slice;

// What is known of one layer's output.
typedef struct {
    Slice slice;
    int readers;
    bool dense;                 // A connected layer reads it, so it can be neither padded nor a slice.
    bool alias;                 // It is its source, or a slice of it, and has no node.
    bool in_place[MAX_SOURCES]; // A route's: that source is computed straight into it.
} Output;

typedef struct {
    Slice in[2], out, raw;
} NodeSlices;

typedef struct {
    const Network *network;
    PlanRequest request;
    TensorRules rules;
    Plan *plan;
    Output *outputs; // from NETWORK_INPUT on
    NodeSlices *slices;
    Buffer *buffers;         // from 1 on
    Allocation *allocations; // two for each buffer: its values, then its deltas
    int buffer_count;
    bool again; // mark_deltas() must run once more
} Planner;

static Slice new_buffer(Planner *planner, Shape shape, bool dense, Element element) {
    int stride = dense ? shape.c : (int)round_up((size_t)shape.c, (size_t)planner->rules.channel_multiple);
    planner->buffers[++planner->buffer_count] = (Buffer){.shape = shape, .stride = stride, .element = element};
    return (Slice){planner->buffer_count, 0, shape, false};
}

static Slice channels_of(Slice whole, int first_channel, int channels) {
    whole.first_channel += first_channel;
    whole.shape.c = channels;
    return whole;
}

static bool learns(const Planner *planner, const Layer *layer) {
    return planner->request.training && layer->index >= planner->request.frozen_layers && layer->array_count > 0;
}

// From the last layer to the first, since what a value must be depends on who reads it.
static void study_readers(Planner *planner) {
    for (int i = planner->network->layer_count - 1; i >= 0; i--) {
        const Layer *layer = &planner->network->layers[i];
        Output *output = &planner->outputs[i];
        Op op = layer->operation.op;
        bool lone_route = op == OP_COPY && layer->source_count == 1;
        bool whole = (lone_route && layer->groups == 1) || layer_is_inert(layer) ||
                     (op == OP_DROPOUT && (!planner->request.training || layer->operation.probability == 0));
        output->alias = whole || (lone_route && planner->rules.slices && !output->dense);
        if (op == OP_CONNECTED || (whole && output->dense))
            planner->outputs[layer->sources[0]].dense = true;
        for (int j = 0; j < layer->source_count; j++)
            planner->outputs[layer->sources[j]].readers++;
    }
}

// The layer that computes the whole of this one's output, or NETWORK_INPUT if there is none.
static int producer(const Planner *planner, int index) {
    while (index != NETWORK_INPUT && planner->outputs[index].alias) {
        const Layer *layer = &planner->network->layers[index];
        index = layer->groups > 1 ? NETWORK_INPUT : layer->sources[0];
    }
    return index;
}

// Last route first, so that a route which is part of a later one is built inside that one, as in a DenseNet.
static void place_route_sources(Planner *planner, const Layer *route) {
    Output *whole = &planner->outputs[route->index];
    for (int i = 0, channel = 0; i < route->source_count; i++) {
        int index = producer(planner, route->sources[i]);
        int channels = planner->outputs[route->sources[i]].slice.shape.c / route->groups;
        Output *part = &planner->outputs[index];
        whole->in_place[i] =
            route->groups == 1 && index != NETWORK_INPUT && !part->dense && part->slice.buffer == NO_BUFFER;
        if (whole->in_place[i])
            part->slice = channels_of(whole->slice, channel, channels);
        channel += channels;
    }
}

static void place_outputs(Planner *planner) {
    for (int i = planner->network->layer_count - 1; i >= NETWORK_INPUT; i--) {
        const Layer *layer = i == NETWORK_INPUT ? NULL : &planner->network->layers[i];
        Output *output = &planner->outputs[i];
        bool head = layer && OP_TRAITS[layer->operation.op].head;
        if (!output->alias && output->slice.buffer == NO_BUFFER)
            output->slice = new_buffer(planner, output->slice.shape, head || output->dense,
                                       head ? ELEMENT_F32 : planner->rules.element);
        if (layer && layer->operation.op == OP_COPY && !output->alias && planner->rules.slices)
            place_route_sources(planner, layer);
    }
    for (int i = 0; i < planner->network->layer_count; i++) {
        const Layer *layer = &planner->network->layers[i];
        Slice *slice = &planner->outputs[i].slice;
        if (planner->outputs[i].alias)
            *slice = channels_of(planner->outputs[layer->sources[0]].slice, layer->group_id * slice->shape.c,
                                 slice->shape.c);
        slice->has_delta = learns(planner, layer);
        for (int j = 0; j < layer->source_count; j++)
            slice->has_delta |= planner->outputs[layer->sources[j]].slice.has_delta;
    }
}

static Node *add_node(Planner *planner, const Layer *layer, NodeSlices slices) {
    Plan *plan = planner->plan;
    planner->slices[plan->node_count] = slices;
    Node *node = &plan->nodes[plan->node_count++];
    *node = (Node){.operation.op = OP_INPUT, .layer = NETWORK_INPUT};
    if (layer) {
        *node = (Node){.operation = layer->operation, .layer = layer->index, .parameters = layer->parameters};
        node->learns = learns(planner, layer);
        node->has_backward = node->learns || slices.in[0].has_delta || slices.in[1].has_delta;
    }
    return node;
}

static void add_segment(Plan *plan, const Layer *layer, SegmentKind kind, size_t start, size_t end) {
    if (end > start)
        plan->segments[plan->segment_count++] = (Segment){start, end - start, kind, layer->rate_scale};
}

static bool feeds_next(const Planner *planner, const Layer *layer) {
    const Output *output = &planner->outputs[layer->index];
    return output->readers == 1 && layer->index + 1 < planner->network->layer_count && !output[1].alias &&
           layer[1].operation.op != OP_COPY && layer[1].sources[0] == layer->index;
}

static bool pool_fuses(const Planner *planner, const Layer *layer) {
    if (!feeds_next(planner, layer) || layer[1].operation.op != OP_MAXPOOL)
        return false;
    const Window *window = &layer[1].operation.window;
    const Output *output = &planner->outputs[layer->index];
    return window->size_x == 2 && window->stride_x == 2 && window->stride_y == 2 && window->pad == 0 &&
           output[1].slice.shape.h == divide_up(output->slice.shape.h, 2) &&
           output[1].slice.shape.w == divide_up(output->slice.shape.w, 2);
}

// Returns the count of layers that the node covers.
static int add_epilogue_node(Planner *planner, const Layer *layer, Slice in) {
    bool pool = layer->operation.op == OP_CONVOLUTION && pool_fuses(planner, layer);
    const Output *output = &planner->outputs[layer->index];
    Slice raw = new_buffer(planner, output->slice.shape, false, planner->rules.element);
    Node *node = add_node(planner, layer, (NodeSlices){.in = {in}, .out = output[pool].slice, .raw = raw});
    node->pool = pool;
    node->feeds_next = layer->operation.op == OP_CONVOLUTION && feeds_next(planner, layer + pool);
    return 1 + pool;
}

static void add_route_nodes(Planner *planner, const Layer *layer) {
    const Output *output = &planner->outputs[layer->index];
    for (int i = 0, channel = 0; i < layer->source_count; i++) {
        Slice source = planner->outputs[layer->sources[i]].slice;
        int channels = source.shape.c / layer->groups;
        if (!output->in_place[i])
            add_node(planner, layer,
                     (NodeSlices){.in = {channels_of(source, layer->group_id * channels, channels)},
                                  .out = channels_of(output->slice, channel, channels)});
        channel += channels;
    }
}

// Where a node's two inputs are overlapping slices of one route, their deltas would be written over each other.
static Slice apart_from(Planner *planner, const Layer *layer, Slice slice, Slice other) {
    if (slice.buffer != other.buffer || slice.first_channel == other.first_channel ||
        slice.first_channel >= other.first_channel + other.shape.c ||
        other.first_channel >= slice.first_channel + slice.shape.c)
        return slice;
    Slice copy = new_buffer(planner, slice.shape, false, planner->rules.element);
    copy.has_delta = slice.has_delta;
    add_node(planner, layer, (NodeSlices){.in = {slice}, .out = copy})->operation = (Operation){.op = OP_COPY};
    return copy;
}

// A shortcut from several layers is a chain of sums, with the activation on the last.
static void add_pair_nodes(Planner *planner, const Layer *layer, Slice first) {
    for (int i = 1; i < layer->source_count; i++) {
        Slice second = apart_from(planner, layer, planner->outputs[layer->sources[i]].slice, first);
        Slice out = planner->outputs[layer->index].slice;
        bool last = i == layer->source_count - 1;
        if (!last) {
            out = new_buffer(planner, out.shape, false, planner->rules.element);
            out.has_delta = first.has_delta || second.has_delta;
        }
        Node *node = add_node(planner, layer, (NodeSlices){.in = {first, second}, .out = out});
        if (!last)
            node->operation.activation = ACTIVATION_LINEAR;
        first = out;
    }
}

static int add_layer_nodes(Planner *planner, const Layer *layer) {
    const Output *output = &planner->outputs[layer->index];
    Slice in = planner->outputs[layer->sources[0]].slice, out = output->slice;
    Op op = layer->operation.op;
    if (output->alias)
        return 1;
    if (learns(planner, layer)) {
        const Parameters *at = &layer->parameters;
        add_segment(planner->plan, layer, SEGMENT_WEIGHTS, at->weights, at->biases);
        add_segment(planner->plan, layer, SEGMENT_OFFSETS, at->biases, at->means);
        add_segment(planner->plan, layer, SEGMENT_STATISTICS, at->means, layer->parameters_end);
    }
    if (OP_TRAITS[op].epilogue)
        return add_epilogue_node(planner, layer, in);
    if (op == OP_COPY) {
        add_route_nodes(planner, layer);
    } else if (layer->source_count > 1) {
        add_pair_nodes(planner, layer, in);
    } else if (OP_TRAITS[op].head) {
        in.has_delta = planner->request.training; // even behind stopbackward, since backward also gives the loss
        out.has_delta = false;
        add_node(planner, layer, (NodeSlices){.in = {in}, .out = op == OP_DETECT ? (Slice){0} : out});
    } else {
        add_node(planner, layer, (NodeSlices){.in = {in}, .out = out});
    }
    return 1;
}

static Allocation *allocation_of(const Planner *planner, Slice slice, bool delta) {
    return &planner->allocations[2 * slice.buffer + delta];
}

static void use(Planner *planner, Slice slice, bool delta, int moment) {
    if (slice.buffer == NO_BUFFER || (delta && !slice.has_delta))
        return;
    const Buffer *buffer = &planner->buffers[slice.buffer];
    Allocation *allocation = allocation_of(planner, slice, delta);
    size_t pixels = (size_t)planner->request.batch * buffer->shape.h * buffer->shape.w;
    allocation->first = allocation->bytes ? MIN(allocation->first, moment) : moment;
    allocation->last = MAX(allocation->last, moment);
    allocation->bytes = round_up(pixels * buffer->stride * element_bytes(buffer->element), TENSOR_ALIGNMENT);
}

// Node i runs forward at moment i, and backward as long before the end.
static void find_lives(Planner *planner) {
    int end = 2 * planner->plan->node_count;
    for (int i = 0; i < planner->plan->node_count; i++) {
        const Node *node = &planner->plan->nodes[i];
        const NodeSlices *slices = &planner->slices[i];
        const Slice all[] = {slices->in[0], slices->in[1], slices->out, slices->raw};
        for (int j = 0; j < COUNT_OF(all); j++) {
            use(planner, all[j], false, i);
            if (OP_TRAITS[node->operation.op].head)
                use(planner, all[j], false, end); // The host reads these after the pass, and so may other heads.
            if (node->has_backward) {
                use(planner, all[j], false, end - 1 - i);
                use(planner, all[j], true, end - 1 - i);
            }
        }
        // A device may compute a 1x1 layer together with the depthwise layer after it.
        if (node->feeds_next && node->operation.window.size_x == 1 && node[1].operation.window.groups > 1)
            use(planner, slices->in[0], false, i + 1);
    }
}

static Tensor tensor_of(const Planner *planner, Slice slice, bool delta) {
    if (slice.buffer == NO_BUFFER || (delta && !slice.has_delta))
        return (Tensor){0};
    const Buffer *buffer = &planner->buffers[slice.buffer];
    const Allocation *allocation = allocation_of(planner, slice, delta);
    size_t offset = allocation->offset + slice.first_channel * element_bytes(buffer->element);
    int images = allocation->in_part ? planner->plan->parts.images : planner->plan->batch;
    return (Tensor){offset, images, slice.shape.h, slice.shape.w, slice.shape.c, buffer->stride, buffer->element};
}

// The first writer of a delta stores it and later ones add, so that next to nothing is cleared. Clearing is left for
// a node that touches only some elements, or that reads or adds to channels which nobody has written.
static bool mark_delta(Planner *planner, Operand *operand, Slice slice, bool stores_all) {
    if (!slice.has_delta)
        return true;
    Buffer *buffer = &planner->buffers[slice.buffer];
    if (!buffer->written && !(buffer->written = allocate((size_t)buffer->shape.c, 1)))
        return false;
    uint8_t *written = buffer->written + slice.first_channel;
    int first = 0, end = slice.shape.c;
    while (first < end && written[first])
        first++;
    while (end > first && written[end - 1])
        end--;
    // Written channels between unwritten ones would be wiped by one clear. Then the whole delta is cleared before its
    // first writer, and the caller starts again.
    if (memchr(written + first, 1, (size_t)(end - first))) {
        buffer->clear_first = planner->again = true;
        return true;
    }
    operand->delta = tensor_of(planner, slice, true);
    operand->add = !(stores_all && end - first == slice.shape.c && !buffer->clear_first);
    Slice cleared = channels_of(slice, first, end - first);
    if (buffer->clear_first && end > first)
        cleared = (Slice){slice.buffer, 0, buffer->shape, true};
    operand->clear = operand->add && end > first ? tensor_of(planner, cleared, true) : (Tensor){0};
    memset(buffer->written + cleared.first_channel, 1, (size_t)cleared.shape.c);
    return true;
}

static bool mark_deltas(Planner *planner) {
    planner->again = false;
    for (int i = 1; i <= planner->buffer_count; i++)
        if (planner->buffers[i].written)
            memset(planner->buffers[i].written, 0, (size_t)planner->buffers[i].shape.c);
    for (int i = planner->plan->node_count - 1; i >= 0; i--) {
        Node *node = &planner->plan->nodes[i];
        const NodeSlices *slices = &planner->slices[i];
        Op op = node->operation.op;
        bool unequal = op == OP_SHORTCUT && memcmp(&slices->in[1].shape, &slices->out.shape, sizeof(Shape)) != 0;
        if (node->has_backward && !(mark_delta(planner, &node->out, slices->out, false) &&
                                    mark_delta(planner, &node->in[0], slices->in[0], !OP_TRAITS[op].partial_delta) &&
                                    mark_delta(planner, &node->in[1], slices->in[1], !unequal)))
            return false;
    }
    return true;
}

static void give_tensors(const Planner *planner) {
    for (int i = 0; i < planner->plan->node_count; i++) {
        Node *node = &planner->plan->nodes[i];
        const NodeSlices *slices = &planner->slices[i];
        node->in[0].value = tensor_of(planner, slices->in[0], false);
        node->in[1].value = tensor_of(planner, slices->in[1], false);
        node->out.value = tensor_of(planner, slices->out, false);
        node->raw = tensor_of(planner, slices->raw, false);
    }
}

static bool lay_out_tensors(Planner *planner) {
    Plan *plan = planner->plan;
    for (int i = 1; i <= planner->buffer_count; i++) {
        const Buffer *buffer = &planner->buffers[i];
        if ((double)plan->batch * buffer->shape.h * buffer->shape.w * buffer->stride > MAX_TENSOR_ELEMENTS)
            return fail("%s: %d images of %dx%dx%d are past the limit of %d values in a tensor; raise subdivisions",
                        config_path(planner->network->config), plan->batch, buffer->shape.w, buffer->shape.h,
                        buffer->shape.c, MAX_TENSOR_ELEMENTS);
    }
    find_lives(planner);
    int count = 2 * (planner->buffer_count + 1);
    if (!arena_pack(planner->allocations, count, &plan->arena_bytes))
        return false;
    give_tensors(planner);
    if (planner->request.in_parts && planner->rules.parts)
        plan->parts = choose_parts(plan, planner->network);
    if (plan->parts.nodes) {
        if (!pack_parts(plan, planner->allocations, count, &planner->allocations[NO_BUFFER]))
            return false;
        give_tensors(planner);
    }
    do {
        if (!mark_deltas(planner))
            return false;
    } while (planner->again);
    return true;
}

static bool is_level(const Node *node) {
    return node->operation.head && node->operation.head->traits.joins_levels;
}

static void link_levels(Plan *plan) {
    for (Node *node = plan->nodes; node < plan->nodes + plan->node_count; node++)
        for (int i = 0; is_level(node) && i < plan->node_count; i++)
            if (is_level(&plan->nodes[i]))
                node->levels[node->level_count++] = (int)(&plan->nodes[i] - node);
}

static bool run_planner(Planner *planner, Shape *shapes) {
    const Network *network = planner->network;
    Shape input = {planner->plan->height, planner->plan->width, planner->plan->channels};
    if (!network_shapes(network, input, shapes))
        return false;
    for (int i = NETWORK_INPUT; i < network->layer_count; i++)
        planner->outputs[i].slice.shape = i == NETWORK_INPUT ? input : shapes[i];
    study_readers(planner);
    place_outputs(planner);
    add_node(planner, NULL, (NodeSlices){.out = planner->outputs[NETWORK_INPUT].slice});
    for (int i = 0; i < network->layer_count;)
        i += add_layer_nodes(planner, &network->layers[i]);
    link_levels(planner->plan);
    return lay_out_tensors(planner);
}

bool plan_make(Plan *plan, const Network *network, PlanRequest request, TensorRules rules) {
    size_t layers = (size_t)network->layer_count, most_nodes = 1;
    for (size_t i = 0; i < layers; i++)
        most_nodes += (size_t)network->layers[i].source_count;
    size_t most_buffers = 1 + layers + most_nodes;
    *plan = (Plan){.training = request.training,
                   .batch = request.batch,
                   .height = request.height ? request.height : network->input.h,
                   .width = request.width ? request.width : network->input.w,
                   .channels = network->input.c,
                   .max_truths = request.max_truths,
                   .head_count = network->head_count,
                   .nodes = allocate(most_nodes, sizeof(Node)),
                   .segments = allocate(3 * layers, sizeof(Segment))};
    Output *outputs = allocate(layers + 1, sizeof *outputs);
    Shape *shapes = allocate(layers, sizeof *shapes);
    Planner planner = {
        .network = network,
        .request = request,
        .rules = rules,
        .plan = plan,
        .outputs = outputs ? outputs + 1 : NULL,
        .slices = allocate(most_nodes, sizeof(NodeSlices)),
        .buffers = allocate(most_buffers, sizeof(Buffer)),
        .allocations = allocate(2 * most_buffers, sizeof(Allocation)),
    };
    bool ok = plan->nodes && plan->segments && outputs && shapes && planner.slices && planner.buffers &&
              planner.allocations && run_planner(&planner, shapes);
    for (int i = 1; planner.buffers && i <= planner.buffer_count; i++)
        free(planner.buffers[i].written);
    free(planner.allocations);
    free(planner.buffers);
    free(planner.slices);
    free(shapes);
    free(outputs);
    return ok;
}

void plan_free(Plan *plan) {
    free(plan->nodes);
    free(plan->segments);
    *plan = (Plan){0};
}
