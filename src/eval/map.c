#include "eval/map.h"

#include "base/error.h"
#include "base/memory.h"

#include <stdlib.h>

enum { STANDARD_THRESHOLDS = MATCH_THRESHOLDS - 1 };

// The bits of Match.right whose thresholds `iou` is above.
static unsigned thresholds_passed(float iou, const MapOptions *options) {
    unsigned bits = iou > (float)options->iou_threshold;
    for (int i = 0; i < STANDARD_THRESHOLDS; i++)
        bits |= (unsigned)(iou > (float)(50 + 5 * i) / 100) << (i + 1);
    return bits;
}

// `claimed` holds, for each truth, the thresholds at which a more confident detection has taken it.
static Match match_detection(const Detection *detection, const Truth *truths, int truth_count, unsigned *claimed,
                             const MapOptions *options) {
    Match match = {detection->label, detection->confidence, .kind = MATCH_DETECTION, .truth = -1};
    for (int i = 0; i < truth_count; i++) {
        float iou = truths[i].label == detection->label ? box_iou(detection->box, truths[i].box) : 0;
        if (iou > match.iou) {
            match.iou = iou;
            match.truth = i;
        }
    }
    if (match.truth >= 0) {
        match.right = (uint16_t)(thresholds_passed(match.iou, options) & ~claimed[match.truth]);
        claimed[match.truth] |= match.right;
    }
    return match;
}

bool matches_add_image(Matches *matches, const Detections *detections, const Truth *truths, int truth_count,
                       const MapOptions *options) {
    if (!RESERVE(matches->items, matches->capacity, matches->count + detections->count + (size_t)truth_count))
        return false;
    unsigned *claimed = allocate((size_t)truth_count, sizeof *claimed);
    if (!claimed)
        return false;
    for (int i = 0; i < truth_count; i++)
        matches->items[matches->count++] = (Match){.label = truths[i].label, .kind = MATCH_TRUTH};
    size_t first_truth = matches->count - (size_t)truth_count;
    for (size_t i = 0; i < detections->count; i++) {
        Match match = match_detection(&detections->items[i], truths, truth_count, claimed, options);
        matches->items[matches->count++] = match;
        if (match.right & 1)
            matches->items[first_truth + (size_t)match.truth].confidence = match.confidence;
    }
    free(claimed);
    return true;
}

static int by_confidence(const void *left, const void *right) {
    const Match *a = left, *b = right;
    if ((a->kind == MATCH_TRUTH) != (b->kind == MATCH_TRUTH))
        return a->kind - b->kind;
    if (a->confidence != b->confidence)
        return a->confidence > b->confidence ? -1 : 1;
    return (a->iou < b->iou) - (a->iou > b->iou); // so that IoUs are summed in one order
}

static int by_class(const void *left, const void *right) {
    const Match *a = left, *b = right;
    return a->label != b->label ? a->label - b->label : by_confidence(left, right);
}

void matches_sort(Matches *matches) {
    if (matches->count > 0)
        qsort(matches->items, matches->count, sizeof *matches->items, by_class);
}

static int64_t detections_in(const Match *match) {
    return match->kind == MATCH_POOLED ? match->count : match->kind == MATCH_DETECTION;
}

static double ratio(double part, int64_t whole) {
    return whole > 0 ? part / (double)whole : 0;
}

// How much of the recall axis lies at or below a recall of found / truths: a length, or a share of the points.
static double recall_covered(int64_t found, int64_t truths, int points) {
    if (points == 0 || truths == 0)
        return ratio((double)found, truths);
    int64_t reached = found * (points - 1) / truths + 1;
    return found > 0 ? (double)reached / points : 0;
}

