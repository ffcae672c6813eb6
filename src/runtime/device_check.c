#include "runtime/device_check.h"

#include "base/memory.h"
#include "runtime/devices.h"
#include "runtime/kinks.h"

#include <stdlib.h>
#include <string.h>

enum { CPU, GPU, SIDES, PIECE_FLOATS = 1 << 24 };
static const double LARGEST_HALF = 65504;

typedef struct {
    double tolerance; // of an error
    double rounding;  // of one node's sums, with a margin
    double least;     // Below this, values lose digits.
} Accuracy;

static const Accuracy ACCURACY[] = {[ELEMENT_F32] = {1e-3, 1e-4, 1e-30}, [ELEMENT_F16] = {2e-2, 2e-3, 1e-4}};

typedef struct {
    const DeviceCheckRequest *request;
    DeviceCheckResult *result;
    Engine cpu, *engines[SIDES];
    Runner runners[SIDES];
    Accuracy accuracy;
    float *values[SIDES], *parameters;
    ChannelMap *maps;
    float loss_scale;
    double tolerance; // for the node at hand
} Check;

static size_t count_of(const Tensor *tensor) {
    return (size_t)tensor->n * image_floats(tensor);
}

// A few images at a time, since the GPU needs room for each piece.
static bool transfer(const Check *check, int side, const Tensor *tensor, float *values, bool writes) {
    const Engine *engine = check->engines[side];
    int most = (int)MAX(PIECE_FLOATS / MAX(image_floats(tensor), 1), 1);
    for (int image = 0; image < tensor->n; image += most) {
        Tensor piece = *tensor;
        piece.n = MIN(most, tensor->n - image);
        piece.offset += (size_t)image * piece.h * piece.w * piece.stride * element_bytes(piece.element);
        float *at = values + (size_t)image * image_floats(tensor);
        if (!(writes ? engine->backend->write_tensor(engine->device, &piece, at)
                     : engine->backend->read_tensor(engine->device, &piece, at)))
            return false;
    }
    return true;
}

static void scale_values(float *values, size_t count, float factor) {
    for (size_t i = 0; factor != 1 && i < count; i++)
        values[i] *= factor;
}

static double largest_of(const float *values, size_t count) {
    float largest = 0;
    for (size_t i = 0; i < count; i++)
        largest = fmaxf(largest, fabsf(values[i]));
    return largest;
}

// Both devices then hold the CPU's `values`, as the GPU rounds them.
static bool share(Check *check, const Tensor *const tensors[SIDES], float gpu_scale) {
    float *values = check->values[CPU];
    scale_values(values, count_of(tensors[CPU]), gpu_scale);
    if (!transfer(check, GPU, tensors[GPU], values, true) || !transfer(check, GPU, tensors[GPU], values, false))
        return false;
    scale_values(values, count_of(tensors[CPU]), 1 / gpu_scale);
    return transfer(check, CPU, tensors[CPU], values, true);
}

static bool blame(const Check *check, int index, const char *problem) {
    const Network *network = check->cpu.network;
    const Layer *layer = &network->layers[MAX(index, 0)];
    return fail("%s:%d: %slayer %d, a [%s]: %s", config_path(network->config), section_line(layer->section, NULL),
                index < 0 ? "the input of " : "", layer->index, layer->type->name, problem);
}

// `least` keeps rounding from counting against values that cancel to nothing.
static bool agree(Check *check, int layer, const char *what, size_t count, double least) {
    const float *ours = check->values[GPU], *right = check->values[CPU];
    double largest = largest_of(right, count), gap = 0;
    for (size_t i = 0; i < count; i++)
        gap = isfinite(ours[i] - right[i]) ? MAX(gap, fabsf(ours[i] - right[i])) : INFINITY;
    double error = gap / fmax(largest, fmax(least, check->accuracy.least));
    check->result->error = fmax(check->result->error, fmin(error, 1e30));
    if (error <= check->tolerance)
        return true;
    char problem[512];
    bool mixed = check->engines[GPU]->info.rules.element == ELEMENT_F16;
    if (mixed && largest > LARGEST_HALF)
        snprintf(problem, sizeof problem,
                 "it has %s up to %.3g, which mixed precision cannot hold; use --precision fp32", what, largest);
    else
        snprintf(
            problem, sizeof problem,
            "it disagrees with the CPU on %s: the error in its %s is %.2g, and rounding explains %.2g at most. Do not "
            "train on this GPU like this; try %s--device cpu, and please report it",
            check->engines[GPU]->name, what, error, check->tolerance, mixed ? "--precision fp32 or " : "");
    return blame(check, layer, problem);
}

