#include "train/folds.h"

#include "base/ledger.h"
#include "base/map.h"
#include "base/memory.h"
#include "dataset/folds.h"
#include "report/suspects.h"
#include "train/loop.h"
#include "train/setup.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
    RunFiles *files;
    Workload work;
    const RunSettings *settings;
    int count;
    Path folder, path; // and of the results
    cJSON *results;    // Only the first rank has them.
    int8_t *folds;     // one for each entry
} Validation;

// Results of another recipe, or of other folds, are moved aside.
static bool open_results(Validation *validation, uint64_t recipe, int *done) {
    const Data *data = validation->work.data;
    const char *path = validation->path.text;
    uint64_t scored = 0;
    char key[24];
    if (!deal_folds(data, validation->count, validation->work.seed, validation->settings->stop_requested,
                    validation->folds) ||
        (data->valid && !split_fingerprint(data->valid, &scored)))
        return false;
    snprintf(key, sizeof key, "%016llx",
             (unsigned long long)hash_bytes(hash_number(recipe, scored), (char *)validation->folds,
                                            (size_t)data->index.size));
    validation->results = path_exists(path) ? json_read(path) : NULL;
    *done = cJSON_GetArraySize(cJSON_GetObjectItem(validation->results, "folds"));
    if (strcmp(json_string(validation->results, "key"), key) == 0 && *done <= validation->count)
        return start_ledger(validation->folder.text);
    cJSON_Delete(validation->results);
    validation->results = cJSON_CreateObject();
    json_add_string(validation->results, "key", key);
    json_add_array(validation->results, "folds");
    *done = 0;
    return move_aside(validation->files, validation->folder.text) && start_ledger(validation->folder.text) &&
           json_save(path, validation->results);
}

// A job that was killed just after the last step finds the run finished, and has no answers yet.
static Outcome train_and_keep(Validation *validation, Run *run, int number) {
    Outcome outcome = run_start(run) ? run_train(run, &(JobSummary){0}) : OUTCOME_FAILED;
    TrainerScore *score = &run->state.score;
    if (outcome == OUTCOME_DONE && !score->classes)
        outcome = evaluator_run(&run->evaluator, score);
    if (outcome != OUTCOME_DONE || !is_first_rank())
        return outcome;
    cJSON *fold = json_add_object(cJSON_GetObjectItem(validation->results, "folds"), NULL);
    Suspects *suspects = suspects_open(run->work.data->valid, &run->work.data->names, number, fold);
    json_add_number(fold, "score", headline(score));
    json_add_number(fold, "reach", (score->interval[1] - score->interval[0]) / 2);
    if (suspects)
        each_mistake(&run->evaluator.results, run->evaluator.options.map, score, suspects_offer, suspects);
    bool ok = suspects && suspects_close(suspects) && protect_file(validation->files, validation->path.text) &&
              json_save(validation->path.text, validation->results) && drop_fold(&run->files);
    return ok ? OUTCOME_DONE : OUTCOME_FAILED;
}

// It has as many epochs as the run had. Only its last weights are scored, since the best of several would score too
// high.
static Outcome run_fold(Validation *validation, int number) {
    const Data *whole = validation->work.data;
    Data data = *whole;
    Hyperparameters hyper = *validation->work.hyper;
    RunSettings settings = *validation->settings;
    Run run = {0};
    char base[24];
    snprintf(base, sizeof base, "/fold%d", number + 1);
    data.train = data.valid = NULL;
    data.description[0] = '\0';
    data.request.valid = true;
    data.sides = allocate((size_t)data.index.size, sizeof *data.sides);
    for (int i = 0; data.sides && i < data.index.size; i++)
        data.sides[i] = validation->folds[i] == FOLD_UNUSED ? SIDE_NONE
                        : validation->folds[i] == number    ? SIDE_VAL
                                                            : SIDE_TRAIN;
    Outcome outcome = OUTCOME_FAILED;
    if (data.sides && data_take_sides(&data)) {
        Workload work = validation->work;
        work.data = &data, work.hyper = &hyper;
        hyper_stretch(&hyper,
                      (int)fmin(ceil((double)hyper.max_batches * data.train->size / whole->train->size), INT32_MAX));
        settings.folder = validation->folder.text;
        settings.base = base + 1;
        settings.fresh = !has_checkpoint(path_with_suffix(settings.folder, base).text);
        settings.validation_steps = hyper.max_batches;
        settings.patience = settings.keep_steps = 0;
        settings.trace = NULL;
        settings.is_fold = true;
        note("fold      %d of %d", number + 1, validation->count);
        outcome = run_plan(&run, work, &settings, true) ? train_and_keep(validation, &run, number + 1) : OUTCOME_FAILED;
    }
    run_free(&run);
    split_close(data.train);
    split_close(data.valid);
    free(data.sides);
    return outcome;
}

