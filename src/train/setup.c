#include "train/setup.h"

#include "base/checksum.h"
#include "base/clock.h"
#include "base/text.h"
#include "job/scheduler.h"
#include "loader/range.h"
#include "report/announce.h"
#include "train/resume.h"

#include <string.h>

static bool save_figures(void *files, bool and_page) {
    bool is_shown = !and_page || save_page(files);
    return save_record(files) && is_shown;
}

bool run_plan(Run *run, Workload work, const RunSettings *settings, bool enforce_memory) {
    *run = (Run){.settings = *settings, .work = work};
    run->facts = (RunFacts){
        .engine = work.engine,
        .budget = work.budget,
        .data = work.data,
        .memory = &run->stepper.memory,
        .prefix = run->files.prefix.text,
        .schedule = run->state.schedule,
        .trace = settings->trace,
        .weights = settings->weights,
        .augmentation = &work.hyper->augmentation,
        .is_fold = settings->is_fold,
        .save = save_figures,
        .files = &run->files,
        .seed = work.seed,
        .batch = work.hyper->batch,
        .epoch_samples = epoch_samples(work.hyper, split_size(work.data->train)),
        .max_batches = work.hyper->max_batches,
    };
    if (!run_files_name(&run->files, settings->folder, settings->base, settings->weights))
        return false;
    run->files.is_fold = settings->is_fold;
    run->files.stop_requested = settings->stop_requested;
    return stepper_plan(&run->stepper, work, enforce_memory);
}

void run_free(Run *run) {
    reporter_close(run->reporter);
    stepper_free(&run->stepper); // This comes first, since it ends any sums that the device would wait for.
    evaluator_free(&run->evaluator);
    run_files_close(&run->files);
    score_free(&run->state.score);
}

bool run_find_start(Run *run, WeightsInfo *weights) {
    const Workload *work = &run->work;
    if (!engine_load_weights(work->engine, work->budget, work->seed, run->settings.weights, true, weights))
        return false;
    run->state = (RunState){.seed = work->seed,
                            .data_fingerprint = work->data->fingerprint,
                            .starting_weights = run->settings.weights ? 1 + (uint64_t)weights->checksum : 0,
                            .best_score = -1};
    if (!describe_run(run, &run->state))
        return false;
    if (!run->settings.fresh && !find_checkpoint(&run->files, work->engine->network, &run->saved, &run->checkpoint))
        return false;
    if (run->checkpoint.text[0] && begins_new_run(run))
        run->checkpoint.text[0] = '\0';
    return !run->checkpoint.text[0] || check_checkpoint(run);
}

// Without a checkpoint, the weights' own count of images says where they stand.
static bool start_from_weights(Run *run, const WeightsInfo *weights) {
    const Hyperparameters *hyper = run->work.hyper;
    const char *path = run->settings.weights;
    int layers = run->work.engine->network->layer_count;
    uint64_t step = run->settings.fresh || weights->layers_loaded < layers ? 0 : weights->seen / (uint64_t)hyper->batch;
    bool trained = step >= (uint64_t)(hyper->max_batches ? hyper->max_batches : INT32_MAX);
    if (trained && run->settings.refuses_trained_weights)
        return lasting_failure() ||
               fail("%s: these weights have had %llu updates, and max_batches=%d, so there is nothing left to train; "
                    "pass -clear to fine-tune them from step 0",
                    path, (unsigned long long)step, hyper->max_batches);
    if (!trained && step > 0) {
        run->state.step = (int64_t)step;
        run->state.seen = weights->seen;
        note("start     %s is partly trained: continuing at step %llu; --fresh would start it at step 0", path,
             (unsigned long long)step);
    } else if (path) {
        note("start     fine-tuning from step 0, with %d of %d layers loaded from %s", weights->layers_loaded, layers,
             path);
    }
    return true;
}

// Batch norm takes its statistics from one pass, so a run with subdivisions=auto keeps its choice if that still fits.
static bool keep_subdivisions(Run *run) {
    int saved = run->checkpoint.text[0] ? (int)MIN(run->saved.subdivisions, MAX_BATCH) : 0;
    if (!ranks_broadcast(&saved, sizeof saved, 0))
        return false;
    run->work.subdivisions = saved;
    if (saved > 0 && saved != run->stepper.subdivisions && !stepper_plan(&run->stepper, run->work, true))
        return false;
    if (is_first_rank())
        note("batch     subdivisions=auto chose %d, %s", run->stepper.subdivisions,
             saved == run->stepper.subdivisions ? "as before"
             : saved > 0                        ? "since the run's earlier choice no longer fits"
                                                : "the smallest value that fits the memory");
    return true;
}

