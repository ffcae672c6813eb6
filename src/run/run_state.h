// All that a checkpoint holds beside the arrays.
#pragma once

#include "model/hyperparameters.h"
#include "trainer.h"

typedef struct {
    // What the run is. Resuming with any other is an error.
    uint64_t seed, data_fingerprint;
    uint64_t starting_weights; // 0 without any, else 1 + their checksum
    // What may change, with a message. A fingerprint of 0 is unknown.
    uint64_t pixels_fingerprint;   // of a sample of the training images
    uint64_t settings_fingerprint; // of the augmentation, the loss, and the layers' own rates
    uint64_t scoring_fingerprint;  // of the validation images, and of how they are scored
    char schedule[SCHEDULE_TEXT_BYTES];
    Optimiser optimiser;
    int64_t subdivisions; // that the steps were taken with, or 0
    // How far it has come.
    int64_t step, optimiser_step;
    uint64_t seen;
    int64_t averaging;    // STATE_AVERAGE has been started, and has not replaced the weights yet.
    int64_t favours_rare; // The weights have the rise of favour_rare_classes().
    int64_t final_step;   // that of the _final weights, or 0
    double loss, average_loss, seconds;
    double first_loss;
    int64_t exploded_step; // since which the loss has been far above the first, or 0
    // Validation.
    int64_t validated_step, best_step, validations_since_best;
    int64_t skipped_step;                 // whose validation did not fit into a whole job, or 0
    double best_score, best_second_score; // The second decides between equal scores, or alone: see is_best().
    TrainerScore score;                   // the last; a checkpoint keeps its figures, but not its tables
} RunState;