// Walks from the least confident detection up, so that the envelope is the best precision seen so far. Equally
// confident detections make one point of the curve, since no threshold could part them.
static double average_precision(const Match *ranked, int64_t records, const TrainerClassScore *counts, int bit,
                                int points, float *curve) {
    int64_t found = 0, detections = counts->detections;
    for (int64_t i = 0; i < records; i++)
        found += ranked[i].right >> bit & 1;
    double envelope = 0, area = 0;
    for (int64_t i = records - 1; found > 0; detections -= detections_in(&ranked[i--])) {
        if (i == records - 1 || ranked[i].confidence != ranked[i + 1].confidence)
            envelope = fmax(envelope, ratio((double)found, detections));
        if (!(ranked[i].right >> bit & 1))
            continue;
        for (int64_t point = found * (TRAINER_CURVE_POINTS - 1) / MAX(counts->truths, 1); curve && point >= 0; point--)
            curve[point] = (float)envelope;
        area += envelope *
                (recall_covered(found, counts->truths, points) - recall_covered(found - 1, counts->truths, points));
        found--;
    }
    return area;
}

static void set_ratios(TrainerClassScore *result, double iou_sum) {
    int64_t positives = result->true_positives + result->false_positives;
    result->precision = ratio((double)result->true_positives, positives);
    result->recall = ratio((double)result->true_positives, result->truths);
    result->mean_iou = ratio(iou_sum, positives);
}

static TrainerClassScore measure_class(const Match *records, int64_t count, const MapOptions *options, float *curve) {
    TrainerClassScore result = {0};
    while (result.truths < count && records[result.truths].kind == MATCH_TRUTH)
        result.truths++;
    count -= result.truths;
    const Match *ranked = records + result.truths;
    double iou_sum = 0;
    float least = (float)options->confidence_threshold;
    for (int64_t i = 0; i < count; i++) {
        result.detections += detections_in(&ranked[i]);
        if (ranked[i].confidence <= least)
            continue;
        bool right = ranked[i].right & 1;
        result.true_positives += right;
        result.false_positives += detections_in(&ranked[i]) - right;
        iou_sum += right ? ranked[i].iou : 0;
    }
    set_ratios(&result, iou_sum);
    result.ap = average_precision(ranked, count, &result, 0, options->points, NULL);
    result.ap50 = average_precision(ranked, count, &result, 1, options->points, curve);
    for (int bit = 1; bit <= STANDARD_THRESHOLDS; bit++)
        result.ap50_95 += average_precision(ranked, count, &result, bit, options->points, NULL) / STANDARD_THRESHOLDS;
    return result;
}

TrainerClassScore measure_map(Matches *matches, const MapOptions *options, int classes, TrainerClassScore *per_class,
                              float *curves) {
    matches_sort(matches);
    TrainerClassScore all = {0};
    double iou_sum = 0;
    size_t end = 0;
    for (int label = 0; label < classes; label++) {
        size_t start = end;
        while (end < matches->count && matches->items[end].label == label)
            end++;
        TrainerClassScore one = {0};
        if (end > start)
            one = measure_class(matches->items + start, (int64_t)(end - start), options,
                                curves ? curves + (size_t)label * TRAINER_CURVE_POINTS : NULL);
        per_class[label] = one;
        all.ap += one.ap / classes;
        all.ap50 += one.ap50 / classes;
        all.ap50_95 += one.ap50_95 / classes;
        all.truths += one.truths;
        all.detections += one.detections;
        all.true_positives += one.true_positives;
        all.false_positives += one.false_positives;
        iou_sum += one.mean_iou * (double)(one.true_positives + one.false_positives);
    }
    set_ratios(&all, iou_sum);
    return all;
}

double best_f1(Matches *matches, double *threshold) {
    if (matches->count > 0)
        qsort(matches->items, matches->count, sizeof *matches->items, by_confidence);
    int64_t truths = 0, found = 0, detections = 0;
    double best = 0;
    *threshold = NAN;
    for (const Match *match = matches->items; match < matches->items + matches->count; match++) {
        truths += match->kind == MATCH_TRUTH;
        found += match->right & 1;
        detections += detections_in(match);
        float next = match + 1 < matches->items + matches->count ? match[1].confidence : EVALUATION_THRESHOLD;
        double f1 = ratio(2.0 * (double)found, truths + detections);
        if (f1 > best && next < match->confidence) {
            best = f1;
            *threshold = fminf((match->confidence + next) / 2, nextafterf(match->confidence, 0));
        }
    }
    return best;
}
