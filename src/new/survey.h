// Looks at a data set: whether it has boxes, and how large its images and objects are.
#pragma once

#include "dataset/data.h"

typedef struct {
    Data *data;
    bool detector;
    int images;                 // for training
    double short_side;          // the median, in pixels
    double aspect;              // the median of width over height
    double small_box;           // A tenth of the boxes are smaller than this share of their image's side.
    double image_boxes;         // the mean number in an image
    double tiny_box, large_box; // as `small_box`, for 3% and 95% of them
    double samples;             // of an epoch: the images, or their tiles
    bool has_rare_classes;      // that balance=1 would repeat
    bool knows_weights;         // what the starting weights were trained on
} Survey;

// Opens the data, and decodes a few images. `weights` may be NULL. The index gets `range` if that suits the images, or
// else a measured one. The caller closes `data`, even after a failure.
bool survey_data(const char *path, DataTask task, PixelRange range, uint64_t seed, const char *weights, Survey *survey);
