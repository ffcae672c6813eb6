#include "export/heads.h"

#include "backends/math/box.h"
#include "base/memory.h"

#include <stdlib.h>

static Value softmax(Graph *graph, Value x, int axis) {
    return NODE(graph, "Softmax", WITH(INTEGER_IS("axis", axis)), x);
}

Value add_probabilities(Graph *graph, const Network *network, const Value *outputs) {
    const Layer *head = network->layers;
    while (!OP_TRAITS[head->operation.op].head)
        head++;
    const ClassLoss *loss = &head->operation.loss;
    Value flat = NODE(graph, "Flatten", NULL, outputs[head->index]);
    if (head->operation.op == OP_COST)
        return flat;
    flat = add_linear(graph, flat, 1 / loss->temperature, 0);
    if (loss->groups == 1)
        return softmax(graph, flat, 1);
    Value groups = add_reshape(graph, flat, INTEGERS(0, loss->groups, network->classes / loss->groups));
    return NODE(graph, "Flatten", NULL, softmax(graph, groups, 2));
}

static Value squashed(Graph *graph, const Head *head, Value x) {
    return head->new_coords ? x : NODE(graph, "Sigmoid", NULL, x);
}

// decode_box() is linear in a squashed centre, and in a size's multiple of its anchor.
static bool add_boxes(Graph *graph, const Network *network, const Layer *layer, Value slots, Candidates *part) {
    const Head *head = layer->head;
    HeadInput input = {head, NULL, layer->in.h, layer->in.w, 0, network->input.h, network->input.w};
    size_t count = (size_t)part->count;
    float *corners = allocate(4 * count, sizeof *corners), scale = head->scale_x_y;
    if (!corners)
        return false;
    float *anchors = corners + 2 * count;
    for (size_t i = 0; i < count; i++) {
        int cell = (int)i / head->mask_count, row = cell / input.width, column = cell % input.width;
        Box anchor = anchor_box(&input, head->mask[(int)i % head->mask_count]);
        corners[2 * i] = ((float)column - (scale - 1) / 2) / (float)input.width;
        corners[2 * i + 1] = ((float)row - (scale - 1) / 2) / (float)input.height;
        anchors[2 * i] = anchor.w * (head->new_coords ? 4.0f : 1.0f);
        anchors[2 * i + 1] = anchor.h * (head->new_coords ? 4.0f : 1.0f);
    }
    Value cell =
        add_floats(graph, INTEGERS(1, 1, 2), (float[]){scale / (float)input.width, scale / (float)input.height});
    Value centres = add_slice(graph, slots, 2, SLOT_X, SLOT_W);
    Value offsets =
        NODE(graph, "Mul", NULL, head->traits.cell_is_anchor ? centres : squashed(graph, head, centres), cell);
    part->centres = NODE(graph, "Add", NULL, offsets, add_floats(graph, INTEGERS(1, part->count, 2), corners));
    Value sides = add_slice(graph, slots, 2, SLOT_W, SLOT_OBJECTNESS);
    Value multiples = head->new_coords ? NODE(graph, "Mul", NULL, sides, sides) : NODE(graph, "Exp", NULL, sides);
    part->sizes = NODE(graph, "Mul", NULL, multiples, add_floats(graph, INTEGERS(1, part->count, 2), anchors));
    free(corners);
    return true;
}

static bool add_head(Graph *graph, const Network *network, const Layer *layer, Value in, Candidates *part) {
    const Head *head = layer->head;
    part->count = (int64_t)layer->in.h * layer->in.w * head->mask_count;
    Value cells = NODE(graph, "Transpose", WITH(INTEGERS_ARE("perm", 0, 2, 3, 1)), in);
    Value slots = add_reshape(graph, cells, INTEGERS(0, part->count, slot_size(head)));
    Value objectness = squashed(graph, head, add_slice(graph, slots, 2, SLOT_OBJECTNESS, SLOT_CLASSES));
    Value classes = add_slice(graph, slots, 2, SLOT_CLASSES, slot_size(head));
    classes = head->kind != HEAD_REGION ? squashed(graph, head, classes)
              : head->softmax           ? softmax(graph, classes, 2)
                                        : classes;
    part->scores = NODE(graph, "Mul", NULL, classes, objectness);
    return add_boxes(graph, network, layer, slots, part);
}

bool add_candidates(Graph *graph, const Network *network, const Value *outputs, Candidates *candidates) {
    size_t heads = (size_t)network->head_count, done = 0;
    Value *parts = allocate(3 * heads, sizeof *parts);
    bool ok = parts != NULL;
    candidates->count = 0;
    for (const Layer *layer = network->layers; ok && layer < network->layers + network->layer_count; layer++) {
        Candidates part = {0};
        if (!layer->head)
            continue;
        ok = add_head(graph, network, layer, outputs[layer->index], &part);
        parts[done] = part.centres;
        parts[heads + done] = part.sizes;
        parts[2 * heads + done++] = part.scores;
        candidates->count += part.count;
    }
    if (ok) {
        candidates->centres = add_concat(graph, 1, parts, network->head_count);
        candidates->sizes = add_concat(graph, 1, parts + heads, network->head_count);
        candidates->scores = add_concat(graph, 1, parts + 2 * heads, network->head_count);
    }
    free(parts);
    return ok;
}
