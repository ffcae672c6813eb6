// Scores the device's weights on a split. Each rank runs a part of the split, and all get the whole score.
#pragma once

#include "eval/answers.h"
#include "eval/inference.h"
#include "loader/loader.h"
#include "runtime/memory_plan.h"

typedef struct {
    InputShape input;
    const Strings *names; // of the classes; the score points into them
    int top;              // A classifier's second score counts the true class among this many.
    MapOptions map;
} ScoreOptions;

typedef struct {
    const Network *network;
    const Split *split;
    ScoreOptions options;
    Inference inference;
    Loader *loader;
    ImageSize *sizes; // one for each image of a batch
    BoxAnswer *boxes; // one for each image that the team works on at once
    int box_count;
    Mistakes *mistakes; // of the last run
    bool alone;         // This rank scores the whole split.
    AnswerTable table;  // With a stream, a rank that is alone writes its answers there.
} Evaluator;

// Free it even after a failure. Planning takes no device memory.
bool evaluator_plan(Evaluator *evaluator, Engine *engine, const Split *split, const ScoreOptions *options, int batch);
bool evaluator_prepare(Evaluator *evaluator);
void evaluator_free(Evaluator *evaluator);

// What scoring takes of the host's memory, beside the network and the loader.
void add_scoring_needs(HostNeeds *needs, const Network *network, const Split *split);

// Replaces the score, which starts as zeros. If any rank is interrupted, the score stays as it was on all.
Outcome evaluator_run(Evaluator *evaluator, TrainerScore *score);
void score_free(TrainerScore *score); // Frees its tables, and leaves its figures.

// The one figure by which runs are compared: top-1, or mAP@0.5.
static inline double headline(const TrainerScore *score) {
    return score->detector ? score->map50 : score->top1;
}

// Between equal headlines. Higher is better here too.
static inline double second_score(const TrainerScore *score) {
    return score->detector ? score->map50_95 : -score->loss;
}
