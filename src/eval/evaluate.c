#include "eval/evaluate.h"

#include "base/memory.h"
#include "base/team.h"
#include "dist/ranks.h"
#include "eval/match_pool.h"

#include <float.h>
#include <stdlib.h>

enum { MOST_CONFUSION_CLASSES = 256, CANDIDATES_PER_IMAGE = 4096, CANDIDATES_PER_TRUTH = 64 };

bool evaluator_plan(Evaluator *evaluator, Engine *engine, const Split *split, const ScoreOptions *options, int batch) {
    *evaluator = (Evaluator){.network = engine->network, .split = split, .options = *options};
    return inference_plan(&evaluator->inference, engine, options->input, MIN(batch, split_size(split)));
}

bool evaluator_prepare(Evaluator *evaluator) {
    int batch = evaluator->inference.runner.plan.batch;
    evaluator->loader = loader_open(evaluator->split, &(LoaderOptions){.input = evaluator->options.input});
    evaluator->sizes = allocate((size_t)batch, sizeof *evaluator->sizes);
    evaluator->mistakes = allocate(1, sizeof *evaluator->mistakes);
    evaluator->boxes = allocate((size_t)team_size(), sizeof *evaluator->boxes);
    if (!evaluator->loader || !evaluator->sizes || !evaluator->mistakes || !evaluator->boxes)
        return false;
    evaluator->box_count = team_size();
    return inference_prepare(&evaluator->inference) &&
           ranks_match((uint64_t)split_size(evaluator->split), "validation images");
}

void evaluator_free(Evaluator *evaluator) {
    for (int i = 0; i < evaluator->box_count; i++) {
        free(evaluator->boxes[i].detections.items);
        free(evaluator->boxes[i].matches.items);
    }
    free(evaluator->boxes);
    free(evaluator->mistakes);
    free(evaluator->sizes);
    loader_close(evaluator->loader);
    inference_free(&evaluator->inference);
    *evaluator = (Evaluator){0};
}

// A trained detector has far fewer. A young one makes a candidate of every class in every slot.
static size_t most_candidates(int truth_count) {
    return CANDIDATES_PER_IMAGE + CANDIDATES_PER_TRUTH * (size_t)truth_count;
}

void add_scoring_needs(HostNeeds *needs, const Network *network, const Split *split) {
    size_t classes = (size_t)network->classes, copies = (size_t)ranks()->count;
    needs->bytes += (2 + copies) * sizeof(Mistakes) + classes * sizeof(TrainerClassScore);
    if (!network->detector) {
        needs->bytes += classes <= MOST_CONFUSION_CLASSES ? classes * classes * sizeof(int64_t) : 0;
        needs->bytes += MIN(copies, 2) * (size_t)split->size * sizeof(Answer);
        return;
    }
    int most_truths = 0;
    for (int i = 0, count; i < split->size; i++, most_truths = MAX(most_truths, count))
        split_truths(split, i, &count);
    size_t candidates = most_candidates(most_truths);
    needs->thread_bytes += detections_bytes(candidates) + 2 * (candidates + (size_t)most_truths) * sizeof(Match);
    needs->bytes += classes * TRAINER_CURVE_POINTS * sizeof(float) + copies * pool_bytes(split, network->classes);
}

// One run over the split.
typedef struct {
    Evaluator *evaluator;
    int first; // of the batch, in the split
    int group; // the first of the images that the team works on, in the batch
    int64_t images;
    MatchPool pool;
    Answer *answers;
    size_t answer_count;
} Tally;

static bool find_boxes(void *context, int task, int worker) {
    (void)worker;
    const Tally *tally = context;
    const Evaluator *evaluator = tally->evaluator;
    const MapOptions *options = &evaluator->options.map;
    BoxAnswer *answer = &evaluator->boxes[task];
    int image = tally->group + task;
    if (evaluator->sizes[image].width == 0)
        return true;
    answer->truths = split_truths(evaluator->split, tally->first + image, &answer->truth_count);
    answer->detections.most = most_candidates(answer->truth_count);
    answer->matches.count = 0;
    return inference_detections(&evaluator->inference, image, evaluator->sizes[image], EVALUATION_THRESHOLD,
                                (float)options->nms, &answer->detections) &&
           matches_add_image(&answer->matches, &answer->detections, answer->truths, answer->truth_count, options);
}

static void tally_image(Tally *tally, int image) {
    const Evaluator *evaluator = tally->evaluator;
    const AnswerTable *table = &evaluator->table;
    Mistake mistake = {.image = tally->first + image};
    if (evaluator->network->detector) {
        const BoxAnswer *answer = &evaluator->boxes[image - tally->group];
        pool_add(&tally->pool, answer->matches.items, answer->matches.count);
        box_mistake(answer, &evaluator->options.map, &mistake);
        if (table->stream)
            table_add_boxes(table, split_path(evaluator->split, mistake.image).text, answer, &evaluator->options.map);
    } else {
        Answer *answer = &tally->answers[tally->answer_count++];
        *answer = answer_from(inference_probabilities(&evaluator->inference, image), evaluator->network->classes,
                              split_truths(evaluator->split, mistake.image, &(int){0})->label);
        answer_mistake(answer, &mistake);
        if (table->stream)
            table_add_answer(table, split_path(evaluator->split, mistake.image).text, answer);
    }
    mistakes_offer(evaluator->mistakes, &mistake);
    tally->images++;
}

