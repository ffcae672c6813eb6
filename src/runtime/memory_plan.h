// What a job needs of the host's memory and the device's, set against what there is before any of it is taken.
#ifndef TRAIN_FOOTPRINT_H
#define TRAIN_FOOTPRINT_H

#include "eval/inference.h"

typedef struct {
    size_t host, device; // bytes; the CPU's are all the host's
    size_t full_cache;   // what would hold every training image
    size_t cache;        // what the limit leaves room for
} Footprint;

// `training` is the largest plan of the run. `data` and `loader` are NULL on random data. With `enforce`, a need above
// the supply is an error that names the smallest subdivisions that fits.
bool measure_training(Trainer *trainer, PlanRequest training, const Data *data, const LoaderOptions *loader,
                      bool enforce, Footprint *footprint);
bool check_inference_memory(const Trainer *trainer, const Inference *inference);

// The arrays that the recipe's optimiser needs.
bool uses_state(const Recipe *recipe, State state);

#endif
