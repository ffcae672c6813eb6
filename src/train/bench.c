// Times training steps.
#include "base/budget.h"
#include "base/clock.h"
#include "base/memory.h"
#include "base/text.h"
#include "train/stepper.h"

#include <stdlib.h>

enum { WARM_UP_STEPS = 2, LEAST_STEPS = 5, MOST_STEPS = 2000, AIMED_SECONDS = 2, DESCRIPTION_BYTES = 96 };

static bool run_step(Stepper *stepper) {
    StepReport report;
    return stepper_queue(stepper) && (!stepper_is_full(stepper) || stepper_collect(stepper, &report));
}

static int compare_seconds(const void *left, const void *right) {
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

// Three products for each layer, but the first has no input delta to make.
static double step_flop(const Trainer *trainer, const Node *node) {
    if (node->layer < 0 || !node->raw.n)
        return 0;
    int products = 1 + node->learns + (node->in[0].delta.n > 0);
    return products * layer_flop(&trainer->network->layers[node->layer]) * trainer->recipe.batch;
}

static bool time_steps(Stepper *stepper, TrainerTiming *timing) {
    const Trainer *trainer = stepper->trainer;
    int most = trainer->options.steps ? trainer->options.steps : MOST_STEPS, count = 0;
    double *seconds = allocate((size_t)most, sizeof *seconds);
    bool ok = seconds != NULL;
    for (int i = 0; ok && i < WARM_UP_STEPS; i++)
        ok = run_step(stepper);
    double start = clock_seconds(), cpu_start = process_cpu_seconds(), now = start;
    for (; ok && count < most && (trainer->options.steps || count < LEAST_STEPS || now - start < AIMED_SECONDS);
         count++) {
        double before = now;
        ok = run_step(stepper);
        now = clock_seconds();
        seconds[count] = now - before;
    }
    if (ok) {
        timing->cores_used = (process_cpu_seconds() - cpu_start) / (now - start);
        qsort(seconds, (size_t)count, sizeof *seconds, compare_seconds);
        timing->steps = count;
        timing->step_seconds = (seconds[(count - 1) / 2] + seconds[count / 2]) / 2;
        timing->fast_step_seconds = seconds[count / 4];
        timing->slow_step_seconds = seconds[count - 1 - count / 4];
    }
    free(seconds);
    return ok;
}

static void describe_node(const Network *network, const Node *node, char *text) {
    if (node->layer < 0) {
        snprintf(text, DESCRIPTION_BYTES, "input");
        return;
    }
    const Layer *layer = &network->layers[node->layer];
    char details[DESCRIPTION_BYTES];
    layer_describe(layer, details, sizeof details);
    append_text(text, DESCRIPTION_BYTES, "%s %s%s on %dx%dx%d", layer_name(layer), details,
                node->pool ? " + maxpool" : "", layer->in.w, layer->in.h, layer->in.c);
}

// In steps of their own, because waiting for each node slows a GPU.
static bool time_layers(Stepper *stepper, TrainerTiming *timing) {
    Trainer *trainer = stepper->trainer;
    const Plan *plan = &stepper->runner.plan;
    size_t rows = (size_t)plan->node_count + 1;
    TrainerLayerTiming *layers = allocate_result(trainer, rows, sizeof *layers);
    char(*texts)[DESCRIPTION_BYTES] = allocate_result(trainer, rows, sizeof *texts);
    double(*seconds)[2] = stepper->runner.node_seconds = allocate_result(trainer, rows, sizeof *seconds);
    int steps = MIN(timing->steps, 50);
    double rest = -stepper->timesheet.seconds[ACTIVITY_COMPUTE];
    for (int i = 0; i < steps; i++)
        if (!layers || !texts || !seconds || !run_step(stepper))
            return false;
    rest += stepper->timesheet.seconds[ACTIVITY_COMPUTE];
    for (int i = 0; i < plan->node_count; i++) {
        describe_node(trainer->network, &plan->nodes[i], texts[i]);
        layers[i] = (TrainerLayerTiming){plan->nodes[i].layer, texts[i], seconds[i][0] / steps, seconds[i][1] / steps,
                                         step_flop(trainer, &plan->nodes[i])};
        rest -= seconds[i][0] + seconds[i][1];
    }
    layers[rows - 1] = (TrainerLayerTiming){trainer->network->layer_count, "update", 0, rest / steps, 0};
    timing->layers = layers;
    timing->layer_count = (int)rows;
    return true;
}

static bool bench(Stepper *stepper, Trainer *trainer, const Data *data) {
    TrainerTiming *timing = &trainer->timing;
    const Engine *engine = &trainer->engine;
    WeightsInfo weights;
    *timing =
        (TrainerTiming){.threads = thread_budget(trainer), .batch = trainer->recipe.batch, .with_data = data != NULL};
    if (!stepper_plan(stepper, trainer, data, true, true) || !load_training_weights(trainer, &weights) ||
        !stepper_prepare(stepper) || !time_steps(stepper, timing))
        return false;
    DeviceUsage usage;
    engine->backend->usage(engine->device, &usage);
    timing->gpu_utilisation = usage.utilisation >= 0 ? usage.utilisation : NAN;
    timing->gpu_bytes = usage.memory_used;
    timing->images_per_second = timing->batch / timing->step_seconds;
    timing->run_seconds = timing->step_seconds * trainer->recipe.max_batches;
    timing->peak_resident_bytes = peak_resident_bytes();
    for (int i = 0; i < stepper->runner.plan.node_count; i++)
        timing->flop_per_second += step_flop(trainer, &stepper->runner.plan.nodes[i]) / timing->step_seconds;
    return !trainer->options.layers || time_layers(stepper, timing);
}

TrainerStatus trainer_bench(Trainer *trainer, const TrainerTiming **timing) {
    Stepper stepper = {0};
    Data *data = NULL;
    bool ok = begin_network_call(trainer) && (!trainer->options.data || (data = open_data(trainer, true, false))) &&
              bench(&stepper, trainer, data);
    stepper_free(&stepper);
    data_close(data);
    *timing = &trainer->timing;
    return status_of(ok);
}
