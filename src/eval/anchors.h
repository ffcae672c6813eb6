// Anchors that suit a data set's boxes: k-means under the distance 1 - IoU.
#pragma once

#include "backends/math/head.h"
#include "dataset/index.h"
#include "image/fit.h"
#include "model/network.h"

typedef struct {
    float w, h;
} BoxSize;

typedef struct {
    BoxSize sizes[MAX_ANCHORS]; // in the boxes' units, smallest area first
    double mean_iou;            // of each box with the anchor that suits it best
    size_t box_count;
} Anchors;

// The sizes are positive. Keeps the best of several starts, which run on the team; the seed alone decides the result.
bool find_anchors(const BoxSize *boxes, size_t box_count, int anchor_count, uint64_t seed, Anchors *anchors);
// The same for a split's boxes, in pixels of a network of this size.
bool find_split_anchors(const Split *split, int width, int height, int anchor_count, uint64_t seed, Anchors *anchors);
// Of a detector whose anchors suit neither the split's boxes nor the size of its input.
void warn_of_poor_anchors(const Network *network, const Split *split, uint64_t seed);
// `whole` is the size of a whole image in pixels of the network.
bool anchors_suit(const Network *network, const Split *split, ImageSize whole);
void warn_of_small_boxes(const Split *split, ImageSize whole);
