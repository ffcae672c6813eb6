// The deltas and the logged loss of [yolo] and [region], as darknet computes them.
//
// For one head in one pass, a back end
//   1. calls detection_delta() for every image, cell and slot, in any order or all at once. Each call stores all the
//      deltas of its slot and touches nothing else: it finds the truths that fall to it by reading them in order;
//   2. adds up what the calls return with add_loss_sums(), in a fixed order;
//   3. gives the total to detection_loss(), and takes the mean of that over the heads.
// Channels past mask_count * slot_size(), such as padding, are neither read nor written.
#pragma once

#include "backends/math/box_loss.h"

enum { REGION_WARM_UP_IMAGES = 12800 };

// One image of a pass.
typedef struct {
    HeadInput input;
    float *delta; // laid out like the input, but with its own stride
    int delta_stride;
    const Truth *truths; // Labels are below the head's classes.
    int truth_count;
    uint64_t sample; // the number of images that the run trained on before this one
} HeadImage;

typedef struct {
    float squares;      // of the deltas that the logged loss counts
    float overlap_loss; // 1 - IoU, or 1 - GIoU, over the positives
    float positives;
} LossSums;

SHARED LossSums add_loss_sums(LossSums a, LossSums b) {
    LossSums sum = {a.squares + b.squares, a.overlap_loss + b.overlap_loss, a.positives + b.positives};
    return sum;
}

// A pass's share of the update's loss: the sum over passes, divided by the update's images, is darknet's logged figure.
SHARED float detection_loss(const Head *head, LossSums sums) {
    if (head->kind == HEAD_REGION || head->iou_loss == BOX_LOSS_MSE)
        return sums.squares;
    float overlap_loss = sums.positives > 0 ? sums.overlap_loss / sums.positives : 0;
    return head->obj_normalizer * sums.squares + head->iou_normalizer * overlap_loss;
}

// The slot whose deltas are being made.
typedef struct {
    const HeadImage *image;
    const Head *head;
    int cell, row, column, index;
    const float *values;
    float *delta;
} Slot;

// Darknet reads past its grid for a centre on the far edge; here that belongs to the last cell.
SHARED bool is_in_part(float fraction, int part, int parts) {
    float place = fraction * (float)parts;
    return (part == 0 || place >= (float)part) && (part == parts - 1 || place < (float)(part + 1));
}

SHARED bool cell_holds(const Slot *slot, Box truth) {
    return is_in_part(truth.x, slot->column, slot->image->input.width) &&
           is_in_part(truth.y, slot->row, slot->image->input.height) && truth.w > 0 && truth.h > 0;
}

// The slot's highest IoU with any truth, and in `nearest` which truth that is.
SHARED float best_overlap(const Slot *slot, int *nearest) {
    Box predicted = decode_box(&slot->image->input, slot->cell, slot->index);
    float best = 0;
    *nearest = 0;
    for (int i = 0; i < slot->image->truth_count; i++) {
        float iou = box_iou(predicted, slot->image->truths[i].box);
        if (iou > best) {
            best = iou;
            *nearest = i;
        }
    }
    return best;
}

// How well an anchor suits a truth in this cell. Without bias_match, a region compares the shape that it predicts.
SHARED float anchor_fit(const Slot *slot, int anchor, Box truth) {
    const HeadInput *input = &slot->image->input;
    bool predicted = slot->head->kind == HEAD_REGION && !slot->head->bias_match;
    Box shape = predicted ? decode_box(input, slot->cell, anchor) : anchor_box(input, anchor);
    return shape_iou(shape.w, shape.h, truth.w, truth.h);
}

SHARED bool slot_takes(const Slot *slot, Box truth) {
    if (!cell_holds(slot, truth))
        return false;
    int own = slot->head->mask[slot->index];
    float fit = anchor_fit(slot, own, truth);
    if (slot->head->kind != HEAD_REGION && slot->head->iou_thresh < 1 && fit > slot->head->iou_thresh)
        return true;
    // Of equally good anchors, the first wins.
    for (int anchor = 0; anchor < slot->head->anchor_count; anchor++) {
        float rival = anchor == own ? fit : anchor_fit(slot, anchor, truth);
        if (rival > fit || (rival == fit && anchor < own))
            return false;
    }
    return true;
}

// Target minus value, for the offsets in the cell and the two size channels.
SHARED Box box_error(const Slot *slot, Box truth) {
    const HeadInput *input = &slot->image->input;
    const Head *head = slot->head;
    Box anchor = anchor_box(input, head->mask[slot->index]);
    float w = truth.w / anchor.w, h = truth.h / anchor.h;
    Box error = {truth.x * (float)input->width - (float)slot->column - cell_offset(head, slot->values[SLOT_X]),
                 truth.y * (float)input->height - (float)slot->row - cell_offset(head, slot->values[SLOT_Y]),
                 (head->new_coords ? sqrtf(w / 4) : logf(w)) - slot->values[SLOT_W],
                 (head->new_coords ? sqrtf(h / 4) : logf(h)) - slot->values[SLOT_H]};
    return error;
}

