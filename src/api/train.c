// Trains, or only plans to.
#include "api/train.h"

#include "api/origin.h"
#include "api/settings.h"
#include "base/ledger.h"
#include "run/beside.h"
#include "run/model_file.h"
#include "train/loop.h"

#include <stdlib.h>
#include <string.h>

static atomic_bool stop_requested;

void trainer_stop(void) {
    stop_requested = true;
}

// The caller frees the run, even after a failure.
static bool plan_run(Trainer *trainer, Run *run, const Data *data, bool enforce_memory) {
    RunSettings settings;
    strings_free(&trainer->names);
    if (!strings_add_all(&trainer->names, &data->names))
        return false;
    fit_to_data(trainer, data);
    hyper_warn(&trainer->hyper, trainer->network);
    if (!run_settings(trainer, data, &settings))
        return false;
    settings.stop_requested = &stop_requested;
    if (!keep_trained_weights(trainer) || !run_plan(run, workload(trainer, data), &settings, enforce_memory))
        return false;
    return !settings.flags.folds || !(starts_from_result(&run->files) || starts_from(&run->files, "_last.weights")) ||
           lasting_failure() ||
           fail("%s: this run replaces that file, and each fold must start from it too; start from a copy in another "
                "folder",
                settings.weights);
}

static bool take_result(Trainer *trainer, Run *run) {
    TrainerRun *result = &trainer->summary.run;
    forget_kept_weights(trainer);
    trainer->weights_ready = true;
    trainer->seen = run->state.seen;
    trainer->score = run->state.score;
    run->state.score = (TrainerScore){0}; // Its tables are the Trainer's now.
    trainer->result_path = run_file(&run->files, run->stop_cause ? "_last.weights" : "_final.weights");
    trainer->trained_path = trainer->result_path;
    result->steps = run->state.step;
    result->steps_trained = run->state.step - run->first_step;
    result->loss = run->state.average_loss;
    result->score = run->state.validated_step > 0 ? &trainer->score : NULL;
    result->score_step = run->state.validated_step;
    result->weights = trainer->result_path.text;
    trainer->best_path = run_file(&run->files, "_best.weights");
    result->best_weights = run->state.best_step > 0 ? trainer->best_path.text : NULL;
    result->best_step = run->state.best_step;
    result->best_score = run->state.best_step > 0 ? run->state.best_score : NAN;
    trainer->model_path = plain_or_spare(run->files.prefix.text, MODEL_EXTENSION);
    bool has_model = record_lists(run->files.record, trainer->model_path.text + strlen(run->files.prefix.text));
    result->model = has_model && path_exists(trainer->model_path.text) ? trainer->model_path.text : NULL;
    free(trainer->thresholds);
    return recall_thresholds(trainer->trained_path.text, trainer->network->classes, &trainer->thresholds);
}

// The run's lock is held until they are done.
static Outcome cross_validate(Trainer *trainer, Run *run) {
    TrainerRun *result = &trainer->summary.run;
    Folds *folds = &trainer->folds;
    if (result->steps_trained == 0 && run->saved.final_step > 0 &&
        strcmp(run->saved.schedule, run->state.schedule) != 0)
        return lasting_failure() ||
               fail("%s was trained with another schedule, so the folds would not show its score; use --fresh",
                    run->files.prefix.text);
    RunFiles files = run->files;
    run->files = (RunFiles){0};
    Run finished = {.settings = run->settings, .work = run->work};
    run_free(run);
    *run = finished;
    *folds = (Folds){0};
    Outcome outcome =
        keep_trained_weights(trainer) ? run_folds(&files, run->work, &run->settings, folds) : OUTCOME_FAILED;
    run_files_close(&files);
    result->fold_count = folds->count;
    result->fold_scores = folds->scores;
    result->fold_mean = folds->mean;
    result->fold_spread = folds->spread;
    memcpy(result->fold_interval, folds->interval, sizeof folds->interval);
    result->suspects_page = folds->page.text;
    result->suspects_table = folds->table.text;
    return outcome;
}

TrainerStatus trainer_train(Trainer *trainer, const TrainerRun **result) {
    Run run = {0};
    Data *data = begin_network_call(trainer) ? open_training_data(trainer, &stop_requested) : NULL;
    Outcome outcome = OUTCOME_FAILED;
    trainer->summary = (JobSummary){.run = {.bottleneck = "", .learning = ""}};
    if (data && plan_run(trainer, &run, data, true) && run_start(&run))
        outcome = run_train(&run, &trainer->summary);
    if (outcome != OUTCOME_FAILED && !take_result(trainer, &run))
        outcome = OUTCOME_FAILED;
    if (outcome == OUTCOME_DONE && run.settings.flags.folds)
        outcome = cross_validate(trainer, &run);
    run_free(&run);
    data_close(data);
    stop_requested = false;
    trainer->summary.run.verdict = trainer->summary.verdict;
    trainer->summary.run.learning_verdict = trainer->summary.learning_verdict;
    *result = &trainer->summary.run;
    return outcome == OUTCOME_INTERRUPTED ? TRAINER_STOPPED : status_of(outcome == OUTCOME_DONE);
}

bool can_start_run(Trainer *trainer, const Data *data) {
    Run run = {0};
    bool ok = plan_run(trainer, &run, data, false) && run_find_start(&run, &(WeightsInfo){0});
    const MemoryPlan *memory = &run.stepper.memory;
    trainer->plan =
        (TrainerPlan){memory->host, memory->full_cache, trainer->folder.text, trainer->base.text, memory->per_thread};
    run_free(&run);
    return ok;
}

TrainerStatus trainer_plan(Trainer *trainer, const TrainerPlan **plan) {
    Data *data = begin_network_call(trainer) ? open_training_data(trainer, NULL) : NULL;
    bool ok = data && can_start_run(trainer, data);
    data_close(data);
    *plan = &trainer->plan;
    return status_of(ok);
}
