#include "api/bench.h"

#include "api/settings.h"
#include "base/clock.h"
#include "base/memory.h"
#include "base/text.h"
#include "model/flop.h"
#include "report/page.h"
#include "report/trace.h"

#include <stdlib.h>

enum {
    WARM_UP_STEPS = 2,
    LEAST_STEPS = 5,
    MOST_STEPS = 50000,
    MOST_ROUGH_STEPS = 100,
    AIMED_SECONDS = 2,
    DESCRIPTION_BYTES = 96
};
static const double WARM_UP_SECONDS = 0.25, USAGE_SECONDS = 0.2; // A GPU renews its figure about that often.

static bool run_step(Stepper *stepper) {
    StepReport report = {0};
    if (stepper_queue(stepper) != OUTCOME_DONE)
        return false;
    if (stepper_is_full(stepper) && !stepper_collect(stepper, &report))
        return false;
    trace_step(stepper->queued.step - stepper->outstanding, &report);
    return true;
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
    return products * layer_flop(&trainer->network->layers[node->layer]) * trainer->hyper.batch;
}

static bool warm_up(const Trainer *trainer, Stepper *stepper, bool rough) {
    int steps = rough && !trainer->engine.info.asynchronous ? 1 : WARM_UP_STEPS;
    double end = trainer->options.steps || steps == 1 ? 0 : clock_seconds() + WARM_UP_SECONDS;
    for (int i = 0; i < steps || clock_seconds() < end; i++)
        if (!run_step(stepper))
            return false;
    return true;
}

// Keeps the mean of the `samples` so far and this one.
static void sample_usage(const Engine *engine, TrainerTiming *timing, int samples) {
    DeviceUsage usage;
    engine->backend->usage(engine->device, &usage);
    timing->gpu_utilisation += (usage.utilisation - timing->gpu_utilisation) / (samples + 1);
    timing->gpu_bytes = usage.memory_used;
}

static bool time_steps(const Trainer *trainer, Stepper *stepper, TrainerTiming *timing, bool rough) {
    int asked = trainer->options.steps,
        most = asked   ? asked
               : rough ? MOST_ROUGH_STEPS
                       : MOST_STEPS,
        count = 0, samples = 0;
    int least = asked ? asked : rough ? 1 : LEAST_STEPS;
    double *seconds = allocate((size_t)most, sizeof *seconds);
    bool ok = seconds != NULL;
    double waited = seconds_kept_waiting();
    double start = clock_seconds(), cpu_start = process_cpu_seconds(), now = start, sampled = start;
    for (; ok && count < most && (count < least || now - start < (rough ? 0.5 : AIMED_SECONDS)); count++) {
        if (now - sampled >= USAGE_SECONDS) {
            sample_usage(&trainer->engine, timing, samples++);
            sampled = now;
        }
        double before = now;
        ok = run_step(stepper);
        now = clock_seconds();
        seconds[count] = now - before;
    }
    if (ok) {
        timing->cores_used = (process_cpu_seconds() - cpu_start) / (now - start);
        timing->cores_awaited = (seconds_kept_waiting() - waited) / (now - start);
        sample_usage(&trainer->engine, timing, samples);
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
    append_text(text, DESCRIPTION_BYTES, "%s %s%s on %dx%dx%d", layer->type->name, details,
                node->pool ? " + maxpool" : "", layer->in.w, layer->in.h, layer->in.c);
}

// In steps of their own, because waiting for each node slows a GPU.
static bool time_layers(Trainer *trainer, Stepper *stepper, TrainerTiming *timing) {
    const Plan *plan = &stepper->runner->plan;
    size_t rows = (size_t)plan->node_count + 1;
    TrainerLayerTiming *layers = allocate_result(trainer, rows, sizeof *layers);
    char(*texts)[DESCRIPTION_BYTES] = allocate_result(trainer, rows, sizeof *texts);
    double(*seconds)[2] = stepper->runner->node_seconds = allocate_result(trainer, rows, sizeof *seconds);
    int steps = MIN(timing->steps, 50);
    double rest = -stepper->profiler.profile.wall[ACTIVITY_COMPUTE];
    for (int i = 0; i < steps; i++)
        if (!layers || !texts || !seconds || !run_step(stepper))
            return false;
    rest += stepper->profiler.profile.wall[ACTIVITY_COMPUTE];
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

bool time_training(Trainer *trainer, Stepper *stepper, bool rough) {
    TrainerTiming *timing = &trainer->timing;
    const char *trace = rough ? NULL : trainer->options.run.trace;
    *timing = (TrainerTiming){
        .threads = trainer->budget.threads, .batch = trainer->hyper.batch, .with_data = stepper->work.data != NULL};
    if (!stepper_prepare(stepper) || !warm_up(trainer, stepper, rough))
        return false;
    if (trace && !trace_open(trace))
        return false;
    team_observe(trace ? trace_task : NULL);
    int64_t unrecorded = stepper->runner->passes - stepper->runner->replays;
    bool timed = time_steps(trainer, stepper, timing, rough);
    timing->graph_replayed = stepper->runner->passes - stepper->runner->replays == unrecorded;
    team_observe(NULL);
    trace_close();
    if (!timed)
        return false;
    timing->images_per_second = timing->batch / timing->step_seconds;
    timing->run_seconds = timing->step_seconds * trainer->hyper.max_batches;
    timing->peak_resident_bytes = peak_resident_bytes();
    for (int i = 0; i < stepper->runner->plan.node_count; i++)
        timing->flop_per_second += step_flop(trainer, &stepper->runner->plan.nodes[i]) / timing->step_seconds;
    return rough || !trainer->options.layers || time_layers(trainer, stepper, timing);
}

static bool bench(Trainer *trainer, Stepper *stepper, const Data *data) {
    Workload work = workload(trainer, data);
    work.fixed_size = true;
    if (!stepper_plan(stepper, work, true) || !load_weights(trainer, true, &(WeightsInfo){0}))
        return false;
    return time_training(trainer, stepper, false);
}

TrainerStatus trainer_bench(Trainer *trainer, const TrainerTiming **timing) {
    *timing = &trainer->timing;
    if (!begin_network_call(trainer))
        return TRAINER_ERROR;
    Stepper stepper = {0};
    DataRequest request = data_request(trainer, true, false);
    Data *data = trainer->options.data ? index_data(trainer, &request) : NULL;
    for (int i = 0; data && i < data->index.size; i++) // The speed does not depend on which images are held out.
        data->sides[i] = data->index.entries[i].side;
    bool ok = (data ? data_take_sides(data) : !trainer->options.data) && bench(trainer, &stepper, data);
    stepper_free(&stepper);
    data_close(data);
    return status_of(ok);
}

TrainerStatus trainer_save_bench_page(const char *json, const char *path) {
    cJSON *rows = cJSON_Parse(json), *figures = cJSON_CreateObject();
    bool has_rows = cJSON_IsArray(rows) && rows->child;
    json_add_string(figures, "kind", "bench");
    if (rows)
        json_add(figures, "rows", rows);
    bool ok = has_rows ? page_write(path, figures) : fail("%s: the JSON for this page holds no results of bench", path);
    cJSON_Delete(figures);
    return status_of(ok);
}