static bool tensors_agree(Check *check, int layer, const char *what, const Tensor *const tensors[SIDES],
                          float gpu_scale, double least) {
    for (int side = 0; side < SIDES; side++)
        if (!transfer(check, side, tensors[side], check->values[side], false))
            return false;
    scale_values(check->values[GPU], count_of(tensors[GPU]), 1 / gpu_scale);
    return agree(check, layer, what, count_of(tensors[CPU]), least);
}

#define NODE(check, side, index) (&(check)->runners[side].plan.nodes[index])
#define BOTH(check, index, field)                                                                                      \
    ((const Tensor *const[]){&NODE(check, CPU, index)->field, &NODE(check, GPU, index)->field})

static bool run_node(Check *check, int index, bool backward) {
    for (int side = 0; side < SIDES; side++) {
        const Engine *engine = check->engines[side];
        const NodeCalls *calls = engine->backend->nodes;
        if (!(backward ? calls->backward : calls->forward)(engine->device, check->runners[side].program, index))
            return blame(check, NODE(check, CPU, index)->layer, error_message());
    }
    return true;
}

// Leaves the CPU's raw values in values[GPU]. Batch norm magnifies the rounding of a channel that hardly varies, so the
// tolerance grows with that.
static bool study_epilogue(Check *check, const Node *node) {
    check->tolerance = check->accuracy.tolerance;
    if (!OP_TRAITS[node->operation.op].epilogue || !node->has_backward)
        return true;
    const Tensor *raw = node->operation.op == OP_BATCHNORM ? &node->in[0].value : &node->raw;
    if (!transfer(check, CPU, raw, check->values[GPU], false) ||
        !transfer(check, CPU, &node->out.value, check->values[CPU], false))
        return false;
    map_channels(node, check->values[GPU], check->parameters, check->maps);
    double largest = fmax(largest_of(check->values[CPU], count_of(&node->out.value)), 1);
    for (int c = 0; c < node->raw.c; c++)
        check->tolerance = fmax(check->tolerance, check->accuracy.rounding * check->maps[c].reach / largest);
    return true;
}

static bool check_forward(Check *check, int index) {
    const Node *node = NODE(check, CPU, index);
    return run_node(check, index, false) && study_epilogue(check, node) &&
           tensors_agree(check, node->layer, "outputs", BOTH(check, index, out.value), 1, 0) &&
           share(check, BOTH(check, index, out.value), 1);
}

// Any size of delta tests a node equally well, so this takes one whose sums fp16 can hold. Sets `*norm` to the size of
// a typical sum over one channel.
static bool share_delta(Check *check, const Tensor *const deltas[SIDES], const Node *kinked, double *norm) {
    float *values = check->values[CPU];
    size_t count = count_of(deltas[CPU]);
    if (!transfer(check, CPU, deltas[CPU], values, false))
        return false;
    double largest = largest_of(values, count), wanted = fmin(1, 16 / sqrt((double)count / deltas[CPU]->c));
    scale_values(values, count, largest > 1e-30 ? (float)(wanted / largest) / check->loss_scale : 0);
    if (kinked)
        clear_near_kinks(kinked, check->values[GPU], check->maps, check->accuracy.rounding, values);
    double squares = 0;
    for (size_t i = 0; i < count; i++)
        squares += (double)values[i] * values[i];
    *norm = sqrt(squares / deltas[CPU]->c);
    return share(check, deltas, check->loss_scale);
}

static bool prepare_deltas(Check *check, int index, double *norm) {
    const Node *node = NODE(check, CPU, index);
    const Tensor *const *cleared[] = {BOTH(check, index, out.clear), BOTH(check, index, in[0].clear),
                                      BOTH(check, index, in[1].clear)};
    for (int i = 0; i < COUNT_OF(cleared) * SIDES; i++) {
        const Engine *engine = check->engines[i % SIDES];
        const Tensor *tensor = cleared[i / SIDES][i % SIDES];
        if (tensor->n && !engine->backend->nodes->clear(engine->device, tensor))
            return false;
    }
    for (int i = 0; i < COUNT_OF(node->in); i++)
        if (node->in[i].delta.n && node->in[i].add &&
            !share_delta(check, BOTH(check, index, in[i].delta), NULL, &(double){0}))
            return false;
    return study_epilogue(check, node) &&
           (!node->out.delta.n || share_delta(check, BOTH(check, index, out.delta),
                                              OP_TRAITS[node->operation.op].epilogue ? node : NULL, norm));
}

