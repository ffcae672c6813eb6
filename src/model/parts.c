#include "model/parts.h"

#include "base/memory.h"
#include "base/team.h"
#include "model/flop.h"
#include "model/tail.h"

#include <stdlib.h>

// Measured on the shipped networks. Times are in units of one image on one worker.
static const double WEIGHTS_PER_PIXEL_AS_ONE_IMAGE = 500; // Each part reads all the weights.
static const double LOSS_PER_IMAGE = 0.02;                // A larger part has less of its tensors in cache.
static const double TEAM_LOSS = 0.25;                     // from waits, and from tensors that move between caches
// Nothing interrupts the parts, so they must end soon. Longer passes lose little to the team's waits anyway.
static const double MOST_FLOP_PER_WORKER = 3e10;

Parts choose_parts(const Plan *plan, const Network *network) {
    const Node *tail = plan_tail(plan);
    int workers = team_size();
    Parts best = {0};
    if (network_flop(network) * divide_up(plan->batch, workers) > MOST_FLOP_PER_WORKER)
        return best;
    double weights = (double)network->parameter_count / plan->width / plan->height / WEIGHTS_PER_PIXEL_AS_ONE_IMAGE;
    double least = (plan->batch + weights) / workers * (1 + TEAM_LOSS);
    for (int images = 1; images <= plan->batch / 2; images++) {
        double time = divide_up(plan->batch / images, workers) * (images * (1 + images * LOSS_PER_IMAGE) + weights);
        if (plan->batch % images == 0 && time < least)
            least = time, best = (Parts){tail ? (int)(tail - plan->nodes) : plan->node_count, images, workers, 0};
    }
    return best;
}

bool pack_parts(Plan *plan, Allocation *allocations, int count, Allocation *spare) {
    Parts *parts = &plan->parts;
    Allocation *own = allocate((size_t)count, sizeof *own);
    if (!own)
        return false;
    for (int i = 0; i < count; i++) {
        Allocation *allocation = &allocations[i];
        allocation->in_part = allocation->bytes > 0 && allocation->last < parts->nodes;
        if (allocation->in_part) {
            own[i] = *allocation;
            own[i].bytes = round_up(allocation->bytes / (size_t)(plan->batch / parts->images), TENSOR_ALIGNMENT);
            allocation->bytes = 0;
        } else if (allocation->first < parts->nodes) {
            allocation->first = 0; // One part writes it while another is at its first node.
        }
    }
    bool ok = arena_pack(own, count, &parts->bytes);
    *spare = (Allocation){.bytes = parts->bytes * (size_t)parts->workers, .last = parts->nodes - 1};
    ok = ok && arena_pack(allocations, count, &plan->arena_bytes);
    for (int i = 0; i < count; i++)
        if (allocations[i].in_part)
            allocations[i].offset = spare->offset + own[i].offset;
    free(own);
    return ok;
}
