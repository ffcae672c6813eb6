#include "train/step.h"

#include "eval/evaluate.h"
#include "report/score_page.h"

// A device lends each of its few batches in turn, and they keep their contents.
enum { RANDOM_BATCHES = 4 };

PlanRequest request_for(const Stepper *stepper, int64_t step) {
    const Workload *work = &stepper->work;
    const Network *network = work->engine->network;
    Shape input = work->fixed_size ? network->input : input_at(work->hyper, network->input, work->seed, step);
    int64_t last_step = work->hyper->max_batches ? work->hyper->max_batches : INT32_MAX;
    int64_t cfgs_step = (int64_t)ceil((double)(step ? step : last_step) / work->hyper->stretch);
    return (PlanRequest){.training = true,
                         .batch = stepper->share.count,
                         .height = input.h,
                         .width = input.w,
                         .max_truths = work->hyper->max_truths,
                         .frozen_layers = network_frozen_layers(network, cfgs_step)};
}

// 0 where some rank would have none.
static int pass_images(int batch, int subdivisions) {
    Share share = share_of_batch(batch, subdivisions);
    return share.stride < ranks()->count ? 0 : share.count;
}

// The value that the workload prefers, or else the smallest that fits on every rank. If none does, it is the largest.
static bool choose_subdivisions(Stepper *stepper, TrainingNeeds *needs) {
    int batch = needs->batch, preferred = stepper->work.subdivisions;
    for (int i = preferred > 0 ? 0 : 1; i <= batch; i++) {
        int value = i == 0 ? preferred : i;
        if (batch % value != 0 || pass_images(batch, value) == 0)
            continue;
        needs->subdivisions = stepper->subdivisions = value;
        stepper->share = share_of_batch(batch, value);
        needs->largest.batch = stepper->share.count;
        bool too_large = !training_fits(needs);
        if (!ranks_any(&too_large))
            return false;
        if (!too_large)
            break;
    }
    return true;
}

bool stepper_plan(Stepper *stepper, Workload work, bool enforce_memory) {
    const Hyperparameters *hyper = work.hyper;
    const Network *network = work.engine->network;
    *stepper = (Stepper){
        .work = work, .subdivisions = hyper->subdivisions, .share = share_of_batch(hyper->batch, hyper->subdivisions)};
    if (pass_images(hyper->batch, hyper->subdivisions) == 0)
        return fail("%s: batch=%d with subdivisions=%d leaves some of the %d ranks without images; start fewer ranks, "
                    "or make batch a multiple of their number",
                    config_path(network->config), hyper->batch, hyper->subdivisions, ranks()->count);
    PlanRequest largest = request_for(stepper, 0);
    InputShape input = {largest.width,    largest.height,     network->input.c, work.fit,
                        hyper->antialias, hyper->pixel_range, hyper->tiling};
    stepper->loader_options = (LoaderOptions){input, hyper->augmentation, work.seed, .max_truths = hyper->max_truths};
    TrainingNeeds needs = {
        .engine = work.engine,
        .budget = work.budget,
        .largest = largest,
        .host.bytes = all_reduce_host_bytes(network) + report_bytes(network->classes, work.data),
        .validates = work.data && work.data->valid,
        .batch = hyper->batch,
        .subdivisions = hyper->subdivisions,
        .pass_images = pass_images,
    };
    for (State state = 0; state < STATE_COUNT; state++)
        needs.state_arrays += uses_state(hyper, state);
    if (needs.validates)
        add_scoring_needs(&needs.host, network, work.data->valid, &input);
    if (work.data && !add_data_needs(&needs.host, work.data, &stepper->loader_options))
        return false;
    if (hyper->automatic_subdivisions && !choose_subdivisions(stepper, &needs))
        return false;
    if (!plan_training_memory(&needs, enforce_memory, &stepper->memory))
        return false;
    stepper->memory.full_cache = work.data ? loader_full_cache_bytes(work.data->train, &stepper->loader_options) : 0;
    return true;
}

static bool serves(const Runner *runner, PlanRequest request) {
    const PlanRequest *own = &runner->request;
    return runner->program && own->height == request.height && own->width == request.width &&
           own->frozen_layers == request.frozen_layers;
}

// The plan changes only with a random input size, or when frozen layers start to learn. A GPU keeps the earlier ones,
// each with its recorded graph.
static bool use_plan(Stepper *stepper, PlanRequest request) {
    Runner *runner = stepper->runners,
           *last = runner + (stepper->work.engine->info.asynchronous ? MOST_RUNNERS - 1 : 0);
    while (runner < last && runner->program && !serves(runner, request))
        runner++;
    if (runner != stepper->runner || !serves(runner, request))
        stepper->random_batches = 0;
    stepper->runner = runner;
    if (serves(runner, request))
        return true;
    runner_free(runner);
    return runner_plan(runner, stepper->work.engine, request) && runner_prepare(runner);
}

bool stepper_prepare(Stepper *stepper) {
    const Workload *work = &stepper->work;
    for (State state = STATE_DELTAS; state < STATE_COUNT; state++)
        if (uses_state(work->hyper, state) && !engine_zero(work->engine, state))
            return false;
    stepper->loader_options.cache_bytes = stepper->memory.cache;
    stepper->loader = work->data ? loader_open(work->data->train, &stepper->loader_options) : NULL;
    if (work->data && !stepper->loader)
        return false;
    return all_reduce_open(&stepper->all_reduce, work->engine) && use_plan(stepper, request_for(stepper, 0));
}

