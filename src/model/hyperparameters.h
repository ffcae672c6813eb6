// How a cfg says to train: the batch, the optimiser, the schedule and the augmentation.
#pragma once

#include "loader/options.h"
#include "model/network.h"

enum { MAX_BATCH = 1 << 20, MAX_RATE_STEPS = 64, SCHEDULE_TEXT_BYTES = 4096 };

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
    bool automatic_subdivisions; // The memory decides, and `subdivisions` is 1.
    int max_batches;             // 0 never ends

    Policy policy;
    int burn_in, step, sgdr_cycle, sgdr_mult;
    float learning_rate, learning_rate_min, power, scale, gamma;
    int steps[MAX_RATE_STEPS], step_count;
    float scales[MAX_RATE_STEPS];

    Optimiser optimiser;
    float momentum, decay, beta1, beta2, epsilon, ema_alpha;

    const char *start_weights; // the file that training starts from, relative to the cfg; or ""
    double stretch;            // --epochs has made the cfg's schedule this many times as long

    bool antialias, prefer_final;
    PixelRange pixel_range;
    Tiling tiling;
    Augmentation augmentation;
    int max_truths;
    float size_range; // random: the input grows or shrinks by up to this factor; 0 keeps its size
    int resize_step;
} Hyperparameters;

// Reads the rest of the cfg, and then warns of its unknown keys.
bool hyper_read(Hyperparameters *hyper, const Network *network);
// The samples that show each training image about once.
static inline double epoch_samples(const Hyperparameters *hyper, int images) {
    return (double)images * MAX(hyper->tiling.count, 1);
}
// Makes the run this many steps long, and moves every step that the schedule names in proportion.
void hyper_stretch(Hyperparameters *hyper, int max_batches);
// Of settings that are allowed, but that nobody who trains is likely to mean.
void hyper_warn(const Hyperparameters *hyper, const Network *network);
// One line of key=value words, which differs whenever the updates do.
void hyper_describe(const Hyperparameters *hyper, char text[SCHEDULE_TEXT_BYTES]);
const char *optimiser_name(Optimiser optimiser);
Optimiser optimiser_named(const char *name);
// Whether training needs this array on the device.
bool uses_state(const Hyperparameters *hyper, State state);

// Steps count from 1. `optimiser_step` counts only those since the optimiser's state was zero.
double rate_at(const Hyperparameters *hyper, int64_t step);
Update update_at(const Hyperparameters *hyper, int64_t step, int64_t optimiser_step, int passes); // of all ranks
// Step 0 gives the largest.
Shape input_at(const Hyperparameters *hyper, Shape input, uint64_t seed, int64_t step);

// With ema_alpha the weights are averaged from the first of these steps, and replaced by their average at the last.
typedef struct {
    int64_t first, last; // both 0 without averaging
} AveragingSteps;
enum { AVERAGE_ADOPTION_STEPS = 1000 }; // before the end
AveragingSteps averaging_steps(const Hyperparameters *hyper);
