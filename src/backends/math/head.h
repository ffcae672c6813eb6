// The settings of a [yolo], [region] or [yolox] layer, under darknet's names.
#pragma once

#include "backends/math/shared.h"

enum { MAX_ANCHORS = 32, MAX_LEVELS = 5, MAX_COUNTED_CLASSES = 2048 };

typedef enum { BOX_LOSS_MSE, BOX_LOSS_IOU, BOX_LOSS_GIOU, BOX_LOSS_DIOU, BOX_LOSS_CIOU } BoxLoss;
typedef enum { NMS_DEFAULT, NMS_GREEDY, NMS_DIOU, NMS_VOTING, NMS_KINDS } NmsKind;

typedef enum { HEAD_YOLO, HEAD_REGION, HEAD_YOLOX, HEAD_KINDS } HeadKind;

// What the code outside a head's own arithmetic must know of its kind. model/heads.c has a row for each.
typedef struct {
    bool cell_is_anchor;   // It has one slot and no anchors, and the box's centre is not squashed.
    bool sizes_in_cells;   // and not in pixels of the network
    bool has_class_branch; // A layer of its own gives the classes, as the last part of a route.
    bool joins_levels;     // All heads of this kind share one loss.
} HeadTraits;

// Each cell's channels are, for each masked anchor: tx, ty, tw, th, objectness, then the classes.
typedef struct {
    HeadKind kind;
    HeadTraits traits;
    int classes;
    int anchor_count, mask_count;  // A region's mask is all its anchors.
    float anchors[MAX_ANCHORS][2]; // width and height: network pixels for yolo, grid cells for region
    int mask[MAX_ANCHORS];
    float ignore_thresh; // A region calls it thresh.
    NmsKind nms_kind;
    float beta_nms;

    // [yolo] only
    float scale_x_y, truth_thresh, iou_thresh;
    float obj_normalizer, iou_normalizer, label_smooth_eps, max_delta;
    bool new_coords, objectness_smooth;
    BoxLoss iou_loss;
    bool focal_loss, counts_classes;
    float cls_normalizer, class_factors[MAX_COUNTED_CLASSES]; // Both count only with counters_per_class.

    // [region] only
    float coord_scale, object_scale, noobject_scale, class_scale;
    bool softmax, bias_match, rescore;
} Head;

SHARED bool nms_uses_distance(const Head *head) {
    return head->nms_kind == NMS_GREEDY || head->nms_kind == NMS_DIOU;
}

// Those kinds subtract this power of the centres' separation from the IoU.
SHARED float nms_exponent(const Head *head) {
    return head->nms_kind == NMS_DIOU ? head->beta_nms : 0.6f;
}
