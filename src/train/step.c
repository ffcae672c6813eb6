#include "train/step.h"

#include "backends/math/random.h"

#include <string.h>

// A device lends each of its few batches in turn, and they keep their contents.
enum { RANDOM_BATCHES = 4 };

// Step 0 stands for the run's largest plan.
static PlanRequest request_for(const Stepper *stepper, int64_t step) {
    const Trainer *trainer = stepper->trainer;
    const Recipe *recipe = &trainer->recipe;
    Shape input = trainer->network->input;
    if (!stepper->fixed_size)
        input = recipe_input(recipe, input, trainer->options.seed, step);
    int64_t last_step = recipe->max_batches ? recipe->max_batches : INT64_MAX;
    return (PlanRequest){.training = true,
                         .batch = stepper->share.count,
                         .height = input.h,
                         .width = input.w,
                         .max_truths = recipe->max_truths,
                         .frozen_layers = network_frozen_layers(trainer->network, step ? step : last_step)};
}

bool stepper_plan(Stepper *stepper, Trainer *trainer, const Data *data, bool fixed_size, bool enforce_memory) {
    *stepper = (Stepper){.trainer = trainer, .data = data, .fixed_size = fixed_size};
    Share share = stepper->share = share_of_batch(trainer->recipe.batch, trainer->recipe.subdivisions);
    if (share.stride < ranks()->count)
        return fail("%s: batch=%d with subdivisions=%d leaves some of the %d ranks without images; start fewer ranks, "
                    "or make batch a multiple of their number",
                    config_path(trainer->network->config), trainer->recipe.batch, trainer->recipe.subdivisions,
                    ranks()->count);
    PlanRequest largest = request_for(stepper, 0);
    stepper->loader_options = (LoaderOptions){.input = input_shape(trainer),
                                              .augmentation = trainer->recipe.augmentation,
                                              .seed = trainer->options.seed,
                                              .max_truths = largest.max_truths};
    stepper->loader_options.input.width = largest.width;
    stepper->loader_options.input.height = largest.height;
    return measure_training(trainer, largest, data, &stepper->loader_options, enforce_memory, &stepper->footprint);
}

static bool use_plan(Stepper *stepper, PlanRequest request) {
    Runner *runner = &stepper->runner;
    const PlanRequest *current = &runner->request;
    if (runner->program && current->height == request.height && current->width == request.width &&
        current->frozen_layers == request.frozen_layers)
        return true;
    runner_free(runner);
    stepper->random_batches = 0;
    return runner_plan(runner, &stepper->trainer->engine, request) && runner_prepare(runner);
}

bool stepper_prepare(Stepper *stepper) {
    Trainer *trainer = stepper->trainer;
    for (State state = STATE_DELTAS; state < STATE_COUNT; state++)
        if (uses_state(&trainer->recipe, state) && !engine_zero(&trainer->engine, state))
            return false;
    if (stepper->data) {
        stepper->loader_options.cache_bytes = stepper->footprint.cache;
        stepper->loader = loader_open(stepper->data->train, &stepper->loader_options);
    }
    return (stepper->loader || !stepper->data) &&
           (ranks()->count == 1 || exchange_open(&stepper->exchange, &trainer->engine, &stepper->timesheet)) &&
           use_plan(stepper, request_for(stepper, 0));
}

void stepper_free(Stepper *stepper) {
    exchange_close(&stepper->exchange);
    for (StepReport report; stepper->outstanding > 0 && engine_collect(&stepper->trainer->engine, &report);)
        stepper->outstanding--;
    runner_free(&stepper->runner);
    loader_close(stepper->loader);
    *stepper = (Stepper){0};
}

static void fill_randomly(Stepper *stepper, const Batch *batch) {
    const Plan *plan = &stepper->runner.plan;
    const Network *network = stepper->trainer->network;
    Random random =
        random_stream(stepper->trainer->options.seed, RANDOM_SYNTHETIC, (uint64_t)stepper->random_batches++);
    size_t bytes = (size_t)plan->batch * plan->height * plan->width * plan->channels;
    for (size_t i = 0; i < bytes; i += sizeof(uint64_t))
        memcpy(batch->bytes + i, &(uint64_t){random_bits(&random)}, MIN(sizeof(uint64_t), bytes - i));
    for (int image = 0; image < plan->batch; image++) {
        batch->truth_counts[image] = network->detector ? MIN(8, plan->max_truths) : 1; // about as many as COCO has
        for (int i = 0; i < batch->truth_counts[image]; i++) {
            Truth *truth = &batch->truths[(size_t)image * plan->max_truths + i];
            *truth = (Truth){.label = (int)random_below(&random, (uint64_t)network->classes), .weight = 1};
            float *sides[] = {&truth->box.x, &truth->box.y, &truth->box.w, &truth->box.h};
            for (int j = 0; j < COUNT_OF(sides); j++)
                *sides[j] = j < 2 ? random_uniform(&random, 0.2f, 0.8f) : random_uniform(&random, 0.05f, 0.4f);
        }
    }
}

