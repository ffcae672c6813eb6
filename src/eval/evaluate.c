#include "eval/evaluate.h"

#include "base/memory.h"
#include "base/team.h"
#include "dist/ranks.h"
#include "runtime/memory_plan.h"

#include <float.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_CONFUSION_CLASSES = 256, DEFAULT_TOP = 5 };

bool evaluator_plan(Evaluator *evaluator, Trainer *trainer, const Data *data, int batch) {
    // Darknet's `classifier valid` shows the top 1 by default, and its training the top 5.
    bool darknet = trainer->options.darknet;
    int top = data->top > (darknet ? 0 : 1) ? data->top : darknet && !data->train ? 1 : DEFAULT_TOP;
    *evaluator =
        (Evaluator){.trainer = trainer, .split = data->valid, .top = trainer->options.top ? trainer->options.top : top};
    evaluator->top = MIN(evaluator->top, trainer->network->classes);
    return inference_plan(&evaluator->inference, trainer, MIN(batch, split_size(data->valid)));
}

bool evaluator_prepare(Evaluator *evaluator) {
    Trainer *trainer = evaluator->trainer;
    size_t batch = (size_t)evaluator->inference.runner.plan.batch, classes = (size_t)trainer->network->classes;
    bool confusion = !trainer->network->detector && classes <= MOST_CONFUSION_CLASSES;
    evaluator->loader = loader_open(evaluator->split, &(LoaderOptions){.input = evaluator->inference.input});
    evaluator->classes = allocate_result(trainer, classes, sizeof *evaluator->classes);
    evaluator->confusion = confusion ? allocate_result(trainer, classes * classes, sizeof(int64_t)) : NULL;
    evaluator->sizes = allocate(batch, sizeof *evaluator->sizes);
    evaluator->detections = allocate(batch, sizeof *evaluator->detections);
    evaluator->matches = allocate(batch, sizeof *evaluator->matches);
    return evaluator->loader && evaluator->classes && (evaluator->confusion || !confusion) && evaluator->sizes &&
           evaluator->detections && evaluator->matches && inference_prepare(&evaluator->inference) &&
           ranks_match((uint64_t)split_size(evaluator->split), "validation images");
}

void evaluator_free(Evaluator *evaluator) {
    for (int i = 0; evaluator->detections && evaluator->matches && i < evaluator->inference.runner.plan.batch; i++) {
        free(evaluator->detections[i].items);
        free(evaluator->matches[i].items);
    }
    free(evaluator->matches);
    free(evaluator->detections);
    free(evaluator->sizes);
    loader_close(evaluator->loader);
    inference_free(&evaluator->inference);
    *evaluator = (Evaluator){0};
}

// What a classifier made of one image.
typedef struct {
    int label, predicted, rank;
    float probability; // of the label
} Answer;

// One run over the split.
typedef struct {
    Evaluator *evaluator;
    PrecisionOptions options;
    int first; // of the batch, in the split
    int64_t images, in_top;
    double loss;
    Matches matches;
    Answer *answers;
    size_t answer_count;
} Tally;

static Answer answer_for(const Tally *tally, int image) {
    const Evaluator *evaluator = tally->evaluator;
    const float *probabilities = inference_probabilities(&evaluator->inference, image);
    int classes = evaluator->trainer->network->classes, truth_count, predicted = 0, rank = 0;
    int label = split_truths(evaluator->split, tally->first + image, &truth_count)->label;
    for (int i = 0; i < classes; i++) {
        predicted = probabilities[i] > probabilities[predicted] ? i : predicted;
        rank += i < label ? !(probabilities[i] < probabilities[label]) : probabilities[i] > probabilities[label];
    }
    return (Answer){label, predicted, rank, probabilities[label]};
}

static void tally_answer(Tally *tally, Answer answer) {
    Evaluator *evaluator = tally->evaluator;
    int classes = evaluator->trainer->network->classes, label = answer.label, predicted = answer.predicted;
    tally->in_top += answer.rank < evaluator->top;
    tally->loss -= log((double)fmaxf(answer.probability, FLT_MIN));
    evaluator->classes[label].truths++;
    evaluator->classes[predicted].detections++;
    evaluator->classes[label].true_positives += predicted == label;
    if (evaluator->confusion)
        evaluator->confusion[label * classes + predicted]++;
}

static bool match_image(void *context, int image, int worker) {
    (void)worker;
    const Tally *tally = context;
    const Evaluator *evaluator = tally->evaluator;
    int truth_count;
    const Truth *truths = split_truths(evaluator->split, tally->first + image, &truth_count);
    Detections *detections = &evaluator->detections[image];
    evaluator->matches[image].count = 0;
    return evaluator->sizes[image].width == 0 ||
           (inference_detections(&evaluator->inference, image, evaluator->sizes[image], EVALUATION_THRESHOLD,
                                 detections) &&
            matches_add_image(&evaluator->matches[image], detections, truths, truth_count, &tally->options));
}

static bool tally_batch(Tally *tally, int count) {
    Evaluator *evaluator = tally->evaluator;
    bool detector = evaluator->trainer->network->detector;
    Batch batch;
    if (!runner_borrow_batch(&evaluator->inference.runner, &batch) ||
        !load_inference(evaluator->loader, tally->first, count, batch.floats, evaluator->sizes) ||
        !inference_run(&evaluator->inference) || (detector && !team_try("match", count, match_image, tally)))
        return false;
    for (int image = 0; image < count; image++) {
        if (evaluator->sizes[image].width == 0)
            continue;
        tally->images++;
        if (!detector)
            tally->answers[tally->answer_count++] = answer_for(tally, image);
        else if (!matches_append(&tally->matches, evaluator->matches[image].items, evaluator->matches[image].count))
            return false;
    }
    return true;
}

