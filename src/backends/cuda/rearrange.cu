// The layers that only rearrange values: input, route, dropout, upsample, reorg and crop.
#include "backends/cuda/kernel.cuh"
#include "backends/math/layers.h"

INLINE uint64_t key_of(const Control *control, int layer, int image) {
    return layer_key(control->inputs.pass.seed, layer, control->inputs.pass.first_sample + image);
}

static __global__ void read_pixels(View out, const Control *control, bool bytes) {
    Spot spot;
    if (!find_spot(out, &spot))
        return;
    const void *pixels = control->inputs.pixels;
    size_t at = (size_t)spot.pixel * out.c + spot.channel;
    Pack pack = pack_of(0);
    EACH_LANE(i) if (spot.channel + i < out.c) {
        pack[i] = bytes ? ((const uint8_t *)pixels)[at + i] / 255.0f : ((const float *)pixels)[at + i];
    }
    store(out, spot.pixel, spot.channel, pack);
}

static bool forward_input(const Call *call) {
    const NodeViews &p = call->views;
    return LAUNCH(call->device, read_pixels, blocks_for(p.out), BLOCK, p.out, call->device->control,
                  call->plan->training);
}

static __global__ void copy_shifted(View from, View to, int shift, bool add) {
    Spot spot;
    if (!find_spot(to, &spot))
        return;
    int y = spot.y + shift, x = spot.x + shift;
    bool inside = y >= 0 && y < from.h && x >= 0 && x < from.w;
    store(to, spot.pixel, spot.channel,
          inside ? load(from, pixel_at(from, spot.image, y, x), spot.channel) : pack_of(0), add);
}

bool copy_view(Device *device, View from, View to, int shift, bool add) {
    return LAUNCH(device, copy_shifted, blocks_for(to), BLOCK, from, to, shift, add);
}

// An empty source is zero everywhere.
bool clear_tensor(Device *device, const Tensor *tensor) {
    return copy_view(device, View{}, slice_in(&device->arena, tensor), 0, false);
}

bool clear_padding(Device *device, View view) {
    view.data += (size_t)view.c * (view.half ? sizeof(__half) : sizeof(float));
    view.c = view.stride - view.c;
    view.whole = 0;
    return copy_view(device, View{}, view, 0, false);
}

static bool forward_copy(const Call *call) {
    return copy_view(call->device, slice_in(&call->device->arena, &call->node->in[0].value),
                     slice_in(&call->device->arena, &call->node->out.value), 0, false);
}

static bool backward_copy(const Call *call) {
    return copy_view(call->device, slice_in(&call->device->arena, &call->node->out.delta),
                     slice_in(&call->device->arena, &call->node->in[0].delta), 0, call->node->in[0].add);
}

// The mask is a function of the sample, so backward draws it again.
static __global__ void drop_out(View from, View to, bool add, float probability, int layer, const Control *control) {
    Spot spot;
    if (!find_spot(to, &spot))
        return;
    uint64_t key = key_of(control, layer, spot.image);
    uint32_t element = (uint32_t)((spot.y * to.w + spot.x) * to.c + spot.channel);
    Pack pack = load(from, spot.pixel, spot.channel) * (1 / (1 - probability));
    EACH_LANE(i) pack[i] = dropout_keeps(key, element + i, probability) ? pack[i] : 0;
    store(to, spot.pixel, spot.channel, pack, add);
}

static bool forward_dropout(const Call *call) {
    const NodeViews &p = call->views;
    return LAUNCH(call->device, drop_out, blocks_for(p.out), BLOCK, p.in[0], p.out, false,
                  call->node->operation.probability, call->node->layer, call->device->control);
}

static bool backward_dropout(const Call *call) {
    const NodeViews &p = call->views;
    return LAUNCH(call->device, drop_out, blocks_for(p.out_delta), BLOCK, p.out_delta, p.in_delta[0], p.add[0],
                  call->node->operation.probability, call->node->layer, call->device->control);
}

static __global__ void spread_pixels(View in, View out, int stride, float scale) {
    Spot spot;
    if (find_spot(out, &spot))
        store(out, spot.pixel, spot.channel,
              load(in, pixel_at(in, spot.image, spot.y / stride, spot.x / stride), spot.channel) * scale);
}