static bool parameter_deltas_agree(Check *check, const Layer *layer, double norm) {
    for (const ParameterArray *array = layer->arrays; array < layer->arrays + layer->array_count; array++) {
        bool statistic = array->kind >= PARAMETER_MEANS;
        for (int side = 0; side < SIDES; side++)
            if (!array_read(engine_array(check->engines[side], STATE_DELTAS), array->offset,
                            array->offset + array_floats(array), check->values[side]))
                return false;
        if (!agree(check, layer->index, statistic ? "batch statistics" : "parameters' deltas", array_floats(array),
                   statistic ? 0.1 : norm))
            return false;
    }
    return true;
}

static bool check_backward(Check *check, int index) {
    const Node *node = NODE(check, CPU, index);
    double norm = 0;
    if (!prepare_deltas(check, index, &norm) || !run_node(check, index, true))
        return false;
    // Batch norm over a few values cancels most of the delta.
    double least = node->operation.batch_norm ? norm / sqrt((double)node->raw.n * node->raw.h * node->raw.w) : 0;
    for (int i = 0; i < COUNT_OF(node->in); i++)
        if (!tensors_agree(check, node->layer, "input's deltas", BOTH(check, index, in[i].delta), check->loss_scale,
                           least))
            return false;
    return !node->learns || parameter_deltas_agree(check, &check->cpu.network->layers[node->layer], norm);
}

// An inference batch is random, since its only purpose is to reach the kernels.
static bool fill_batch(Check *check, int side) {
    const Plan *plan = &check->runners[side].plan;
    Batch batch;
    if (!runner_borrow_batch(&check->runners[side], &batch))
        return false;
    size_t count = plan->training ? 0 : (size_t)plan->batch * plan->height * plan->width * plan->channels;
    for (size_t i = 0; i < count; i++)
        batch.floats[i] = (float)(i * 2654435761u % 251) / 250;
    return !plan->training || check->request->fill(check->request->context, plan, &batch);
}

static bool check_nodes(Check *check) {
    int count = check->runners[CPU].plan.node_count;
    for (int side = 0; side < SIDES; side++) {
        const Engine *engine = check->engines[side];
        if (!fill_batch(check, side) || !engine->backend->begin_pass(engine->device, check->runners[side].program,
                                                                     &(Pass){.stepwise = true}, &(bool){false}))
            return false;
    }
    bool ok = true;
    for (int i = 0; ok && i < count; i++)
        ok = check_forward(check, i);
    for (int i = count - 1; ok && i >= 0; i--)
        ok = !NODE(check, CPU, i)->has_backward || check_backward(check, i);
    return check->engines[GPU]->backend->end_pass(check->engines[GPU]->device, check->runners[GPU].program) && ok;
}

static float rounded_to_half(float value) {
    int exponent;
    (void)frexpf(value, &exponent);
    float unit = ldexpf(1, MAX(exponent - 11, -24));
    return rintf(value / unit) * unit;
}

// An update comes first, so that the check meets what training does: weights that have changed, and a loss scale
// above 1. The CPU then takes the weights as the GPU's libraries see them.
static bool take_first_step(Check *check) {
    Engine *gpu = check->engines[GPU];
    const Network *network = gpu->network;
    Update shrink = {.rate = 1, .decay = 0.125f};
    if (!engine_zero(gpu, STATE_DELTAS) || !engine_zero(gpu, STATE_VELOCITY) || !fill_batch(check, GPU) ||
        runner_pass(&check->runners[GPU], (Pass){0}) != OUTCOME_DONE || !engine_zero(gpu, STATE_DELTAS) ||
        !runner_update(&check->runners[GPU], &shrink) || !engine_collect(gpu, &(StepReport){0}) ||
        (gpu->backend->loss_scale && !gpu->backend->loss_scale(gpu->device, &check->loss_scale)) ||
        !array_read(engine_array(gpu, STATE_PARAMETERS), 0, network->parameter_count, check->parameters))
        return false;
    for (const Layer *layer = network->layers; layer < network->layers + network->layer_count; layer++)
        for (size_t i = layer->parameters.weights; i < layer->parameters.biases; i++)
            if (gpu->info.rules.element == ELEMENT_F16 && OP_TRAITS[layer->operation.op].epilogue)
                check->parameters[i] = rounded_to_half(check->parameters[i]);
    return engine_zero(&check->cpu, STATE_PARAMETERS) && engine_zero(&check->cpu, STATE_DELTAS) &&
           array_write(engine_array(&check->cpu, STATE_PARAMETERS), 0, network->parameter_count, check->parameters);
}

