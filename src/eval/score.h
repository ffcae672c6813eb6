// From the answers for a split's images to their score, and their mistakes.
#pragma once

#include "eval/answers.h"
#include "eval/map.h"
#include "image/fit.h"

enum { MOST_CONFUSION_CLASSES = 256 };

typedef struct {
    InputShape input;
    const Strings *names; // of the classes; the score points into them
    int top;              // A classifier's second score counts the true class among this many.
    MapOptions map;
    bool chooses_thresholds; // The counts and the mistakes are at the best thresholds for these images.
    int trained_on;
} ScoreOptions;

// An empty one is all zeros.
typedef struct {
    int64_t images;
    Answer *answers; // a classifier's, in the order of the split
    size_t answer_count;
    Matches matches; // a detector's
    Jackknife jackknife;
} Results;

// Replaces the score, which starts as zeros.
bool score_results(Results *results, bool detector, const ScoreOptions *options, TrainerScore *score);
// Each image that has a mistake, at the thresholds of its score.
void each_mistake(Results *results, MapOptions options, const TrainerScore *score, MistakeHandler *handle,
                  void *context);
// The interval of the second headline minus the first, on the same images.
void paired_interval(const Results *first, const Results *second, double interval[2]);
void results_free(Results *results);
void score_free(TrainerScore *score); // Frees its tables, and leaves its figures.

// The one figure by which runs are compared: top-1, or mAP@0.5.
static inline double headline(const TrainerScore *score) {
    return score->detector ? score->map50 : score->top1;
}

// Between equal headlines. Higher is better here too.
static inline double second_score(const TrainerScore *score) {
    return score->detector ? score->map50_95 : -score->loss;
}
