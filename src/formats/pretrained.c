#include "formats/pretrained.h"

#include "base/checksum.h"
#include "base/memory.h"
#include "model/class_layers.h"

#include <stdlib.h>
#include <string.h>

enum { COLOURS = 3, CONVOLUTION_RANK = 4 };

typedef struct {
    char text[256];
} TensorName;

// The key's value names the layer's module and then, after a comma, the module of its batch norm. A NULL key
// gives trainer's own names.
static TensorName name_of(const Layer *layer, const char *key, ParameterKind kind) {
    static const char *const parts[PARAMETER_KINDS] = {"weight", "bias", "weight", "running_mean", "running_var"};
    TensorName name;
    if (!key) {
        snprintf(name.text, sizeof name.text, "layers.%d.%s", layer->index,
                 kind == PARAMETER_SCALES ? "scale" : parts[kind]);
        return name;
    }
    const char *module = section_text(layer->section, key, ""), *comma = strchr(module, ',');
    if (comma && kind != PARAMETER_WEIGHTS)
        module = comma + 1 + strspn(comma + 1, " \t");
    snprintf(name.text, sizeof name.text, "%.*s.%s", (int)strcspn(module, ", \t"), module, parts[kind]);
    return name;
}

static TensorShape shape_of(const Layer *layer, const ParameterArray *array) {
    const Window *window = &layer->operation.window;
    if (array->kind != PARAMETER_WEIGHTS)
        return (TensorShape){1, {array->rows}};
    if (layer->operation.op == OP_CONNECTED)
        return (TensorShape){2, {array->rows, (int64_t)array->channels * array->taps}};
    return (TensorShape){CONVOLUTION_RANK, {array->rows, array->channels, window->size_y, window->size_x}};
}

bool is_own_model(const Safetensors *file) {
    return strcmp(json_string(file->metadata, "format"), MODEL_FORMAT) == 0;
}

void describe_tensors(cJSON *header, const Network *network) {
    double offsets[2] = {0, 0};
    for (const Layer *layer = network->layers; layer < network->layers + network->layer_count; layer++)
        for (const ParameterArray *array = layer->arrays; array < layer->arrays + layer->array_count; array++) {
            cJSON *entry = json_add_object(header, name_of(layer, NULL, array->kind).text);
            json_add_string(entry, "dtype", "F32");
            cJSON *sides = json_add_array(entry, "shape");
            TensorShape shape = shape_of(layer, array);
            for (int i = 0; i < shape.rank; i++)
                json_add_number(sides, NULL, shape.sides[i]);
            offsets[0] = offsets[1];
            offsets[1] += (double)(array_floats(array) * sizeof(float));
            json_add_interval(entry, "data_offsets", offsets);
        }
}

// Timm and torchvision give some networks' tensors different names. The first layer shows whose file this is.
static const char *naming_key(const Network *network, const Safetensors *file) {
    static const char torchvision[] = "torchvision_tensors";
    for (const Layer *layer = network->layers; layer < network->layers + network->layer_count; layer++)
        if (section_has(layer->section, torchvision))
            return safetensors_has(file, name_of(layer, torchvision, PARAMETER_WEIGHTS).text, NULL) ? torchvision
                                                                                                    : "tensors";
    return "tensors";
}

// `ours` is the layer's part of a state array. PyTorch's order is OIHW, and ours is OHWI.
static bool read_array(Safetensors *file, const Layer *layer, const ParameterArray *array, const char *key,
                       float *ours) {
    size_t taps = (size_t)array->taps, channels = (size_t)array->channels, count = array_floats(array);
    float *theirs = allocate(count, sizeof *theirs), *to = ours + (array->offset - layer->parameters_start);
    bool ok = theirs && safetensors_read(file, name_of(layer, key, array->kind).text, shape_of(layer, array), theirs);
    for (size_t start = 0; ok && start < count; start += taps * channels)
        for (size_t tap = 0; tap < taps; tap++)
            for (size_t channel = 0; channel < channels; channel++)
                *to++ = theirs[start + channel * taps + tap];
    free(theirs);
    return ok;
}

