// The values that a data set's 16-bit and 32-bit images use.
#pragma once

#include "dataset/index.h"

// Says whether a sample would come out flat with `index->range`. `*range` gets the one that suits the sample, or zeros
// if it has no such images. It fails only when memory runs out.
bool measure_range(const Index *index, PixelRange *range, bool *is_flat);
// The error gives the line to add. `cfg` is its path.
bool check_range(const Index *index, const char *cfg);
