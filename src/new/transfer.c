#include "new/transfer.h"

#include "base/memory.h"
#include "dataset/names.h"
#include "formats/host_array.h"
#include "formats/weights.h"
#include "formats/yolox_weights.h"
#include "model/class_layers.h"
#include "new/models.h"
#include "run/beside.h"

#include <stdlib.h>
#include <string.h>

bool set_classes(CfgEditor *editor, const Network *network, int classes) {
    for (const Layer *head = network->layers; head < network->layers + network->layer_count; head++) {
        if (!OP_TRAITS[head->operation.op].head || layer_is_inert(head))
            continue;
        const Layer *layer = class_layer_of(head);
        if (!layer)
            return fail("%s:%d: cannot tell which layer gives this head its classes; put a [convolutional] or a "
                        "[connected] with one output for each class before it",
                        config_path(network->config), section_line(head->section, NULL));
        editor_set(editor, layer->index + 1, filters_key(layer), "%d", class_layer_filters(head, classes));
        if (head->head)
            editor_set(editor, head->index + 1, "classes", "%d", classes);
    }
    return true;
}

static bool read_parameters(Source *source, const char *weights, WeightsInfo *info) {
    free(source->parameters);
    source->parameters = allocate(source->network->parameter_count, sizeof(float));
    bool ok = source->parameters && weights_read(source->network, weights, true, host_array(source->parameters), info);
    source->layers_loaded = info->layers_loaded;
    return ok;
}

static bool resize_source(Source *source, const char *text, int classes) {
    const char *name = config_path(source->network->config);
    CfgEditor editor = {0};
    bool edited = editor_open(&editor, name, text) && set_classes(&editor, source->network, classes);
    Network *resized = edited ? editor_network(&editor, name) : NULL;
    editor_free(&editor);
    if (resized) {
        network_free(source->network);
        source->network = resized;
    }
    return resized != NULL;
}

// Without the old names, an equal count is taken for the same classes, as darknet would take it.
static bool match_classes(Source *source, const char *weights, const Strings *names) {
    const Network *network = source->network;
    Strings old = {0};
    if (!recall_names(weights, config_path(network->config), network->classes, &old)) {
        warn("%s", error_message());
        strings_free(&old);
    }
    if (source->is_folded && network->classes == COCO_CLASSES && old.count == 0 && !add_coco_names(&old))
        return false;
    bool ok = match_names(names, &old, source->old_classes);
    for (int i = 0; ok && i < names->count; i++) {
        if (old.count == 0 && network->classes == names->count)
            source->old_classes[i] = i;
        source->classes_kept += source->old_classes[i] >= 0;
    }
    strings_free(&old);
    return ok;
}

bool source_load(Source *source, const char *text, const char *weights, const Strings *names) {
    WeightsInfo info = {0};
    source->is_folded = is_onnx_file(weights);
    if (!read_parameters(source, weights, &info)) {
        if (!info.other_classes || !resize_source(source, text, info.other_classes) ||
            !read_parameters(source, weights, &info))
            return false;
    }
    if (source->layers_loaded < source->network->layer_count)
        return true;
    source->old_classes = allocate((size_t)names->count, sizeof(int));
    return source->old_classes && match_classes(source, weights, names);
}

void source_free(Source *source) {
    network_free(source->network);
    free(source->parameters);
    free(source->old_classes);
}

static size_t row_floats(const ParameterArray *array) {
    return (size_t)array->taps * (size_t)array->channels;
}

// Another input size changes the shape of a connected layer.
bool keeps_layer(const Source *source, const Layer *layer) {
    const Layer *old = &source->network->layers[layer->index];
    if (layer->index >= source->layers_loaded || old->dont_load)
        return false;
    for (int i = 0; i < layer->array_count; i++)
        if (row_floats(&layer->arrays[i]) != row_floats(&old->arrays[i]))
            return false;
    return source->classes_kept > 0 || !is_class_layer(source->network, old);
}

static int compare_doubles(const void *left, const void *right) {
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

double typical_weight(const Source *source, const Network *network) {
    double sizes[MAX_SECTIONS];
    size_t count = 0;
    for (int i = network_frozen_layers(network, INT64_MAX); i < network->layer_count; i++) {
        const Layer *old = &source->network->layers[i];
        if (old->weight_count == 0 || !keeps_layer(source, &network->layers[i]))
            continue;
        const float *weights = source->parameters + old->parameters.weights;
        double squares = 0;
        for (size_t j = 0; j < old->weight_count; j++)
            squares += (double)weights[j] * weights[j];
        sizes[count++] = sqrt(squares / (double)old->weight_count);
    }
    qsort(sizes, count, sizeof *sizes, compare_doubles);
    return count ? sizes[count / 2] : 0;
}

static float logit(double probability) {
    probability = fmin(fmax(probability, 1e-4), 0.9);
    return (float)log(probability / (1 - probability));
}

// A head that starts with random answers would first pull good features apart. So it starts with the plain odds.
static void start_class_layer(const Network *network, const Layer *head, const Layer *layer, double image_boxes,
                              float *parameters) {
    for (size_t i = 0; i < layer->weight_count; i++)
        parameters[layer->parameters.weights + i] *= 0.01f;
    if (!head->head)
        return;
    double slots = (double)head->in.h * head->in.w * head->head->mask_count * network->head_count;
    for (int row = 0; row < layer->filters; row++) {
        int label = class_row(head, network->classes, row).label;
        if (label >= -1)
            parameters[layer->parameters.biases + row] =
                logit(label < 0 ? image_boxes / slots : 1.0 / network->classes);
    }
}

// -1 for the row of a new class.
static int old_row(const Source *source, const Layer *head, int number) {
    ClassRow row = class_row(head, head->head ? head->head->classes : head->out.c, number);
    if (row.label >= 0 && (row.label = source->old_classes[row.label]) < 0)
        return -1;
    return class_row_number(head, source->network->classes, row);
}

// `head` is NULL for a layer that does not depend on the classes.
static void copy_layer(const Source *source, const Layer *layer, const Layer *head, float *parameters) {
    const Layer *old = &source->network->layers[layer->index];
    for (int i = 0; i < layer->array_count; i++) {
        size_t length = row_floats(&layer->arrays[i]);
        for (int row = 0; row < layer->arrays[i].rows; row++) {
            int from = head ? old_row(source, head, row) : row;
            if (from >= 0)
                memcpy(parameters + layer->arrays[i].offset + (size_t)row * length,
                       source->parameters + old->arrays[i].offset + (size_t)from * length, length * sizeof(float));
        }
    }
}

float *starting_parameters(const Source *source, const Network *network, uint64_t seed, double image_boxes) {
    float *parameters = allocate(network->parameter_count, sizeof *parameters);
    if (!parameters || !network_initialise(network, seed, host_array(parameters))) {
        free(parameters);
        return NULL;
    }
    for (const Layer *layer = network->layers; layer < network->layers + network->layer_count; layer++) {
        const Layer *class_layer = class_layer_of(layer);
        if (class_layer) {
            start_class_layer(network, layer, class_layer, image_boxes, parameters);
            if (keeps_layer(source, class_layer))
                copy_layer(source, class_layer, layer, parameters);
        } else if (keeps_layer(source, layer) && !is_class_layer(network, layer)) {
            copy_layer(source, layer, NULL, parameters);
        }
    }
    return parameters;
}
