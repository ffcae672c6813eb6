#include "eval/evaluate.h"

#include "base/memory.h"
#include "base/team.h"
#include "dist/ranks.h"
#include "eval/explain.h"
#include "eval/match_pool.h"
#include "eval/tiles.h"

#include <stdlib.h>

enum { CANDIDATES_PER_IMAGE = 4096, CANDIDATES_PER_TRUTH = 64 };

bool evaluator_plan(Evaluator *evaluator, Engine *engine, const Split *split, const ScoreOptions *options, int batch) {
    *evaluator = (Evaluator){.network = engine->network, .split = split, .options = *options};
    return inference_plan(&evaluator->inference, engine, options->input,
                          MIN(batch, options->input.tiling.count ? MOST_TILES_AT_ONCE : split_size(split)));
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
    results_free(&evaluator->results);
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

void add_scoring_needs(HostNeeds *needs, const Network *network, const Split *split, const InputShape *input) {
    size_t classes = (size_t)network->classes, copies = (size_t)ranks()->count;
    needs->bytes += 2 * sizeof(Mistakes) + classes * sizeof(TrainerClassScore);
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
    needs->bytes += tiles_bytes(input) + classes * (TRAINER_CURVE_POINTS + 2) * sizeof(float) +
                    copies * pool_bytes(split, network->classes);
}

// One run over the split.
typedef struct {
    Evaluator *evaluator;
    int first; // of the batch, in the split
    int group; // the first of the images that the team works on, in the batch
    MatchPool pool;
} Tally;

static ImageTruths truths_of(const Split *split, int image) {
    ImageTruths truths = {image, .regions = split_entry(split, image)->regions};
    truths.truths = split_truths(split, image, &truths.objects);
    return truths;
}

static bool find_boxes(void *context, int task, int worker) {
    (void)worker;
    const Tally *tally = context;
    const Evaluator *evaluator = tally->evaluator;
    const MapOptions *options = &evaluator->options.map;
    BoxAnswer *answer = &evaluator->boxes[task];
    int image = tally->group + task;
    if (evaluator->sizes[image].width == 0)
        return true;
    ImageTruths truths = truths_of(evaluator->split, tally->first + image);
    answer->detections.most = most_candidates(truths.objects);
    answer->matches.count = 0;
    return inference_detections(&evaluator->inference, image, evaluator->sizes[image], EVALUATION_THRESHOLD,
                                (float)options->nms, &answer->detections) &&
           matches_add_image(&answer->matches, &answer->detections, truths, options);
}

static void tally_image(Tally *tally, int image) {
    Evaluator *evaluator = tally->evaluator;
    Results *results = &evaluator->results;
    const AnswerTable *table = &evaluator->table;
    int place = tally->first + image;
    if (evaluator->network->detector) {
        const Matches *matches = &evaluator->boxes[image - tally->group].matches;
        pool_add(&tally->pool, matches->items, matches->count);
        if (table->stream)
            table_add_boxes(table, split_path(evaluator->split, place).text, matches, &evaluator->options.map);
    } else {
        Answer *answer = &results->answers[results->answer_count++];
        *answer = answer_from(place, inference_probabilities(&evaluator->inference, image), evaluator->network->classes,
                              split_truths(evaluator->split, place, &(int){0})->label);
        if (table->stream)
            table_add_answer(table, split_path(evaluator->split, place).text, answer);
    }
    results->images++;
}

static Outcome tally_tiles(Tally *tally) {
    Evaluator *evaluator = tally->evaluator;
    const MapOptions *options = &evaluator->options.map;
    BoxAnswer *answer = evaluator->boxes;
    ImageTruths truths = truths_of(evaluator->split, tally->first);
    Image image;
    if (!load_whole(evaluator->loader, tally->first, &image))
        return OUTCOME_FAILED;
    if (image.width == 0)
        return OUTCOME_DONE;
    answer->detections.most = most_candidates(truths.objects);
    answer->matches.count = 0;
    Outcome outcome =
        detect_in_tiles(&evaluator->inference, &image, EVALUATION_THRESHOLD, (float)options->nms, &answer->detections);
    if (outcome == OUTCOME_DONE && !matches_add_image(&answer->matches, &answer->detections, truths, options))
        return OUTCOME_FAILED;
    if (outcome == OUTCOME_DONE)
        tally_image(tally, 0);
    return outcome;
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
    Results *results = &tally->evaluator->results;
    double images = (double)results->images;
    if (!ranks_any(&interrupted) || !ranks_sum(&images, 1))
        return OUTCOME_FAILED;
    if (interrupted)
        return OUTCOME_INTERRUPTED;
    results->images = (int64_t)images;
    bool ok = tally->evaluator->network->detector
                  ? gather_matches(tally)
                  : ranks_gather(&results->answers, &results->answer_count, sizeof(Answer));
    return ok ? OUTCOME_DONE : OUTCOME_FAILED;
}

static bool finish_score(Tally *tally, TrainerScore *score) {
    Evaluator *evaluator = tally->evaluator;
    if (evaluator->network->detector)
        pool_finish(&tally->pool);
    evaluator->results.matches = tally->pool.matches;
    tally->pool.matches.items = NULL;
    if (!score_results(&evaluator->results, evaluator->network->detector, &evaluator->options, score))
        return false;
    evaluator->mistakes->count = 0;
    each_mistake(&evaluator->results, evaluator->options.map, score, mistakes_offer, evaluator->mistakes);
    return true;
}

Outcome evaluator_run(Evaluator *evaluator, TrainerScore *score) {
    bool shared = ranks()->count > 1 && !evaluator->alone, detector = evaluator->network->detector;
    bool is_tiled = evaluator->options.input.tiling.count > 0;
    int size = split_size(evaluator->split), batch = is_tiled ? 1 : evaluator->inference.runner.plan.batch;
    int first = shared ? rank_boundary(size, false) : 0, end = shared ? rank_boundary(size, true) : size;
    Tally tally = {.evaluator = evaluator};
    results_free(&evaluator->results);
    evaluator->results.answers = allocate(detector ? 0 : (size_t)(end - first), sizeof(Answer));
    Outcome outcome = evaluator->results.answers && (!detector || open_pool(&tally)) ? OUTCOME_DONE : OUTCOME_FAILED;
    for (tally.first = first; outcome == OUTCOME_DONE && tally.first < end; tally.first += batch) {
        outcome = is_tiled ? tally_tiles(&tally) : tally_batch(&tally, MIN(batch, end - tally.first));
        int done = outcome == OUTCOME_DONE ? MIN(tally.first + batch, end) : end;
        report_progress("validating", (size_t)done, (size_t)end);
    }
    if (outcome != OUTCOME_FAILED && shared)
        outcome = gather_ranks(&tally, outcome == OUTCOME_INTERRUPTED);
    if (outcome == OUTCOME_DONE && !finish_score(&tally, score))
        outcome = OUTCOME_FAILED;
    loader_rest(evaluator->loader);
    pool_free(&tally.pool);
    return outcome;
}

bool evaluator_explain(Evaluator *evaluator) {
    Inference *inference = &evaluator->inference;
    const Plan *plan = &inference->runner.plan;
    Mistakes *mistakes = evaluator->mistakes;
    size_t floats = (size_t)plan->height * plan->width * plan->channels;
    Outcome outcome = OUTCOME_DONE;
    for (int first = 0; outcome == OUTCOME_DONE && plan_tail(plan) && first < mistakes->count; first += plan->batch) {
        int count = MIN(plan->batch, mistakes->count - first);
        HeatMap *maps[MOST_MISTAKES];
        Batch batch;
        bool ok = runner_borrow_batch(&inference->runner, &batch);
        for (int i = 0; ok && i < count; i++) {
            Mistake *mistake = &mistakes->items[first + i];
            maps[i] = &mistake->heat;
            ok = load_inference(evaluator->loader, mistake->image, 1, batch.floats + i * floats, &evaluator->sizes[i]);
        }
        outcome = ok ? explain_batch(inference, evaluator->sizes, count, maps) : OUTCOME_FAILED;
    }
    loader_rest(evaluator->loader);
    return outcome != OUTCOME_FAILED;
}
