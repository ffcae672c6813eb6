// Scores the device's weights on the validation split, into the Trainer's `score`. Each rank runs a part of the
// split, and all get the whole score.
#ifndef TRAIN_EVALUATE_H
#define TRAIN_EVALUATE_H

#include "eval/inference.h"
#include "eval/map.h"

typedef struct {
    Trainer *trainer;
    const Split *split;
    int top;
    Inference inference;
    Loader *loader;
    TrainerClassScore *classes;
    int64_t *confusion;
    // One for each image of a batch.
    ImageSize *sizes;
    Detections *detections;
    Matches *matches;
    bool interrupted; // on this rank or another, which is why the last run failed
} Evaluator;

// Free it even after a failure. Planning takes no device memory.
bool evaluator_plan(Evaluator *evaluator, Trainer *trainer, const Data *data, int batch);
bool evaluator_prepare(Evaluator *evaluator);
void evaluator_free(Evaluator *evaluator);

bool evaluator_run(Evaluator *evaluator);

// The one figure by which runs are compared: top-1, or mAP@0.5.
static inline double headline(const TrainerScore *score) {
    return score->detector ? score->map50 : score->top1;
}

#endif
