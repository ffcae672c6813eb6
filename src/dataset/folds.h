// Deals the images of a data set into folds, for cross-validation.
#pragma once

#include "dataset/data.h"

enum { FOLD_NEVER_SCORED = -1, FOLD_UNUSED = -2 };

// Gives each entry a fold. Copies stay together, and each class is spread evenly. Test images are not used, and those
// that the starting weights were trained on are never scored.
bool deal_folds(const Data *data, int count, uint64_t seed, const atomic_bool *stop, int8_t *folds);