SHARED float sum_of_squares(const float *values, int count) {
    float sum = 0;
    for (int i = 0; i < count; i++)
        sum += values[i] * values[i];
    return sum;
}

SHARED float limited_step(float step, float limit) {
    return isfinite(step) ? greater(-limit, lesser(step, limit)) : 0;
}

SHARED void yolo_add_box_delta(const Slot *slot, Box predicted, Box truth, float class_factor) {
    const Head *head = slot->head;
    bool mse = head->iou_loss == BOX_LOSS_MSE;
    Box step = mse ? box_error(slot, truth) : box_ascent(head->iou_loss, predicted, truth);
    if (!mse && !head->new_coords) {
        step.w *= expf(slot->values[SLOT_W]);
        step.h *= expf(slot->values[SLOT_H]);
    }
    float scale = head->iou_normalizer * class_factor * (mse ? 2 - truth.w * truth.h : 1);
    const float parts[SLOT_OBJECTNESS] = {step.x, step.y, step.w, step.h};
    for (int i = 0; i < SLOT_OBJECTNESS; i++)
        slot->delta[i] += mse ? scale * parts[i] : limited_step(scale * parts[i], head->max_delta);
}

// A slot's later truths set only their own class, by the plain rule.
SHARED void yolo_set_class_deltas(const Slot *slot, int own, float class_factor, bool first) {
    const Head *head = slot->head;
    float p = head_logistic(head, slot->values[SLOT_CLASSES + own]) + 1e-15f;
    bool focal = head->focal_loss && first;
    float focus = focal ? 0.5f * (1 - p) * (1 - p - 2 * p * logf(p)) : 1,
          smoothing = focal ? 0 : head->label_smooth_eps / 2;
    float own_factor = focal                           ? focus
                       : first && head->counts_classes ? class_factor * head->cls_normalizer
                                                       : class_factor;
    for (int label = first ? 0 : own; label < (first ? head->classes : own + 1); label++) {
        float error =
            (label == own ? 1 - smoothing : smoothing) - head_logistic(head, slot->values[SLOT_CLASSES + label]);
        slot->delta[SLOT_CLASSES + label] = (label == own ? own_factor : focus) * error;
    }
}

// Makes the slot a positive for `truth`, and returns the box that it predicts.
SHARED Box yolo_take(const Slot *slot, const Truth *truth, float objectness, bool first) {
    const Head *head = slot->head;
    float class_factor = head->counts_classes ? head->class_factors[truth->label] : 1;
    // With objectness_smooth, darknet leaves a positive the delta that it had as background.
    if (!head->objectness_smooth || slot->delta[SLOT_OBJECTNESS] == 0)
        slot->delta[SLOT_OBJECTNESS] = class_factor * head->obj_normalizer * (1 - objectness);
    yolo_set_class_deltas(slot, truth->label, class_factor, first);
    Box predicted = decode_box(&slot->image->input, slot->cell, slot->index);
    yolo_add_box_delta(slot, predicted, truth->box, class_factor);
    return predicted;
}

// Whether some class has a probability above a quarter, found without exponentials.
SHARED bool yolo_names_a_class(const Slot *slot) {
    float least = slot->head->new_coords ? 0.25f : -1.0986123f;
    for (int label = 0; label < slot->head->classes; label++)
        if (slot->values[SLOT_CLASSES + label] > least)
            return true;
    return false;
}

// Pushes objectness down, unless the box lies on an object. True if truth_thresh made the slot a positive.
SHARED bool yolo_background(const Slot *slot, float objectness) {
    const Head *head = slot->head;
    slot->delta[SLOT_OBJECTNESS] = -head->obj_normalizer * objectness;
    if (slot->image->truth_count == 0)
        return false;
    bool may_ignore = yolo_names_a_class(slot);
    if (!may_ignore && head->truth_thresh >= 1)
        return false;
    int nearest;
    float best = best_overlap(slot, &nearest);
    if (may_ignore && best > head->ignore_thresh)
        slot->delta[SLOT_OBJECTNESS] = head->objectness_smooth ? head->obj_normalizer * (best - objectness) : 0;
    // Rounding can put an IoU just above 1.
    bool positive = head->truth_thresh < 1 && best > greater(head->truth_thresh, 0);
    if (positive)
        yolo_take(slot, &slot->image->truths[nearest], objectness, true);
    return positive;
}

