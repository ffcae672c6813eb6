#include "train/stepper.h"

#include "math/random.h"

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
                         .batch = recipe->batch / recipe->subdivisions,
                         .height = input.h,
                         .width = input.w,
                         .max_truths = recipe->max_truths,
                         .frozen_layers = network_frozen_layers(trainer->network, step ? step : last_step)};
}

bool stepper_plan(Stepper *stepper, Trainer *trainer, const Data *data, bool fixed_size, bool enforce_memory) {
    *stepper = (Stepper){.trainer = trainer, .data = data, .fixed_size = fixed_size};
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
    return (stepper->loader || !stepper->data) && use_plan(stepper, request_for(stepper, 0));
}

void stepper_free(Stepper *stepper) {
    for (StepReport report; stepper->outstanding > 0 && stepper_collect(stepper, &report);)
        continue;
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
                                                               first_sample + (uint64_t)plan->batch});
    if (stepper->random_batches < RANDOM_BATCHES)
        fill_randomly(stepper, batch);
    return true;
}

static bool run_passes(Stepper *stepper) {
    const Trainer *trainer = stepper->trainer;
    Runner *runner = &stepper->runner;
    runner->interrupt = stepper->interrupt;
    for (int i = 0; i < trainer->recipe.subdivisions; i++) {
        Pass pass = {.seed = trainer->options.seed,
                     .first_sample = stepper->queued.seen + (uint64_t)i * runner->plan.batch,
                     .accumulate = i > 0};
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
    if (!use_plan(stepper, request_for(stepper, next.step)) || !run_passes(stepper) ||
        !runner_update(&stepper->runner, &update))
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

bool stepper_collect(Stepper *stepper, StepReport *report) {
    Activity before = timesheet_switch(&stepper->timesheet, ACTIVITY_COMPUTE);
    stepper->outstanding--;
    bool ok = engine_collect(&stepper->trainer->engine, report);
    report->loss /= stepper->trainer->recipe.batch;
    timesheet_switch(&stepper->timesheet, before);
    return ok;
}
