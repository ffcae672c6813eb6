#include "model/network.h"

#include "backends/math/random.h"
#include "base/memory.h"
#include "model/layer_types.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static bool within_limits(Section *section, Shape shape) {
    if (shape.h <= MAX_SIDE && shape.w <= MAX_SIDE && shape.c <= MAX_CHANNELS &&
        (int64_t)shape.h * shape.w * shape.c <= MAX_TENSOR_ELEMENTS)
        return true;
    section_fault(section, NULL,
                  "%dx%dx%d is past the limit of %d per side, %d channels or %d values per image; make it smaller",
                  shape.w, shape.h, shape.c, MAX_SIDE, MAX_CHANNELS, MAX_TENSOR_ELEMENTS);
    return false;
}

bool network_shapes(const Network *network, Shape input, Shape *shapes) {
    bool ok = within_limits(network->net, input);
    for (int i = 0; ok && i < network->layer_count; i++) {
        const Layer *layer = &network->layers[i];
        Shape in[MAX_SOURCES];
        for (int j = 0; j < layer->source_count; j++)
            in[j] = layer->sources[j] == NETWORK_INPUT ? input : shapes[layer->sources[j]];
        shapes[i] = layer->type->shape(layer, in);
        ok = shapes[i].c > 0 && within_limits(layer->section, shapes[i]);
    }
    return config_ok(network->config);
}

// Returns where the layer's array of this kind starts, or would start if it had one.
static size_t place_array(Network *network, Layer *layer, ParameterKind kind) {
    size_t offset = network->parameter_count;
    for (ParameterArray *array = layer->arrays; array < layer->arrays + layer->array_count; array++) {
        if (array->kind != kind)
            continue;
        array->offset = offset;
        network->parameter_count += round_up(array_floats(array), PARAMETER_ALIGNMENT);
        layer->weight_count += kind == PARAMETER_WEIGHTS ? array_floats(array) : 0;
        layer->learned_count += kind < PARAMETER_MEANS ? array_floats(array) : 0;
    }
    return offset;
}

static bool place_parameters(Network *network, Layer *layer) {
    if (layer->type->parameters)
        layer->type->parameters(layer);
    layer->parameters_start = network->parameter_count;
    layer->parameters.weights = place_array(network, layer, PARAMETER_WEIGHTS);
    layer->parameters.biases = place_array(network, layer, PARAMETER_BIASES);
    layer->parameters.scales = place_array(network, layer, PARAMETER_SCALES);
    layer->parameters.means = place_array(network, layer, PARAMETER_MEANS);
    layer->parameters.variances = place_array(network, layer, PARAMETER_VARIANCES);
    network->learned_count += layer->learned_count;
    layer->parameters_end = network->parameter_count;
    if (network->parameter_count <= MAX_PARAMETERS)
        return true;
    section_fault(layer->section, NULL, "this layer takes the network past the limit of %u parameters; make it smaller",
                  MAX_PARAMETERS);
    return false;
}

static bool lay_out(Network *network) {
    Shape *shapes = allocate((size_t)network->layer_count, sizeof *shapes);
    if (!shapes)
        return false;
    bool ok = network_shapes(network, network->input, shapes);
    for (int i = 0; ok && i < network->layer_count; i++) {
        Layer *layer = &network->layers[i];
        layer->in = layer->sources[0] == NETWORK_INPUT ? network->input : shapes[layer->sources[0]];
        layer->out = shapes[i];
        ok = place_parameters(network, layer);
    }
    free(shapes);
    return config_ok(network->config);
}

static void find_classes_place(Network *network, const Layer *layer) {
    while (!layer->head && !layer->filters && layer->index > 0)
        layer--;
    const char *key = layer->head ? "classes" : layer->operation.op == OP_CONNECTED ? "output" : "filters";
    if (layer->head || layer->filters == network->classes)
        snprintf(network->classes_place, sizeof network->classes_place, "%s at %s:%d", key,
                 config_path(network->config), section_line(layer->section, key));
}

static void add_head(Network *network, Layer *layer, float smoothing) {
    bool detector = layer->operation.op == OP_DETECT;
    int classes = detector ? layer->head->classes : layer->out.c;
    if (network->head_count > 0 && !(detector && network->detector))
        section_fault(layer->section, NULL, "a classifier has one [softmax] or [cost], and no other head; remove one");
    else if (network->head_count > 0 && classes != network->classes)
        section_fault(layer->section, "classes", "classes=%d, but an earlier head has classes=%d; make them equal",
                      classes, network->classes);
    int levels = 0;
    for (const Layer *other = network->layers; other <= layer; other++)
        levels += other->head && other->head->traits.joins_levels;
    if (levels > 0 && (levels > MAX_LEVELS || levels != network->head_count + 1))
        section_fault(layer->section, NULL, "a network with [yolox] has at most %d heads, and none of another kind",
                      MAX_LEVELS);
    layer->operation.loss.smoothing = smoothing;
    network->head_count++;
    network->detector = detector;
    network->classes = classes;
    find_classes_place(network, layer);
}

