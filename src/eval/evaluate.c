#include "eval/evaluate.h"

#include "base/memory.h"
#include "base/team.h"
#include "dist/ranks.h"

#include <float.h>
#include <stdlib.h>

enum { MOST_CONFUSION_CLASSES = 256 };

bool evaluator_plan(Evaluator *evaluator, Engine *engine, const Split *split, const ScoreOptions *options, int batch) {
    *evaluator = (Evaluator){.network = engine->network, .split = split, .options = *options};
    return inference_plan(&evaluator->inference, engine, options->input, MIN(batch, split_size(split)));
}

bool evaluator_prepare(Evaluator *evaluator) {
    size_t batch = (size_t)evaluator->inference.runner.plan.batch;
    evaluator->loader = loader_open(evaluator->split, &(LoaderOptions){.input = evaluator->options.input});
    evaluator->sizes = allocate(batch, sizeof *evaluator->sizes);
    evaluator->detections = allocate(batch, sizeof *evaluator->detections);
    evaluator->matches = allocate(batch, sizeof *evaluator->matches);
    if (!evaluator->loader || !evaluator->sizes || !evaluator->detections || !evaluator->matches)
        return false;
    return inference_prepare(&evaluator->inference) &&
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
    int first; // of the batch, in the split
    int64_t images;
    Matches matches;
    Answer *answers;
    size_t answer_count;
} Tally;

static Answer answer_for(const Tally *tally, int image) {
    const Evaluator *evaluator = tally->evaluator;
    const float *probabilities = inference_probabilities(&evaluator->inference, image);
    int classes = evaluator->network->classes, truth_count, predicted = 0, rank = 0;
    int label = split_truths(evaluator->split, tally->first + image, &truth_count)->label;
    for (int i = 0; i < classes; i++) {
        predicted = probabilities[i] > probabilities[predicted] ? i : predicted;
        rank += i < label ? !(probabilities[i] < probabilities[label]) : probabilities[i] > probabilities[label];
    }
    return (Answer){label, predicted, rank, probabilities[label]};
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
            matches_add_image(&evaluator->matches[image], detections, truths, truth_count, &evaluator->options.map));
}

static Outcome tally_batch(Tally *tally, int count) {
    Evaluator *evaluator = tally->evaluator;
    bool detector = evaluator->network->detector;
    Batch batch;
    if (!runner_borrow_batch(&evaluator->inference.runner, &batch))
        return OUTCOME_FAILED;
    if (!load_inference(evaluator->loader, tally->first, count, batch.floats, evaluator->sizes))
        return OUTCOME_FAILED;
    Outcome outcome = inference_run(&evaluator->inference);
    if (outcome != OUTCOME_DONE)
        return outcome;
    if (detector && !team_try("match", count, match_image, tally))
        return OUTCOME_FAILED;
    for (int image = 0; image < count; image++) {
        if (evaluator->sizes[image].width == 0)
            continue;
        tally->images++;
        if (!detector)
            tally->answers[tally->answer_count++] = answer_for(tally, image);
        else if (!matches_append(&tally->matches, evaluator->matches[image].items, evaluator->matches[image].count))
            return OUTCOME_FAILED;
    }
    return OUTCOME_DONE;
}

static void finish_class(TrainerClassScore *score) {
    score->false_positives = score->detections - score->true_positives;
    score->precision = score->detections ? (double)score->true_positives / (double)score->detections : NAN;
    score->recall = score->truths ? (double)score->true_positives / (double)score->truths : NAN;
    score->ap = score->ap50 = score->ap50_95 = score->mean_iou = NAN;
}

