#include "eval/match_pool.h"

#include "base/memory.h"

#include <stdlib.h>
#include <string.h>

enum { FALSE_PER_TRUTH = 16, FALSE_PER_CLASS = 256 };
// A step is a float's exponent, from 2^-8, with the first 6 bits of its fraction. One more holds the part of a step
// that is above the threshold.
enum { DROPPED_BITS = 17, FIRST_STEP = (127 - 8) << 6, STEPS = 8 << 6, COUNTS = STEPS + 1 };

// Room for all that is kept, and to spare, so that sorting is rare.
static size_t most_records(const Split *split, int classes) {
    size_t truths = 0;
    for (int i = 0, count; i < split->size; i++, truths += (size_t)count)
        split_truths(split, i, &count);
    return truths * (1 + MATCH_THRESHOLDS + FALSE_PER_TRUTH + 4) + (size_t)classes * (FALSE_PER_CLASS + COUNTS);
}

// qsort() takes a copy of the records.
size_t pool_bytes(const Split *split, int classes) {
    return 2 * most_records(split, classes) * sizeof(Match) + (size_t)classes * (COUNTS + 2) * sizeof(int64_t);
}

bool pool_open(MatchPool *pool, const Split *split, int classes, const MapOptions *options) {
    size_t capacity = most_records(split, classes);
    *pool = (MatchPool){.matches = {allocate(capacity, sizeof(Match)), 0, capacity},
                        .classes = classes,
                        .threshold = (float)options->confidence_threshold,
                        .quotas = allocate((size_t)classes, sizeof *pool->quotas),
                        .floors = allocate((size_t)classes, sizeof *pool->floors),
                        .counts = allocate((size_t)classes * COUNTS, sizeof *pool->counts)};
    if (!pool->matches.items || !pool->quotas || !pool->floors || !pool->counts)
        return false;
    split_count_classes(split, classes, pool->quotas);
    for (int i = 0; i < classes; i++)
        pool->quotas[i] = FALSE_PER_TRUTH * pool->quotas[i] + FALSE_PER_CLASS;
    return true;
}

void pool_free(MatchPool *pool) {
    free(pool->matches.items);
    free(pool->quotas);
    free(pool->floors);
    free(pool->counts);
    *pool = (MatchPool){0};
}

static float confidence_of(const MatchPool *pool, int step) {
    float confidence;
    memcpy(&confidence, &(int32_t){(FIRST_STEP + step) << DROPPED_BITS}, sizeof confidence);
    return step == STEPS ? nextafterf(pool->threshold, INFINITY) : confidence;
}

static void count_false(MatchPool *pool, const Match *match) {
    if (match->ignored & 1)
        return;
    int32_t bits;
    memcpy(&bits, &match->confidence, sizeof bits);
    int step = MIN(MAX((bits >> DROPPED_BITS) - FIRST_STEP, 0), STEPS - 1);
    if (match->confidence > pool->threshold && confidence_of(pool, step) <= pool->threshold)
        step = STEPS;
    pool->counts[(size_t)match->label * COUNTS + (size_t)step] += match->kind == MATCH_POOLED ? match->count : 1;
}

static bool is_false(const Match *match) {
    return match->kind == MATCH_DETECTION && !match->right;
}

static void apply_quotas(MatchPool *pool) {
    Matches *matches = &pool->matches;
    matches_sort(matches);
    size_t kept = 0;
    int64_t seen = 0;
    for (size_t i = 0; i < matches->count; i++) {
        Match match = matches->items[i];
        seen = (kept > 0 && matches->items[kept - 1].label == match.label ? seen : 0) + is_false(&match);
        if (is_false(&match) && seen == pool->quotas[match.label])
            pool->floors[match.label] = match.confidence;
        if (is_false(&match) && seen > pool->quotas[match.label])
            count_false(pool, &match);
        else
            matches->items[kept++] = match;
    }
    matches->count = kept;
}

void pool_add(MatchPool *pool, const Match *items, size_t count) {
    Matches *matches = &pool->matches;
    for (const Match *match = items; match < items + count; match++) {
        if (matches->count == matches->capacity)
            apply_quotas(pool);
        if (match->kind == MATCH_POOLED || (is_false(match) && match->confidence <= pool->floors[match->label]))
            count_false(pool, match);
        else
            matches->items[matches->count++] = *match;
    }
}

void pool_finish(MatchPool *pool) {
    Matches *matches = &pool->matches;
    apply_quotas(pool);
    for (int label = 0; label < pool->classes; label++)
        for (int step = 0; step < COUNTS; step++) {
            int64_t count = pool->counts[(size_t)label * COUNTS + (size_t)step];
            if (count > 0)
                matches->items[matches->count++] =
                    (Match){label, confidence_of(pool, step), .kind = MATCH_POOLED, .image = -1, .count = count};
        }
}
