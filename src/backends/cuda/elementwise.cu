// The layers that combine values: pools, shortcuts and products. Backward gathers, so that nothing needs an atomic.
#include "backends/cuda/kernel.cuh"
#include "backends/math/layers.h"

// A node's operands. A delta that is not wanted has no data.
struct Pair {
    View in[2], in_delta[2], out, out_delta;
    bool add[2];
    Activation activation;
};

static Pair pair_of(const Device *device, const Program *program, int index) {
    const Node *node = &program->plan->nodes[index];
    Pair pair = {};
    for (int i = 0; i < 2; i++) {
        pair.in[i] = view_of(device, &node->in[i].value);
        pair.in_delta[i] = view_of(device, &node->in[i].delta);
        pair.add[i] = node->in[i].add;
    }
    pair.out = view_of(device, &node->out.value);
    pair.out_delta = view_of(device, &node->out.delta);
    pair.activation = node->operation.activation;
    return pair;
}

// Gives each window's maximum, or its place in the window, in reading order.
static __global__ void pool_maxima(View in, View out, Window window, bool places) {
    Spot spot;
    if (!find_spot(out, &spot))
        return;
    int top = spot.y * window.stride_y - window.pad, left = spot.x * window.stride_x - window.pad;
    Pack best = pack_of(0), place = pack_of(-1);
    for (int y = MAX(top, 0); y < MIN(top + window.size_y, in.h); y++)
        for (int x = MAX(left, 0); x < MIN(left + window.size_x, in.w); x++) {
            Pack value = load(in, pixel_at(in, spot.image, y, x), spot.channel);
            EACH_LANE(i) if (place[i] < 0 || beats(value[i], best[i])) {
                best[i] = value[i];
                place[i] = (y - top) * window.size_x + x - left;
            }
        }
    store(out, spot.pixel, spot.channel, places ? place : best);
}

INLINE int first_window(int padded, int size, int stride) {
    return padded < size ? 0 : (padded - size) / stride + 1;
}

static __global__ void unpool_maxima(Pair p, View places, Window window) {
    Spot spot;
    if (!find_spot(p.in[0], &spot))
        return;
    int y = spot.y + window.pad, x = spot.x + window.pad;
    int last_row = MIN(y / window.stride_y, p.out.h - 1), last_column = MIN(x / window.stride_x, p.out.w - 1);
    Pack sum = pack_of(0);
    for (int row = first_window(y, window.size_y, window.stride_y); row <= last_row; row++)
        for (int column = first_window(x, window.size_x, window.stride_x); column <= last_column; column++) {
            int pixel = pixel_at(p.out, spot.image, row, column);
            float own = (y - row * window.stride_y) * window.size_x + x - column * window.stride_x;
            Pack place = load(places, pixel, spot.channel), delta = load(p.out_delta, pixel, spot.channel);
            EACH_LANE(i) sum[i] += place[i] == own ? delta[i] : 0;
        }
    store(p.in_delta[0], spot.pixel, spot.channel, sum, p.add[0]);
}

bool forward_maxpool(Device *device, Program *program, int index) {
    Pair p = pair_of(device, program, index);
    Window window = program->plan->nodes[index].operation.window;
    return LAUNCH(device, pool_maxima, blocks_for(p.out), BLOCK, p.in[0], p.out, window, false);
}

bool backward_maxpool(Device *device, Program *program, int index) {
    const Node *node = &program->plan->nodes[index];
    Pair p = pair_of(device, program, index);
    Tensor dense = dense_floats(&node->out.value);
    View places = view_in(&device->scratch, &dense);
    return LAUNCH(device, pool_maxima, blocks_for(places), BLOCK, p.in[0], places, node->operation.window, true) &&
           LAUNCH(device, unpool_maxima, blocks_for(p.in[0]), BLOCK, p, places, node->operation.window);
}

// Sums over an image take a block for each image and four packs, which is 64 bytes of each pixel.
enum { IMAGE_COLUMNS = 4 };

static dim3 blocks_by_image(const View &view) {
    return dim3(view.n, divide_up(packs_of(view.c), IMAGE_COLUMNS));
}

// Padding is stored too, since a convolution may read it.
INLINE void store_image_sum(const View &view, const Pack &mine, bool add) {
    float total = sum_rows(mine, IMAGE_COLUMNS);
    int channel = summed_channel(IMAGE_COLUMNS, view.stride);
    if (channel >= 0)
        store_one(view, blockIdx.x, channel, channel < view.c ? total : 0, add);
}

static __global__ void pool_means(View in, View out) {
    Seat seat = find_seat(IMAGE_COLUMNS, in.c);
    int area = in.h * in.w;
    Pack sum = pack_of(0);
    for (int pixel = seat.row; seat.used && pixel < area; pixel += seat.rows)
        sum = sum + load(in, blockIdx.x * area + pixel, seat.channel);
    store_image_sum(out, sum * (1.0f / area), false);
}

static __global__ void unpool_means(View out, View in, bool add) {
    Spot spot;
    if (find_spot(in, &spot))
        store(in, spot.pixel, spot.channel, load(out, spot.image, spot.channel) * (1.0f / (in.h * in.w)), add);
}

