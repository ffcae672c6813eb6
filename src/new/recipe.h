// How a new network is trained. docs/performance.md has the measurements behind each choice.
#pragma once

#include "new/changes.h"

typedef struct {
    int batch, subdivisions, steps, warm_up;
    double epochs, learning_rate, new_layers_rate;
    bool fine_tunes; // or else it trains from random weights
    PixelRange range;
    bool balances, is_safe[CHANGE_COUNT];
} Recipe;

// `network` has the new size and classes. `epochs` is 0 to have them chosen.
Recipe choose_recipe(const Network *network, const Source *source, const Survey *survey, double epochs);
// Replaces the cfg's own schedule, optimiser and geometric augmentation.
void write_recipe(CfgEditor *editor, const Network *network, const Source *source, const Recipe *recipe);
