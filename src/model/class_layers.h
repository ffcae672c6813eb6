// The layers whose size depends on the number of classes. Each head has one.
#pragma once

#include "model/network.h"

// The layer that has a row of parameters for each of the head's values. NULL if `head` is no head, or has no such
// layer.
const Layer *class_layer_of(const Layer *head);
const Layer *softmax_of(const Network *network); // or NULL
bool is_class_layer(const Network *network, const Layer *layer);
// That layer's filters for a number of classes.
int class_layer_filters(const Layer *head, int classes);
// What one of its rows gives. A label of -1 is the objectness, and lower ones are the box.
typedef struct {
    int slot, label;
} ClassRow;
ClassRow class_row(const Layer *head, int classes, int row);
int class_row_number(const Layer *head, int classes, ClassRow row);
// The key that gives its filters.
static inline const char *filters_key(const Layer *layer) {
    return layer->operation.op == OP_CONNECTED ? "output" : "filters";
}
// By how many values a weights file grows for one more class.
size_t floats_per_class(const Network *network);
