#include "eval/map.h"

#include "base/error.h"

#include <stdlib.h>

enum { STANDARD_THRESHOLDS = MATCH_THRESHOLDS - 1 };

static int by_confidence(const void *left, const void *right) {
    const Match *a = left, *b = right;
    if ((a->kind == MATCH_TRUTH) != (b->kind == MATCH_TRUTH))
        return a->kind - b->kind;
    if (a->confidence != b->confidence)
        return a->confidence > b->confidence ? -1 : 1;
    // So that IoUs are summed in one order, and a pool keeps the same records.
    return a->iou != b->iou ? (a->iou < b->iou) - (a->iou > b->iou) : a->image - b->image;
}

static int by_class(const void *left, const void *right) {
    const Match *a = left, *b = right;
    return a->label != b->label ? a->label - b->label : by_confidence(left, right);
}

void matches_sort(Matches *matches) {
    if (matches->count > 0)
        qsort(matches->items, matches->count, sizeof *matches->items, by_class);
}

// How records are counted: at one IoU threshold, and perhaps without one group of the images.
typedef struct {
    const MapOptions *options;
    int bit, groups, left_out;
} View;

static bool is_in(const Match *match, View view) {
    return !view.groups || match->image % view.groups != view.left_out;
}

static bool is_right(const Match *match, View view) {
    return match->right >> view.bit & 1 && is_in(match, view);
}

// Pooled detections have no image, so each group has an equal share of them.
static int64_t detections_in(const Match *match, View view) {
    if (match->kind == MATCH_POOLED)
        return match->count - (view.groups ? match->count / view.groups : 0);
    return match->kind == MATCH_DETECTION && !(match->ignored >> view.bit & 1) && is_in(match, view);
}

static double ratio(double part, int64_t whole) {
    return whole > 0 ? part / (double)whole : 0;
}

// How much of the recall axis lies at or below a recall of found / truths: a length, or a share of the points.
static double recall_covered(int64_t found, int64_t truths, const MapOptions *options) {
    int points = options->points;
    if (points == 0 || found == 0)
        return ratio((double)found, truths);
    int64_t last = found * (points - 1) / truths;
    // The points of pycocotools are products, and some round to just above the recall that they stand for.
    last -=
        !options->as_darknet && found < truths && (double)last * (1.0 / (points - 1)) > ratio((double)found, truths);
    return (double)(last + 1) / points;
}

// The records of one class.
typedef struct {
    const Match *items;
    int64_t count;
} Records;

static Records next_class(const Matches *matches, Records before, int label) {
    Records own = {before.items ? before.items + before.count : matches->items, 0};
    while (own.items && own.items + own.count < matches->items + matches->count && own.items[own.count].label == label)
        own.count++;
    return own;
}

// Walks from the least confident detection up, so that the envelope is the best precision seen so far. Equally
// confident detections make one point of the curve, since no threshold could part them.
static double average_precision(Records records, View view, float *curve) {
    const Match *ranked = records.items;
    int64_t truths = 0, found = 0, detections = 0;
    for (int64_t i = 0; i < records.count; i++) {
        truths += ranked[i].kind == MATCH_TRUTH && is_in(&ranked[i], view);
        found += is_right(&ranked[i], view);
        detections += detections_in(&ranked[i], view);
    }
    if (truths == 0)
        return view.options->as_darknet ? 0 : NAN;
    double envelope = 0, area = 0;
    for (int64_t i = records.count - 1; found > 0; detections -= detections_in(&ranked[i--], view)) {
        if (i == records.count - 1 || ranked[i].confidence != ranked[i + 1].confidence)
            envelope = fmax(envelope, ratio((double)found, detections));
        if (!is_right(&ranked[i], view))
            continue;
        for (int64_t point = found * (TRAINER_CURVE_POINTS - 1) / truths; curve && point >= 0; point--)
            curve[point] = (float)envelope;
        area +=
            envelope * (recall_covered(found, truths, view.options) - recall_covered(found - 1, truths, view.options));
        found--;
    }
    return area;
}

static double mean_precision(const Matches *matches, int classes, View view) {
    Records records = {0};
    double sum = 0;
    int present = 0;
    for (int label = 0; label < classes; label++) {
        double precision = average_precision(records = next_class(matches, records, label), view, NULL);
        sum += isnan(precision) ? 0 : precision;
        present += !isnan(precision);
    }
    return ratio(sum, present);
}

static void set_ratios(TrainerClassScore *result, double iou_sum) {
    int64_t positives = result->true_positives + result->false_positives;
    result->precision = ratio((double)result->true_positives, positives);
    result->recall = ratio((double)result->true_positives, result->truths);
    result->mean_iou = ratio(iou_sum, positives);
}

