#include "runtime/engine.h"

#include "base/clock.h"
#include "base/text.h"

bool engine_use_network(Engine *engine, const Network *network) {
    engine->network = network;
    for (const Layer *layer = network->layers; layer < network->layers + network->layer_count; layer++)
        if (!engine->backend->nodes->supports(layer->operation.op))
            return fail("%s:%d: %s has no kernel for [%s]; choose another --device, or replace the layer",
                        config_path(network->config), section_line(layer->section, NULL), engine->name,
                        layer->type->name);
    return true;
}

// Through the host, a piece at a time. STATE_COUNT stands for zeros.
bool engine_copy(Engine *engine, State to, State from) {
    float piece[1 << 14] = {0};
    for (size_t offset = 0, total = engine->network->parameter_count; offset < total; offset += COUNT_OF(piece)) {
        size_t end = MIN(offset + COUNT_OF(piece), total);
        if (from != STATE_COUNT && !array_read(engine_array(engine, from), offset, end, piece))
            return false;
        if (!array_write(engine_array(engine, to), offset, end, piece))
            return false;
    }
    return true;
}

bool engine_zero(Engine *engine, State state) {
    if (engine->held[state])
        return engine_copy(engine, state, STATE_COUNT);
    engine->held[state] = engine->backend->hold_state(engine->device, state, engine->network->parameter_count);
    return engine->held[state];
}

bool engine_load_weights(Engine *engine, const Budget *budget, uint64_t seed, const char *path, bool training,
                         WeightsInfo *info) {
    const Network *network = engine->network;
    StateArray parameters = engine_array(engine, STATE_PARAMETERS);
    double bytes = (double)network->parameter_count * sizeof(float);
    *info = (WeightsInfo){0};
    if (bytes > (double)budget->memory)
        return fail("%s: the weights alone need %s, and there is %s (%s); make the network smaller",
                    config_path(network->config), format_bytes(bytes).text, format_bytes((double)budget->memory).text,
                    budget->memory_source);
    bool reads_all = path && !training && !weights_may_skip_layers(network); // Random values would only take time.
    if (!engine_zero(engine, STATE_PARAMETERS) || (!reads_all && !network_initialise(network, seed, parameters)))
        return false;
    return !path || weights_read(network, path, training, parameters, info);
}

bool runner_plan(Runner *runner, Engine *engine, PlanRequest request) {
    *runner = (Runner){.engine = engine, .request = request};
    return plan_make(&runner->plan, engine->network, request, engine->info.rules);
}

bool runner_prepare(Runner *runner) {
    runner->program = runner->engine->backend->prepare(runner->engine->device, &runner->plan);
    return runner->program != NULL;
}

void runner_free(Runner *runner) {
    if (runner->program)
        runner->engine->backend->release(runner->engine->device, runner->program);
    plan_free(&runner->plan);
    *runner = (Runner){0};
}

bool runner_borrow_batch(Runner *runner, Batch *batch) {
    return runner->engine->backend->borrow_batch(runner->engine->device, runner->program, batch);
}

typedef struct {
    Runner *runner;
    double node_start;
    bool interrupted;
} PassProgress;

static bool is_interrupted(const Runner *runner) {
    return runner->interrupt.asked && runner->interrupt.asked(runner->interrupt.context);
}

static bool after_node(void *context, int node, bool backward) {
    PassProgress *progress = context;
    const Runner *runner = progress->runner;
    const Engine *engine = runner->engine;
    if (backward && runner->after_backward && !runner->after_backward(runner->context, node))
        return false;
    if (runner->node_seconds) {
        if (!engine->backend->wait(engine->device))
            return false;
        double now = clock_seconds();
        runner->node_seconds[node][backward] += now - progress->node_start;
        progress->node_start = now;
    }
    progress->interrupted = !engine->info.asynchronous && is_interrupted(runner);
    return !progress->interrupted;
}

Outcome runner_pass(Runner *runner, Pass pass) {
    const Backend *backend = runner->engine->backend;
    Device *device = runner->engine->device;
    if (is_interrupted(runner))
        return OUTCOME_INTERRUPTED;
    bool replayed = false;
    pass.stepwise |= runner->node_seconds || runner->after_backward;
    if (!backend->begin_pass(device, runner->program, &pass, &replayed))
        return OUTCOME_FAILED;
    runner->passes++;
    runner->replays += replayed;
    PassProgress progress = {runner, clock_seconds(), false};
    if (!replayed && !run_nodes(backend->nodes, device, runner->program, &runner->plan, after_node, &progress))
        return progress.interrupted ? OUTCOME_INTERRUPTED : OUTCOME_FAILED;
    return backend->end_pass(device, runner->program) ? OUTCOME_DONE : OUTCOME_FAILED;
}

bool runner_update(Runner *runner, const Update *update) {
    return runner->engine->backend->update(runner->engine->device, runner->program, update);
}

bool engine_collect(Engine *engine, StepReport *report) {
    *report = (StepReport){0};
    return engine->backend->collect(engine->device, report);
}
