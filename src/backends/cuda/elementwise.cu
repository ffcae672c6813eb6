// The layers that work element by element: the sum and the product of two tensors.
#include "backends/cuda/kernel.cuh"
#include "backends/math/layers.h"

// The pixel of in[1] that adds here, or -1.
INLINE int shortcut_pixel(const NodeViews &p, Spot spot) {
    const View &source = p.in[1];
    if (spot.channel >= source.c)
        return -1;
    if (source.h == p.out.h && source.w == p.out.w)
        return spot.pixel;
    return shortcut_source(p.out.w, source.h, source.w, &spot.y, &spot.x) ? pixel_at(source, spot.image, spot.y, spot.x)
                                                                          : -1;
}

INLINE Pack shortcut_sum(const NodeViews &p, const Spot &spot, int source) {
    Pack sum = load(p.in[0], spot.pixel, spot.channel);
    return source < 0 ? sum : sum + load(p.in[1], source, spot.channel);
}

static __global__ void add_shortcut(NodeViews p) {
    Spot spot;
    if (find_spot(p.out, &spot))
        store(p.out, spot.pixel, spot.channel, activated(p.activation, shortcut_sum(p, spot, shortcut_pixel(p, spot))));
}

// A rectifier's slope is read from its output, which saves a load.
static __global__ void split_shortcut(NodeViews p) {
    Spot spot;
    if (!find_spot(p.out, &spot))
        return;
    int source = shortcut_pixel(p, spot);
    Pack delta = load(p.out_delta, spot.pixel, spot.channel);
    if (p.activation != ACTIVATION_LINEAR)
        delta = delta * slopes(p.activation, is_rectifier(p.activation) ? load(p.out, spot.pixel, spot.channel)
                                                                        : shortcut_sum(p, spot, source));
    if (p.in_delta[0].data)
        store(p.in_delta[0], spot.pixel, spot.channel, delta, p.add[0]);
    if (p.in_delta[1].data && source >= 0)
        store(p.in_delta[1], source, spot.channel, delta, p.add[1]);
}

static bool forward_shortcut(const Call *call) {
    return LAUNCH(call->device, add_shortcut, blocks_for(call->views.out), BLOCK, call->views);
}

static bool backward_shortcut(const Call *call) {
    return LAUNCH(call->device, split_shortcut, blocks_for(call->views.out), BLOCK, call->views);
}

// in[0] is one value for each channel of an image, or for each pixel, or for each element.
SHARED bool has_channel_factors(const NodeViews &p) {
    return pixels_of(p.in[0]) != pixels_of(p.out);
}

INLINE Pack factors_at(const NodeViews &p, int pixel, int channel) {
    if (has_channel_factors(p))
        pixel /= p.out.h * p.out.w;
    return p.in[0].c == p.out.c ? load(p.in[0], pixel, channel) : pack_of(load_one(p.in[0], pixel, 0));
}

static __global__ void multiply(NodeViews p) {
    Spot spot;
    if (find_spot(p.out, &spot))
        store(
            p.out, spot.pixel, spot.channel,
            activated(p.activation, factors_at(p, spot.pixel, spot.channel) * load(p.in[1], spot.pixel, spot.channel)));
}

INLINE Pack product_delta(const NodeViews &p, int pixel, int channel, bool of_factors) {
    Pack factors = factors_at(p, pixel, channel), values = load(p.in[1], pixel, channel);
    return load(p.out_delta, pixel, channel) * slopes(p.activation, factors * values) * (of_factors ? values : factors);
}

static __global__ void delta_by_element(NodeViews p, View delta, bool add, bool of_factors) {
    Spot spot;
    if (find_spot(delta, &spot))
        store(delta, spot.pixel, spot.channel, product_delta(p, spot.pixel, spot.channel, of_factors), add);
}

static __global__ void delta_by_pixel(NodeViews p) {
    Spot spot;
    if (!find_spot(p.in[0], &spot))
        return;
    float total = 0;
    for (int channel = 0; channel < p.out.c; channel += PACK) {
        Pack delta = product_delta(p, spot.pixel, channel, true);
        EACH_LANE(i) total += delta[i];
    }
    store_one(p.in_delta[0], spot.pixel, 0, total, p.add[0]);
}

static __global__ void delta_by_channel(NodeViews p) {
    Seat seat = find_seat(IMAGE_COLUMNS, p.out.c);
    int area = p.out.h * p.out.w;
    Pack sum = pack_of(0);
    for (int pixel = seat.row; seat.used && pixel < area; pixel += seat.rows)
        sum = sum + product_delta(p, blockIdx.x * area + pixel, seat.channel, true);
    store_image_sum(p.in_delta[0], sum, p.add[0]);
}

static bool forward_multiply(const Call *call) {
    return LAUNCH(call->device, multiply, blocks_for(call->views.out), BLOCK, call->views);
}

static bool backward_factors(Device *device, const NodeViews &p) {
    if (has_channel_factors(p))
        return LAUNCH(device, delta_by_channel, blocks_by_image(p.out), BLOCK, p);
    if (p.in[0].c != p.out.c)
        return LAUNCH(device, delta_by_pixel, blocks_for(p.in[0]), BLOCK, p);
    return LAUNCH(device, delta_by_element, blocks_for(p.out), BLOCK, p, p.in_delta[0], p.add[0], true);
}

static bool backward_multiply(const Call *call) {
    const NodeViews &p = call->views;
    return (!p.in_delta[0].data || backward_factors(call->device, p)) &&
           (!p.in_delta[1].data ||
            LAUNCH(call->device, delta_by_element, blocks_for(p.out), BLOCK, p, p.in_delta[1], p.add[1], false));
}

const OpKernels elementwise_kernels[] = {{OP_SHORTCUT, forward_shortcut, backward_shortcut, NULL},
                                         {OP_MULTIPLY, forward_multiply, backward_multiply, NULL},
                                         {}};
