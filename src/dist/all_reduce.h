// The sum of all ranks' deltas. It goes in buckets, each started as soon as the last pass's backward has finished it.
#pragma once

#include "dist/ranks.h"
#include "runtime/engine.h"

typedef struct {
    Engine *engine;
    const NcclTable *nccl;
    float *own, *summed; // Without NCCL the deltas go through these, on the host.
    const Plan *plan;
    int next_node;     // Those after it are done with.
    size_t unsent_end; // in the deltas
} AllReduce;

// With one rank these do nothing. Close it even after a failure, and before anything waits for the device.
bool all_reduce_open(AllReduce *sum, Engine *engine);
void all_reduce_close(AllReduce *sum);
size_t all_reduce_host_bytes(const Network *network);
// Gives every rank the first one's weights, and its optimiser's state.
bool broadcast_state(Engine *engine);
// Before a step's first pass. Returns whether its last pass should call all_reduce_after_backward().
bool all_reduce_begin(AllReduce *sum, const Plan *plan);

// These are for several ranks only.
bool all_reduce_after_backward(AllReduce *sum, int node);
// Waits until the deltas can be read. It is apart from the next, because this time is the device's.
bool all_reduce_wait(const AllReduce *sum);
// Sums what is left. A rank that dropped its passes still calls it, and then all ranks learn to drop theirs.
bool all_reduce_finish(AllReduce *sum, bool *dropped);
