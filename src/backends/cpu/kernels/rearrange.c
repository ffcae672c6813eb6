// The layers that only rearrange values: input, route, dropout, upsample, reorg and crop.
#include "backends/cpu/kernels/epilogue.h"
#include "backends/cpu/kernels/rows.h"
#include "backends/math/layers.h"

// The input is dense on the CPU.
static void input_row(const Call *call, int image, int y) {
    size_t count = (size_t)call->out.w * call->out.c, first = ((size_t)image * call->out.h + y) * count;
    float *restrict to = call->out.data + first;
    if (!call->plan->training) {
        memcpy(to, call->batch->floats + (size_t)call->first_image * call->out.h * count + first, count * sizeof *to);
        return;
    }
    const uint8_t *restrict from = call->batch->bytes + first;
    for (size_t i = 0; i < count; i++)
        to[i] = (float)from[i] / 255;
}

static void input_forward(const Call *call) {
    for_each_row(call, "input", &call->out, false, input_row);
}

static uint64_t image_key(const Call *call, int image) {
    return layer_key(call->pass->seed, call->node->layer, call->pass->first_sample + (uint64_t)image);
}

// Each of these layers makes an output from one input value. The same code runs both ways: `in` and `out` are the
// values going forward, and their deltas going back.
typedef struct {
    Map in, out;
    bool backward, add;
} Movement;

INLINE void move_pixel(const Movement *movement, float *in, float *out, float scale, float shift, bool add) {
    for (int channel = 0; channel < movement->out.c; channel += LANES) {
        int count = movement->out.c - channel;
        if (movement->backward)
            store_or_add(in + channel, load(out + channel) * scale, count, add);
        else
            store_part(out + channel, load(in + channel) * scale + shift, count);
    }
}

// By a mask, since the compiler turns a choice into a branch, and then leaves the loop scalar.
INLINE float dropout_factor(uint64_t key, uint32_t element, float probability, float scale) {
    uint32_t bits;
    memcpy(&bits, &scale, sizeof bits);
    bits &= -(uint32_t)dropout_keeps(key, element, probability);
    memcpy(&scale, &bits, sizeof bits);
    return scale;
}

static void dropout_row(const Call *call, const Movement *movement, int image, int y) {
    const Map *from = movement->backward ? &movement->out : &movement->in;
    const Map *to = movement->backward ? &movement->in : &movement->out;
    float probability = call->node->operation.probability, scale = 1 / (1 - probability);
    uint64_t key = image_key(call, image);
    bool dense = from->stride == (size_t)from->c && to->stride == (size_t)to->c, add = movement->add;
    int run = dense ? to->w * to->c : to->c;
    for (int x = 0; x < (dense ? 1 : to->w); x++) {
        const float *restrict values = pixel_at(from, image, y, x);
        float *restrict results = pixel_at(to, image, y, x);
        uint32_t first = (uint32_t)((y * to->w + x) * to->c);
        if (add)
            for (int i = 0; i < run; i++)
                results[i] += values[i] * dropout_factor(key, first + (uint32_t)i, probability, scale);
        else
            for (int i = 0; i < run; i++)
                results[i] = values[i] * dropout_factor(key, first + (uint32_t)i, probability, scale);
    }
}

// Takes the row in all the images, because a value's place costs more to find than the value does to move.
static void reorg_row(const Movement *movement, int y) {
    const Map in = movement->in, out = movement->out;
    const size_t in_step = (size_t)in.h * in.w * in.stride, out_step = (size_t)out.h * out.w * out.stride;
    for (int channel = 0; channel < out.c; channel++)
        for (int x = 0; x < out.w; x++) {
            Position at = reorg_source((Position){y, x, channel}, in.h, in.w, in.c, in.w / out.w);
            float *source = pixel_at(&in, 0, at.y, at.x) + at.c, *result = pixel_at(&out, 0, y, x) + channel;
            for (int image = 0; image < out.n; image++, source += in_step, result += out_step)
                if (movement->backward)
                    *source = *result + (movement->add ? *source : 0);
                else
                    *result = *source;
        }
}