static bool fill_batch(Stepper *stepper, const Batch *batch, uint64_t first_sample) {
    const Plan *plan = &stepper->runner.plan;
    if (stepper->loader)
        return load_training(stepper->loader, &(TrainingBatch){first_sample, plan->batch, plan->width, plan->height,
                                                               batch->bytes, batch->truths, batch->truth_counts,
                                                               first_sample + (uint64_t)stepper->share.stride});
    if (stepper->random_batches < RANDOM_BATCHES)
        fill_randomly(stepper, batch);
    return true;
}

static bool run_passes(Stepper *stepper) {
    const Trainer *trainer = stepper->trainer;
    Runner *runner = &stepper->runner;
    runner->interrupt = stepper->interrupt;
    runner->context = &stepper->exchange;
    Share share = stepper->share;
    bool overlaps = ranks()->count > 1 && exchange_begin(&stepper->exchange, &runner->plan);
    for (int i = 0; i < share.passes; i++) {
        Pass pass = {.seed = trainer->options.seed,
                     .first_sample = stepper->queued.seen + (uint64_t)(i * share.stride + share.first),
                     .accumulate = i > 0};
        runner->after_backward = overlaps && i == share.passes - 1 ? exchange_after_backward : NULL;
        Batch batch;
        if (!runner_borrow_batch(runner, &batch))
            return false;
        timesheet_switch(&stepper->timesheet, ACTIVITY_LOAD);
        bool filled = fill_batch(stepper, &batch, pass.first_sample);
        timesheet_switch(&stepper->timesheet, ACTIVITY_COMPUTE);
        if (!filled || !runner_pass(runner, pass))
            return false;
    }
    return true;
}

static bool run_update(Stepper *stepper) {
    const Recipe *recipe = &stepper->trainer->recipe;
    RunPosition next = {stepper->queued.step + 1, stepper->queued.optimiser_step + 1,
                        stepper->queued.seen + recipe->batch};
    Update update = recipe_update(recipe, next.step, next.optimiser_step);
    update.per_pass = 1 / (float)(stepper->share.passes * ranks()->count);
    stepper->interrupted = false;
    if (!use_plan(stepper, request_for(stepper, next.step)) || (!run_passes(stepper) && !stepper->runner.interrupted))
        return false;
    bool dropped = stepper->runner.interrupted;
    if (ranks()->count > 1 && !exchange_finish(&stepper->exchange, &dropped))
        return false;
    stepper->interrupted = dropped;
    if (dropped || !runner_update(&stepper->runner, &update))
        return false;
    stepper->queued = next;
    stepper->outstanding++;
    return true;
}

bool stepper_queue(Stepper *stepper) {
    Activity before = timesheet_switch(&stepper->timesheet, ACTIVITY_COMPUTE);
    bool ok = run_update(stepper);
    timesheet_switch(&stepper->timesheet, before);
    return ok;
}

bool stepper_is_full(const Stepper *stepper) {
    return stepper->outstanding > (stepper->trainer->engine.info.asynchronous ? 1 : 0);
}

bool stepper_sum(Stepper *stepper, double *values, int count) {
    if (ranks()->count == 1)
        return true;
    Activity before = timesheet_switch(&stepper->timesheet, ACTIVITY_EXCHANGE);
    bool ok = ranks_sum(values, count);
    timesheet_switch(&stepper->timesheet, before);
    return ok;
}

bool stepper_collect(Stepper *stepper, StepReport *report) {
    Activity before = timesheet_switch(&stepper->timesheet, ACTIVITY_COMPUTE);
    stepper->outstanding--;
    bool ok = engine_collect(&stepper->trainer->engine, report) && stepper_sum(stepper, &report->loss, 1);
    report->loss /= stepper->trainer->recipe.batch;
    timesheet_switch(&stepper->timesheet, before);
    return ok;
}
