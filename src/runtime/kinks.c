#include "runtime/kinks.h"

#include "base/error.h"

static const float LEAST_JUMP = 0.05f; // of a slope, at a kink

void map_channels(const Node *node, const float *raw, const float *parameters, ChannelMap *maps) {
    const Parameters *at = &node->parameters;
    size_t channels = (size_t)node->raw.c, pixels = (size_t)node->raw.n * (size_t)node->raw.h * (size_t)node->raw.w;
    for (size_t c = 0; c < channels; c++)
        maps[c] = (ChannelMap){0};
    for (size_t pixel = 0; pixel < pixels; pixel++)
        for (size_t c = 0; c < channels; c++) { // For now, the fields hold the sum, the squares and the largest value.
            double value = raw[pixel * channels + c];
            maps[c] =
                (ChannelMap){maps[c].gain + value, maps[c].offset + value * value, MAX(maps[c].reach, fabs(value))};
        }
    for (size_t c = 0; c < channels; c++) {
        double mean = 0, gain = 1, bias = parameters[at->biases + c];
        if (node->operation.batch_norm) {
            mean = node->learns ? maps[c].gain / (double)pixels : parameters[at->means + c];
            double variance =
                node->learns ? maps[c].offset / (double)pixels - mean * mean : parameters[at->variances + c];
            gain = parameters[at->scales + c] / sqrt(fmax(variance, 0) + BATCH_NORM_EPSILON);
        }
        maps[c] = (ChannelMap){gain, bias - mean * gain, fmax(fabs(gain) * maps[c].reach, fabs(bias))};
    }
}

// `corner` is the first raw value of the window that gives one output value.
static bool is_near_kink(const Node *node, const float *corner, int rows, int columns, ChannelMap map, float margin) {
    Activation activation = node->operation.activation;
    float best = -INFINITY, second = -INFINITY, winner = 0;
    for (int i = 0; i < rows * columns; i++) {
        float before =
            (float)(corner[(size_t)(i / columns * node->raw.w + i % columns) * node->raw.c] * map.gain + map.offset);
        float after = rows * columns > 1 ? activate(activation, before) : 0;
        second = MAX(second, MIN(best, after));
        winner = after > best ? before : winner;
        best = MAX(best, after);
    }
    float jump = activation_slope(activation, winner + margin) - activation_slope(activation, winner - margin);
    return best - second < 2 * margin || fabsf(jump) > LEAST_JUMP;
}

void clear_near_kinks(const Node *node, const float *raw, const ChannelMap *maps, double rounding, float *delta) {
    const Tensor *in = &node->raw, *out = &node->out.value;
    int side = node->pool ? 2 : 1;
    for (int pixel = 0; pixel < out->n * out->h * out->w; pixel++) {
        int image = pixel / (out->h * out->w), y = side * (pixel / out->w % out->h), x = side * (pixel % out->w);
        const float *corner = raw + (size_t)((image * in->h + y) * in->w + x) * in->c;
        for (int c = 0; c < out->c; c++)
            if (is_near_kink(node, corner + c, MIN(side, in->h - y), MIN(side, in->w - x), maps[c],
                             (float)(rounding * maps[c].reach)))
                delta[(size_t)pixel * out->c + c] = 0;
    }
}