static void crop_row(const Call *call, const Movement *movement, int image, int y) {
    const Map *in = &movement->in, *out = &movement->out;
    const Operation *operation = &call->node->operation;
    CropWindow window =
        crop_window(image_key(call, image), in->h - out->h, in->w - out->w, operation->flip, call->plan->training);
    for (int x = 0; x < out->w; x++) {
        int source = window.flip ? in->w - 1 - (window.left + x) : window.left + x;
        move_pixel(movement, pixel_at(in, image, window.top + y, source), pixel_at(out, image, y, x),
                   operation->adjust ? 2 : 1, operation->adjust ? -1 : 0, true);
    }
}

// `y` is a row of the input. A copy is an upsample by 1.
static void upsample_row(const Call *call, const Movement *movement, int image, int y) {
    const Map *in = &movement->in, *out = &movement->out;
    int stride = out->w / in->w;
    float scale = call->node->operation.op == OP_UPSAMPLE ? call->node->operation.scale : 1;
    for (int i = 0; i < stride; i++)
        for (int x = 0; x < in->w; x++)
            for (int j = 0; j < stride; j++)
                move_pixel(movement, pixel_at(in, image, y, x), pixel_at(out, image, y * stride + i, x * stride + j),
                           scale, 0, movement->add || i > 0 || j > 0);
}

static void move_row(const Call *call, const Movement *movement, int image, int y) {
    switch (call->node->operation.op) {
    case OP_DROPOUT: dropout_row(call, movement, image, y); break;
    case OP_REORG: reorg_row(movement, y); break;
    case OP_CROP: crop_row(call, movement, image, y); break;
    default: upsample_row(call, movement, image, y); break;
    }
}

static void move_forward_row(const Call *call, int image, int y) {
    move_row(call, &(Movement){call->in[0], call->out, false, false}, image, y);
}

static void move_backward_row(const Call *call, int image, int y) {
    move_row(call, &(Movement){call->in_delta[0], call->out_delta, true, call->node->in[0].add}, image, y);
}

static Map rows_to_move(const Call *call) {
    Map rows = call->in[0].h < call->out.h ? call->in[0] : call->out;
    rows.n = call->node->operation.op == OP_REORG ? 1 : rows.n;
    return rows;
}

static void move_forward(const Call *call) {
    for_each_row(call, "move", (Map[]){rows_to_move(call)}, false, move_forward_row);
}

static void move_backward(const Call *call) {
    for_each_row(call, "move delta", (Map[]){rows_to_move(call)}, false, move_backward_row);
}

// A [batchnorm] layer is an epilogue whose `raw` is a copy of its input.
static Call copy_to_raw(const Call *call) {
    Call copy = *call;
    copy.out = copy.out_delta = call->raw;
    return copy;
}

static void batchnorm_forward(const Call *call) {
    Call copy = copy_to_raw(call);
    move_forward(&copy);
    ChannelSums statistics = sum_raw(call);
    find_gains(call, &statistics);
    epilogue_forward(call);
}

static void batchnorm_backward(const Call *call) {
    Call copy = copy_to_raw(call);
    epilogue_sums(call);
    epilogue_delta(call);
    run_queue(call->workspace);
    if (call->in_delta[0].n)
        move_backward(&copy);
}

const OpKernels ISA_NAME(rearrange_kernels)[] = {{OP_INPUT, input_forward, no_work},
                                                 {OP_COPY, move_forward, move_backward},
                                                 {OP_DROPOUT, move_forward, move_backward},
                                                 {OP_UPSAMPLE, move_forward, move_backward},
                                                 {OP_REORG, move_forward, move_backward},
                                                 {OP_CROP, move_forward, move_backward},
                                                 {OP_BATCHNORM, batchnorm_forward, batchnorm_backward},
                                                 {0}};
