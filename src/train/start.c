// Sets a run up: its data, memory and files, and where it starts from.
#include "base/clock.h"
#include "base/text.h"
#include "job/budget.h"
#include "report/reporter.h"

#include <string.h>
#include <zlib.h>

enum { LEAST_VALIDATION_STEPS = 100, LONGEST_SUFFIX = 48 };

static bool name_files(Run *run) {
    Trainer *trainer = run->trainer;
    const char *folder = run_folder(trainer, run->data);
    size_t length = strlen(folder);
    while (length > 1 && folder[length - 1] == '/')
        length--;
    trainer->base = path_stem(config_path(trainer->network->config));
    if (trainer->options.darknet) // It ends the name at the first dot.
        *strchrnul(trainer->base.text + 1, '.') = '\0';
    Path longest;
    return path_format(&trainer->folder, "%.*s", (int)length, folder) &&
           path_format(&longest, "%s/%s%*s", folder, trainer->base.text, LONGEST_SUFFIX, "");
}

// By epochs, but never so often that validating outweighs training.
static int64_t validation_steps(const Run *run) {
    const Options *options = &run->trainer->options;
    if (!run->data->valid || options->validate_every >= 0)
        return run->data->valid ? options->validate_every : 0;
    double images = fmax(options->validate_epochs * split_size(run->data->train), split_size(run->data->valid));
    return MAX(LEAST_VALIDATION_STEPS, (int64_t)ceil(images / run->trainer->recipe.batch));
}

bool run_plan(Run *run, Trainer *trainer, bool enforce_memory) {
    *run = (Run){.trainer = trainer, .lock = -1, .saved_step = -1};
    if (!begin_network_call(trainer))
        return false;
    recipe_warn(&trainer->recipe, trainer->network);
    run->data = open_data(trainer, true, trainer->options.validate_every != 0);
    if (!run->data || !name_files(run) || !stepper_plan(&run->stepper, trainer, run->data, false, enforce_memory))
        return false;
    run->validate_every = validation_steps(run);
    const char *mend = trainer->options.validate_every != 0 ? "add valid= to the .data file"
                       : trainer->options.darknet           ? "pass -map or -topk"
                                                            : "leave out --validate-every 0";
    if (trainer->options.patience && !run->validate_every)
        return fail("--patience needs validation, and this run has none; %s", mend);
    if (trainer->options.validate_every != 0 && !run->validate_every)
        warn("there are no validation images, so the run will have no score and no _best weights; %s", mend);
    return true;
}

void run_free(Run *run) {
    monitor_close(run);
    evaluator_free(&run->evaluator);
    stepper_free(&run->stepper);
    data_close(run->data);
    folder_close(run);
}

bool run_is_complete(const Run *run) {
    int max_batches = run->trainer->recipe.max_batches, patience = run->trainer->options.patience;
    return (max_batches > 0 && run->state.step >= max_batches) ||
           (patience > 0 && run->state.validations_since_best >= patience);
}

static bool is_same_run(const Run *run, const RunState *saved) {
    const RunState *asked = &run->state;
    const char *weights = run->trainer->weights_path;
    // Darknet's users resume by naming the run's own last weights. A run that began from one of its own files has
    // written over it since.
    bool own_weights =
        starts_from(run, "_last.weights") ||
        (saved->starting_weights && (starts_from(run, "_best.weights") || starts_from(run, "_final.weights")));
    if (saved->seed != asked->seed)
        return fail("it was made with seed %llu, not %llu", (unsigned long long)saved->seed,
                    (unsigned long long)asked->seed);
    if (saved->data_fingerprint != asked->data_fingerprint)
        return fail("it was made with other data: the training images, their labels or their order differ");
    if (saved->starting_weights == asked->starting_weights || own_weights)
        return true;
    if (!weights)
        return fail("it began from starting weights, and this command names none");
    return fail("it began from %s starting weights, not from %s", saved->starting_weights ? "other" : "no", weights);
}

