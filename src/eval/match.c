#include "eval/match.h"

#include "base/memory.h"
#include "dataset/index.h"

#include <stdlib.h>

typedef struct {
    float overlap;  // with the detection at hand
    unsigned taken; // the thresholds at which a more confident detection has found it
} Candidate;

static bool passes(float overlap, int bit, const MapOptions *options) {
    float least = bit == 0 ? (float)options->iou_threshold : (float)(45 + 5 * bit) / 100;
    return overlap > least || (overlap == least && overlap > 0 && !options->as_darknet);
}

// A crowd holds many objects, so what counts is the share of the detection that lies inside it.
static float overlap_of(const Detection *detection, const Truth *truth, bool is_region) {
    Box box = detection->box;
    if (truth->label != detection->label)
        return 0;
    return is_region && truth->weight == WEIGHT_CROWD ? box_intersection(box, truth->box) / (box.w * box.h)
                                                      : box_iou(box, truth->box);
}

static int best_free(const Candidate *candidates, int count, int bit) {
    int best = -1;
    for (int i = 0; i < count; i++)
        if (!(candidates[i].taken >> bit & 1) && (best < 0 || candidates[i].overlap > candidates[best].overlap))
            best = i;
    return best;
}

static Match match_detection(const Detection *detection, ImageTruths image, Candidate *candidates,
                             const MapOptions *options) {
    Match match = {detection->label,     detection->confidence, .kind = MATCH_DETECTION,
                   .image = image.image, .box = detection->box, .truth = -1};
    float on_region = 0;
    for (int i = 0; i < image.objects; i++)
        if ((candidates[i].overlap = overlap_of(detection, &image.truths[i], false)) > match.iou)
            match.iou = candidates[i].overlap, match.truth = i;
    for (int i = 0; i < image.regions && !options->as_darknet; i++)
        on_region = fmaxf(on_region, overlap_of(detection, &image.truths[image.objects + i], true));
    for (int bit = MATCH_THRESHOLDS - 1; bit >= 0; bit--) {
        int found = passes(match.iou, bit, options) ? (int)match.truth : -1;
        if (found >= 0 && candidates[found].taken >> bit & 1)
            found = options->as_darknet ? -1 : best_free(candidates, image.objects, bit);
        if (found < 0 || !passes(candidates[found].overlap, bit, options)) {
            match.ignored |= (uint16_t)(passes(on_region, bit, options) << bit);
            continue;
        }
        match.right |= (uint16_t)(1 << bit);
        candidates[found].taken |= 1U << bit;
        if (bit == 0)
            match.iou = candidates[found].overlap, match.truth = found;
    }
    return match;
}

bool matches_add_image(Matches *matches, const Detections *detections, ImageTruths image, const MapOptions *options) {
    if (!RESERVE(matches->items, matches->capacity, matches->count + detections->count + (size_t)image.objects))
        return false;
    Candidate *candidates = allocate((size_t)image.objects, sizeof *candidates);
    if (!candidates)
        return false;
    size_t first_truth = matches->count;
    for (const Truth *truth = image.truths; truth < image.truths + image.objects; truth++)
        matches->items[matches->count++] =
            (Match){.label = truth->label, .kind = MATCH_TRUTH, .image = image.image, .box = truth->box};
    for (size_t i = 0; i < detections->count; i++) {
        Match match = match_detection(&detections->items[i], image, candidates, options);
        matches->items[matches->count++] = match;
        if (match.right & 1)
            matches->items[first_truth + (size_t)match.truth].confidence = match.confidence;
    }
    free(candidates);
    return true;
}