static void finish_class(TrainerClassScore *score) {
    score->false_positives = score->detections - score->true_positives;
    score->precision = score->detections ? (double)score->true_positives / (double)score->detections : NAN;
    score->recall = score->truths ? (double)score->true_positives / (double)score->truths : NAN;
    score->ap = score->ap50 = score->ap50_95 = score->mean_iou = NAN;
}

static void score_classifier(Tally *tally, TrainerScore *score) {
    Evaluator *evaluator = tally->evaluator;
    for (size_t i = 0; i < tally->answer_count; i++)
        tally_answer(tally, tally->answers[i]);
    score->total = (TrainerClassScore){.truths = tally->images, .detections = tally->images};
    for (int i = 0; i < score->class_count; i++) {
        finish_class(&evaluator->classes[i]);
        score->total.true_positives += evaluator->classes[i].true_positives;
    }
    finish_class(&score->total);
    score->top1 = score->total.recall;
    score->top_k = (double)tally->in_top / (double)tally->images;
    score->k = evaluator->top;
    score->loss = tally->loss / (double)tally->images;
}

static void score_detector(Tally *tally, TrainerScore *score) {
    score->total = measure_precision(&tally->matches, &tally->options, score->class_count, tally->evaluator->classes);
    score->map50 = score->total.ap50;
    score->map50_95 = score->total.ap50_95;
}

static bool write_score(Tally *tally) {
    Evaluator *evaluator = tally->evaluator;
    Trainer *trainer = evaluator->trainer;
    TrainerScore *score = &trainer->score;
    if (tally->images == 0)
        return fail("none of the validation images could be read; `trainer check` lists their faults");
    *score = (TrainerScore){.detector = trainer->network->detector,
                            .images = tally->images,
                            .class_count = trainer->network->classes,
                            .classes = evaluator->classes,
                            .confusion = evaluator->confusion};
    score->loss = score->top1 = score->top_k = score->map50 = score->map50_95 = NAN;
    (score->detector ? score_detector : score_classifier)(tally, score);
    score->total.name = "all";
    for (int i = 0; i < score->class_count; i++)
        evaluator->classes[i].name = strings_at(&trainer->names, i);
    return true;
}

static bool pool_ranks(Tally *tally) {
    double sums[] = {(double)tally->images, tally->evaluator->inference.runner.interrupted};
    if (!ranks_sum(sums, COUNT_OF(sums)))
        return false;
    tally->images = (int64_t)sums[0];
    tally->evaluator->interrupted = sums[1] > 0;
    return !tally->evaluator->interrupted && ranks_gather(&tally->answers, &tally->answer_count, sizeof(Answer)) &&
           ranks_gather(&tally->matches.items, &tally->matches.count, sizeof(Match));
}

bool evaluator_run(Evaluator *evaluator) {
    Trainer *trainer = evaluator->trainer;
    const Options *options = &trainer->options;
    size_t classes = (size_t)trainer->network->classes;
    int first = rank_boundary(split_size(evaluator->split), false);
    int end = rank_boundary(split_size(evaluator->split), true), batch = evaluator->inference.runner.plan.batch;
    trainer->score.class_count = 0; // An interrupted run leaves the earlier figures, but not their tables.
    trainer->score.confusion = NULL;
    memset(evaluator->classes, 0, classes * sizeof *evaluator->classes);
    if (evaluator->confusion)
        memset(evaluator->confusion, 0, classes * classes * sizeof *evaluator->confusion);
    Tally tally = {evaluator, .options = {(float)options->iou_thresh, (float)options->thresh, options->points}};
    evaluator->interrupted = evaluator->inference.runner.interrupted = false;
    tally.answers = allocate((size_t)(end - first), sizeof *tally.answers);
    bool ok = tally.answers != NULL;
    for (tally.first = first; ok && tally.first < end; tally.first += batch) {
        ok = tally_batch(&tally, MIN(batch, end - tally.first));
        report_progress("validating", (size_t)(ok ? MIN(tally.first + batch, end) : end), (size_t)end);
    }
    ok = (ok || evaluator->inference.runner.interrupted) && pool_ranks(&tally) && write_score(&tally);
    free(tally.answers);
    free(tally.matches.items);
    return ok;
}

// The batch changes no score, so it is whatever keeps the team busy and fits.
static bool plan_alone(Evaluator *evaluator, Trainer *trainer, const Data *data) {
    Shape input = trainer->network->input;
    for (int batch = MIN(MAX((1 << 20) / (input.h * input.w), 1), 64);; batch /= 2) {
        if (evaluator_plan(evaluator, trainer, data, batch) && check_inference_memory(trainer, &evaluator->inference))
            return true;
        evaluator_free(evaluator);
        if (batch == 1)
            return false;
    }
}

TrainerStatus trainer_evaluate(Trainer *trainer, const TrainerScore **score) {
    Evaluator evaluator = {0};
    Data *data =
        begin_network_call(trainer) && load_inference_weights(trainer) ? open_data(trainer, false, true) : NULL;
    hear_all_ranks();
    bool ok =
        data && plan_alone(&evaluator, trainer, data) && evaluator_prepare(&evaluator) && evaluator_run(&evaluator);
    evaluator_free(&evaluator);
    data_close(data);
    *score = &trainer->score;
    return status_of(ok);
}
