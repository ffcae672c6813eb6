// How a cfg says to train: the batch, the optimiser, the schedule and the augmentation.
#ifndef TRAIN_RECIPE_H
#define TRAIN_RECIPE_H

#include "data/loader.h"
#include "model/network.h"

enum { MAX_RATE_STEPS = 64, SCHEDULE_TEXT_BYTES = 1024 };

typedef enum {
    POLICY_CONSTANT,
    POLICY_STEP,
    POLICY_STEPS,
    POLICY_POLY,
    POLICY_EXP,
    POLICY_SIGMOID,
    POLICY_SGDR
} Policy;

typedef struct {
    int batch; // images in an update: a whole number of passes
    int subdivisions;
    int max_batches; // 0 never ends

    Policy policy;
    int burn_in, step, sgdr_cycle, sgdr_mult;
    float learning_rate, learning_rate_min, power, scale, gamma;
    int steps[MAX_RATE_STEPS], step_count;
    float scales[MAX_RATE_STEPS];

    float momentum, decay, beta1, beta2, epsilon, ema_alpha;
    bool adam;

    Augmentation augmentation;
    int max_truths;
    float size_range; // random: the input grows or shrinks by up to this factor; 0 keeps its size
    int resize_step;
} Recipe;

// Reads the rest of the cfg, and then warns of its unknown keys.
bool recipe_read(Recipe *recipe, const Network *network);
// Of settings that are allowed, but that nobody who trains is likely to mean.
void recipe_warn(const Recipe *recipe, const Network *network);
// One line of key=value words, which differs between recipes whose updates do.
void recipe_describe(const Recipe *recipe, char text[SCHEDULE_TEXT_BYTES]);

// Steps count from 1. `optimiser_step` counts only those since the optimiser's state was zero.
double recipe_rate(const Recipe *recipe, int64_t step);
Update recipe_update(const Recipe *recipe, int64_t step, int64_t optimiser_step);
// Step 0 gives the largest.
Shape recipe_input(const Recipe *recipe, Shape input, uint64_t seed, int64_t step);

// With ema_alpha the weights are averaged from the first of these steps, and replaced by their average at the last.
typedef struct {
    int64_t first, last; // both 0 without averaging
} AveragingSteps;
AveragingSteps recipe_averaging(const Recipe *recipe);

#endif
