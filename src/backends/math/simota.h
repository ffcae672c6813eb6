// The loss of [yolox], with YOLOX's assignment, SimOTA. The heads of a network are the levels of one pyramid, whose
// cells are numbered through all levels, and they share out each image's truths.
//
// For one head in one pass, a back end
//   1. sets every cell's claim to NO_CLAIM;
//   2. calls simota_claims() for every truth, in any order or all at once, and keeps each cell's lowest claim;
//   3. calls yolox_delta() for the head's own cells, and counts the claimed cells of all levels;
//   4. multiplies the deltas and the loss by yolox_scale().
// A truth looks only at the cells near it, so the work grows with the truths, and not with truths times cells.
#pragma once

#include "backends/math/detection_loss.h"

#include <string.h>

enum { NEAR_CELLS = 9 * MAX_LEVELS, MOST_CLAIMS = 10 };
#define NO_CLAIM UINT64_MAX

// Of one image.
typedef struct {
    HeadInput levels[MAX_LEVELS];
    int count;
} Pyramid;

// The cost is in the upper half of `rank`, and the truth's number in the lower, so the first of equal costs wins.
typedef struct {
    int cell;
    uint64_t rank;
} Claim;

// The classes' cross-entropy, on the geometric mean of objectness and probability, and then the overlap.
SHARED float claim_cost(const Head *head, const float *values, int label, float iou) {
    float objectness = logistic(values[SLOT_OBJECTNESS]), cost = -3 * logf(iou + 1e-8f);
    for (int i = 0; i < head->classes; i++) {
        float p = lesser(greater(sqrtf(objectness * logistic(values[SLOT_CLASSES + i])), 1e-6f), 1 - 1e-6f);
        cost -= logf(i == label ? p : 1 - p);
    }
    return cost > 0 ? cost : 0;
}

// Both lists are kept in order, with the best first.
SHARED void offer_cell(Claim *claims, float *overlaps, int count, Claim claim, float iou) {
    int place = count;
    for (; place > 0 && claims[place - 1].rank > claim.rank; place--)
        claims[place] = claims[place - 1];
    claims[place] = claim;
    for (place = count; place > 0 && overlaps[place - 1] < iou; place--)
        overlaps[place] = overlaps[place - 1];
    overlaps[place] = iou;
}

// A truth claims its cheapest near cells, and as many as its best overlaps add up to. Returns their count.
SHARED int simota_claims(const Pyramid *pyramid, const Truth *truths, int number, Claim claims[NEAR_CELLS]) {
    const Truth *truth = &truths[number];
    float overlaps[NEAR_CELLS], sum = 0;
    int count = 0, first = 0;
    for (const HeadInput *level = pyramid->levels; level < pyramid->levels + pyramid->count; level++) {
        float x = truth->box.x * (float)level->width, y = truth->box.y * (float)level->height;
        for (int i = 0; i < 9; i++) {
            int column = (int)x + i % 3 - 1, row = (int)y + i / 3 - 1, cell = row * level->width + column;
            if (column < 0 || row < 0 || column >= level->width || row >= level->height ||
                !(fabsf((float)column + 0.5f - x) < 1.5f && fabsf((float)row + 0.5f - y) < 1.5f))
                continue;
            float iou = box_iou(decode_box(level, cell, 0), truth->box);
            float cost = claim_cost(level->head, slot_values(level, cell, 0), truth->label, iou);
            uint32_t bits;
            memcpy(&bits, &cost, sizeof bits);
            Claim claim = {first + cell, (uint64_t)bits << 32 | (uint32_t)number};
            offer_cell(claims, overlaps, count++, claim, iou);
        }
        first += level->width * level->height;
    }
    for (int i = 0; i < count && i < MOST_CLAIMS; i++)
        sum += overlaps[i];
    return count == 0 ? 0 : sum < 1 ? 1 : (int)sum;
}

// Stores the delta, and returns the loss.
SHARED float cross_entropy(float logit, float target, float *delta) {
    *delta = target - logistic(logit);
    return greater(logit, 0) - logit * target + log1pf(expf(-fabsf(logit)));
}

// `cell` is within its level. It stores all the cell's deltas, and returns its loss.
SHARED float yolox_delta(const HeadInput *level, int cell, uint64_t claim, const Truth *truths, float *delta) {
    const float box_weight = 5, *values = slot_values(level, cell, 0);
    for (int i = 0; i < slot_size(level->head); i++)
        delta[i] = 0;
    float loss = cross_entropy(values[SLOT_OBJECTNESS], claim != NO_CLAIM, &delta[SLOT_OBJECTNESS]);
    if (claim == NO_CLAIM)
        return loss;
    const Truth *truth = &truths[(uint32_t)claim];
    Box box = decode_box(level, cell, 0), ascent = box_ascent(BOX_LOSS_IOU, box, truth->box);
    float iou = box_iou(box, truth->box);
    // That ascent has twice the true slopes for the sizes.
    const float slopes[SLOT_OBJECTNESS] = {ascent.x / (float)level->width, ascent.y / (float)level->height,
                                           ascent.w / 2 * box.w, ascent.h / 2 * box.h};
    for (int i = 0; i < SLOT_OBJECTNESS && iou > 0; i++)
        delta[i] = 2 * box_weight * iou * slopes[i];
    for (int i = 0; i < level->head->classes; i++)
        loss += cross_entropy(values[SLOT_CLASSES + i], i == truth->label ? iou : 0, &delta[SLOT_CLASSES + i]);
    return loss + box_weight * (1 - iou * iou);
}

// The loss is a mean over the claimed cells of a pass, and the update divides by its images.
SHARED float yolox_scale(int images, float claimed) {
    return (float)images / greater(claimed, 1);
}
