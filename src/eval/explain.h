// Finds where a classifier looked. It leaves out each cell of the last map of features in turn, and measures how far
// the answer's score falls. After an average pool and one layer, that is exactly the class activation map.
#pragma once

#include "eval/inference.h"
#include "image/draw.h"
#include "model/tail.h"

// For the first `count` images of the batch that was borrowed and filled. The plan must have a tail.
Outcome explain_batch(Inference *inference, const ImageSize *sizes, int count, HeatMap *const *maps);
