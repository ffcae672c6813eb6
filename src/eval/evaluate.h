// Scores the device's weights on a split. Each rank runs a part of the split, and all get the whole score.
#pragma once

#include "eval/inference.h"
#include "eval/score.h"
#include "loader/loader.h"
#include "runtime/memory_plan.h"

typedef struct {
    Detections detections;
    Matches matches;
} BoxAnswer;

typedef struct {
    const Network *network;
    const Split *split;
    ScoreOptions options;
    Inference inference;
    Loader *loader;
    ImageSize *sizes; // one for each image of a batch
    BoxAnswer *boxes; // one for each image that the team works on at once
    int box_count;
    Results results;    // of the last run
    Mistakes *mistakes; // likewise
    bool alone;         // This rank scores the whole split.
    AnswerTable table;  // With a stream, a rank that is alone writes its answers there.
} Evaluator;

// Free it even after a failure. Planning takes no device memory.
bool evaluator_plan(Evaluator *evaluator, Engine *engine, const Split *split, const ScoreOptions *options, int batch);
bool evaluator_prepare(Evaluator *evaluator);
void evaluator_free(Evaluator *evaluator);

// What scoring takes of the host's memory, beside the network and the loader.
void add_scoring_needs(HostNeeds *needs, const Network *network, const Split *split, const InputShape *input);

// Replaces the score, which starts as zeros. If any rank is interrupted, the score stays as it was on all.
Outcome evaluator_run(Evaluator *evaluator, TrainerScore *score);
// After a run, gives a classifier's mistakes their heat maps. They get none if it is interrupted.
bool evaluator_explain(Evaluator *evaluator);
