// The update of one parameter. A "delta" is minus the gradient, as in darknet, summed over the update's images.
#pragma once

#include "backends/math/shared.h"

#define BATCH_NORM_EPSILON 1e-5f
#define ROLLING_WEIGHT 0.1f

typedef enum {
    SEGMENT_WEIGHTS,   // decays
    SEGMENT_OFFSETS,   // biases and scales
    SEGMENT_STATISTICS // rolling means and variances; their "delta" is the sum of each pass's statistic
} SegmentKind;

// A run of parameters that are updated alike.
typedef struct {
    size_t offset, count;
    SegmentKind kind;
    float rate_scale;
} Segment;

typedef enum { OPTIMISER_SGD, OPTIMISER_ADAM } Optimiser;

SHARED bool has_second_moment(Optimiser optimiser) {
    return optimiser == OPTIMISER_ADAM;
}

typedef struct {
    Optimiser optimiser;
    float rate, momentum, decay;
    float per_image, per_pass; // 1 / the update's images and passes, over all ranks
    float beta1, beta2, epsilon;
    float unbias1, unbias2; // 1 / (1 - beta^step)
    bool average;           // Afterwards, average = average_keep * average + (1 - average_keep) * parameter.
    float average_keep;
} Update;

SHARED float updated_statistic(const Update *update, float value, float sum) {
    return value + ROLLING_WEIGHT * (sum * update->per_pass - value);
}

SHARED float updated_by_sgd(const Update *update, const Segment *segment, float value, float delta, float *velocity) {
    float decay = segment->kind == SEGMENT_WEIGHTS ? update->decay : 0;
    *velocity = update->momentum * *velocity + delta * update->per_image - decay * value;
    return value + update->rate * segment->rate_scale * *velocity;
}

// Darknet's Adam works on the summed delta, and decays biases and scales too.
SHARED float updated_by_adam(const Update *update, const Segment *segment, float value, float delta, float *velocity,
                             float *second_moment) {
    float step = delta - update->decay / update->per_image * value;
    *velocity = update->beta1 * *velocity + (1 - update->beta1) * step;
    *second_moment = update->beta2 * *second_moment + (1 - update->beta2) * step * step;
    float direction = *velocity * update->unbias1 / (sqrtf(*second_moment * update->unbias2) + update->epsilon);
    return value + update->rate * segment->rate_scale * direction;
}

SHARED float updated_average(const Update *update, float average, float value) {
    return update->average_keep * average + (1 - update->average_keep) * value;
}