static bool take_memory(Run *run) {
    if (run->work.hyper->automatic_subdivisions && !keep_subdivisions(run))
        return false;
    if (!stepper_prepare(&run->stepper))
        return false;
    if (!run->settings.validation_steps)
        return true;
    int batch = run->stepper.share.count;
    if (!evaluator_plan(&run->evaluator, run->work.engine, run->work.data->valid, &run->settings.score, batch))
        return false;
    return evaluator_prepare(&run->evaluator);
}

// Ranks that differ in any of these would wait for each other for ever, or train nonsense.
static bool ranks_share_run(const Run *run) {
    const Network *network = run->work.engine->network;
    const RunSettings *settings = &run->settings;
    char text[SCHEDULE_TEXT_BYTES + 256];
    uint64_t layers = 0;
    for (int i = 0; i < network->layer_count; i++)
        layers = 31 * layers + layer_fingerprint(&network->layers[i]);
    hyper_describe(run->work.hyper, text);
    append_text(text, sizeof text, " %llu %lld %d %d %d %d", (unsigned long long)run->work.seed,
                (long long)settings->validation_steps, settings->keep_steps, settings->checkpoint_steps,
                settings->first_validation, settings->patience);
    return ranks_match(layers, "layers") && ranks_match(run->work.data->fingerprint, "training data") &&
           ranks_match(checksum_add(0, text, strlen(text)), "seed, schedule or flags");
}

static void announce_ranks(const Run *run) {
    const Share *share = &run->stepper.share;
    const Network *network = run->work.engine->network;
    int count = ranks()->count, least = share->stride / count;
    note("ranks     %d on %d node%s, each with %d pass%s of %s%d images per step; summed by %s", count,
         ranks()->node_count, ranks()->node_count == 1 ? "" : "s", share->passes, share->passes == 1 ? "" : "es",
         least < share->count ? "up to " : "", share->count, run->stepper.all_reduce.nccl ? "NCCL" : "MPI");
    bool normalises = false;
    for (int i = 0; i < network->layer_count; i++)
        normalises |= network->layers[i].operation.batch_norm;
    if (normalises && least == 1 && run->work.hyper->batch > run->stepper.subdivisions)
        warn("some ranks get one image per pass, which is too few for batch norm; start fewer ranks, or raise batch");
}

static bool start_first_rank(Run *run) {
    WeightsInfo weights;
    double job_seconds = batch_job_seconds_left();
    if (isnan(job_seconds) && isinf(run->settings.walltime))
        warn("%s does not say what this job's walltime is, so the run may be killed before it saves; give --walltime",
             run->work.budget->scheduler);
    run->facts.deadline = fmin(run->settings.began + run->settings.walltime, clock_seconds() + job_seconds);
    run->facts.walltime = run->facts.deadline - run->settings.began;
    if (!run_files_lock(&run->files))
        return false;
    if (!run_find_start(run, &weights))
        return false;
    const char *cfg = config_path(run->work.engine->network->config);
    if ((!run->checkpoint.text[0] && !check_range(&run->work.data->index, cfg)) || !take_memory(run))
        return false;
    announce_run(&run->facts, run->work.hyper->size_range > 0, run->settings.shows_layers);
    if (ranks()->count > 1)
        announce_ranks(run);
    return run->checkpoint.text[0] ? resume(run) : start_from_weights(run, &weights);
}

// The other ranks never read the run's folder, which may be on the first one's own disk.
static bool start_other_rank(Run *run) {
    return engine_zero(run->work.engine, STATE_PARAMETERS) && take_memory(run);
}

static bool broadcast_start(Run *run) {
    struct {
        RunState state;
        Path checkpoint;
        double seconds_left, walltime;
    } start = {run->state, run->checkpoint, run->facts.deadline - clock_seconds(), run->facts.walltime};
    if (!ranks_broadcast(&start, sizeof start, 0))
        return false;
    run->state = start.state;
    run->checkpoint = start.checkpoint;
    run->facts.deadline = clock_seconds() + start.seconds_left;
    run->facts.walltime = start.walltime;
    return broadcast_state(run->work.engine);
}

bool run_start(Run *run) {
    if (!ranks_share_run(run))
        return false;
    if (!(is_first_rank() ? start_first_rank(run) : start_other_rank(run)))
        return false;
    if (!broadcast_start(run))
        return false;
    run->stepper.queued = (RunPosition){run->state.step, run->state.optimiser_step, run->state.seen};
    run->first_step = run->state.step;
    run->state.subdivisions = run->stepper.subdivisions;
    return true;
}
