// Max pooling, and the average of each channel. Backward gathers, so that nothing needs an atomic.
#include "backends/cuda/kernel.cuh"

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

static __global__ void unpool_maxima(NodeViews p, View places, Window window) {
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

static bool forward_maxpool(const Call *call) {
    const NodeViews &p = call->views;
    Window window = call->node->operation.window;
    return LAUNCH(call->device, pool_maxima, blocks_for(p.out), BLOCK, p.in[0], p.out, window, false);
}

static bool backward_maxpool(const Call *call) {
    const NodeViews &p = call->views;
    Tensor dense = dense_floats(&call->node->out.value);
    View places = view_in(&call->device->scratch, &dense);
    return LAUNCH(call->device, pool_maxima, blocks_for(places), BLOCK, p.in[0], places, call->node->operation.window,
                  true) &&
           LAUNCH(call->device, unpool_maxima, blocks_for(p.in[0]), BLOCK, p, places, call->node->operation.window);
}

static size_t maxpool_scratch_bytes(const Node *node) {
    Tensor places = dense_floats(&node->out.value);
    return node->has_backward ? tensor_bytes(&places) : 0;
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

static bool forward_avgpool(const Call *call) {
    const NodeViews &p = call->views;
    return LAUNCH(call->device, pool_means, blocks_by_image(p.out), BLOCK, p.in[0], p.out);
}

static bool backward_avgpool(const Call *call) {
    const NodeViews &p = call->views;
    return LAUNCH(call->device, unpool_means, blocks_for(p.in[0]), BLOCK, p.out_delta, p.in_delta[0], p.add[0]);
}

const OpKernels pool_kernels[] = {{OP_MAXPOOL, forward_maxpool, backward_maxpool, maxpool_scratch_bytes},
                                  {OP_AVGPOOL, forward_avgpool, backward_avgpool, NULL},
                                  {}};
