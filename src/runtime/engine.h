// A network on a device: its state arrays, and plans that run there.
#ifndef TRAIN_ENGINE_H
#define TRAIN_ENGINE_H

#include "formats/weights.h"
#include "model/plan.h"

typedef struct {
    const Backend *backend;
    Device *device;
    DeviceInfo info;
    char name[24];              // "cpu" or "cuda:0"
    char fallback_reason[1024]; // why "auto" gave the CPU
    const Network *network;     // Set it before any call but engine_open() and engine_close().
    bool held[STATE_COUNT];
} Engine;

bool is_device_name(const char *device); // "auto", "cpu", "cuda" or "cuda:I"
// Close the engine even after a failure.
bool engine_open(Engine *engine, const char *device, Precision precision);
void engine_close(Engine *engine);

// Gives the array zeroed, unless it is held already.
bool engine_hold(Engine *engine, State state);
// Holds it, and zeroes it if it was held already.
bool engine_zero(Engine *engine, State state);
bool engine_copy(Engine *engine, State to, State from);

// For the functions of model/weights.h: engine_store(&(StateArray){engine, STATE_PARAMETERS}).
typedef struct {
    Engine *engine;
    State state;
} StateArray;
LayerMover engine_store(StateArray *array);
LayerMover engine_fetch(StateArray *array);

// Asked before each pass and, on the CPU, before each node. When it says true the pass fails.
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
    double (*node_seconds)[2]; // If set, each pass adds to each node's forward and backward time.
    Interrupt interrupt;
    bool interrupted; // in the last pass
    // If set, called when the backward pass has finished a node's deltas. The pass is then never a replay.
    bool (*after_backward)(void *context, const Node *node);
    void *context;
} Runner;

// Planning takes no device memory, so that the need can be checked first. Free the runner even after a failure.
bool runner_plan(Runner *runner, Engine *engine, PlanRequest request);
size_t runner_footprint(const Runner *runner);
bool runner_prepare(Runner *runner);
void runner_free(Runner *runner);

// A pass is runner_borrow_batch(), filling the batch, and runner_pass(). A training update is one or more passes,
// runner_update(), and then or a step later engine_collect().
bool runner_borrow_batch(Runner *runner, Batch *batch);
bool runner_pass(Runner *runner, Pass pass);
bool runner_update(Runner *runner, const Update *update);
bool engine_collect(Engine *engine, StepReport *report);

// What the host reads of a head after a pass: a classifier's outputs, or a detector's input.
const Tensor *head_tensor(const Node *node);
bool engine_read_tensor(Engine *engine, const Tensor *tensor, float *values);

#endif