static Outcome tally_batch(Tally *tally, int count) {
    Evaluator *evaluator = tally->evaluator;
    Batch batch;
    if (!runner_borrow_batch(&evaluator->inference.runner, &batch))
        return OUTCOME_FAILED;
    if (!load_inference(evaluator->loader, tally->first, count, batch.floats, evaluator->sizes))
        return OUTCOME_FAILED;
    Outcome outcome = inference_run(&evaluator->inference);
    for (tally->group = 0; outcome == OUTCOME_DONE && tally->group < count; tally->group += evaluator->box_count) {
        int size = MIN(evaluator->box_count, count - tally->group);
        if (evaluator->network->detector && !team_try("match", size, find_boxes, tally))
            return OUTCOME_FAILED;
        for (int image = tally->group; image < tally->group + size; image++)
            if (evaluator->sizes[image].width > 0)
                tally_image(tally, image);
    }
    return outcome;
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
    free((void *)score->curves);
    score->curves = NULL;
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
    float *curves = network->detector ? allocate(count * TRAINER_CURVE_POINTS, sizeof *curves) : NULL;
    score->curves = curves;
    if (!classes || (has_confusion && !confusion) || (network->detector && !curves))
        return false;
    score->loss = score->top1 = score->top_k = score->map50 = score->map50_95 = score->best_thresh = score->best_f1 =
        NAN;
    if (network->detector) {
        pool_finish(&tally->pool);
        score->total = measure_map(&tally->pool.matches, &evaluator->options.map, network->classes, classes, curves);
        score->best_f1 = best_f1(&tally->pool.matches, &score->best_thresh);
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

static bool gather_mistakes(Mistakes *mistakes) {
    size_t count = 1;
    Mistakes *all = allocate(count, sizeof *all);
    if (all)
        *all = *mistakes;
    bool ok = all && ranks_gather(&all, &count, sizeof *all);
    mistakes->count = 0;
    for (size_t rank = 0; ok && rank < count; rank++)
        for (int i = 0; i < all[rank].count; i++)
            mistakes_offer(mistakes, &all[rank].items[i]);
    free(all);
    return ok;
}

static bool open_pool(Tally *tally) {
    const Evaluator *evaluator = tally->evaluator;
    return pool_open(&tally->pool, evaluator->split, evaluator->network->classes, &evaluator->options.map);
}

static bool gather_matches(Tally *tally) {
    pool_finish(&tally->pool);
    Matches all = tally->pool.matches;
    tally->pool.matches.items = NULL;
    pool_free(&tally->pool);
    bool ok = ranks_gather(&all.items, &all.count, sizeof(Match)) && open_pool(tally);
    if (ok)
        pool_add(&tally->pool, all.items, all.count);
    free(all.items);
    return ok;
}

static Outcome gather_ranks(Tally *tally, bool interrupted) {
    double images = (double)tally->images;
    if (!ranks_any(&interrupted) || !ranks_sum(&images, 1))
        return OUTCOME_FAILED;
    if (interrupted)
        return OUTCOME_INTERRUPTED;
    tally->images = (int64_t)images;
    bool ok = tally->evaluator->network->detector ? gather_matches(tally)
                                                  : ranks_gather(&tally->answers, &tally->answer_count, sizeof(Answer));
    return ok && gather_mistakes(tally->evaluator->mistakes) ? OUTCOME_DONE : OUTCOME_FAILED;
}

Outcome evaluator_run(Evaluator *evaluator, TrainerScore *score) {
    bool shared = ranks()->count > 1 && !evaluator->alone, detector = evaluator->network->detector;
    int size = split_size(evaluator->split), batch = evaluator->inference.runner.plan.batch;
    int first = shared ? rank_boundary(size, false) : 0, end = shared ? rank_boundary(size, true) : size;
    Tally tally = {evaluator, .answers = allocate(detector ? 0 : (size_t)(end - first), sizeof(Answer))};
    Outcome outcome = tally.answers && (!detector || open_pool(&tally)) ? OUTCOME_DONE : OUTCOME_FAILED;
    evaluator->mistakes->count = 0;
    for (tally.first = first; outcome == OUTCOME_DONE && tally.first < end; tally.first += batch) {
        outcome = tally_batch(&tally, MIN(batch, end - tally.first));
        int done = outcome == OUTCOME_DONE ? MIN(tally.first + batch, end) : end;
        report_progress("validating", (size_t)done, (size_t)end);
    }
    if (outcome != OUTCOME_FAILED && shared)
        outcome = gather_ranks(&tally, outcome == OUTCOME_INTERRUPTED);
    if (outcome == OUTCOME_DONE && !write_score(&tally, score))
        outcome = OUTCOME_FAILED;
    loader_rest(evaluator->loader);
    free(tally.answers);
    pool_free(&tally.pool);
    return outcome;
}
