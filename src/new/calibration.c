#include "new/calibration.h"

#include "base/memory.h"
#include "image/fit.h"
#include "loader/loader.h"
#include "runtime/devices.h"

#include <stdlib.h>

enum { MEASURED_IMAGES = 24 };

typedef struct {
    const Network *network;
    const Activation *activations; // The plan has none, so that the values before them can be read.
    Runner runner;
    float *values;
    double *sums; // At a layer's means and variances: those of its values, and of their squares.
} Calibration;

static bool measure_node(void *context, int index, bool backward) {
    (void)backward;
    const Calibration *calibration = context;
    const Engine *engine = calibration->runner.engine;
    const Node *node = &calibration->runner.plan.nodes[index];
    const Tensor *out = &node->out.value;
    if (!node->operation.batch_norm)
        return true;
    if (!engine->backend->read_tensor(engine->device, out, calibration->values))
        return false;
    double *sums = calibration->sums + node->parameters.means,
           *squares = calibration->sums + node->parameters.variances;
    float *value = calibration->values;
    for (int pixel = 0; pixel < out->h * out->w; pixel++)
        for (int channel = 0; channel < out->c; channel++, value++) {
            sums[channel] += (double)*value / (out->h * out->w);
            squares[channel] += (double)*value * *value / (out->h * out->w);
            *value = activate(calibration->activations[node->layer], *value);
        }
    return engine->backend->write_tensor(engine->device, out, calibration->values);
}

// `*measured` leaves out the images that cannot be read.
static bool measure(Calibration *calibration, const Split *images, int *measured) {
    Runner *runner = &calibration->runner;
    const Backend *backend = runner->engine->backend;
    Device *device = runner->engine->device;
    Shape in = calibration->network->input;
    Loader *loader = loader_open(
        images, &(LoaderOptions){.input = {in.w, in.h, in.c, FIT_STRETCH, true, .range = images->index->range}});
    bool ok = loader != NULL;
    for (int i = 0, count = MIN(MEASURED_IMAGES, images->size); ok && i < count; i++) {
        Batch batch;
        ImageSize size;
        ok = runner_borrow_batch(runner, &batch) &&
             load_inference(loader, (int)((int64_t)i * images->size / count), 1, batch.floats, &size);
        if (!ok || size.width == 0)
            continue;
        ok = backend->begin_pass(device, runner->program, &(Pass){.stepwise = true}, &(bool){false}) &&
             run_nodes(backend->nodes, device, runner->program, &runner->plan, measure_node, calibration) &&
             backend->end_pass(device, runner->program);
        ++*measured;
    }
    loader_close(loader);
    return ok && (*measured > 0 || fail("none of the images that were tried can be read; `trainer check` lists them"));
}

static void unfold(const Layer *layer, const double *sums, int images, float *parameters) {
    const Parameters *at = &layer->parameters;
    size_t inputs = layer->weight_count / (size_t)layer->filters;
    for (size_t i = 0; i < (size_t)layer->filters; i++) {
        float *weights = parameters + at->weights + i * inputs;
        double mean = sums[at->means + i] / images, variance = fmax(sums[at->variances + i] / images - mean * mean, 0),
               squares = 0;
        for (size_t j = 0; j < inputs; j++)
            squares += (double)weights[j] * weights[j];
        double factor = squares > 1e-24 ? 1 / sqrt(squares) : 1;
        for (size_t j = 0; j < inputs; j++)
            weights[j] = (float)(weights[j] * factor);
        parameters[at->means + i] = (float)((mean - parameters[at->biases + i]) * factor);
        parameters[at->variances + i] = (float)(variance * factor * factor);
        parameters[at->scales + i] = (float)(sqrt(variance * factor * factor + BATCH_NORM_EPSILON) / factor);
        parameters[at->biases + i] = (float)mean;
    }
}

bool calibrate(Network *network, const Split *images, float *parameters) {
    Activation activations[MAX_SECTIONS];
    size_t largest = 0;
    for (Layer *layer = network->layers; layer < network->layers + network->layer_count; layer++) {
        activations[layer->index] = layer->operation.activation;
        layer->operation.activation = layer->operation.batch_norm ? ACTIVATION_LINEAR : layer->operation.activation;
        largest = MAX(largest, (size_t)layer->out.h * (size_t)layer->out.w * (size_t)layer->out.c);
    }
    Engine engine = {0};
    Calibration calibration = {network, activations, .values = allocate(largest, sizeof(float)),
                               .sums = allocate(network->parameter_count, sizeof(double))};
    int measured = 0;
    bool ok = calibration.values && calibration.sums && engine_open(&engine, "cpu", PRECISION_FP32, 0) &&
              engine_use_network(&engine, network) && engine_zero(&engine, STATE_PARAMETERS) &&
              array_write(engine_array(&engine, STATE_PARAMETERS), 0, network->parameter_count, parameters) &&
              runner_plan(&calibration.runner, &engine, (PlanRequest){.batch = 1}) &&
              runner_prepare(&calibration.runner) && measure(&calibration, images, &measured);
    for (Layer *layer = network->layers; layer < network->layers + network->layer_count; layer++) {
        layer->operation.activation = activations[layer->index];
        if (ok && layer->operation.batch_norm)
            unfold(layer, calibration.sums, measured, parameters);
    }
    runner_free(&calibration.runner);
    engine_close(&engine);
    free(calibration.values);
    free(calibration.sums);
    return ok;
}
