// The planner, which serves every device. It turns layers into fused nodes, makes routes free where it can, marks each
// write of a delta as store or add, and lays every tensor out in one arena.
#pragma once

#include "model/network.h"

typedef struct {
    bool training;
    int batch;         // images in one pass
    int height, width; // 0 for the cfg's
    int max_truths;
    int frozen_layers; // from network_frozen_layers()
    bool in_parts;     // Inference may have Parts, since the host reads only heads and a classifier's tail.
} PlanRequest;

// The plan points into the network. Free it even after a failure.
bool plan_make(Plan *plan, const Network *network, PlanRequest request, TensorRules rules);
void plan_free(Plan *plan);
