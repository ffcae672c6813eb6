// Chooses a new network's input size and anchors.
#pragma once

#include "image/fit.h"
#include "new/cfg_editor.h"
#include "new/survey.h"

// For a shipped network, whose own size is the one for ordinary photographs.
ImageSize choose_size(const Network *network, const Survey *survey);
// The part of a typical image that one input covers. With `may_tile`, it takes tiles where the objects would be too
// small at any `*size`, and then changes that.
Tiling choose_tiling(const Survey *survey, bool may_tile, ImageSize *size);
void write_tiling(CfgEditor *editor, Tiling tiling);
// Refuses a size that a detector's grids do not divide.
bool check_size(const Network *network, ImageSize size);
// Gives each head anchors for the data's boxes, the smallest to the finest grid. `network` has the new size.
// `*mean_iou` says how well they fit. It is 0 where there are too few boxes, and the cfg's own anchors then stay.
bool fit_anchors(CfgEditor *editor, const Network *network, const Survey *survey, ImageSize whole, uint64_t seed,
                 double *mean_iou);
