#include "train/resume.h"

#include "backends/math/random.h"
#include "base/memory.h"
#include "base/text.h"
#include "loader/augment.h"

#include <stdlib.h>
#include <string.h>

static uint64_t mix_numbers(uint64_t hash, const double *numbers, int count) {
    for (int i = 0; i < count; i++) {
        uint64_t bits;
        memcpy(&bits, &numbers[i], sizeof bits);
        hash = random_at(hash, bits);
    }
    return hash;
}
#define MIX(hash, ...)                                                                                                 \
    mix_numbers(hash, (const double[]){__VA_ARGS__}, sizeof((double[]){__VA_ARGS__}) / sizeof(double))

static uint64_t settings_fingerprint(const Run *run) {
    const Network *network = run->work.engine->network;
    const Hyperparameters *hyper = run->work.hyper;
    char text[256];
    describe_augmentation(&hyper->augmentation, network->detector, text, sizeof text);
    uint64_t hash = MIX(1, hyper->antialias, hyper->size_range, hyper->max_truths);
    if (hyper->pixel_range.high > hyper->pixel_range.low)
        hash = MIX(hash, hyper->pixel_range.low, hyper->pixel_range.high);
    for (const char *letter = text; *letter; letter++)
        hash = random_at(hash, *letter == ',' ? '.' : (unsigned char)*letter);
    for (const Layer *layer = network->layers; layer < network->layers + network->layer_count; layer++) {
        const Operation *operation = &layer->operation;
        const Head *head = layer->head;
        hash = MIX(hash, layer->rate_scale, layer->stop_backward, operation->probability, operation->loss.scale,
                   operation->loss.smoothing);
        for (int i = 0; head && i < (head->counts_classes ? head->classes : head->focal_loss); i++)
            hash = MIX(hash, head->focal_loss, head->class_factors[i], head->cls_normalizer);
        if (head)
            hash = MIX(hash, head->ignore_thresh, head->truth_thresh, head->iou_thresh, head->obj_normalizer,
                       head->iou_normalizer, head->label_smooth_eps, head->max_delta, head->objectness_smooth,
                       head->iou_loss, head->coord_scale, head->object_scale, head->noobject_scale, head->class_scale,
                       head->bias_match, head->rescore);
    }
    return hash;
}

// Darknet's mAP can be set against the true one only where no class is absent, and there is no region.
static bool mix_method(const Run *run, uint64_t *hash) {
    const Data *data = run->work.data;
    int64_t *counts = allocate((size_t)data->classes, sizeof *counts);
    if (!counts)
        return false;
    split_count_classes(data->valid, data->classes, counts);
    bool differs = false;
    for (int i = 0; i < data->classes; i++)
        differs |= counts[i] == 0;
    for (int i = 0; i < split_size(data->valid); i++)
        differs |= split_entry(data->valid, i)->regions > 0;
    *hash = differs ? MIX(*hash, 1) : *hash;
    free(counts);
    return true;
}

static bool scoring_fingerprint(const Run *run, uint64_t *hash) {
    const Network *network = run->work.engine->network;
    const ScoreOptions *options = &run->settings.score;
    const Split *valid = run->work.data->valid;
    *hash = 0;
    if (!run->settings.validation_steps)
        return true;
    if (!split_fingerprint(valid, hash))
        return false;
    *hash = MIX(random_at(*hash, split_sample_fingerprint(valid)), options->input.fit, options->input.antialias);
    if (options->input.range.high > options->input.range.low)
        *hash = MIX(*hash, options->input.range.low, options->input.range.high);
    for (const Layer *layer = network->layers; layer < network->layers + network->layer_count; layer++)
        if (layer->head)
            *hash = MIX(*hash, layer->head->nms_kind, nms_exponent(layer->head), options->map.nms, options->map.points);
    return !network->detector || options->map.as_darknet || mix_method(run, hash);
}

bool describe_run(const Run *run, RunState *state) {
    hyper_describe(run->work.hyper, state->schedule);
    state->optimiser = run->work.hyper->optimiser;
    state->pixels_fingerprint = split_sample_fingerprint(run->work.data->train);
    state->settings_fingerprint = settings_fingerprint(run);
    return scoring_fingerprint(run, &state->scoring_fingerprint);
}

// Darknet's users resume by naming the run's own last weights. A run that began from one of its own files has written
// over it since.
static bool has_same_start(const Run *run) {
    const RunFiles *files = &run->files;
    return run->saved.starting_weights == run->state.starting_weights || starts_from(files, "_last.weights") ||
           (run->saved.starting_weights && (starts_from_result(files) || run->settings.lacks_start));
}

bool begins_new_run(const Run *run) {
    const RunState *saved = &run->saved;
    return run->settings.replaces_finished_run && saved->final_step == saved->step &&
           saved->step == run->work.hyper->max_batches && !has_same_start(run);
}

