#include "train/rare_classes.h"

#include "base/memory.h"
#include "model/class_layers.h"

#include <stdlib.h>

static const double FEW_IMAGES =
    24; // A class with this many gets half of the rise, and one with many gets almost none.

// Label smoothing sets how far the right class leads the others. More than half of that would take their images.
static bool move_biases(const Workload *work, const Layer *layer, double smoothing, const int *copies, int sign) {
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
            biases[label] += (float)(sign * fmin(log(copies[label]) * FEW_IMAGES / (FEW_IMAGES + images[label]), most));
    ok = ok && array_write(parameters, first, end, biases);
    free(images);
    free(biases);
    return ok;
}

bool favour_rare_classes(const Workload *work, bool wanted, int64_t *is_favoured) {
    wanted &= work->hyper->augmentation.balance;
    if (wanted == (*is_favoured != 0))
        return true;
    const Network *network = work->engine->network;
    const Layer *head = softmax_of(network), *layer = head ? class_layer_of(head) : NULL;
    if (!layer || layer->filters != network->classes || head->operation.loss.smoothing == 0)
        return true;
    int *copies = copies_for_balance(work->data->train);
    bool ok = copies && move_biases(work, layer, head->operation.loss.smoothing, copies, wanted ? 1 : -1);
    *is_favoured = wanted;
    free(copies);
    return ok;
}
