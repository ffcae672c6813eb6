#include "api/settings.h"

#include "dataset/paths.h"

#include <string.h>

enum { LEAST_VALIDATION_STEPS = 100, LEAST_VALIDATIONS = 10, DEFAULT_TOP = 5 };

InputShape input_shape(const Trainer *trainer) {
    Shape input = trainer->network->input;
    bool letter_box = trainer->options.letter_box || trainer->hyper.augmentation.letter_box;
    Tiling tiling = trainer->hyper.tiling;
    tiling.count = MAX(tiling.count, trainer->options.tile && trainer->network->detector);
    Fit detectors_fit = letter_box ? FIT_LETTERBOX : FIT_STRETCH;
    Fit classifiers_fit = trainer->hyper.augmentation.whole_image ? FIT_STRETCH : FIT_COVER;
    return (InputShape){input.w,
                        input.h,
                        input.c,
                        trainer->network->detector ? detectors_fit : classifiers_fit,
                        trainer->hyper.antialias,
                        trainer->hyper.pixel_range,
                        tiling};
}

void fit_to_data(Trainer *trainer, const Data *data) {
    trainer->hyper = trainer->cfg_hyper;
    // No object may be dropped, since it would be learnt as background. Darknet's commands keep to `max`.
    const Augmentation *augmentation = &trainer->hyper.augmentation;
    int mixed = augmentation->mosaic ? 4 : augmentation->mixup || augmentation->cutmix ? 2 : 1;
    for (int i = 0; trainer->network->detector && !trainer->options.darknet && i < split_size(data->train); i++)
        trainer->hyper.max_truths = MAX(trainer->hyper.max_truths, mixed * split_entry(data->train, i)->objects);
    RunFlags flags;
    (void)flags_in_use(trainer, &flags); // Reading the cfg has checked them.
    double steps = ceil(flags.epochs * epoch_samples(&trainer->hyper, split_size(data->train)) / trainer->hyper.batch);
    if (steps > 0)
        hyper_stretch(&trainer->hyper, (int)fmin(steps, INT32_MAX));
}

bool find_start_weights(Trainer *trainer, const char **path) {
    const char *name = trainer->hyper.start_weights, *cfg = config_path(trainer->network->config);
    *path = trainer->weights_path;
    if (*path || !name[0])
        return true;
    *path = trainer->start_weights.text;
    if (!path_format(&trainer->start_weights, "%.*s%s", name[0] == '/' ? 0 : (int)(path_name(cfg) - cfg), cfg, name))
        return false;
    return path_exists(*path) || fail("%s:%d: cannot find the starting weights %s; copy that file together with the "
                                      "cfg, or name other weights after the cfg",
                                      cfg, section_line(trainer->network->net, "start_weights"), *path);
}

Workload workload(Trainer *trainer, const Data *data) {
    return (Workload){&trainer->engine,         &trainer->budget,
                      &trainer->hyper,          data,
                      input_shape(trainer).fit, .seed = trainer->options.seed};
}

static bool is_fixed(const Trainer *trainer) {
    return trainer->options.has_thresh || trainer->options.darknet;
}

MapOptions map_options(const Trainer *trainer) {
    MapOptions options = trainer->options.run.score.map;
    options.as_darknet = trainer->options.darknet;
    options.thresholds = is_fixed(trainer) ? NULL : trainer->thresholds;
    return options;
}

ScoreOptions score_options(const Trainer *trainer, const Data *data) {
    ScoreOptions score = trainer->options.run.score;
    MapOptions map = map_options(trainer);
    map.thresholds = data->train ? NULL : map.thresholds;
    int stated = data->source.settings.top, top = stated > 1 ? stated : DEFAULT_TOP;
    // Darknet's `classifier valid` shows the top 1 by default, and its training the top 5.
    if (trainer->options.darknet)
        top = stated > 0 ? stated : data->train ? DEFAULT_TOP : 1;
    return (ScoreOptions){
        input_shape(trainer), &trainer->names, score.top ? score.top : top, map, data->train && !is_fixed(trainer),
        data->trained_on};
}