static void score_classifier(const Tally *tally, TrainerScore *score, TrainerClassScore *classes, int64_t *confusion) {
    double in_top = 0, loss = 0;
    score->k = MIN(tally->evaluator->options.top, score->class_count);
    score->total = (TrainerClassScore){.truths = tally->images, .detections = tally->images};
    for (const Answer *answer = tally->answers; answer < tally->answers + tally->answer_count; answer++) {
        in_top += answer->rank < score->k;
        loss -= log((double)fmaxf(answer->probability, FLT_MIN));
        classes[answer->label].truths++;
        classes[answer->predicted].detections++;
        classes[answer->label].true_positives += answer->predicted == answer->label;
        score->total.true_positives += answer->predicted == answer->label;
        if (confusion)
            confusion[answer->label * score->class_count + answer->predicted]++;
    }
    for (int i = 0; i < score->class_count; i++)
        finish_class(&classes[i]);
    finish_class(&score->total);
    score->top1 = score->total.recall;
    score->top_k = in_top / (double)tally->images;
    score->loss = loss / (double)tally->images;
}

void score_free(TrainerScore *score) {
    free((void *)score->classes);
    free((void *)score->confusion);
    score->classes = NULL;
    score->confusion = NULL;
    score->class_count = 0;
}

static bool write_score(Tally *tally, TrainerScore *score) {
    const Evaluator *evaluator = tally->evaluator;
    const Network *network = evaluator->network;
    if (tally->images == 0)
        return fail("none of the validation images could be read; `trainer check` lists their problems");
    score_free(score);
    size_t count = (size_t)network->classes;
    bool has_confusion = !network->detector && count <= MOST_CONFUSION_CLASSES;
    TrainerClassScore *classes = allocate(count, sizeof *classes);
    int64_t *confusion = has_confusion ? allocate(count * count, sizeof *confusion) : NULL;
    *score = (TrainerScore){.detector = network->detector, .images = tally->images, .class_count = network->classes};
    score->classes = classes;
    score->confusion = confusion;
    if (!classes || (has_confusion && !confusion))
        return false;
    score->loss = score->top1 = score->top_k = score->map50 = score->map50_95 = NAN;
    if (network->detector) {
        score->total = measure_map(&tally->matches, &evaluator->options.map, network->classes, classes);
        score->map50 = score->total.ap50;
        score->map50_95 = score->total.ap50_95;
    } else {
        score_classifier(tally, score, classes, confusion);
    }
    score->total.name = "all";
    for (int i = 0; i < network->classes; i++)
        classes[i].name = strings_at(evaluator->options.names, i);
    return true;
}

static Outcome pool_ranks(Tally *tally, bool interrupted) {
    double images = (double)tally->images;
    if (!ranks_any(&interrupted) || !ranks_sum(&images, 1))
        return OUTCOME_FAILED;
    if (interrupted)
        return OUTCOME_INTERRUPTED;
    tally->images = (int64_t)images;
    if (!ranks_gather(&tally->answers, &tally->answer_count, sizeof(Answer)))
        return OUTCOME_FAILED;
    return ranks_gather(&tally->matches.items, &tally->matches.count, sizeof(Match)) ? OUTCOME_DONE : OUTCOME_FAILED;
}

Outcome evaluator_run(Evaluator *evaluator, TrainerScore *score) {
    int first = rank_boundary(split_size(evaluator->split), false);
    int end = rank_boundary(split_size(evaluator->split), true), batch = evaluator->inference.runner.plan.batch;
    Tally tally = {evaluator, .answers = allocate((size_t)(end - first), sizeof(Answer))};
    Outcome outcome = tally.answers ? OUTCOME_DONE : OUTCOME_FAILED;
    for (tally.first = first; outcome == OUTCOME_DONE && tally.first < end; tally.first += batch) {
        outcome = tally_batch(&tally, MIN(batch, end - tally.first));
        int done = outcome == OUTCOME_DONE ? MIN(tally.first + batch, end) : end;
        report_progress("validating", (size_t)done, (size_t)end);
    }
    if (outcome != OUTCOME_FAILED)
        outcome = pool_ranks(&tally, outcome == OUTCOME_INTERRUPTED);
    if (outcome == OUTCOME_DONE && !write_score(&tally, score))
        outcome = OUTCOME_FAILED;
    free(tally.answers);
    free(tally.matches.items);
    return outcome;
}