void stepper_free(Stepper *stepper) {
    all_reduce_close(&stepper->all_reduce);
    for (StepReport report; stepper->outstanding > 0 && engine_collect(stepper->work.engine, &report);)
        stepper->outstanding--;
    for (int i = 0; i < MOST_RUNNERS; i++)
        runner_free(&stepper->runners[i]);
    loader_close(stepper->loader);
    *stepper = (Stepper){0};
}

static bool load_batch(Stepper *stepper, const Batch *lent, uint64_t first_sample) {
    const Plan *plan = &stepper->runner->plan;
    const Network *network = stepper->work.engine->network;
    uint64_t next_sample = first_sample + (uint64_t)stepper->share.stride;
    TrainingBatch batch = {first_sample, plan->batch,  plan->width,        plan->height,
                           lent->bytes,  lent->truths, lent->truth_counts, next_sample};
    profiler_switch(&stepper->profiler, ACTIVITY_LOAD);
    bool ok = !stepper->loader || load_training(stepper->loader, &batch);
    if (!stepper->loader && stepper->random_batches < RANDOM_BATCHES)
        load_random(&batch, &stepper->loader_options, network->classes, network->detector, stepper->random_batches++);
    profiler_switch(&stepper->profiler, ACTIVITY_COMPUTE);
    return ok;
}

static bool start_summing(void *context, int node) {
    Stepper *stepper = context;
    profiler_switch(&stepper->profiler, ACTIVITY_EXCHANGE);
    bool ok = all_reduce_after_backward(&stepper->all_reduce, node);
    profiler_switch(&stepper->profiler, ACTIVITY_COMPUTE);
    return ok;
}

static bool finish_summing(Stepper *stepper, bool *interrupted) {
    if (ranks()->count == 1)
        return true;
    if (!all_reduce_wait(&stepper->all_reduce))
        return false;
    profiler_switch(&stepper->profiler, ACTIVITY_EXCHANGE);
    bool ok = all_reduce_finish(&stepper->all_reduce, interrupted);
    profiler_switch(&stepper->profiler, ACTIVITY_COMPUTE);
    return ok;
}

// A whole step, from the images to the new weights.
static Outcome train_step(Stepper *stepper) {
    const Workload *work = &stepper->work;
    const Share share = stepper->share;
    const RunPosition from = stepper->queued;
    const RunPosition to = {from.step + 1, from.optimiser_step + 1, from.seen + (uint64_t)work->hyper->batch};
    if (!use_plan(stepper, request_for(stepper, to.step)))
        return OUTCOME_FAILED;
    Runner *runner = stepper->runner;
    runner->interrupt = stepper->interrupt;
    runner->context = stepper;
    bool sums_early = all_reduce_begin(&stepper->all_reduce, &runner->plan);

    // Each pass loads its part of the batch, runs it forward and backward, and adds to the parameters' deltas.
    bool interrupted = false;
    for (int i = 0; i < share.passes && !interrupted; i++) {
        uint64_t first_sample = from.seen + (uint64_t)(i * share.stride + share.first);
        Batch batch;
        if (!runner_borrow_batch(runner, &batch))
            return OUTCOME_FAILED;
        if (!load_batch(stepper, &batch, first_sample))
            return OUTCOME_FAILED;
        runner->after_backward = sums_early && i == share.passes - 1 ? start_summing : NULL;
        Outcome outcome = runner_pass(runner, (Pass){work->seed, first_sample, .accumulate = i > 0});
        if (outcome == OUTCOME_FAILED)
            return OUTCOME_FAILED;
        interrupted = outcome == OUTCOME_INTERRUPTED;
    }

    // The ranks add up their deltas, and learn whether any of them was interrupted.
    if (!finish_summing(stepper, &interrupted))
        return OUTCOME_FAILED;
    if (interrupted)
        return OUTCOME_INTERRUPTED;

    // Only the update changes the weights, so a step that ends before here leaves no trace.
    Update update = update_at(work->hyper, to.step, to.optimiser_step, share.passes * ranks()->count);
    if (!runner_update(runner, &update))
        return OUTCOME_FAILED;
    stepper->queued = to;
    stepper->outstanding++;
    return OUTCOME_DONE;
}

Outcome stepper_queue(Stepper *stepper) {
    Activity before = profiler_switch(&stepper->profiler, ACTIVITY_COMPUTE);
    Outcome outcome = train_step(stepper);
    profiler_switch(&stepper->profiler, before);
    return outcome;
}

bool stepper_is_full(const Stepper *stepper) {
    return stepper->outstanding > (stepper->work.engine->info.asynchronous ? 1 : 0);
}

bool stepper_sum(Stepper *stepper, double *values, int count) {
    if (ranks()->count == 1)
        return true;
    Activity before = profiler_switch(&stepper->profiler, ACTIVITY_EXCHANGE);
    bool ok = ranks_sum(values, count);
    profiler_switch(&stepper->profiler, before);
    return ok;
}

bool stepper_collect(Stepper *stepper, StepReport *report) {
    Activity before = profiler_switch(&stepper->profiler, ACTIVITY_COMPUTE);
    stepper->outstanding--;
    bool ok = engine_collect(stepper->work.engine, report) && stepper_sum(stepper, &report->loss, 1);
    report->loss /= stepper->work.hyper->batch;
    profiler_switch(&stepper->profiler, before);
    return ok;
}