static bool check_checkpoint(Run *run, const char *path, const RunState *saved) {
    int max_batches = run->trainer->recipe.max_batches;
    if (!is_same_run(run, saved))
        return fail("%s: cannot resume, because %s; to start over pass --fresh, or choose another --out", path,
                    error_message());
    if (max_batches > 0 && saved->step > max_batches)
        return fail("%s: the run is at step %lld already, past max_batches=%d; raise max_batches to go on, or pass "
                    "--fresh to start over",
                    path, (long long)saved->step, max_batches);
    return true;
}

static bool resume(Run *run, const char *path, const RunState *saved) {
    Trainer *trainer = run->trainer;
    bool loaded[STATE_COUNT] = {false};
    if (!checkpoint_load(path, &trainer->engine, loaded))
        return false;
    RunState asked = run->state;
    run->state = *saved;
    run->resumed = true;
    run->saved_step = saved->step;
    run->state.averaging &= loaded[STATE_AVERAGE];
    memcpy(run->state.schedule, asked.schedule, sizeof asked.schedule);
    if (strcmp(saved->schedule, asked.schedule) != 0)
        note("schedule  changed, and applies from step %lld; it was %s", (long long)saved->step + 1, saved->schedule);
    if (trainer->recipe.adam != (strstr(saved->schedule, "adam=1") != NULL)) { // The other's velocity has other units.
        run->state.optimiser_step = 0;
        if (!engine_zero(&trainer->engine, STATE_VELOCITY))
            return false;
    }
    trainer->score = (TrainerScore){.detector = trainer->network->detector,
                                    .images = saved->images,
                                    .loss = saved->validation_loss,
                                    .top1 = saved->top1,
                                    .top_k = saved->top_k,
                                    .k = (int)saved->k,
                                    .map50 = saved->map50,
                                    .map50_95 = saved->map50_95};
    note("start     resuming at step %lld from %s", (long long)saved->step, path);
    return true;
}