static TrainerClassScore measure_class(Records records, const MapOptions *options, float *curve) {
    TrainerClassScore result = {0};
    View view = {.options = options};
    double iou_sum = 0;
    for (int64_t i = 0; i < records.count; i++) {
        const Match *match = &records.items[i];
        result.truths += match->kind == MATCH_TRUTH;
        result.detections += detections_in(match, view);
        if (match->confidence <= threshold_of(options, match->label))
            continue;
        result.true_positives += is_right(match, view);
        result.false_positives += detections_in(match, view) - is_right(match, view);
        iou_sum += is_right(match, view) ? match->iou : 0;
    }
    set_ratios(&result, iou_sum);
    result.ap = average_precision(records, view, NULL);
    for (view.bit = 1; view.bit <= STANDARD_THRESHOLDS; view.bit++) {
        double precision = average_precision(records, view, view.bit == 1 ? curve : NULL);
        result.ap50 = view.bit == 1 ? precision : result.ap50;
        result.ap50_95 += precision / STANDARD_THRESHOLDS;
    }
    return result;
}

TrainerClassScore measure_map(Matches *matches, const MapOptions *options, int classes, TrainerClassScore *per_class,
                              float *curves) {
    matches_sort(matches);
    TrainerClassScore all = {0};
    Records records = {0};
    double iou_sum = 0;
    int present = 0;
    for (int label = 0; label < classes; label++) {
        records = next_class(matches, records, label);
        per_class[label] =
            measure_class(records, options, curves ? curves + (size_t)label * TRAINER_CURVE_POINTS : NULL);
        present += !isnan(per_class[label].ap);
    }
    for (const TrainerClassScore *one = per_class; one < per_class + classes; one++) {
        if (!isnan(one->ap)) {
            all.ap += one->ap;
            all.ap50 += one->ap50;
            all.ap50_95 += one->ap50_95;
        }
        all.truths += one->truths;
        all.detections += one->detections;
        all.true_positives += one->true_positives;
        all.false_positives += one->false_positives;
        iou_sum += one->mean_iou * (double)(one->true_positives + one->false_positives);
    }
    all.ap /= MAX(present, 1), all.ap50 /= MAX(present, 1), all.ap50_95 /= MAX(present, 1);
    set_ratios(&all, iou_sum);
    return all;
}

Jackknife jackknife_map(const Matches *matches, const MapOptions *options, int classes, int images) {
    Jackknife scores = {mean_precision(matches, classes, (View){options, 1, 0, 0}),
                        .groups = MIN(images, MOST_IMAGE_GROUPS)};
    for (size_t i = 0; i < matches->count; i++)
        scores.truths += matches->items[i].kind == MATCH_TRUTH;
    for (int group = 0; group < scores.groups; group++)
        scores.without[group] = mean_precision(matches, classes, (View){options, 1, scores.groups, group});
    return scores;
}

// The threshold lies midway between two detections, where new images are least likely to cross it.
// With `counts`, finding a tenth too many or too few boxes costs a hundredth of the F1, whose peak is often flat.
static double find_best_f1(Records records, bool counts, double *threshold) {
    int64_t truths = 0, found = 0, detections = 0;
    double best = 0;
    for (int64_t i = 0; i < records.count; i++) {
        const Match *match = &records.items[i];
        truths += match->kind == MATCH_TRUTH;
        found += match->right & 1;
        detections += detections_in(match, (View){0});
        float next = i + 1 < records.count ? match[1].confidence : EVALUATION_THRESHOLD;
        double f1 = ratio(2.0 * (double)found, truths + detections);
        f1 *= counts ? 1 - 0.2 * ratio((double)llabs(detections - truths), truths + detections) : 1;
        if (f1 > best && next < match->confidence) {
            best = f1;
            *threshold = fminf((match->confidence + next) / 2, nextafterf(match->confidence, 0));
        }
    }
    return best;
}

double best_f1(Matches *matches, int classes, double *threshold, float *of_classes) {
    if (matches->count > 0)
        qsort(matches->items, matches->count, sizeof *matches->items, by_confidence);
    *threshold = NAN;
    double best = find_best_f1((Records){matches->items, (int64_t)matches->count}, false, threshold);
    Records records = {0};
    matches_sort(matches);
    for (int label = 0; label < classes; label++) {
        double own = isnan(*threshold) ? PREDICTION_THRESHOLD : *threshold;
        find_best_f1(records = next_class(matches, records, label), true, &own);
        of_classes[label] = (float)own;
    }
    return best;
}
