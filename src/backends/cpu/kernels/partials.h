#pragma once

#include "backends/cpu/kernels/vector.h"

#define queue_partials ISA_NAME(queue_partials)

// A sum whose terms are cut among tasks. Each part is a whole array of `count` floats, and they are added in order.
typedef struct {
    float *total;
    bool add; // to what `total` holds
    size_t count;
    int part_count;
    float *parts;
} Partials;

// A lone part is written straight into the total.
static inline Partials take_partials(Workspace *workspace, float *total, bool add, size_t count, int part_count) {
    return (Partials){total, add, count, part_count,
                      part_count > 1 ? take_shared(workspace, part_count * count) : NULL};
}

static inline float *partial_at(const Partials *partials, int part) {
    return partials->part_count > 1 ? partials->parts + (size_t)part * partials->count : partials->total;
}

// Whether a task adds to its part, in place of storing it.
static inline bool partial_adds(const Partials *partials) {
    return partials->part_count == 1 && partials->add;
}

void queue_partials(Workspace *workspace, QueueStage stage, Partials *partials);
