// Scores weights, and finds anchors.
#include "api/evaluate.h"

#include "api/origin.h"
#include "api/settings.h"
#include "base/ledger.h"
#include "base/write.h"
#include "eval/anchors.h"
#include "report/listeners.h"
#include "report/score_page.h"

// The batch changes no score, so it is whatever keeps the team busy and fits.
static bool plan_evaluator(Evaluator *evaluator, Trainer *trainer, const Data *data) {
    ScoreOptions options = score_options(trainer, data);
    HostNeeds needs = {.bytes = report_bytes(trainer->network->classes, data)};
    add_scoring_needs(&needs, trainer->network, data->valid, &options.input);
    if (!add_data_needs(&needs, data, &(LoaderOptions){.input = options.input}))
        return false;
    for (int batch = MIN(MAX((1 << 20) / (options.input.height * options.input.width), 1), 64); batch > 0; batch /= 2) {
        bool planned = evaluator_plan(evaluator, &trainer->engine, data->valid, &options, batch);
        if (planned && plan_inference_memory(&evaluator->inference.runner, &trainer->budget, &needs, &(size_t){0}))
            return true;
        evaluator_free(evaluator);
    }
    return false;
}

typedef struct {
    Evaluator *evaluator;
    TrainerScore *score;
} Scoring;

static bool write_answers(FILE *stream, const void *context) {
    const Scoring *scoring = context;
    Evaluator *evaluator = scoring->evaluator;
    evaluator->table = (AnswerTable){stream, evaluator->options.names};
    table_heading(&evaluator->table, evaluator->network->detector);
    return evaluator_run(evaluator, scoring->score) == OUTCOME_DONE;
}

static bool score_into(Trainer *trainer, Evaluator *evaluator, const Data *data, const char *folder) {
    Path table, page;
    evaluator->alone = folder != NULL;
    if (!folder || !is_first_rank())
        return evaluator_run(evaluator, &trainer->score) == OUTCOME_DONE;
    if (!path_format(&table, "%s/eval.csv", folder) || !path_format(&page, "%s/eval.html", folder))
        return false;
    ScoreView view = {&trainer->score, evaluator->mistakes, data->valid};
    static const char fix[] = "choose another folder with --save";
    return claim_file(table.text, fix) && claim_file(page.text, fix) &&
           write_file(table.text, write_answers, &(Scoring){evaluator, &trainer->score}) &&
           evaluator_explain(evaluator) && write_score_page(page.text, &view, weights_file(trainer), data->description);
}

bool score_data(Trainer *trainer, const Data *data, const char *folder, Results *results) {
    Evaluator evaluator = {0};
    bool ok = plan_evaluator(&evaluator, trainer, data) && evaluator_prepare(&evaluator) &&
              score_into(trainer, &evaluator, data, folder);
    if (results)
        *results = evaluator.results, evaluator.results = (Results){0};
    evaluator_free(&evaluator);
    return ok;
}

static TrainerStatus evaluate(Trainer *trainer, const char *folder) {
    if (!begin_network_call(trainer) || !load_inference_weights(trainer))
        return TRAINER_ERROR;
    Data *data = open_scoring_data(trainer);
    hear_all_ranks();
    bool ok = data && score_data(trainer, data, folder, NULL);
    data_close(data);
    return status_of(ok);
}

TrainerStatus trainer_evaluate(Trainer *trainer, const TrainerScore **score) {
    *score = &trainer->score;
    return evaluate(trainer, NULL);
}

TrainerStatus trainer_save_evaluation(Trainer *trainer, const char *folder, const TrainerScore **score) {
    *score = &trainer->score;
    return evaluate(trainer, folder);
}

TrainerStatus trainer_anchors(Trainer *trainer, int count, int width, int height, const TrainerAnchors **anchors) {
    if (count < 1 || count > MAX_ANCHORS || width < 1 || height < 1) {
        error_set("anchors need a count from 1 to %d, and the network's width and height", MAX_ANCHORS);
        return TRAINER_USAGE;
    }
    Path path;
    DataRequest request = {TASK_DETECTOR, .train = true};
    Data *data =
        begin_call(trainer) && find_data(trainer, &path) ? data_open(path.text, &request, trainer->options.seed) : NULL;
    Anchors *found = data ? allocate_result(trainer, 1, sizeof *found) : NULL;
    bool ok = found && find_split_anchors(data->train, width, height, count, trainer->options.seed, found);
    if (ok)
        trainer->anchors =
            (TrainerAnchors){count, (const float *)found->sizes, found->mean_iou, (int64_t)found->box_count};
    data_close(data);
    *anchors = &trainer->anchors;
    return status_of(ok);
}