// Without a checkpoint, the weights' own count of images says where they stand.
static bool start_from_weights(Run *run, const WeightsInfo *weights) {
    const Trainer *trainer = run->trainer;
    const Recipe *recipe = &trainer->recipe;
    const char *path = trainer->weights_path;
    int layers = trainer->network->layer_count;
    uint64_t step =
        trainer->options.fresh || weights->layers_loaded < layers ? 0 : weights->seen / (uint64_t)recipe->batch;
    bool trained = step >= (uint64_t)(recipe->max_batches ? recipe->max_batches : INT32_MAX);
    if (trained && trainer->options.darknet)
        return fail("%s: these weights have had %llu updates, and max_batches=%d, so there is nothing left to train; "
                    "pass -clear to fine-tune them from step 0",
                    path, (unsigned long long)step, recipe->max_batches);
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

static bool take_memory(Run *run) {
    return stepper_prepare(&run->stepper) &&
           (!run->validate_every ||
            (evaluator_plan(&run->evaluator, run->trainer, run->data, run->stepper.share.count) &&
             evaluator_prepare(&run->evaluator)));
}

// Leaves the checkpoint's path empty for a run that begins.
static bool find_start(Run *run, WeightsInfo *weights, RunState *saved, Path *checkpoint) {
    Trainer *trainer = run->trainer;
    if (!load_training_weights(trainer, weights))
        return false;
    run->state = (RunState){.seed = trainer->options.seed,
                            .data_fingerprint = run->data->fingerprint,
                            .starting_weights = trainer->weights_path ? 1 + (uint64_t)weights->checksum : 0,
                            .best_score = -1};
    recipe_describe(&trainer->recipe, run->state.schedule);
    checkpoint->text[0] = '\0';
    return trainer->options.fresh || (folder_find_checkpoint(run, saved, checkpoint) &&
                                      (!checkpoint->text[0] || check_checkpoint(run, checkpoint->text, saved)));
}

// Ranks that differ in any of these would wait for each other for ever, or train nonsense.
static bool ranks_share_run(const Run *run) {
    const Trainer *trainer = run->trainer;
    const Options *options = &trainer->options;
    char text[SCHEDULE_TEXT_BYTES + 256];
    uint64_t layers = 0;
    for (int i = 0; i < trainer->network->layer_count; i++)
        layers = 31 * layers + layer_fingerprint(&trainer->network->layers[i]);
    recipe_describe(&trainer->recipe, text);
    append_text(text, sizeof text, " %llu %lld %d %d %d", (unsigned long long)options->seed,
                (long long)run->validate_every, options->patience, options->keep_every, options->darknet);
    return ranks_match(layers, "layers") && ranks_match(run->data->fingerprint, "training data") &&
           ranks_match(crc32(0, (const Bytef *)text, (uInt)strlen(text)), "seed, schedule or flags");
}

static void announce_ranks(const Run *run) {
    const Share *share = &run->stepper.share;
    const Recipe *recipe = &run->trainer->recipe;
    int count = ranks()->count, least = share->stride / count;
    note("ranks     %d on %d node%s, each with %d pass%s of %s%d images an update; summed by %s", count,
         ranks()->node_count, ranks()->node_count == 1 ? "" : "s", share->passes, share->passes == 1 ? "" : "es",
         least < share->count ? "up to " : "", share->count, run->stepper.exchange.nccl ? "NCCL" : "MPI");
    const Network *network = run->trainer->network;
    bool normalises = false;
    for (int i = 0; i < network->layer_count; i++)
        normalises |= network->layers[i].operation.batch_norm;
    if (normalises && least == 1 && recipe->batch > recipe->subdivisions)
        warn("some ranks get one image a pass, which is too few for batch norm; start fewer ranks, or raise batch");
}

static bool start_first_rank(Run *run) {
    WeightsInfo weights;
    RunState saved;
    Path checkpoint;
    run->deadline = fmin(run->deadline, clock_seconds() + grant_seconds_left());
    run->walltime = run->deadline - run->trainer->created;
    if (!folder_open(run) || !find_start(run, &weights, &saved, &checkpoint) || !take_memory(run))
        return false;
    announce_run(run);
    if (ranks()->count > 1)
        announce_ranks(run);
    return checkpoint.text[0] ? resume(run, checkpoint.text, &saved) : start_from_weights(run, &weights);
}

// The others never read the run's folder, which may be on the first one's own disk.
static bool spread_start(Run *run) {
    struct {
        RunState state;
        double seconds_left, walltime;
        bool resumed;
    } start = {run->state, run->deadline - clock_seconds(), run->walltime, run->resumed};
    if (!ranks_broadcast(&start, sizeof start, 0))
        return false;
    run->state = start.state;
    run->deadline = clock_seconds() + start.seconds_left;
    run->walltime = start.walltime;
    run->resumed = start.resumed;
    return broadcast_state(&run->trainer->engine);
}

bool run_start(Run *run) {
    Trainer *trainer = run->trainer;
    run->deadline = trainer->created + trainer->options.walltime;
    if (!ranks_share_run(run) ||
        !(is_first_rank() ? start_first_rank(run)
                          : engine_hold(&trainer->engine, STATE_PARAMETERS) && take_memory(run)) ||
        (ranks()->count > 1 && !spread_start(run)))
        return false;
    trainer->weights_ready = true;
    trainer->seen = run->state.seen;
    run->stepper.queued = (RunPosition){run->state.step, run->state.optimiser_step, run->state.seen};
    run->first_step = run->state.step;
    run->seconds_before = run->state.seconds;
    // Until one is timed: three copies of the weights, to a slow network disk.
    run->longest_save = 0.1 + 3 * (double)weights_array_bytes(trainer->network) / 50e6;
    return true;
}

TrainerStatus trainer_plan(Trainer *trainer, const TrainerPlan **plan) {
    Run run;
    WeightsInfo weights;
    RunState saved;
    Path checkpoint;
    bool ok = run_plan(&run, trainer, false) && find_start(&run, &weights, &saved, &checkpoint);
    const Footprint *footprint = &run.stepper.footprint;
    trainer->plan = (TrainerPlan){footprint->host, footprint->full_cache, trainer->folder.text, trainer->base.text};
    run_free(&run);
    *plan = &trainer->plan;
    return status_of(ok);
}
