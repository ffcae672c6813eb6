// The layers that move values about, or join two tensors.
#include "cpu/kernels/layers.h"

#include "cpu/kernels/activate.h"
#include "math/layers.h"

typedef struct {
    const Call *call;
    RowKernel *kernel;
    int height;
    Blocks rows;
} RowJob;

static void row_task(void *context, int task, int worker) {
    (void)worker;
    const RowJob *job = context;
    Range rows = block_at(job->rows, task);
    for (int row = rows.first; row < rows.end; row++)
        job->kernel(job->call, row / job->height, row % job->height);
}

void for_each_row(const Call *call, const char *name, const Map *map, bool whole_images, RowKernel *kernel) {
    RowJob job = {call, kernel, map->h, row_blocks(map)};
    if (whole_images)
        job.rows = blocks_of(job.rows.total, job.rows.size, map->h);
    launch(call->workspace, name, job.rows.count, row_task, &job);
}

// The input is dense on the CPU.
static void input_row(const Call *call, int image, int y) {
    size_t count = (size_t)call->out.w * call->out.c, first = ((size_t)image * call->out.h + y) * count;
    float *restrict to = call->out.data + first;
    if (!call->plan->training) {
        memcpy(to, call->batch->floats + first, count * sizeof *to);
        return;
    }
    const uint8_t *restrict from = call->batch->bytes + first;
    for (size_t i = 0; i < count; i++)
        to[i] = (float)from[i] / 255;
}