// Training replays a recorded pass, which must give what the nodes give one by one.
static bool check_replay(Check *check) {
    Runner *runner = &check->runners[GPU];
    StateArray deltas = engine_array(runner->engine, STATE_DELTAS);
    const Network *network = runner->engine->network;
    if (!fill_batch(check, GPU) || runner_pass(runner, (Pass){.stepwise = true}) != OUTCOME_DONE ||
        !array_read(deltas, 0, network->parameter_count, check->parameters) ||
        !engine_zero(runner->engine, STATE_DELTAS) || !fill_batch(check, GPU) ||
        runner_pass(runner, (Pass){0}) != OUTCOME_DONE)
        return false;
    check->result->replayed = runner->replays > 0;
    check->tolerance = check->accuracy.tolerance;
    for (int i = network->layer_count - 1; i >= runner->request.frozen_layers; i--) {
        size_t start = network->layers[i].parameters_start, count = network->layers[i].parameters_end - start;
        memcpy(check->values[CPU], check->parameters + start, count * sizeof(float));
        if (!(largest_of(check->values[CPU], count) < LARGEST_HALF)) // Training would lower its loss scale.
            return true;
        if (!array_read(deltas, start, start + count, check->values[GPU]) ||
            !agree(check, i, "deltas from a replayed graph", count, 0))
            return false;
    }
    return true;
}

// The CPU gets the GPU's nodes, each of which writes all of its results.
static bool plan_both(Check *check, PlanRequest request) {
    for (int side = 0; side < SIDES; side++) {
        runner_free(&check->runners[side]);
        if (!runner_plan(&check->runners[side], check->engines[side], request))
            return false;
    }
    for (int i = 0; i < check->runners[CPU].plan.node_count; i++)
        NODE(check, CPU, i)->feeds_next = false;
    return true;
}

static size_t largest_array(const Check *check, size_t *channels) {
    const Network *network = check->cpu.network;
    const Plan *plan = &check->runners[CPU].plan;
    size_t most = 0;
    for (const Node *node = plan->nodes; node < plan->nodes + plan->node_count; node++) {
        most = MAX(most, MAX(count_of(&node->raw), MAX(count_of(&node->in[0].value), count_of(&node->out.value))));
        *channels = MAX(*channels, (size_t)node->raw.c);
    }
    for (const Layer *layer = network->layers; layer < network->layers + network->layer_count; layer++)
        most = MAX(most, layer->parameters_end - layer->parameters_start);
    return most;
}

static bool take_memory(Check *check) {
    size_t parameters = check->cpu.network->parameter_count, floats, channels = 0;
    for (PlanRequest request = check->request->request;; request.batch /= 2) {
        if (!plan_both(check, request))
            return false;
        floats = largest_array(check, &channels);
        check->result->images = request.batch;
        size_t bytes = check->cpu.backend->footprint(check->cpu.device, &check->runners[CPU].plan, 1);
        if (bytes + (SIDES * floats + 3 * parameters) * sizeof(float) <= check->request->spare_bytes)
            break;
        if (request.batch == 1)
            return fail("there is too little memory on the host to compare the GPU with the CPU; ask for more");
    }
    return (check->values[CPU] = allocate(floats, sizeof(float))) &&
           (check->values[GPU] = allocate(floats, sizeof(float))) &&
           (check->parameters = allocate(parameters, sizeof(float))) &&
           (check->maps = allocate(channels, sizeof(ChannelMap)));
}

static bool prepare_both(Check *check) {
    return runner_prepare(&check->runners[CPU]) && runner_prepare(&check->runners[GPU]);
}

bool check_device(const DeviceCheckRequest *request, DeviceCheckResult *result) {
    Check check = {request, result, .accuracy = ACCURACY[request->gpu->info.rules.element], .loss_scale = 1};
    check.engines[CPU] = &check.cpu;
    check.engines[GPU] = request->gpu;
    *result = (DeviceCheckResult){.tolerance = check.accuracy.tolerance};
    bool ok =
        engine_open(&check.cpu, "cpu", PRECISION_FP32, 0) && engine_use_network(&check.cpu, request->gpu->network);
    check.cpu.info.rules = request->gpu->info.rules;
    check.cpu.info.rules.element = ELEMENT_F32;
    check.cpu.info.rules.channel_multiple = 1;
    ok = ok && take_memory(&check) && prepare_both(&check) && take_first_step(&check) && check_nodes(&check) &&
         check_replay(&check);
    PlanRequest validation = {
        .batch = result->images, .height = request->request.height, .width = request->request.width};
    ok = ok && plan_both(&check, validation) && prepare_both(&check) && check_nodes(&check);
    for (int side = 0; side < SIDES; side++) {
        runner_free(&check.runners[side]);
        free(check.values[side]);
    }
    free(check.parameters);
    free(check.maps);
    engine_close(&check.cpu);
    return ok;
}
