#include "runtime/engine.h"

#include "base/clock.h"

bool engine_hold(Engine *engine, State state) {
    if (!engine->held[state])
        engine->held[state] = engine->backend->hold_state(engine->device, state, engine->network->parameter_count);
    return engine->held[state];
}

// Through the host, a piece at a time. STATE_COUNT stands for zeros.
bool engine_copy(Engine *engine, State to, State from) {
    float piece[1 << 14] = {0};
    for (size_t offset = 0, total = engine->network->parameter_count; offset < total; offset += COUNT_OF(piece)) {
        size_t count = MIN(total - offset, (size_t)COUNT_OF(piece));
        if ((from != STATE_COUNT && !engine->backend->read_state(engine->device, from, offset, count, piece)) ||
            !engine->backend->write_state(engine->device, to, offset, count, piece))
            return false;
    }
    return true;
}

bool engine_zero(Engine *engine, State state) {
    return engine->held[state] ? engine_copy(engine, state, STATE_COUNT) : engine_hold(engine, state);
}

static bool store_layer(void *context, const Layer *layer, float *values) {
    const StateArray *array = context;
    return array->engine->backend->write_state(array->engine->device, array->state, layer->parameters_start,
                                               layer->parameters_end - layer->parameters_start, values);
}

static bool fetch_layer(void *context, const Layer *layer, float *values) {
    const StateArray *array = context;
    return array->engine->backend->read_state(array->engine->device, array->state, layer->parameters_start,
                                              layer->parameters_end - layer->parameters_start, values);
}

LayerMover engine_store(StateArray *array) {
    return (LayerMover){store_layer, array};
}

LayerMover engine_fetch(StateArray *array) {
    return (LayerMover){fetch_layer, array};
}

bool engine_collect(Engine *engine, StepReport *report) {
    *report = (StepReport){0};
    return engine->backend->collect(engine->device, report);
}

const Tensor *head_tensor(const Node *node) {
    return node->operation.op == OP_DETECT ? &node->in[0].value : &node->out.value;
}

bool engine_read_tensor(Engine *engine, const Tensor *tensor, float *values) {
    return engine->backend->read_tensor(engine->device, tensor, values);
}

bool runner_plan(Runner *runner, Engine *engine, PlanRequest request) {
    *runner = (Runner){.engine = engine, .request = request};
    return plan_make(&runner->plan, engine->network, request, engine->info.rules);
}

size_t runner_footprint(const Runner *runner) {
    return runner->engine->backend->footprint(runner->engine->device, &runner->plan);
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

static bool run_backward(Runner *runner, int index) {
    const Backend *backend = runner->engine->backend;
    Device *device = runner->engine->device;
    const Node *node = &runner->plan.nodes[index];
    const Tensor *cleared[] = {&node->out.clear, &node->in[0].clear, &node->in[1].clear};
    for (int i = 0; i < COUNT_OF(cleared); i++)
        if (cleared[i]->n && !backend->clear(device, cleared[i]))
            return false;
    return backend->backward(device, runner->program, index) &&
           (!runner->after_backward || runner->after_backward(runner->context, node));
}

static bool may_go_on(Runner *runner) {
    runner->interrupted = runner->interrupt.asked && runner->interrupt.asked(runner->interrupt.context);
    return !runner->interrupted || fail("interrupted");
}

static bool run_node(Runner *runner, int index, bool backward) {
    if (!runner->engine->info.asynchronous && !may_go_on(runner))
        return false;
    const Backend *backend = runner->engine->backend;
    Device *device = runner->engine->device;
    double start = runner->node_seconds ? clock_seconds() : 0;
    bool ok = backward ? run_backward(runner, index) : backend->forward(device, runner->program, index);
    if (ok && runner->node_seconds) {
        ok = backend->wait(device);
        runner->node_seconds[index][backward] += clock_seconds() - start;
    }
    return ok;
}

bool runner_pass(Runner *runner, Pass pass) {
    const Backend *backend = runner->engine->backend;
    const Plan *plan = &runner->plan;
    bool replayed = false;
    pass.stepwise |= runner->node_seconds || runner->after_backward;
    if (!may_go_on(runner) || !backend->begin_pass(runner->engine->device, runner->program, &pass, &replayed))
        return false;
    for (int i = 0; !replayed && i < plan->node_count; i++)
        if (!run_node(runner, i, false))
            return false;
    for (int i = plan->node_count - 1; !replayed && i >= 0; i--)
        if (plan->nodes[i].has_backward && !run_node(runner, i, true))
            return false;
    return backend->end_pass(runner->engine->device, runner->program);
}

bool runner_update(Runner *runner, const Update *update) {
    return runner->engine->backend->update(runner->engine->device, runner->program, update);
}
