// [yolo] and [region] training in float64, step by step in darknet's order. It shares no arithmetic with
// src/backends/math, and takes the slopes of the overlap losses from differences.
#ifndef SUPPORT_REFERENCE_HEADS_H
#define SUPPORT_REFERENCE_HEADS_H

#include "backends/math/head.h"
#include "backends/math/truth.h"

// One pass of one head. The tensors are dense NHWC.
typedef struct {
    const Head *head;
    int images, height, width, network_height, network_width;
    const double *input;
    double *delta; // overwritten
    const Truth *truths;
    const int *truth_counts;
    int max_truths;
    uint64_t first_sample;
} ReferenceHead;

// Returns the pass's loss.
double reference_head_delta(const ReferenceHead *pass);

#endif
