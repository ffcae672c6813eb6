#include "train/rare_classes.h"

#include "base/memory.h"
#include "model/class_layers.h"

#include <stdlib.h>

static const double FEW_IMAGES =
    24; // A class with this many gets half of the rise, and one with many gets almost none.

// Label smoothing sets how far the right class leads the others. More than half of that would take their images.
static bool raise_biases(const Workload *work, const Layer *layer, double smoothing, const int *copies) {
    const Split *split = work->data->train;
    int classes = layer->filters, count;
    double most = fmax(log((1 - smoothing) * (classes - 1) / smoothing), 0) / 2;
    StateArray parameters = engine_array(work->engine, STATE_PARAMETERS);
    size_t first = layer->parameters.biases, end = first + (size_t)classes;
    float *biases = allocate((size_t)classes, sizeof *biases);
    int *images = allocate((size_t)classes, sizeof *images);
    bool ok = biases && images && array_read(parameters, first, end, biases);
    for (int i = 0; ok && i < split->size; i++)
        images[split_truths(split, i, &count)->label]++;
    for (int label = 0; ok && label < classes; label++)
        if (images[label] > 0)
            biases[label] += (float)fmin(log(copies[label]) * FEW_IMAGES / (FEW_IMAGES + images[label]), most);
    ok = ok && array_write(parameters, first, end, biases);
    free(images);
    free(biases);
    return ok;
}

bool favour_rare_classes(const Workload *work) {
    const Network *network = work->engine->network;
    const Layer *head = softmax_of(network), *layer = head ? class_layer_of(head) : NULL;
    if (!work->hyper->augmentation.balance || !layer || layer->filters != network->classes ||
        head->operation.loss.smoothing == 0)
        return true;
    int *copies = copies_for_balance(work->data->train);
    bool ok = copies && raise_biases(work, layer, head->operation.loss.smoothing, copies);
    free(copies);
    return ok;
}
