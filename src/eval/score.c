#include "eval/score.h"

#include "base/memory.h"

#include <float.h>
#include <stdlib.h>

static void finish_class(TrainerClassScore *score) {
    score->false_positives = score->detections - score->true_positives;
    score->precision = score->detections ? (double)score->true_positives / (double)score->detections : NAN;
    score->recall = score->truths ? (double)score->true_positives / (double)score->truths : NAN;
    score->ap = score->ap50 = score->ap50_95 = score->mean_iou = NAN;
}

static void average_classes(TrainerScore *score) {
    double recalls = 0, f1s = 0, present = 0;
    for (const TrainerClassScore *one = score->classes; one < score->classes + score->class_count; one++)
        if (one->truths > 0) {
            recalls += one->recall;
            f1s += 2.0 * (double)one->true_positives / (double)(one->truths + one->detections);
            present++;
        }
    score->balanced_accuracy = recalls / present;
    score->macro_f1 = f1s / present;
}

// The confidence that costs the least, if one wrong answer that is trusted costs as much as ten looks at an image.
// Where the images do not tell, it stays near 0.9.
static float sure_threshold(const Results *results) {
    static const float choices[] = {0.5f, 0.6f, 0.7f, 0.8f, 0.9f, 0.95f, 0.98f, 0.99f, 0.999f};
    enum { USUAL = 4, LOOKS_PER_MISTAKE = 10 };
    double least = INFINITY;
    float best = 0;
    for (int i = 0; i < COUNT_OF(choices); i++) {
        double cost = 0.5 * abs(i - USUAL);
        for (const Answer *answer = results->answers; answer < results->answers + results->answer_count; answer++)
            cost += answer->confidence > choices[i] ? LOOKS_PER_MISTAKE * (answer->predicted != answer->label) : 1;
        if (cost < least)
            least = cost, best = choices[i];
    }
    return best;
}

static bool score_classifier(const Results *results, int top, TrainerScore *score, TrainerClassScore *classes) {
    size_t count = (size_t)score->class_count;
    int64_t *confusion = count <= MOST_CONFUSION_CLASSES ? allocate(count * count, sizeof *confusion) : NULL;
    double in_top = 0, loss = 0, images = (double)results->images;
    score->confusion = confusion;
    score->k = MIN(top, score->class_count);
    score->total = (TrainerClassScore){.truths = results->images, .detections = results->images};
    for (const Answer *answer = results->answers; answer < results->answers + results->answer_count; answer++) {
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
    average_classes(score);
    score->top1 = score->total.recall;
    score->top_k = in_top / images;
    score->loss = loss / images;
    share_interval(score->top1, images, score->interval);
    float *thresholds = allocate(count, sizeof *thresholds), sure = sure_threshold(results);
    for (size_t i = 0; thresholds && i < count; i++)
        thresholds[i] = sure;
    score->thresholds = thresholds;
    return thresholds && (confusion || count > MOST_CONFUSION_CLASSES);
}

static bool score_detector(Results *results, const ScoreOptions *options, TrainerScore *score,
                           TrainerClassScore *classes) {
    int count = score->class_count;
    float *curves = allocate((size_t)count * TRAINER_CURVE_POINTS, sizeof *curves);
    float *used = allocate((size_t)count, sizeof *used), *best = allocate((size_t)count, sizeof *best);
    score->curves = curves;
    score->thresholds = used;
    score->best_thresholds = best;
    if (!curves || !used || !best)
        return false;
    MapOptions map = options->map;
    score->best_f1 = best_f1(&results->matches, count, &score->best_thresh, best);
    for (int i = 0; i < count; i++)
        used[i] = options->chooses_thresholds ? best[i] : threshold_of(&map, i);
    map.thresholds = used;
    score->total = measure_map(&results->matches, &map, count, classes, curves);
    score->map50 = score->total.ap50;
    score->map50_95 = score->total.ap50_95;
    results->jackknife = jackknife_map(&results->matches, &map, count, (int)results->images);
    results->jackknife.whole = score->map50;
    jackknife_interval(&results->jackknife, score->interval);
    return true;
}

bool score_results(Results *results, bool detector, const ScoreOptions *options, TrainerScore *score) {
    if (results->images == 0)
        return fail("none of the validation images could be read; `trainer check` lists their problems");
    int count = options->names->count;
    TrainerClassScore *classes = allocate((size_t)count, sizeof *classes);
    score_free(score);
    *score = (TrainerScore){.detector = detector,
                            .images = results->images,
                            .class_count = count,
                            .classes = classes,
                            .trained_on = options->trained_on};
    score->loss = score->top1 = score->top_k = score->balanced_accuracy = score->macro_f1 = NAN;
    score->map50 = score->map50_95 = score->best_thresh = score->best_f1 = NAN;
    if (!classes || !(detector ? score_detector(results, options, score, classes)
                               : score_classifier(results, options->top, score, classes)))
        return false;
    score->total.name = "all";
    for (int i = 0; i < count; i++)
        classes[i].name = strings_at(options->names, i);
    return true;
}

static int by_image(const void *left, const void *right) {
    const Match *a = left, *b = right;
    return a->image != b->image             ? a->image - b->image
           : a->confidence != b->confidence ? (a->confidence < b->confidence) - (a->confidence > b->confidence)
                                            : (a->box.x > b->box.x) - (a->box.x < b->box.x);
}

void each_mistake(Results *results, MapOptions options, const TrainerScore *score, MistakeHandler *handle,
                  void *context) {
    Matches *matches = &results->matches;
    Mistake mistake;
    for (size_t i = 0; i < results->answer_count; i++) {
        answer_mistake(&results->answers[i], &mistake);
        if (mistake.severity > 0)
            handle(context, &mistake);
    }
    options.thresholds = score->thresholds;
    if (matches->count > 0)
        qsort(matches->items, matches->count, sizeof *matches->items, by_image);
    for (size_t start = 0, end = 0; start < matches->count; start = end) {
        while (end < matches->count && matches->items[end].image == matches->items[start].image)
            end++;
        box_mistake(matches->items + start, end - start, &options, &mistake);
        if (mistake.image >= 0 && mistake.severity > 0)
            handle(context, &mistake);
    }
}

void paired_interval(const Results *first, const Results *second, double interval[2]) {
    int64_t only[2] = {0, 0};
    for (size_t i = 0; i < MIN(first->answer_count, second->answer_count); i++) {
        bool is_first = first->answers[i].predicted == first->answers[i].label;
        bool is_second = second->answers[i].predicted == second->answers[i].label;
        only[is_second] += is_first != is_second;
    }
    if (first->answer_count > 0)
        paired_share_interval(only[0], only[1], first->images, interval);
    else
        paired_jackknife_interval(&first->jackknife, &second->jackknife, interval);
}

void results_free(Results *results) {
    free(results->answers);
    free(results->matches.items);
    *results = (Results){0};
}

void score_free(TrainerScore *score) {
    const void *tables[] = {score->classes, score->confusion, score->curves, score->thresholds, score->best_thresholds};
    for (int i = 0; i < COUNT_OF(tables); i++)
        free((void *)tables[i]);
    score->curves = score->thresholds = score->best_thresholds = NULL;
    score->classes = NULL;
    score->confusion = NULL;
    score->class_count = 0;
}