// A slot that iou_thresh gave objects of several classes moves towards their mean.
SHARED void yolo_share_box_delta(const Slot *slot) {
    int wanted = 0;
    for (int label = 0; label < slot->head->classes; label++)
        wanted += slot->delta[SLOT_CLASSES + label] > 0;
    for (int i = 0; i < SLOT_OBJECTNESS && wanted > 0; i++)
        slot->delta[i] /= (float)wanted;
}

SHARED LossSums yolo_delta(const Slot *slot) {
    const Head *head = slot->head;
    LossSums sums = {0, 0, 0};
    float objectness = head_logistic(head, slot->values[SLOT_OBJECTNESS]);
    bool positive = yolo_background(slot, objectness);
    for (int i = 0; i < slot->image->truth_count; i++) {
        const Truth *truth = &slot->image->truths[i];
        if (!slot_takes(slot, truth->box))
            continue;
        Box box = yolo_take(slot, truth, objectness, !positive);
        sums.overlap_loss +=
            1 - (head->iou_loss == BOX_LOSS_GIOU ? box_giou(box, truth->box) : box_iou(box, truth->box));
        sums.positives++;
        positive = true;
    }
    if (positive && head->iou_thresh < 1)
        yolo_share_box_delta(slot);
    int first = positive && head->iou_loss == BOX_LOSS_MSE ? SLOT_X : SLOT_OBJECTNESS;
    sums.squares = sum_of_squares(slot->delta + first, positive ? slot_size(head) - first : 1);
    return sums;
}

// Unlike yolo, a region applies the logistic's slope.
SHARED void region_set_box_delta(const Slot *slot, Box truth, float scale) {
    Box error = box_error(slot, truth);
    slot->delta[SLOT_X] = scale * error.x * activation_slope(ACTIVATION_LOGISTIC, slot->values[SLOT_X]);
    slot->delta[SLOT_Y] = scale * error.y * activation_slope(ACTIVATION_LOGISTIC, slot->values[SLOT_Y]);
    slot->delta[SLOT_W] = scale * error.w;
    slot->delta[SLOT_H] = scale * error.h;
}

SHARED void region_take(const Slot *slot, const Truth *truth, float objectness) {
    const Head *head = slot->head;
    region_set_box_delta(slot, truth->box, head->coord_scale);
    float target = head->rescore ? box_iou(decode_box(&slot->image->input, slot->cell, slot->index), truth->box) : 1;
    slot->delta[SLOT_OBJECTNESS] = head->object_scale * (target - objectness) * objectness * (1 - objectness);
    ClassScale scale = class_scale_of(head, slot->values);
    for (int label = 0; label < head->classes; label++)
        slot->delta[SLOT_CLASSES + label] =
            head->class_scale * ((float)(label == truth->label) - class_probability(head, slot->values, scale, label));
}

SHARED LossSums region_delta(const Slot *slot) {
    const HeadImage *image = slot->image;
    float objectness = logistic(slot->values[SLOT_OBJECTNESS]);
    int nearest;
    bool ignored = image->truth_count > 0 && best_overlap(slot, &nearest) > slot->head->ignore_thresh;
    slot->delta[SLOT_OBJECTNESS] =
        ignored ? 0 : -slot->head->noobject_scale * objectness * objectness * (1 - objectness);
    if (image->sample < REGION_WARM_UP_IMAGES) {
        Box anchor = anchor_box(&image->input, slot->index);
        anchor.x = ((float)slot->column + 0.5f) / (float)image->input.width;
        anchor.y = ((float)slot->row + 0.5f) / (float)image->input.height;
        region_set_box_delta(slot, anchor, 0.01f);
    }
    // Each truth overwrites all that an earlier one did, so only the last counts.
    int last = image->truth_count - 1;
    while (last >= 0 && !slot_takes(slot, image->truths[last].box))
        last--;
    if (last >= 0)
        region_take(slot, &image->truths[last], objectness);
    LossSums sums = {sum_of_squares(slot->delta, last >= 0 ? slot_size(slot->head) : (int)SLOT_CLASSES), 0, 0};
    return sums;
}

// `cell` is row * width + column, and `index` is below the head's mask_count.
SHARED LossSums detection_delta(const HeadImage *image, int cell, int index) {
    const Head *head = image->input.head;
    int size = slot_size(head), width = image->input.width;
    float *delta = image->delta + (size_t)cell * (size_t)image->delta_stride + (size_t)index * (size_t)size;
    for (int i = 0; i < size; i++)
        delta[i] = 0;
    Slot slot = {image, head, cell, cell / width, cell % width, index, slot_values(&image->input, cell, index), delta};
    return head->kind == HEAD_REGION ? region_delta(&slot) : yolo_delta(&slot);
}