void input_forward(const Call *call) {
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

static void reorg_row(const Movement *movement, int image, int y) {
    const Map *in = &movement->in, *out = &movement->out;
    for (int x = 0; x < out->w; x++)
        for (int channel = 0; channel < out->c; channel++) {
            Position at = reorg_source((Position){y, x, channel}, in->h, in->w, in->c, in->w / out->w);
            float *source = pixel_at(in, image, at.y, at.x) + at.c, *result = pixel_at(out, image, y, x) + channel;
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
    case OP_REORG: reorg_row(movement, image, y); break;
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

static const Map *shorter_of(const Call *call) {
    return call->in[0].h < call->out.h ? &call->in[0] : &call->out;
}

void move_forward(const Call *call) {
    for_each_row(call, "move", shorter_of(call), false, move_forward_row);
}

void move_backward(const Call *call) {
    for_each_row(call, "move delta", shorter_of(call), false, move_backward_row);
}

// A vector of the source's channels, with zeros where it has none.
INLINE Vector load_source(const float *source, int channel, int shared) {
    if (channel + LANES <= shared)
        return load(source + channel);
    Vector value = {0};
    for (int i = 0; channel + i < shared; i++)
        value[i] = source[channel + i];
    return value;
}

INLINE void shortcut_row(const Call *shared_call, int image, int y, bool backward, bool rectifier) {
    const Call call = *shared_call;
    const Map *second = &call.in[1];
    Activation kind = call.node->operation.activation;
    bool add_first = call.node->in[0].add, add_second = call.node->in[1].add;
    bool same_size = second->w == call.out.w && second->h == call.out.h;
    for (int x = 0, at = (image * call.out.h + y) * call.out.w; x < call.out.w; x++, at++) {
        int source_y = y, source_x = x;
        bool meets = same_size || shortcut_source(call.out.w, second->h, second->w, &source_y, &source_x);
        int shared = meets ? MIN(second->c, call.out.c) : 0;
        int source = meets ? (image * second->h + source_y) * second->w + source_x : 0;
        for (int channel = 0; channel < call.out.c; channel += LANES) {
            Vector sum =
                backward && rectifier // A rectifier's output has the sign of the sum, in one read.
                    ? (kind == ACTIVATION_LINEAR ? splat(1) : load(pixel(&call.out, at) + channel))
                    : load(pixel(&call.in[0], at) + channel) + load_source(pixel(second, source), channel, shared);
            if (!backward) {
                store_part(pixel(&call.out, at) + channel, activate_vector(kind, rectifier, sum), call.out.c - channel);
                continue;
            }
            Vector delta = through_activation(kind, rectifier, sum, load(pixel(&call.out_delta, at) + channel));
            if (call.in_delta[0].n)
                store_or_add(pixel(&call.in_delta[0], at) + channel, delta, call.out.c - channel, add_first);
            if (call.in_delta[1].n && channel < shared)
                store_or_add(pixel(&call.in_delta[1], source) + channel, delta, shared - channel, add_second);
        }
    }
}

static void shortcut_forward_row(const Call *call, int image, int y) {
    if (is_rectifier(call->node->operation.activation))
        shortcut_row(call, image, y, false, true);
    else
        shortcut_row(call, image, y, false, false);
}

static void shortcut_backward_row(const Call *call, int image, int y) {
    if (is_rectifier(call->node->operation.activation))
        shortcut_row(call, image, y, true, true);
    else
        shortcut_row(call, image, y, true, false);
}

// Where all tensors are dense and alike, a row is one wide pixel, and few channels waste no lanes.
static Call with_rows_as_pixels(const Call *call) {
    Call wide = *call;
    Map *maps[] = {&wide.in[0], &wide.in[1], &wide.in_delta[0], &wide.in_delta[1], &wide.out, &wide.out_delta};
    for (int i = 0; i < COUNT_OF(maps); i++) {
        Map *map = maps[i];
        if (map->n &&
            (map->h != call->out.h || map->w != call->out.w || map->c != call->out.c || map->stride != (size_t)map->c))
            return *call;
        *map = (Map){map->data, map->n, map->h, 1, map->w * map->c, map->w * map->stride};
    }
    return wide;
}

void shortcut_forward(const Call *call) {
    Call wide = with_rows_as_pixels(call);
    for_each_row(&wide, "shortcut", &wide.out, false, shortcut_forward_row);
}

void shortcut_backward(const Call *call) {
    Call wide = with_rows_as_pixels(call);
    for_each_row(&wide, "shortcut delta", &wide.out, false, shortcut_backward_row);
}

INLINE void multiply_row(const Call *call, int image, int y, bool backward) {
    const Map *gate = &call->in[0];
    Activation kind = call->node->operation.activation;
    bool rectifier = is_rectifier(kind), per_image = gate->h * gate->w == 1, per_pixel = gate->c < call->out.c;
    for (int x = 0, at = (image * call->out.h + y) * call->out.w; x < call->out.w; x++, at++) {
        int gate_at = per_image ? image : at;
        bool add_to_gate = call->node->in[0].add || (per_image && (x > 0 || y > 0));
        for (int channel = 0; channel < call->out.c; channel += LANES) {
            int count = call->out.c - channel;
            Vector factor = per_pixel ? splat(*pixel(gate, gate_at)) : load(pixel(gate, gate_at) + channel);
            Vector value = load(pixel(&call->in[1], at) + channel);
            if (!backward) {
                store_part(pixel(&call->out, at) + channel, activate_vector(kind, rectifier, factor * value), count);
                continue;
            }
            Vector delta =
                through_activation(kind, rectifier, factor * value, load(pixel(&call->out_delta, at) + channel));
            if (call->in_delta[0].n && !per_pixel)
                store_or_add(pixel(&call->in_delta[0], gate_at) + channel, delta * value, count, add_to_gate);
            for (int i = 0; call->in_delta[0].n && per_pixel && i < MIN(count, LANES); i++) {
                float *to = pixel(&call->in_delta[0], gate_at);
                *to = delta[i] * value[i] + (add_to_gate || channel + i > 0 ? *to : 0);
            }
            if (call->in_delta[1].n)
                store_or_add(pixel(&call->in_delta[1], at) + channel, delta * factor, count, call->node->in[1].add);
        }
    }
}

static void multiply_forward_row(const Call *call, int image, int y) {
    multiply_row(call, image, y, false);
}

static void multiply_backward_row(const Call *call, int image, int y) {
    multiply_row(call, image, y, true);
}

void multiply_forward(const Call *call) {
    for_each_row(call, "multiply", &call->out, false, multiply_forward_row);
}

void multiply_backward(const Call *call) {
    for_each_row(call, "multiply delta", &call->out, call->in[0].h < call->out.h, multiply_backward_row);
}