static bool is_same_run(const Run *run) {
    const RunState *asked = &run->state, *saved = &run->saved;
    const RunFiles *files = &run->files;
    if (saved->seed != asked->seed)
        return fail("it was made with seed %llu, not %llu", (unsigned long long)saved->seed,
                    (unsigned long long)asked->seed);
    if (has_same_start(run))
        return true;
    if (!files->weights)
        return fail("it began from starting weights, but this command gives none");
    return fail("it began from %s starting weights, not from %s", saved->starting_weights ? "other" : "no",
                files->weights);
}

bool check_checkpoint(const Run *run) {
    int max_batches = run->work.hyper->max_batches;
    if (!is_same_run(run))
        return lasting_failure() ||
               fail("%s: cannot resume, because %s; use --fresh to start again, or choose another --out",
                    run->checkpoint.text, error_message());
    if (run->saved.data_fingerprint != run->state.data_fingerprint) // They may come back, so a chain goes on.
        return fail(
            "%s: cannot resume, because it was made with other data: the training images, their labels or their "
            "order differ. There are now %d training images. Put the data back as it was, and the run resumes. Or use "
            "--fresh to start again, or choose another --out",
            run->checkpoint.text, split_size(run->work.data->train));
    if (max_batches > 0 && run->saved.step > max_batches)
        return lasting_failure() || fail("%s: the run is at step %lld already, past max_batches=%d; raise max_batches "
                                         "or --epochs to continue, or use "
                                         "--fresh to start again",
                                         run->checkpoint.text, (long long)run->saved.step, max_batches);
    return true;
}

static bool differs(uint64_t saved, uint64_t now) {
    return saved && now && saved != now;
}

// Version 1 knows only how many images were scored, and that leaves out any that could not be read.
static bool scores_differ(const Run *run, const RunState *asked) {
    const RunState *saved = &run->saved;
    if (saved->scoring_fingerprint || !asked->scoring_fingerprint || saved->validated_step == 0)
        return differs(saved->scoring_fingerprint, asked->scoring_fingerprint);
    int64_t images = split_size(run->work.data->valid), more = images - saved->score.images;
    return more < 0 || more > MIN(MAX(10, images / 100), images / 10);
}

static void take_description(Run *run, const RunState *asked) {
    const RunState *saved = &run->saved;
    RunState *state = &run->state;
    size_t known = strlen(saved->schedule) == 1023 ? 1023 : sizeof saved->schedule; // Version 1 cut it off there.
    if (strncmp(saved->schedule, asked->schedule, known) != 0)
        note("schedule  changed, and applies from step %lld; it was %s", (long long)saved->step + 1, saved->schedule);
    if (differs(saved->settings_fingerprint, asked->settings_fingerprint))
        note("settings  of the augmentation, the loss or the layers' rates changed, and apply from step %lld",
             (long long)saved->step + 1);
    if (differs(saved->pixels_fingerprint, asked->pixels_fingerprint))
        warn(
            "some training images have changed since the checkpoint, but their names and labels have not; the run goes "
            "on with the new ones");
    if (scores_differ(run, asked)) {
        warn(
            "the validation images, or the way that they are scored, have changed since the checkpoint; the best score "
            "and --patience start again");
        state->validated_step = state->best_step = state->validations_since_best = state->final_step = 0;
        state->best_score = -1;
        run->scores_restarted = true;
    }
    memcpy(state->schedule, asked->schedule, sizeof state->schedule);
    state->optimiser = asked->optimiser;
    state->pixels_fingerprint = asked->pixels_fingerprint;
    state->settings_fingerprint = asked->settings_fingerprint;
    state->scoring_fingerprint = asked->scoring_fingerprint ? asked->scoring_fingerprint : saved->scoring_fingerprint;
}

bool resume(Run *run) {
    const RunState *saved = &run->saved, asked = run->state;
    Engine *engine = run->work.engine;
    bool loaded[STATE_COUNT] = {false};
    if (!checkpoint_load(run->checkpoint.text, engine, loaded))
        return false;
    run->state = *saved;
    run->files.saved_step = saved->step;
    // An average that a longer schedule has not reached yet would be stale by then.
    run->state.averaging &= loaded[STATE_AVERAGE] && saved->step >= averaging_steps(run->work.hyper).first &&
                            uses_state(run->work.hyper, STATE_AVERAGE);
    take_description(run, &asked);
    note("start     resuming at step %lld from %s", (long long)saved->step, run->checkpoint.text);
    if (asked.optimiser == saved->optimiser)
        return true;
    run->state.optimiser_step = 0; // Another optimiser's state has other units.
    return engine_zero(engine, STATE_VELOCITY) &&
           (!loaded[STATE_SECOND_MOMENT] || engine_zero(engine, STATE_SECOND_MOMENT));
}
