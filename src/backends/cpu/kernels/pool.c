// Max pooling, and the average of each channel.
#include "backends/cpu/kernels/lookahead.h"
#include "backends/cpu/kernels/rows.h"

// The input positions that an output's window covers.
INLINE Range covered(int position, int stride, int size, int pad, int length) {
    int first = MAX(position * stride - pad, 0), end = MIN(position * stride - pad + size, length);
    return (Range){first, end, end - first};
}

static void maxpool_row(const Call *call, int image, int y) {
    const Window window = call->node->operation.window;
    const Map in = call->in[0], out = call->out;
    Range rows = covered(y, window.stride_y, window.size_y, window.pad, in.h);
    for (int x = 0; x < out.w; x++) {
        Range columns = covered(x, window.stride_x, window.size_x, window.pad, in.w);
        const float *corner = pixel_at(&in, image, rows.first, columns.first);
        float *to = pixel_at(&out, image, y, x);
        for (int channel = 0; channel < in.c; channel += LANES) {
            Vector best = load(corner + channel);
            for (int i = 0; i < rows.count; i++)
                for (int j = 0; j < columns.count; j++)
                    best = maximum(load(corner + (size_t)(i * in.w + j) * in.stride + channel), best);
            store_part(to + channel, best, in.c - channel);
        }
    }
}

// One vector of channels along a row or a column.
typedef struct {
    float *start;
    size_t step;
} Line;

typedef struct {
    int length, count, stride, size, pad; // of the inputs, of the outputs, and of the window
} Slide;

INLINE void line_maxima(Slide slide, Line in, Line out, int channels) {
    for (int i = 0; i < slide.count; i++) {
        Range window = covered(i, slide.stride, slide.size, slide.pad, slide.length);
        Vector best = load(in.start + window.first * in.step);
        for (int j = window.first + 1; j < window.end; j++)
            best = maximum(load(in.start + j * in.step), best);
        store_part(out.start + i * out.step, best, channels);
    }
}

// Adds whole vectors to `in_delta`.
INLINE void line_deltas(Slide slide, Line in, Line out, Line out_delta, Line in_delta) {
    for (int i = 0; i < slide.count; i++) {
        Range window = covered(i, slide.stride, slide.size, slide.pad, slide.length);
        Vector best = load(out.start + i * out.step);
        Mask unclaimed = (Mask)load(out_delta.start + i * out_delta.step);
        for (int j = window.first; j < window.end; j++) {
            Mask wins = load(in.start + j * in.step) == best;
            store_or_add(in_delta.start + j * in_delta.step, (Vector)(unclaimed & wins), LANES, true);
            unclaimed &= ~wins;
        }
    }
}

typedef struct {
    const Call *call;
    bool backward;
    Scratch scratch;
} LargePool;

// Takes the maxima along the rows, and then of those down the columns. The first maximum in reading order still wins.
static void large_pool_task(void *context, int task, int worker) {
    const LargePool *job = context;
    const Call call = *job->call;
    const Window *window = &call.node->operation.window;
    const Map in = call.in[0], out = call.out, in_delta = call.in_delta[0], out_delta = call.out_delta;
    const Slide across = {in.w, out.w, window->stride_x, window->size_x, window->pad},
                down = {in.h, out.h, window->stride_y, window->size_y, window->pad};
    int image = task / divide_up(in.c, LANES), channel = task % divide_up(in.c, LANES) * LANES;
    size_t row = (size_t)out.w * LANES;
    float *maxima = scratch_of(job->scratch, worker), *deltas = maxima + in.h * row, *sums = deltas + in.h * row;
#define ROW(map, y) ((Line){pixel_at(&(map), image, y, 0) + channel, (map).stride})
#define COLUMN(map, x) ((Line){pixel_at(&(map), image, 0, x) + channel, (map).w * (map).stride})
    for (int y = 0; y < in.h; y++)
        line_maxima(across, ROW(in, y), (Line){maxima + y * row, LANES}, LANES);
    if (!job->backward) {
        for (int x = 0; x < out.w; x++)
            line_maxima(down, (Line){maxima + x * LANES, row}, COLUMN(out, x), in.c - channel);
        return;
    }
    memset(deltas, 0, in.h * row * sizeof *deltas);
    for (int x = 0; x < out.w; x++)
        line_deltas(down, (Line){maxima + x * LANES, row}, COLUMN(out, x), COLUMN(out_delta, x),
                    (Line){deltas + x * LANES, row});
    for (int y = 0; y < in.h; y++) {
        zero_vectors(sums, in.w * LANES);
        line_deltas(across, ROW(in, y), (Line){maxima + y * row, LANES}, (Line){deltas + y * row, LANES},
                    (Line){sums, LANES});
        for (int x = 0; x < in.w; x++)
            store_or_add(pixel_at(&in_delta, image, y, x) + channel, load(sums + x * LANES), in.c - channel,
                         call.node->in[0].add);
    }
}

static bool ran_as_large_pool(const Call *call, bool backward) {
    const Window *window = &call->node->operation.window;
    if (window->size_x <= 3 * window->stride_x)
        return false;
    size_t vectors = (size_t)2 * call->in[0].h * call->out.w + call->in[0].w;
    LargePool job = {call, backward, take_scratch(call->workspace, vectors * LANES)};
    launch(call->workspace, "large maxpool", call->out.n * divide_up(call->out.c, LANES), large_pool_task, &job);
    return true;
}