static bool find_heads(Network *network) {
    float smoothing = section_float(network->net, "label_smooth_eps", 0, 0, 1);
    for (int i = 0; i < network->layer_count; i++) {
        Layer *layer = &network->layers[i];
        if (layer_is_inert(layer)) {
            layer[-1].operation.loss.scale = layer->operation.loss.scale;
            continue;
        }
        if (OP_TRAITS[layer->operation.op].head)
            add_head(network, layer, smoothing);
        for (int j = 0; j < layer->source_count; j++) {
            int source = layer->sources[j];
            if (source != NETWORK_INPUT && OP_TRAITS[network->layers[source].operation.op].head)
                section_fault(layer->section, NULL,
                              "this layer reads layer %d, a [%s], which ends its branch; [route] from an earlier layer",
                              source, network->layers[source].type->name);
        }
    }
    return config_ok(network->config);
}

static int read_required(Section *net, const char *key, int most) {
    if (!section_has(net, key))
        section_fault(net, NULL, "[net] has no %s; add it, with the input's %s", key, key);
    return section_int(net, key, 1, 1, most);
}

static bool read_sections(Network *network, const Strings *overrides) {
    Config *config = network->config;
    network->layer_count = config_section_count(config) - 1;
    if (network->layer_count < 1)
        return fail("%s:1: there is no network here; a .cfg file has [net], then a section for each layer",
                    config_path(config));
    Section *net = network->net = config_section(config, 0);
    if (strcmp(section_name(net), "net") != 0 && strcmp(section_name(net), "network") != 0) {
        section_fault(net, NULL, "the first section is [%s]; start the file with [net]", section_name(net));
        return config_ok(config);
    }
    for (int i = 0; overrides && i < overrides->count; i++)
        if (!section_override(net, strings_at(overrides, i)))
            return false;
    network->input.w = read_required(net, "width", MAX_SIDE);
    network->input.h = read_required(net, "height", MAX_SIDE);
    network->input.c = read_required(net, "channels", MAX_CHANNELS);
    network->layers = allocate((size_t)network->layer_count, sizeof *network->layers);
    if (!network->layers)
        return false;
    for (int i = 0; i < network->layer_count; i++) {
        network->layers[i] = (Layer){.section = config_section(config, i + 1), .index = i};
        layer_read(&network->layers[i]);
    }
    return config_ok(config);
}

Network *network_from(Config *config, const Strings *overrides) {
    Network *network = config ? allocate(1, sizeof *network) : NULL;
    if (!network) {
        config_free(config);
        return NULL;
    }
    network->config = config;
    if (read_sections(network, overrides) && lay_out(network) && find_heads(network))
        return network;
    network_free(network);
    return NULL;
}

Network *network_read(const char *path, const Strings *overrides) {
    return network_from(config_read(path, true), overrides);
}

Network *network_parse(const char *name, const char *text) {
    return network_from(config_parse(name, text), NULL);
}

void network_free(Network *network) {
    if (!network)
        return;
    for (int i = 0; network->layers && i < network->layer_count; i++)
        free(network->layers[i].head);
    free(network->layers);
    config_free(network->config);
    free(network);
}

int network_frozen_layers(const Network *network, int64_t step) {
    for (int i = network->layer_count - 1; i >= 0; i--) {
        int until = network->layers[i].stop_backward;
        if (until == 1 || step <= until)
            return i + 1;
    }
    return 0;
}

bool network_initialise(const Network *network, uint64_t seed, StateArray parameters) {
    bool ok = true;
    for (const Layer *layer = network->layers; layer < network->layers + network->layer_count; layer++) {
        Random random = random_stream(seed, RANDOM_WEIGHTS, (uint64_t)layer->index);
        for (const ParameterArray *array = layer->arrays; ok && array < layer->arrays + layer->array_count; array++) {
            size_t count = array_floats(array), padded = round_up(count, PARAMETER_ALIGNMENT);
            float *values = allocate(padded, sizeof *values), spread = array->spread;
            for (size_t i = 0; values && i < count; i++)
                values[i] = spread > 0 ? array->first + random_uniform(&random, -spread, spread) : array->first;
            ok = values && array_write(parameters, array->offset, array->offset + padded, values);
            free(values);
        }
    }
    return ok;
}

const Layer *network_last_head(const Network *network) {
    const Layer *layer = &network->layers[network->layer_count - 1];
    while (!layer->head)
        layer--;
    return layer;
}
