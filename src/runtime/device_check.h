// Runs a network on a GPU and on the CPU side by side. Each node gets the same inputs on both, so that rounding does
// not build up, and the first node whose results differ is the one at fault.
#pragma once

#include "runtime/engine.h"

typedef struct {
    Engine *gpu;         // It holds the weights, which the check changes.
    PlanRequest request; // of training
    size_t spare_bytes;  // of the host. With too few, the check takes fewer images.
    bool (*fill)(void *context, const Plan *plan, const Batch *batch);
    void *context;
} DeviceCheckRequest;

typedef struct {
    double tolerance;
    double error; // the worst, of any tensor: its largest difference over its largest value
    int images;
    bool replayed; // Whole passes ran as one recorded graph.
} DeviceCheckResult;

// A disagreement is an error that names the layer. The result is filled in as far as the check came.
bool check_device(const DeviceCheckRequest *request, DeviceCheckResult *result);
