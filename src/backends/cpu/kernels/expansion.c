#include "backends/cpu/kernels/expansion.h"

#include "backends/cpu/kernels/gemm.h"

enum { LEAST_WIDTH = 12 }; // Shorter rows make poor products.
// Outside these, the 1x1 layer would round differently on its own: it cuts a longer depth, and it mixes colours apart.
enum { MOST_CHANNELS = 128, LEAST_FILTERS = 4 };

bool can_expand(const Call *producer, const Call *call) {
    return !CALLS_BLAS && !call->node->has_backward && !producer->node->pool && producer->out.w >= LEAST_WIDTH &&
           producer->in[0].c <= MOST_CHANNELS && producer->out.c >= LEAST_FILTERS;
}

float *expansion_weights(const Call *producer, const Call *call) {
    size_t stride = tile_stride(producer->out.c), channels = (size_t)producer->in[0].c;
    float *weights = take_for_weights(call, channels * stride);
    if (weights && !call->weights_ready)
        transpose(weights, stride, producer->parameters.weights, channels, producer->out.c, producer->in[0].c);
    return weights;
}

static void activate_vectors(Activation wanted, float *values, int count) {
    UNROLLED_FOR (Activation kind = ACTIVATION_RELIE + 1; kind < ACTIVATION_COUNT; kind++)
        for (int i = 0; kind == wanted && i < count; i++, values += LANES)
            store(values, value_of(kind, load(values)));
}

// The pixels of `to` are one vector apart.
void expand_pixels(const Call *producer, const float *weights, Range pixels, Destination to) {
    const Map *in = &producer->in[0];
    Product product = {.m = pixels.count,
                       .n = producer->out.c,
                       .k = in->c,
                       .a = pixel(in, pixels.first),
                       .b = weights,
                       .c = to.start,
                       .a_stride = in->stride,
                       .b_stride = tile_stride(producer->out.c),
                       .c_stride = LANES};
    Lookahead ahead;
    lookahead_reset(&ahead);
    lookahead_add(&ahead, in, pixels.end, MIN(pixels.count, pixel_count(in) - pixels.end), all_channels(in));
    lookahead_spread(&ahead, gemm_pauses(product.m, product.n, product.k));
    Ending ending = finishing_of(producer, 0);
    bool activates_later = ending.kind == ENDS_LATER;
    if (activates_later) // A leak of 1 leaves the values as they are.
        ending.kind = ENDS_RECTIFIED, ending.finishes.leak = 1;
    gemm_and_end(&product, PANEL, &ending, to.vector_stride, &ahead);
    for (int at = 0; activates_later && at < product.n; at += LANES, to.start += to.vector_stride)
        activate_vectors(producer->node->operation.activation, to.start, pixels.count);
}
