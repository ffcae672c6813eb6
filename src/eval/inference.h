// A network's forward pass over a batch, with its heads brought to the host. Evaluation and prediction share it.
#pragma once

#include "eval/detections.h"
#include "image/fit.h"
#include "runtime/engine.h"

typedef struct {
    Runner runner;
    InputShape input;
    float *outputs; // each head's tensor in turn
} Inference;

// Free it even after a failure. Planning takes no device memory.
bool inference_plan(Inference *inference, Engine *engine, InputShape input, int batch);
bool inference_prepare(Inference *inference);
void inference_free(Inference *inference);

// Runs the batch that was borrowed from the runner and filled.
Outcome inference_run(Inference *inference);

// Of one image of that batch. Both may be called from tasks.
const float *inference_probabilities(const Inference *inference, int image);
bool inference_detections(const Inference *inference, int image, ImageSize size, float threshold, float nms,
                          Detections *detections);
