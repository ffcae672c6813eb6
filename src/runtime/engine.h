// A network on a device: its state arrays, and the plans that run there.
#pragma once

#include "formats/weights.h"
#include "job/budget.h"
#include "model/plan.h"

typedef struct {
    const Backend *backend;
    Device *device;
    DeviceInfo info;
    char name[24];              // "cpu" or "cuda:0"
    char fallback_reason[1024]; // why "auto" gave the CPU
    const Network *network;
    bool held[STATE_COUNT];
} Engine;

// Call it before the functions below. It refuses a layer that the device has no kernel for.
bool engine_use_network(Engine *engine, const Network *network);

static inline StateArray engine_array(const Engine *engine, State state) {
    return (StateArray){engine->backend, engine->device, state};
}

// Allocates a zeroed array, or zeroes it if it is held already.
bool engine_zero(Engine *engine, State state);
bool engine_copy(Engine *engine, State to, State from);
// Random weights from the seed, and over them those of `path`, unless it is NULL. Only `training` accepts a backbone.
bool engine_load_weights(Engine *engine, const Budget *budget, uint64_t seed, const char *path, bool training,
                         WeightsInfo *info);

// Asked before each pass and, on a synchronous device, after each node. When it says true the pass ends.
typedef struct {
    bool (*asked)(void *context);
    void *context;
} Interrupt;

// A plan for one engine. It may not move once it is prepared.
typedef struct {
    Engine *engine;
    PlanRequest request;
    Plan plan;
    Program *program;
    int64_t passes, replays; // so far; the second counts those that ran as one recorded graph
    // These are optional.
    Interrupt interrupt;
    double (*node_seconds)[2];                       // Each pass adds each node's forward and backward time.
    bool (*after_backward)(void *context, int node); // called when a node's deltas are finished
    void *context;
} Runner;

// Planning takes no device memory, so that the need can be checked first. Free the runner even after a failure.
bool runner_plan(Runner *runner, Engine *engine, PlanRequest request);
bool runner_prepare(Runner *runner);
void runner_free(Runner *runner);

// A pass is runner_borrow_batch(), filling the batch, and runner_pass(). A training step is one or more passes,
// runner_update(), and then or a step later engine_collect().
bool runner_borrow_batch(Runner *runner, Batch *batch);
Outcome runner_pass(Runner *runner, Pass pass);
bool runner_update(Runner *runner, const Update *update);
bool engine_collect(Engine *engine, StepReport *report);
