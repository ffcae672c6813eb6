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
    bool is_direct; // A lone part is written straight into the total.
} Partials;

// For tasks that can only store their parts.
static inline Partials take_stored_partials(Workspace *workspace, float *total, bool add, size_t count,
                                            int part_count) {
    return (Partials){total, add, count, part_count, take_shared(workspace, part_count * count), false};
}

static inline Partials take_partials(Workspace *workspace, float *total, bool add, size_t count, int part_count) {
    return part_count > 1 ? take_stored_partials(workspace, total, add, count, part_count)
                          : (Partials){total, add, count, 1, NULL, true};
}

static inline float *partial_at(const Partials *partials, int part) {
    return partials->is_direct ? partials->total : partials->parts + (size_t)part * partials->count;
}

// Whether a task adds to its part, in place of storing it.
static inline bool partial_adds(const Partials *partials) {
    return partials->is_direct && partials->add;
}

void queue_partials(Workspace *workspace, QueueStage stage, Partials *partials);