static void maxpool_forward(const Call *call) {
    if (!ran_as_large_pool(call, false))
        for_each_row(call, "maxpool", &call->out, false, maxpool_row);
}

// The delta goes to the first input that equals the maximum, so no index was kept.
static void maxpool_delta_row(const Call *call, int image, int y) {
    const Window window = call->node->operation.window;
    const Map in = call->in[0], in_delta = call->in_delta[0], out = call->out, out_delta = call->out_delta;
    Range rows = covered(y, window.stride_y, window.size_y, window.pad, in.h);
    if (!call->node->in[0].add) { // Clear the rows that no earlier window reached, just before they are used.
        int first = y == 0 ? 0 : covered(y - 1, window.stride_y, window.size_y, window.pad, in.h).end;
        for (int i = first * in.w; i < (y == out.h - 1 ? in.h : rows.end) * in.w; i++)
            for (int channel = 0; channel < in.c; channel += LANES)
                store_part(pixel(&in_delta, image * in.h * in.w + i) + channel, splat(0), in.c - channel);
    }
    for (int x = 0; x < out.w; x++) {
        Range columns = covered(x, window.stride_x, window.size_x, window.pad, in.w);
        const float *corner = pixel_at(&in, image, rows.first, columns.first);
        float *to = pixel_at(&in_delta, image, rows.first, columns.first);
        for (int channel = 0; channel < in.c; channel += LANES) {
            Vector best = load(pixel_at(&out, image, y, x) + channel);
            Mask unclaimed = (Mask)load(pixel_at(&out_delta, image, y, x) + channel);
            for (int i = 0; i < rows.count; i++)
                for (int j = 0; j < columns.count; j++) {
                    size_t at = (size_t)i * in.w + j;
                    Mask wins = load(corner + at * in.stride + channel) == best;
                    store_or_add(to + at * in_delta.stride + channel, (Vector)(unclaimed & wins), in.c - channel, true);
                    unclaimed &= ~wins;
                }
        }
    }
}

// Windows of 2x2 that cover the input exactly. Each delta is written once, and `out` is not read.
static void halving_delta_row(const Call *call, int image, int y) {
    const Map in = call->in[0], in_delta = call->in_delta[0], out_delta = call->out_delta;
    const bool add = call->node->in[0].add;
    for (int x = 0; x < out_delta.w; x++) {
        int first = (image * in.h + 2 * y) * in.w + 2 * x,
            corners[4] = {first, first + 1, first + in.w, first + in.w + 1};
        const float *from = pixel_at(&out_delta, image, y, x);
        for (int channel = 0; channel < in.c; channel += LANES) {
            Vector values[4], best = load(pixel(&in, first) + channel);
            UNROLLED_FOR (int i = 0; i < 4; i++) {
                __builtin_prefetch(pixel(&in, corners[i]) + channel + FLOATS_AHEAD);
                __builtin_prefetch(pixel(&in_delta, corners[i]) + channel + FLOATS_AHEAD, 1);
                values[i] = load(pixel(&in, corners[i]) + channel), best = maximum(values[i], best);
            }
            Mask unclaimed = (Mask)load(from + channel);
            UNROLLED_FOR (int i = 0; i < 4; i++) {
                Mask wins = values[i] == best;
                store_or_add(pixel(&in_delta, corners[i]) + channel, (Vector)(unclaimed & wins), in.c - channel, add);
                unclaimed &= ~wins;
            }
        }
    }
}

static void maxpool_backward(const Call *call) {
    const Window *window = &call->node->operation.window;
    if (window->size_y == 2 && window->size_x == 2 && window->stride_y == 2 && window->stride_x == 2 &&
        window->pad == 0 && call->in[0].h == 2 * call->out.h && call->in[0].w == 2 * call->out.w) {
        for_each_row(call, "maxpool delta", &call->out, false, halving_delta_row);
        return;
    }
    if (!ran_as_large_pool(call, true))
        for_each_row(call, "maxpool delta", &call->out, window->size_y > window->stride_y, maxpool_delta_row);
}

static void avgpool_row(const Call *call, int image, int y) {
    const Map *in = &call->in[0];
    float *to = pixel(&call->out, image);
    for (int x = 0; x < in->w; x++)
        copy_or_add(to, pixel_at(in, image, y, x), in->c, x > 0 || y > 0);
    for (int channel = 0; y == in->h - 1 && channel < in->c; channel++)
        to[channel] /= (float)(in->h * in->w);
}

static void avgpool_forward(const Call *call) {
    queue_rows(call, "avgpool", &call->in[0], true, avgpool_row);
}

static void avgpool_delta_row(const Call *call, int image, int y) {
    const Map to = call->in_delta[0];
    const float *from = pixel(&call->out_delta, image);
    float share = 1 / (float)(to.h * to.w);
    for (int x = 0; x < to.w; x++)
        for (int channel = 0; channel < to.c; channel += LANES)
            store_or_add(pixel_at(&to, image, y, x) + channel, load(from + channel) * share, to.c - channel,
                         call->node->in[0].add);
}

static void avgpool_backward(const Call *call) {
    for_each_row(call, "avgpool delta", &call->in[0], false, avgpool_delta_row);
}

const OpKernels ISA_NAME(pool_kernels)[] = {
    {OP_MAXPOOL, maxpool_forward, maxpool_backward}, {OP_AVGPOOL, avgpool_forward, avgpool_backward}, {0}};
