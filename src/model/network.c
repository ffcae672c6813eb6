#include "model/network.h"

#include "backends/math/random.h"
#include "base/memory.h"
#include "model/layers.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static bool within_limits(Section *section, Shape shape) {
    if (shape.h <= MAX_SIDE && shape.w <= MAX_SIDE && shape.c <= MAX_CHANNELS &&
        (int64_t)shape.h * shape.w * shape.c <= MAX_TENSOR_ELEMENTS)
        return true;
    section_fault(section, NULL,
                  "%dx%dx%d is past the limit of %d a side, %d channels or %d values an image; make it smaller",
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

static size_t take_parameters(Network *network, size_t count) {
    size_t offset = network->parameter_count;
    network->parameter_count += round_up(count, PARAMETER_ALIGNMENT);
    return offset;
}

static bool place_parameters(Network *network, Layer *layer) {
    Operation *operation = &layer->operation;
    Window *window = &operation->window;
    if (operation->op == OP_CONNECTED) {
        window->size_y = layer->in.h;
        window->size_x = layer->in.w;
    }
    layer->parameters_start = network->parameter_count;
    if (layer->filters || operation->batch_norm) {
        size_t channels = (size_t)layer->out.c;
        layer->weight_count = (size_t)layer->filters * window->size_y * window->size_x * (layer->in.c / window->groups);
        layer->parameters.weights = take_parameters(network, layer->weight_count);
        layer->parameters.biases = take_parameters(network, channels);
        if (operation->batch_norm) {
            layer->parameters.scales = take_parameters(network, channels);
            layer->parameters.means = take_parameters(network, channels);
            layer->parameters.variances = take_parameters(network, channels);
        }
        network->learned_count += layer->weight_count + channels * (operation->batch_norm ? 2 : 1);
    }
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
        if (is_head(layer->operation.op))
            add_head(network, layer, smoothing);
        for (int j = 0; j < layer->source_count; j++) {
            int source = layer->sources[j];
            if (source != NETWORK_INPUT && is_head(network->layers[source].operation.op))
                section_fault(layer->section, NULL,
                              "this layer reads layer %d, a [%s], which ends its branch; [route] from an earlier layer",
                              source, layer_name(&network->layers[source]));
        }
    }
    return config_ok(network->config);
}

static int read_required(Section *net, const char *key, int most) {
    if (!section_has(net, key))
        section_fault(net, NULL, "[net] lacks %s; add it, with the input's %s", key, key);
    return section_int(net, key, 1, 1, most);
}

static bool read_sections(Network *network, const char *const *overrides, int override_count) {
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
    for (int i = 0; i < override_count; i++)
        if (!section_override(net, overrides[i]))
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

Network *network_read(const char *path, const char *const *overrides, int override_count) {
    Network *network = allocate(1, sizeof *network);
    if (!network)
        return NULL;
    network->config = config_read(path, true);
    if (network->config && read_sections(network, overrides, override_count) && lay_out(network) && find_heads(network))
        return network;
    network_free(network);
    return NULL;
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

// Checkpoints store this, so it hashes names in place of enums, and what it covers is fixed.
uint64_t layer_fingerprint(const Layer *layer) {
    const Operation *operation = &layer->operation;
    const Window *window = &operation->window;
    const int numbers[] = {layer->in.h,      layer->in.w,    layer->in.c,           layer->out.h,     layer->out.w,
                           layer->out.c,     window->size_x, window->stride_x,      window->stride_y, window->pad,
                           window->dilation, window->groups, operation->batch_norm, layer->group_id};
    uint64_t hash = 0;
    for (int i = 0; i < COUNT_OF(numbers); i++)
        hash = random_at(hash, (uint64_t)numbers[i]);
    for (int i = 0; i < layer->source_count; i++)
        hash = random_at(hash, (uint64_t)layer->sources[i]);
    const char *names[] = {layer_name(layer), activation_name(operation->activation)};
    for (int i = 0; i < COUNT_OF(names); i++)
        for (const char *letter = names[i]; *letter; letter++)
            hash = random_at(hash, (unsigned char)*letter);
    return hash;
}

double layer_flop(const Layer *layer) {
    return 2.0 * (double)layer->weight_count * layer->out.h * layer->out.w;
}
