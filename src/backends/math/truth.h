// What an image is labelled with.
#pragma once

#include "backends/math/shared.h"

// Centre and size, as fractions of the image.
typedef struct {
    float x, y, w, h;
} Box;

// A detector's image has one for each object, and its weight is unused. A classifier's has one of weight 1 or, when it
// was mixed from several images, up to MAX_MIXED_LABELS whose weights sum to 1; their boxes are unused.
typedef struct {
    int label;
    float weight;
    Box box;
} Truth;

enum { MAX_MIXED_LABELS = 4 };

// A classifier's target for one of its `classes` outputs.
SHARED float class_target(const Truth *truths, int count, int label, int classes, float smoothing) {
    float share = 0;
    for (int i = 0; i < count; i++)
        share += truths[i].label == label ? truths[i].weight : 0;
    return share * (1 - smoothing) + (classes > 1 ? (1 - share) * smoothing / (float)(classes - 1) : 0);
}
