// How much two boxes overlap, and how a head's channels describe a box.
#pragma once

#include "backends/math/activation.h"
#include "backends/math/head.h"
#include "backends/math/truth.h"

// Unlike fminf and fmaxf, these compile to one instruction everywhere.
SHARED float lesser(float a, float b) {
    return a < b ? a : b;
}

SHARED float greater(float a, float b) {
    return a > b ? a : b;
}

// Along one axis, from centres and sizes. It is negative where there is a gap.
SHARED float shared_extent(float a, float a_size, float b, float b_size) {
    return lesser(a + a_size / 2, b + b_size / 2) - greater(a - a_size / 2, b - b_size / 2);
}

SHARED float enclosing_extent(float a, float a_size, float b, float b_size) {
    return greater(a + a_size / 2, b + b_size / 2) - lesser(a - a_size / 2, b - b_size / 2);
}

SHARED float box_intersection(Box a, Box b) {
    float w = shared_extent(a.x, a.w, b.x, b.w), h = shared_extent(a.y, a.h, b.y, b.h);
    return w > 0 && h > 0 ? w * h : 0;
}

SHARED float box_iou(Box a, Box b) {
    float both = box_intersection(a, b), either = a.w * a.h + b.w * b.h - both;
    return both > 0 && either > 0 ? both / either : 0;
}

// The IoU of two sizes when they are centred together.
SHARED float shape_iou(float a_w, float a_h, float b_w, float b_h) {
    float both = lesser(a_w, b_w) * lesser(a_h, b_h);
    return both > 0 ? both / (a_w * a_h + b_w * b_h - both) : 0;
}

SHARED float box_giou(Box a, Box b) {
    float enclosing = enclosing_extent(a.x, a.w, b.x, b.w) * enclosing_extent(a.y, a.h, b.y, b.h);
    float either = a.w * a.h + b.w * b.h - box_intersection(a, b);
    // An enclosing box of infinite size, from an overflowed prediction, is all gap.
    float gap = isinf(enclosing) ? 1 : enclosing > 0 ? 1 - either / enclosing : 0;
    return box_iou(a, b) - gap;
}

// The squared distance of the centres over the squared diagonal of the enclosing box.
SHARED float centre_separation(Box a, Box b) {
    float w = enclosing_extent(a.x, a.w, b.x, b.w), h = enclosing_extent(a.y, a.h, b.y, b.h);
    float diagonal = w * w + h * h;
    return diagonal > 0 ? ((a.x - b.x) * (a.x - b.x) + (a.y - b.y) * (a.y - b.y)) / diagonal : 0;
}

// A slot is the channels of one masked anchor in one cell.
enum { SLOT_X, SLOT_Y, SLOT_W, SLOT_H, SLOT_OBJECTNESS, SLOT_CLASSES };

// One image's input to a head: NHWC, with `stride` floats from one cell to the next.
typedef struct {
    const Head *head;
    const float *values;
    int height, width, stride;
    int network_height, network_width;
} HeadInput;

SHARED int slot_size(const Head *head) {
    return SLOT_CLASSES + head->classes;
}

// `cell` is row * width + column, and `slot` is below mask_count.
SHARED const float *slot_values(const HeadInput *input, int cell, int slot) {
    return input->values + (size_t)cell * (size_t)input->stride + (size_t)slot * (size_t)slot_size(input->head);
}

// With new_coords, the layer before the head has applied the logistic already.
SHARED float head_logistic(const Head *head, float value) {
    return head->new_coords ? value : logistic(value);
}

// The size of one of all the head's anchors, as fractions of the image.
SHARED Box anchor_box(const HeadInput *input, int anchor) {
    const Head *head = input->head;
    bool in_cells = head->traits.sizes_in_cells;
    Box box = {0, 0, head->anchors[anchor][0] / (float)(in_cells ? input->width : input->network_width),
               head->anchors[anchor][1] / (float)(in_cells ? input->height : input->network_height)};
    return box;
}

// A centre's place in its cell.
SHARED float cell_offset(const Head *head, float value) {
    float scale = head->kind == HEAD_REGION ? 1 : head->scale_x_y;
    return head->traits.cell_is_anchor ? value : scale * head_logistic(head, value) - (scale - 1) / 2;
}

// A side as a multiple of its anchor's.
SHARED float anchor_multiple(const Head *head, float value) {
    return head->new_coords ? 4 * value * value : expf(value);
}

SHARED Box decode_box(const HeadInput *input, int cell, int slot) {
    const Head *head = input->head;
    const float *values = slot_values(input, cell, slot);
    int row = cell / input->width, column = cell % input->width;
    Box box = anchor_box(input, head->mask[slot]);
    box.x = ((float)column + cell_offset(head, values[SLOT_X])) / (float)input->width;
    box.y = ((float)row + cell_offset(head, values[SLOT_Y])) / (float)input->height;
    box.w *= anchor_multiple(head, values[SLOT_W]);
    box.h *= anchor_multiple(head, values[SLOT_H]);
    return box;
}

// What a slot's class probabilities have in common. Only a region's softmax has anything.
typedef struct {
    float largest, total;
} ClassScale;

SHARED ClassScale class_scale_of(const Head *head, const float *values) {
    ClassScale scale = {values[SLOT_CLASSES], 0};
    if (head->kind == HEAD_REGION && head->softmax) {
        for (int label = 1; label < head->classes; label++)
            scale.largest = greater(scale.largest, values[SLOT_CLASSES + label]);
        for (int label = 0; label < head->classes; label++)
            scale.total += expf(values[SLOT_CLASSES + label] - scale.largest);
    }
    return scale;
}

SHARED float class_probability(const Head *head, const float *values, ClassScale scale, int label) {
    float value = values[SLOT_CLASSES + label];
    if (head->kind == HEAD_REGION)
        return head->softmax ? expf(value - scale.largest) / scale.total : value;
    return head_logistic(head, value);
}
