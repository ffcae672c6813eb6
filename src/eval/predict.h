// Runs a network on a list of images. They go in batches, and the team decodes each batch.
#pragma once

#include "eval/explain.h"
#include "eval/match.h"
#include "trainer.h"

enum { MOST_PREDICTED_AT_ONCE = 32 };

// Starts all zeros, and keeps its plan from one list to the next.
typedef struct {
    Inference inference;
    int wanted_batch;          // The plan's is smaller where memory is short.
    const TrainerInput *batch; // the first of the inputs whose results it holds; or NULL
    bool explains;             // The caller sets it after opening.
    HeatMap heat[MOST_PREDICTED_AT_ONCE];
    ImageSize sizes[MOST_PREDICTED_AT_ONCE];
    bool failed[MOST_PREDICTED_AT_ONCE];
    char *errors[MOST_PREDICTED_AT_ONCE]; // why, if there was memory to keep that
    Decoder decoders[MOST_PREDICTED_AT_ONCE];
    Detections found;
    TrainerDetection *detections;
    size_t capacity;
    bool unreadable; // The last failure came from the image's file.
} Predictor;

// Call it before each list. It plans again only if the count needs another batch, and shares out the memory.
bool predictor_open(Predictor *predictor, Engine *engine, const Budget *budget, InputShape input, int file_count);
// Call it after each list.
void predictor_rest(Predictor *predictor);
void predictor_free(Predictor *predictor);
// Takes the inputs of a list in order; `left` counts this one and those after it. It gives what the network found,
// which lasts until the next call.
bool predictor_run(Predictor *predictor, const TrainerInput *input, int left, const MapOptions *options,
                   TrainerPrediction *prediction);
