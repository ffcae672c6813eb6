#include "model/class_layers.h"

#include "backends/math/box.h"

// The rows that come before the classes in each of the class layer's slots.
static int box_rows(const Layer *head) {
    return head->head && !head->head->traits.has_class_branch ? SLOT_CLASSES : 0;
}

int class_layer_filters(const Layer *head, int classes) {
    return (head->head ? head->head->mask_count : 1) * (box_rows(head) + classes);
}

ClassRow class_row(const Layer *head, int classes, int row) {
    return (ClassRow){row / (box_rows(head) + classes), row % (box_rows(head) + classes) - box_rows(head)};
}

int class_row_number(const Layer *head, int classes, ClassRow row) {
    return row.slot * (box_rows(head) + classes) + box_rows(head) + row.label;
}

const Layer *class_layer_of(const Layer *head) {
    if (!OP_TRAITS[head->operation.op].head || layer_is_inert(head))
        return NULL;
    const Layer *layer = head;
    if (head->head && head->head->traits.has_class_branch) { // The classes are the last part of a route.
        layer += head->sources[0] - head->index;
        if (head->sources[0] == NETWORK_INPUT || layer->operation.op != OP_COPY ||
            layer->sources[layer->source_count - 1] == NETWORK_INPUT)
            return NULL;
        layer += layer->sources[layer->source_count - 1] - layer->index;
        return layer->filters == head->head->classes && layer->operation.window.groups == 1 ? layer : NULL;
    }
    do { // past a pool or a dropout
        if (layer->source_count != 1 || layer->sources[0] == NETWORK_INPUT)
            return NULL;
        layer += layer->sources[0] - layer->index;
    } while (layer->array_count == 0);
    int classes = head->head ? head->head->classes : head->out.c;
    return layer->filters == class_layer_filters(head, classes) && layer->operation.window.groups == 1 ? layer : NULL;
}

const Layer *softmax_of(const Network *network) {
    for (const Layer *layer = network->layers; layer < network->layers + network->layer_count; layer++)
        if (layer->operation.op == OP_SOFTMAX)
            return layer;
    return NULL;
}

bool is_class_layer(const Network *network, const Layer *layer) {
    for (int i = layer->index + 1; i < network->layer_count; i++)
        if (class_layer_of(&network->layers[i]) == layer)
            return true;
    return false;
}

size_t floats_per_class(const Network *network) {
    size_t floats = 0;
    for (const Layer *head = network->layers; head < network->layers + network->layer_count; head++) {
        const Layer *layer = class_layer_of(head);
        size_t rows = (size_t)(class_layer_filters(head, 1) - class_layer_filters(head, 0));
        for (int i = 0; layer && i < layer->array_count; i++)
            floats += rows * array_floats(&layer->arrays[i]) / (size_t)layer->filters;
    }
    return floats;
}