const char *run_folder(const Trainer *trainer, const Data *data) {
    if (trainer->options.run.folder)
        return trainer->options.run.folder;
    return data && data->source.settings.backup ? data->source.settings.backup : "backup";
}

Path run_base(const Trainer *trainer) {
    Path base = path_stem(config_path(trainer->network->config));
    if (trainer->options.darknet) // It ends the name at the first dot.
        *strchrnul(base.text + 1, '.') = '\0';
    return base;
}

// By epochs, and not so often that validating takes longer than training. But any run shows its trend.
static int64_t validation_steps(const Trainer *trainer, const Data *data) {
    const Options *options = &trainer->options;
    if (!data->valid || options->validate_every >= 0)
        return data->valid ? options->validate_every : 0;
    double images = fmax(options->validate_epochs * split_size(data->train), split_size(data->valid)) *
                    epoch_samples(&trainer->hyper, 1);
    int64_t steps = MAX(LEAST_VALIDATION_STEPS, (int64_t)ceil(images / trainer->hyper.batch));
    int length = trainer->hyper.max_batches;
    return length > 0 && !options->darknet ? MIN(steps, MAX((length + LEAST_VALIDATIONS / 2) / LEAST_VALIDATIONS, 1))
                                           : steps;
}

static void apply_darknets_rules(Trainer *trainer, const DataSettings *stated, RunSettings *settings) {
    bool long_run = trainer->network->detector && trainer->hyper.max_batches >= 10000;
    settings->refuses_trained_weights = settings->replaces_finished_run = true;
    settings->first_validation = trainer->hyper.burn_in;
    settings->checkpoint_steps = stated->save_last ? stated->save_last : 100;
    if (settings->keep_steps == 0)
        settings->keep_steps = stated->save_weights ? stated->save_weights : long_run ? 10000 : 1000;
}

bool run_settings(Trainer *trainer, const Data *data, RunSettings *settings) {
    const Options *options = &trainer->options;
    if (trainer->model_cfg)
        return lasting_failure() ||
               fail("%s is a model; to train on from it, run `trainer new NEW.cfg --data PATH --from %s`",
                    trainer->weights_path, trainer->weights_path);
    if (!path_without_end_slashes(&trainer->folder, run_folder(trainer, data)))
        return false;
    if (!options->run.folder && data->source.settings.backup_fault[0])
        return lasting_failure() || fail("%s", data->source.settings.backup_fault);
    if (why_no_path(trainer->folder.text) && !path_exists(trainer->folder.text))
        return lasting_failure() ||
               fail("--out cannot be \"%s\": %s", trainer->folder.text, why_no_path(trainer->folder.text));
    trainer->base = run_base(trainer);
    *settings = options->run;
    settings->shows_layers = options->layers || options->darknet;
    settings->folder = trainer->folder.text;
    settings->base = trainer->base.text;
    Path prefix;
    if (!flags_in_use(trainer, &settings->flags) || !path_format(&prefix, "%s/%s", settings->folder, settings->base))
        return false;
    settings->patience = settings->flags.patience;
    settings->lacks_start = !find_start_weights(trainer, &settings->weights);
    if (settings->lacks_start && (settings->fresh || settings->flags.folds || !has_checkpoint(prefix.text)))
        return false;
    settings->weights = settings->lacks_start ? NULL : settings->weights;
    if (settings->flags.folds && trainer->hyper.max_batches == 0)
        return lasting_failure() || fail("--folds needs a run that ends; set max_batches, or give --epochs");
    settings->validation_steps = validation_steps(trainer, data);
    settings->score = score_options(trainer, data);
    if (options->darknet)
        apply_darknets_rules(trainer, &data->source.settings, settings);
    bool wanted = options->validate_every != 0;
    const char *turn_on = options->darknet ? "pass -map or -topk" : "leave out --validate-every 0";
    const char *fix = wanted ? "add valid= to the .data file" : turn_on;
    if (options->run.patience && !settings->validation_steps)
        return fail("--patience needs validation, and this run has none; %s", fix);
    if (wanted && !settings->validation_steps)
        warn("there are no validation images, so the run will have no score and no _best weights; %s", fix);
    return true;
}
