// Anchors that suit a data set's boxes: k-means under the distance 1 - IoU.
#ifndef TRAIN_ANCHORS_H
#define TRAIN_ANCHORS_H

#include "backends/math/head.h"

typedef struct {
    float w, h;
} BoxSize;

typedef struct {
    BoxSize sizes[MAX_ANCHORS]; // in the boxes' units, smallest area first
    double mean_iou;            // of each box with the anchor that suits it best
} Anchors;

// The sizes are positive. Keeps the best of several starts, which run on the team; the seed alone decides the result.
bool find_anchors(const BoxSize *boxes, size_t box_count, int anchor_count, uint64_t seed, Anchors *anchors);

#endif
