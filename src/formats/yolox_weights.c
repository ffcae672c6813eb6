#include "formats/yolox_weights.h"

#include "base/checksum.h"
#include "base/files.h"
#include "base/memory.h"
#include "formats/onnx_file.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_FILE_BYTES = 1 << 30, MOST_JOINED = 2, COLOURS = 3 };
#define OTHER_NETWORK "; use the ONNX file of this network, as its makers export it"

bool is_onnx_file(const char *path) {
    return strcasecmp(path_extension(path), ".onnx") == 0;
}

static float float_at(Bytes bytes, size_t index) {
    float value;
    memcpy(&value, bytes.start + index * sizeof value, sizeof value);
    return value;
}

// The first convolution of the file takes BGR from 0 to 255, with each square of four pixels as 12 channels. That is
// one convolution of twice the size and the stride, on RGB from 0 to 1.
static float weight_at(const OnnxConvolution *theirs, bool is_stem, int filter, int y, int x, int channel) {
    if (is_stem)
        channel = COLOURS * (y % 2 + 2 * (x % 2)) + COLOURS - 1 - channel, y /= 2, x /= 2;
    const int64_t *sides = theirs->sides;
    return (is_stem ? 255.0f : 1.0f) *
           float_at(theirs->weights, (size_t)(((filter * sides[1] + channel) * sides[2] + y) * sides[3] + x));
}

// Its filters go to the layer's from `first` on.
static bool take_convolution(const OnnxConvolution *theirs, bool is_stem, const Layer *layer, int first, float *ours) {
    const Window *window = &layer->operation.window;
    int channels = layer->in.c / window->groups, scale = is_stem ? 2 : 1;
    const int64_t *sides = theirs->sides;
    bool fits = sides[0] > 0 && sides[0] <= layer->filters - first && sides[1] == (int64_t)channels * scale * scale &&
                sides[2] == window->size_y / scale && sides[3] == window->size_x / scale &&
                theirs->stride == window->stride_x / scale &&
                (!is_stem || (channels == COLOURS && window->size_x % 2 + window->size_y % 2 == 0));
    if (!fits)
        return fail("it has another shape or stride");
    if (theirs->weights.size != (size_t)(sides[0] * sides[1] * sides[2] * sides[3]) * sizeof(float) ||
        theirs->biases.size != (size_t)sides[0] * sizeof(float))
        return fail("its weights and biases are not float32 values inside the file");
    const Parameters *at = &layer->parameters;
    float *weight = ours + (size_t)first * (layer->weight_count / (size_t)layer->filters);
    for (int filter = 0; filter < sides[0]; filter++) {
        for (int tap = 0; tap < window->size_y * window->size_x; tap++)
            for (int channel = 0; channel < channels; channel++)
                *weight++ = weight_at(theirs, is_stem, filter, tap / window->size_x, tap % window->size_x, channel);
        float *own = ours + first + filter;
        own[at->biases - at->weights] = float_at(theirs->biases, (size_t)filter);
        if (layer->operation.batch_norm)
            own[at->scales - at->weights] = 1, own[at->variances - at->weights] = 1 - BATCH_NORM_EPSILON;
    }
    return true;
}

typedef struct {
    OnnxConvolution *convolutions;
    size_t count, used;
    uint64_t *origins; // of each layer's output, from that of the input on
} Reading;

static bool read_layer(Reading *reading, const Layer *layer, float *ours, size_t size) {
    int numbers[MOST_JOINED], parts = section_ints(layer->section, "onnx", numbers, MOST_JOINED), filters = 0;
    if (parts == 0 || layer->operation.op != OP_CONVOLUTION)
        return fail("the cfg does not say which convolution of an ONNX file it is; use --from yolox-nano");
    for (int i = 0; i < parts; i++, reading->used++) {
        if (numbers[i] < 0 || (size_t)numbers[i] >= reading->count)
            return fail("the file has only %zu convolutions" OTHER_NETWORK, reading->count);
        const OnnxConvolution *theirs = &reading->convolutions[numbers[i]];
        if (!take_convolution(theirs, numbers[i] == 0, layer, filters, ours))
            return fail("convolution %d does not fit, because %s" OTHER_NETWORK, numbers[i], error_message());
        if (theirs->origin != reading->origins[layer->sources[0] + 1])
            return fail("convolution %d has another place in the graph" OTHER_NETWORK, numbers[i]);
        filters += (int)theirs->sides[0];
    }
    reading->origins[layer->index + 1] = origin_of_convolution(numbers[0]);
    for (size_t i = 0; i < size; i++)
        if (!isfinite(ours[i]))
            return fail("convolution %d holds NaN or infinite values; use other weights", numbers[0]);
    return filters == layer->filters ||
           fail("the file has %d filters, and the cfg has %d" OTHER_NETWORK, filters, layer->filters);
}

static uint64_t origin_of(const Reading *reading, const Layer *layer) {
    uint64_t origin = 0;
    for (int i = 0; i < layer->source_count; i++) {
        uint64_t part = reading->origins[layer->sources[i] + 1];
        origin = layer->operation.op == OP_COPY && layer->source_count > 1 ? origin_after_concat(origin, part)
                                                                           : origin + part;
    }
    return origin;
}

bool yolox_read(const Network *network, const char *path, StateArray to, uint32_t *checksum) {
    size_t size;
    uint8_t *file = read_file(path, MOST_FILE_BYTES, &size);
    Reading reading = {.origins = allocate((size_t)network->layer_count + 1, sizeof(uint64_t))};
    bool ok = file && reading.origins && onnx_convolutions((Bytes){file, size}, &reading.convolutions, &reading.count);
    for (const Layer *layer = network->layers; ok && layer < network->layers + network->layer_count; layer++) {
        size_t floats = layer->parameters_end - layer->parameters_start;
        reading.origins[layer->index + 1] = origin_of(&reading, layer);
        if (floats == 0)
            continue;
        float *ours = allocate(floats, sizeof *ours);
        ok = ours &&
             (read_layer(&reading, layer, ours, floats) ||
              fail("for layer %d of %s, %s", layer->index, config_path(network->config), error_message())) &&
             array_write(to, layer->parameters_start, layer->parameters_end, ours);
        *checksum = ok ? checksum_add(*checksum, ours, floats * sizeof *ours) : 0;
        free(ours);
    }
    ok = ok && (reading.used == reading.count || fail("it has %zu convolutions, and %s takes %zu" OTHER_NETWORK,
                                                      reading.count, config_path(network->config), reading.used));
    free(reading.convolutions);
    free(reading.origins);
    free(file);
    return ok;
}
