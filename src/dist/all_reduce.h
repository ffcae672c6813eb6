// Data parallelism: which images of a batch are this rank's, and the sum of all ranks' deltas. The sum goes in buckets,
// each started as soon as the last pass's backward has finished it.
#ifndef TRAIN_EXCHANGE_H
#define TRAIN_EXCHANGE_H

#include "dist/ranks.h"
#include "report/profile.h"
#include "runtime/engine.h"

// An update is `passes` rounds of `stride` images. This rank takes `count` of each round's, from `first`.
typedef struct {
    int passes, stride, first, count;
} Share;

// The fewest rounds in which no pass is larger than batch / subdivisions.
Share share_of_batch(int batch, int subdivisions);

typedef struct {
    Engine *engine;
    Timesheet *timesheet;
    const NcclTable *nccl;
    float *own, *summed; // Without NCCL the deltas go through these, on the host.
    const Plan *plan;
    int next_node;     // Those after it are done with.
    size_t unsent_end; // in the deltas
} Exchange;

// These are for several ranks only. Close it even after a failure, and before anything waits for the device.
bool exchange_open(Exchange *exchange, Engine *engine, Timesheet *timesheet);
void exchange_close(Exchange *exchange);
size_t exchange_host_bytes(const Network *network);

// Gives every rank the first one's weights, and its optimiser's state.
bool broadcast_state(Engine *engine);

// Before an update's first pass. Returns whether its last should call exchange_after_backward().
bool exchange_begin(Exchange *exchange, const Plan *plan);
bool exchange_after_backward(void *context, const Node *node);
// Sums what is left. A rank that dropped its passes still calls it, and then all ranks learn to drop theirs.
bool exchange_finish(Exchange *exchange, bool *dropped);

#endif
