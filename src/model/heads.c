#include "model/heads.h"

#include "base/memory.h"

#include <float.h>

const char *const NMS_KIND_NAMES[NMS_KINDS] = {"default", "greedynms", "diounms", "voting"};

static float read_weight(Section *section, const char *key, float fallback) {
    return section_float(section, key, fallback, 0, FLT_MAX);
}

static void read_anchors(Head *head, Section *section) {
    float sides[2 * MAX_ANCHORS];
    int count = section_floats(section, "anchors", sides, COUNT_OF(sides));
    head->anchor_count = section_int(section, "num", 1, 1, MAX_ANCHORS);
    if (count < 2 * head->anchor_count)
        section_fault(section, "anchors", "num=%d needs %d numbers in anchors, a width and a height for each, not %d",
                      head->anchor_count, 2 * head->anchor_count, count);
    else if (count > 2 * head->anchor_count)
        section_warn(section, "anchors", "anchors has %d numbers, and num=%d uses only the first %d", count,
                     head->anchor_count, 2 * head->anchor_count);
    for (int i = 0; i < MIN(count, 2 * head->anchor_count); i++) {
        head->anchors[i / 2][i % 2] = sides[i];
        if (sides[i] <= 0)
            section_fault(section, "anchors", "anchors must be above 0, not %g", (double)sides[i]);
    }
}

static void read_mask(Head *head, Section *section) {
    head->mask_count = head->kind == HEAD_REGION ? 0 : section_ints(section, "mask", head->mask, MAX_ANCHORS);
    for (int i = 0; i < head->mask_count; i++)
        if (head->mask[i] < 0 || head->mask[i] >= head->anchor_count)
            section_fault(section, "mask", "mask names anchor %d, but num=%d gives anchors 0 to %d", head->mask[i],
                          head->anchor_count, head->anchor_count - 1);
    if (head->mask_count == 0)
        for (; head->mask_count < head->anchor_count; head->mask_count++)
            head->mask[head->mask_count] = head->mask_count;
}

static const HeadTraits HEAD_TRAITS[HEAD_KINDS] = {
    [HEAD_REGION] = {.sizes_in_cells = true},
    [HEAD_YOLOX] = {.cell_is_anchor = true, .sizes_in_cells = true, .has_class_branch = true, .joins_levels = true},
};

static Head *read_head(Layer *layer, Section *section, HeadKind kind) {
    Head *head = layer->head = allocate(1, sizeof *head);
    layer->operation.head = head;
    if (!head) {
        section_fault(section, NULL, "%s", error_message());
        return NULL;
    }
    head->kind = kind;
    head->traits = HEAD_TRAITS[kind];
    head->classes = section_int(section, "classes", 20, 1, MAX_CHANNELS);
    if (head->traits.cell_is_anchor) {
        head->anchor_count = head->mask_count = 1;
        head->anchors[0][0] = head->anchors[0][1] = 1;
    } else {
        read_anchors(head, section);
        read_mask(head, section);
    }
    head->nms_kind = section_choice(section, "nms_kind", NMS_DEFAULT, NMS_KIND_NAMES, COUNT_OF(NMS_KIND_NAMES));
    head->beta_nms = read_weight(section, "beta_nms", 0.6f);
    head->scale_x_y = 1;
    // The first five steer augmentation, and count only in the last head. Darknet reads the rest and does nothing.
    ignore_keys(section, (const char *const[]){"jitter", "resize", "random", "max", "min_visible", "cls_normalizer",
                                               "uc_normalizer", "absolute", "show_details", NULL});
    return head;
}

// A rare class counts as many times more as it is rarer than the commonest.
static void read_class_factors(Head *head, Section *section) {
    float *factors = head->class_factors, largest = 1;
    int count = section_floats(section, "counters_per_class", factors, MAX_COUNTED_CLASSES);
    if (count > 0 && count != head->classes)
        section_fault(section, "counters_per_class",
                      "counters_per_class has %d numbers; give one for each of the %d classes", count, head->classes);
    head->counts_classes = count == head->classes;
    head->cls_normalizer = read_weight(section, "cls_normalizer", 1);
    for (int i = 0; i < count; i++)
        largest = fmaxf(largest, truncf(factors[i]));
    for (int i = 0; i < count; i++)
        factors[i] = fminf(largest / fmaxf(truncf(factors[i]), 1), head->max_delta);
}

void read_yolo(Layer *layer, Section *section) {
    static const char *const losses[] = {"mse", "iou", "giou", "diou", "ciou"};
    Head *head = read_head(layer, section, HEAD_YOLO);
    if (!head)
        return;
    head->scale_x_y = read_weight(section, "scale_x_y", 1);
    head->ignore_thresh = read_weight(section, "ignore_thresh", 0.5f);
    head->truth_thresh = read_weight(section, "truth_thresh", 1);
    head->iou_thresh = read_weight(section, "iou_thresh", 1);
    head->obj_normalizer = read_weight(section, "obj_normalizer", 1);
    head->iou_normalizer = read_weight(section, "iou_normalizer", 0.75f);
    head->label_smooth_eps = section_float(section, "label_smooth_eps", 0, 0, 1);
    head->max_delta = read_weight(section, "max_delta", FLT_MAX);
    head->new_coords = section_flag(section, "new_coords", false);
    head->objectness_smooth = section_flag(section, "objectness_smooth", false);
    head->iou_loss = section_choice(section, "iou_loss", BOX_LOSS_MSE, losses, COUNT_OF(losses));
    head->focal_loss = section_flag(section, "focal_loss", false);
    read_class_factors(head, section);
}

void read_region(Layer *layer, Section *section) {
    Head *head = read_head(layer, section, HEAD_REGION);
    if (!head)
        return;
    head->ignore_thresh = read_weight(section, "thresh", 0.5f);
    head->coord_scale = read_weight(section, "coord_scale", 1);
    head->object_scale = read_weight(section, "object_scale", 1);
    head->noobject_scale = read_weight(section, "noobject_scale", 1);
    head->class_scale = read_weight(section, "class_scale", 1);
    head->softmax = section_flag(section, "softmax", false);
    head->bias_match = section_flag(section, "bias_match", false);
    head->rescore = section_flag(section, "rescore", false);
}

void read_yolox(Layer *layer, Section *section) {
    read_head(layer, section, HEAD_YOLOX);
}

// Gives its shape even after a fault, so that the other heads are checked too.
Shape detector_shape(const Layer *layer, const Shape *in) {
    const Head *head = layer->head;
    int needed = head->mask_count * (head->classes + 5);
    if (in->c == needed)
        return in[0];
    if (head->traits.has_class_branch) {
        section_fault(layer->section, "classes",
                      "this [yolox] gets %d channels, and needs %d: a box of 4, the objectness, and %d classes; "
                      "set the filters of the layer that gives the classes",
                      in->c, needed, head->classes);
        return in[0];
    }
    bool after_convolution = layer->index > 0 && layer[-1].operation.op == OP_CONVOLUTION;
    section_fault(after_convolution ? layer[-1].section : layer->section, "filters",
                  "filters=%d does not fit the [%s] at layer %d: %d anchors x (%d classes + 5) needs filters=%d", in->c,
                  layer->type->name, layer->index, head->mask_count, head->classes, needed);
    return in[0];
}