// The folds' scores are of different images, so their variances add.
static bool sum_up(const Validation *validation, Folds *folds) {
    const cJSON *list = cJSON_GetObjectItem(validation->results, "folds");
    double squares = 0, variance = 0;
    EACH_JSON(fold, list) {
        folds->scores[folds->count++] = json_number(fold, "score");
        folds->mean += json_number(fold, "score") / validation->count;
        variance += pow(json_number(fold, "reach") / validation->count, 2);
    }
    for (int i = 0; i < folds->count; i++)
        squares += pow(folds->scores[i] - folds->mean, 2);
    folds->spread = sqrt(squares / (folds->count - 1));
    folds->interval[0] = fmax(folds->mean - sqrt(variance), 0);
    folds->interval[1] = fmin(folds->mean + sqrt(variance), 1);
    RunFiles *files = validation->files;
    cJSON *figures = cJSON_CreateObject();
    json_add_string(figures, "page", "suspects");
    json_add_string(figures, "kind", json_string(files->record, "kind"));
    json_add_string(figures, "name", path_name(files->prefix.text));
    json_add_strings(figures, "names", &validation->work.data->names);
    json_add(figures, "scores", cJSON_CreateDoubleArray(folds->scores, folds->count));
    json_add_number(figures, "mean", folds->mean);
    json_add_number(figures, "spread", folds->spread);
    json_add_interval(figures, "interval", folds->interval);
    bool ok = place_file(files, ".suspects.html", &folds->page) && place_file(files, ".suspects.csv", &folds->table) &&
              save_record(files) && suspects_write(list, figures, folds->page.text, folds->table.text);
    cJSON_Delete(figures);
    return ok;
}

Outcome run_folds(RunFiles *files, Workload work, const RunSettings *settings, Folds *folds) {
    size_t size = (size_t)work.data->index.size;
    Validation validation = {files,
                             work,
                             settings,
                             settings->flags.folds,
                             run_file(files, ".folds"),
                             run_file(files, ".folds/results.json"),
                             .folds = allocate(size, 1)};
    char schedule[SCHEDULE_TEXT_BYTES];
    hyper_describe(work.hyper, schedule);
    uint64_t recipe = hash_text(hash_text(work.data->fingerprint, schedule), json_string(files->record, "cfg"));
    int done = 0;
    bool ok = validation.folds && (!is_first_rank() || open_results(&validation, recipe, &done)) &&
              ranks_broadcast(&done, sizeof done, 0) && ranks_broadcast(validation.folds, size, 0);
    Outcome outcome = ok                                                 ? OUTCOME_DONE
                      : *settings->stop_requested && ranks()->count == 1 ? OUTCOME_INTERRUPTED
                                                                         : OUTCOME_FAILED;
    for (; outcome == OUTCOME_DONE && done < validation.count; done++)
        outcome = run_fold(&validation, done);
    if (outcome == OUTCOME_DONE && is_first_rank() && !sum_up(&validation, folds))
        outcome = OUTCOME_FAILED;
    cJSON_Delete(validation.results);
    free(validation.folds);
    return outcome;
}
