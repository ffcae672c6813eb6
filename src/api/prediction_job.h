// One call of trainer_predict_all(), and the steps that its images and videos share.
#pragma once

#include "api/context.h"

typedef struct {
    Trainer *trainer;
    TrainerPredictionHandler *handler;
    void *user;
    const char **names; // Not the Trainer's, since the handler may make other calls.
    bool has_frames;
    char shortfall[ERROR_CAPACITY]; // The call goes on past a partly unreadable input, and fails with this at its end.
    Filing filing;
} Predicting;

// Plans for a list of this many images. The plan stays from one call to the next.
bool open_predictor(Trainer *trainer, int count);
// As predictor_run().
bool predict_next(Predicting *job, const TrainerInput *input, int left, TrainerPrediction *prediction);
