// Runs a network on single images.
#pragma once

#include "eval/inference.h"
#include "eval/map.h"

// Starts all zeros, and keeps its plan from one image to the next.
typedef struct {
    Inference inference;
    Detections found;
    TrainerDetection *detections;
    size_t capacity;
    bool unreadable; // The last failure came from the image's file.
} Predictor;

bool predictor_open(Predictor *predictor, Engine *engine, const Budget *budget, InputShape input);
// Shares out the memory again, after another call or another budget.
bool predictor_fit(Predictor *predictor, const Budget *budget);
void predictor_free(Predictor *predictor);
// Gives all of the prediction but `names` and `top`. It lasts until the next call.
bool predictor_run(Predictor *predictor, const char *path, const MapOptions *options, TrainerPrediction *prediction);