bool forward_avgpool(Device *device, Program *program, int index) {
    Pair p = pair_of(device, program, index);
    return LAUNCH(device, pool_means, blocks_by_image(p.out), BLOCK, p.in[0], p.out);
}

bool backward_avgpool(Device *device, Program *program, int index) {
    Pair p = pair_of(device, program, index);
    return LAUNCH(device, unpool_means, blocks_for(p.in[0]), BLOCK, p.out_delta, p.in_delta[0], p.add[0]);
}

// The pixel of in[1] that adds here, or -1.
INLINE int shortcut_pixel(const Pair &p, Spot spot) {
    const View &source = p.in[1];
    if (spot.channel >= source.c)
        return -1;
    if (source.h == p.out.h && source.w == p.out.w)
        return spot.pixel;
    return shortcut_source(p.out.w, source.h, source.w, &spot.y, &spot.x) ? pixel_at(source, spot.image, spot.y, spot.x)
                                                                          : -1;
}

INLINE Pack shortcut_sum(const Pair &p, const Spot &spot, int source) {
    Pack sum = load(p.in[0], spot.pixel, spot.channel);
    return source < 0 ? sum : sum + load(p.in[1], source, spot.channel);
}

static __global__ void add_shortcut(Pair p) {
    Spot spot;
    if (find_spot(p.out, &spot))
        store(p.out, spot.pixel, spot.channel, activated(p.activation, shortcut_sum(p, spot, shortcut_pixel(p, spot))));
}

// A rectifier's slope is read from its output, which saves a load.
static __global__ void split_shortcut(Pair p) {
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

bool forward_shortcut(Device *device, Program *program, int index) {
    Pair p = pair_of(device, program, index);
    return LAUNCH(device, add_shortcut, blocks_for(p.out), BLOCK, p);
}

bool backward_shortcut(Device *device, Program *program, int index) {
    Pair p = pair_of(device, program, index);
    return LAUNCH(device, split_shortcut, blocks_for(p.out), BLOCK, p);
}

// in[0] is one value for each channel of an image, or for each pixel, or for each element.
SHARED bool has_channel_factors(const Pair &p) {
    return pixels_of(p.in[0]) != pixels_of(p.out);
}

INLINE Pack factors_at(const Pair &p, int pixel, int channel) {
    if (has_channel_factors(p))
        pixel /= p.out.h * p.out.w;
    return p.in[0].c == p.out.c ? load(p.in[0], pixel, channel) : pack_of(load_one(p.in[0], pixel, 0));
}

static __global__ void multiply(Pair p) {
    Spot spot;
    if (find_spot(p.out, &spot))
        store(
            p.out, spot.pixel, spot.channel,
            activated(p.activation, factors_at(p, spot.pixel, spot.channel) * load(p.in[1], spot.pixel, spot.channel)));
}

INLINE Pack product_delta(const Pair &p, int pixel, int channel, bool of_factors) {
    Pack factors = factors_at(p, pixel, channel), values = load(p.in[1], pixel, channel);
    return load(p.out_delta, pixel, channel) * slopes(p.activation, factors * values) * (of_factors ? values : factors);
}

static __global__ void delta_by_element(Pair p, View delta, bool add, bool of_factors) {
    Spot spot;
    if (find_spot(delta, &spot))
        store(delta, spot.pixel, spot.channel, product_delta(p, spot.pixel, spot.channel, of_factors), add);
}

static __global__ void delta_by_pixel(Pair p) {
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

static __global__ void delta_by_channel(Pair p) {
    Seat seat = find_seat(IMAGE_COLUMNS, p.out.c);
    int area = p.out.h * p.out.w;
    Pack sum = pack_of(0);
    for (int pixel = seat.row; seat.used && pixel < area; pixel += seat.rows)
        sum = sum + product_delta(p, blockIdx.x * area + pixel, seat.channel, true);
    store_image_sum(p.in_delta[0], sum, p.add[0]);
}

bool forward_multiply(Device *device, Program *program, int index) {
    Pair p = pair_of(device, program, index);
    return LAUNCH(device, multiply, blocks_for(p.out), BLOCK, p);
}

static bool backward_factors(Device *device, const Pair &p) {
    if (has_channel_factors(p))
        return LAUNCH(device, delta_by_channel, blocks_by_image(p.out), BLOCK, p);
    if (p.in[0].c != p.out.c)
        return LAUNCH(device, delta_by_pixel, blocks_for(p.in[0]), BLOCK, p);
    return LAUNCH(device, delta_by_element, blocks_for(p.out), BLOCK, p, p.in_delta[0], p.add[0], true);
}

bool backward_multiply(Device *device, Program *program, int index) {
    Pair p = pair_of(device, program, index);
    return (!p.in_delta[0].data || backward_factors(device, p)) &&
           (!p.in_delta[1].data ||
            LAUNCH(device, delta_by_element, blocks_for(p.out), BLOCK, p, p.in_delta[1], p.add[1], false));
}
