// A network's forward pass over a batch, with its heads brought to the host. Evaluation and prediction share it.
#ifndef TRAIN_INFERENCE_H
#define TRAIN_INFERENCE_H

#include "api/context.h"
#include "eval/detections.h"

typedef struct {
    Runner runner;
    InputShape input;
    float *outputs; // each head's tensor in turn
} Inference;

// Free it even after a failure. Planning takes no device memory.
bool inference_plan(Inference *inference, Trainer *trainer, int batch);
size_t inference_host_bytes(const Inference *inference);
bool inference_prepare(Inference *inference);
void inference_free(Inference *inference);

// Runs the batch that was borrowed from the runner and filled.
bool inference_run(Inference *inference);

// Of one image of that batch. Both may be called from tasks.
const float *inference_probabilities(const Inference *inference, int image);
bool inference_detections(const Inference *inference, int image, ImageSize size, float threshold,
                          Detections *detections);

#endif