// A layer of its own, because the next layer's padding must be zeros after the mean has been subtracted.
static bool make_normaliser(const Layer *layer, float *ours) {
    float mean[COLOURS], deviation[COLOURS];
    bool fits = layer->operation.op == OP_CONVOLUTION && !layer->operation.batch_norm && layer->filters == COLOURS &&
                layer->in.c == COLOURS && layer->weight_count == (size_t)COLOURS * COLOURS &&
                section_floats(layer->section, "input_mean", mean, COLOURS) == COLOURS &&
                section_floats(layer->section, "input_std", deviation, COLOURS) == COLOURS;
    for (int i = 0; fits && i < COLOURS; i++) {
        fits = deviation[i] > 0;
        ours[i * COLOURS + i] = 1 / deviation[i];
        ours[layer->parameters.biases - layer->parameters_start + i] = -mean[i] / deviation[i];
    }
    return fits || fail("input_mean and input_std need 3 numbers each, in a 1x1 convolution from 3 channels to 3");
}

static bool read_layer(Safetensors *file, const Layer *layer, const char *key, StateArray to, uint32_t *checksum) {
    size_t count = layer->parameters_end - layer->parameters_start;
    float *ours = allocate(count, sizeof *ours);
    bool normalises = key && section_has(layer->section, "input_mean");
    bool ok = ours && (!normalises || make_normaliser(layer, ours));
    for (int i = 0; ok && !normalises && i < layer->array_count; i++)
        ok = read_array(file, layer, &layer->arrays[i], key, ours);
    if (ok) {
        *checksum = checksum_add(*checksum, ours, count * sizeof *ours);
        ok = array_write(to, layer->parameters_start, layer->parameters_end, ours);
    }
    free(ours);
    return ok;
}

static bool has_arrays(const Safetensors *file, const Layer *layer, const char *key) {
    for (const ParameterArray *array = layer->arrays; array < layer->arrays + layer->array_count; array++) {
        TensorShape shape = shape_of(layer, array);
        if (!safetensors_has(file, name_of(layer, key, array->kind).text, &shape))
            return false;
    }
    return true;
}

static bool read_network(Safetensors *file, const Network *network, bool training, StateArray to, int *loaded,
                         uint32_t *checksum) {
    const char *key = is_own_model(file) ? NULL : naming_key(network, file), *cfg = config_path(network->config);
    int named = 0;
    for (*loaded = 0; *loaded < network->layer_count; ++*loaded) {
        const Layer *layer = &network->layers[*loaded];
        if (layer->array_count == 0)
            continue;
        if (key && !section_has(layer->section, key) && !section_has(layer->section, "input_mean"))
            break;
        if (training && is_class_layer(network, layer) && !has_arrays(file, layer, key))
            break;
        if (!read_layer(file, layer, key, to, checksum))
            return fail("for layer %d of %s, %s", layer->index, cfg, error_message());
        named++;
    }
    if (named == 0 && key)
        return fail("the layers of %s do not name their tensors; use `trainer new` with --from resnet18, or another "
                    "shipped network, and --weights",
                    cfg);
    // A deeper network of the same family has every tensor that a shallower one needs.
    const char *unread = key || *loaded == network->layer_count ? safetensors_unread(file, CONVOLUTION_RANK) : NULL;
    if (unread)
        return fail("%s has no layer for the tensor %.200s; use the weights of this network", cfg, unread);
    return training || *loaded == network->layer_count ||
           fail("it is a backbone, with only the first %d of the %d layers of %s; train from it first", *loaded,
                network->layer_count, cfg);
}

bool pretrained_read(const Network *network, FILE *stream, bool training, StateArray to, int *layers_loaded,
                     uint32_t *checksum) {
    Safetensors file;
    bool ok = safetensors_open(&file, stream) && read_network(&file, network, training, to, layers_loaded, checksum);
    safetensors_close(&file);
    return ok;
}
