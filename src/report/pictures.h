// Pictures and label files that show users what a network sees, and what it finds.
#pragma once

#include "dataset/data.h"
#include "loader/options.h"
#include "model/network.h"
#include "trainer.h"

// A grid of the run's first samples, as training will see them, with their labels.
bool write_preview(const Data *data, const LoaderOptions *options, const Network *network, const char *path);
int likeliest(const TrainerPrediction *prediction); // of a classifier's classes
void paint_prediction(Image *image, const TrainerPrediction *prediction);
bool write_prediction_picture(const TrainerPrediction *prediction, const char *path);
bool write_prediction_labels(const TrainerPrediction *prediction, const char *path);
