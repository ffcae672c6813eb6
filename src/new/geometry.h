// Chooses a new network's input size and anchors.
#pragma once

#include "image/fit.h"
#include "new/cfg_editor.h"
#include "new/survey.h"

// For a shipped network, whose own size is the one for ordinary photographs.
ImageSize choose_size(const Network *network, const Survey *survey);
// Refuses a size that a detector's grids do not divide.
bool check_size(const Network *network, ImageSize size);
// Gives each head anchors for the data's boxes, the smallest to the finest grid. `network` has the new size.
// `*mean_iou` says how well they fit. It is 0 where there are too few boxes, and the cfg's own anchors then stay.
bool fit_anchors(CfgEditor *editor, const Network *network, const Survey *survey, uint64_t seed, double *mean_iou);