static __global__ void gather_pixels(View out, View in, bool add, int stride, float scale) {
    Spot spot;
    if (!find_spot(in, &spot))
        return;
    Pack sum = pack_of(0);
    for (int y = spot.y * stride; y < (spot.y + 1) * stride; y++)
        for (int x = spot.x * stride; x < (spot.x + 1) * stride; x++)
            sum = sum + load(out, pixel_at(out, spot.image, y, x), spot.channel);
    store(in, spot.pixel, spot.channel, sum * scale, add);
}

static bool forward_upsample(const Call *call) {
    const NodeViews &p = call->views;
    return LAUNCH(call->device, spread_pixels, blocks_for(p.out), BLOCK, p.in[0], p.out,
                  call->node->operation.window.stride_x, call->node->operation.scale);
}

static bool backward_upsample(const Call *call) {
    const NodeViews &p = call->views;
    return LAUNCH(call->device, gather_pixels, blocks_for(p.in_delta[0]), BLOCK, p.out_delta, p.in_delta[0], p.add[0],
                  call->node->operation.window.stride_x, call->node->operation.scale);
}

// It is a permutation, so in backward too each element has one writer.
static __global__ void reorganise(View in, View out, int stride, bool backward, bool add) {
    Spot spot;
    if (!find_spot(out, &spot))
        return;
    Pack pack = backward ? load(out, spot.pixel, spot.channel) : pack_of(0);
    EACH_LANE(i) if (spot.channel + i < out.c) {
        Position source = reorg_source(Position{spot.y, spot.x, spot.channel + i}, in.h, in.w, in.c, stride);
        int pixel = pixel_at(in, spot.image, source.y, source.x);
        if (backward)
            store_one(in, pixel, source.c, pack[i], add);
        else
            pack[i] = load_one(in, pixel, source.c);
    }
    if (!backward)
        store(out, spot.pixel, spot.channel, pack);
}

static bool forward_reorg(const Call *call) {
    const NodeViews &p = call->views;
    return LAUNCH(call->device, reorganise, blocks_for(p.out), BLOCK, p.in[0], p.out,
                  call->node->operation.window.stride_x, false, false);
}

static bool backward_reorg(const Call *call) {
    const NodeViews &p = call->views;
    return LAUNCH(call->device, reorganise, blocks_for(p.out_delta), BLOCK, p.in_delta[0], p.out_delta,
                  call->node->operation.window.stride_x, true, p.add[0]);
}

static __global__ void crop(View in, View out, Operation operation, int layer, bool training, bool backward,
                            const Control *control) {
    Spot spot;
    if (!find_spot(out, &spot))
        return;
    CropWindow window =
        crop_window(key_of(control, layer, spot.image), in.h - out.h, in.w - out.w, operation.flip, training);
    int x = window.left + spot.x;
    int pixel = pixel_at(in, spot.image, window.top + spot.y, window.flip ? in.w - 1 - x : x);
    float gain = operation.adjust ? 2 : 1;
    if (backward)
        store(in, pixel, spot.channel, load(out, spot.pixel, spot.channel) * gain, true);
    else
        store(out, spot.pixel, spot.channel, load(in, pixel, spot.channel) * gain - pack_of(gain - 1));
}

static bool forward_crop(const Call *call) {
    const NodeViews &p = call->views;
    return LAUNCH(call->device, crop, blocks_for(p.out), BLOCK, p.in[0], p.out, call->node->operation,
                  call->node->layer, call->plan->training, false, call->device->control);
}

static bool backward_crop(const Call *call) {
    const NodeViews &p = call->views;
    return LAUNCH(call->device, crop, blocks_for(p.out_delta), BLOCK, p.in_delta[0], p.out_delta, call->node->operation,
                  call->node->layer, true, true, call->device->control);
}

const OpKernels rearrange_kernels[] = {{OP_INPUT, forward_input, no_work, NULL},
                                       {OP_COPY, forward_copy, backward_copy, NULL},
                                       {OP_DROPOUT, forward_dropout, backward_dropout, NULL},
                                       {OP_UPSAMPLE, forward_upsample, backward_upsample, NULL},
                                       {OP_REORG, forward_reorg, backward_reorg, NULL},
                                       {OP_CROP, forward_crop, backward_crop, NULL},
                                       {}};
