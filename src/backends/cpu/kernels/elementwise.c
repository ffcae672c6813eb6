// The layers that work element by element: the sum and the product of two tensors.
#include "backends/cpu/kernels/activate.h"
#include "backends/cpu/kernels/convolution.h"
#include "backends/cpu/kernels/rows.h"
#include "backends/math/layers.h"

// A vector of the source's channels, with zeros where it has none.
INLINE Vector load_source(const float *source, int channel, int shared) {
    return channel < shared ? first_lanes(load(source + channel), shared - channel) : splat(0);
}

// If `fused`, the producer's epilogue is applied on the way, and backward adds to the producer's sums.
INLINE void shortcut_row(const Call *shared_call, int row, bool backward, bool rectifier, bool fused, float *sums,
                         size_t sums_stride) {
    const Call call = *shared_call;
    const Map first = *stored_input(&call), *second = &call.in[1];
    const Finishes finishes = fused ? finishes_of(call.producer) : (Finishes){0};
    Activation kind = call.node->operation.activation;
    bool add_first = call.node->in[0].add, add_second = call.node->in[1].add;
    bool same_size = second->w == call.out.w && second->h == call.out.h;
    int image = row / call.out.h, y = row % call.out.h;
    for (int x = 0, at = row * call.out.w; x < call.out.w; x++, at++) {
        int source_y = y, source_x = x;
        bool meets = same_size || shortcut_source(call.out.w, second->h, second->w, &source_y, &source_x);
        int shared = meets ? MIN(second->c, call.out.c) : 0;
        int source = meets ? (image * second->h + source_y) * second->w + source_x : 0;
        for (int channel = 0; channel < call.out.c; channel += LANES) {
            Finish finish = fused ? finish_at(&finishes, channel) : (Finish){0};
            Vector raw = load(pixel(&first, at) + channel), value = fused ? finished(&finish, raw) : raw;
            Vector sum = backward && rectifier // A rectifier's output has the sign of the sum, in one read.
                             ? (kind == ACTIVATION_LINEAR ? splat(1) : load(pixel(&call.out, at) + channel))
                             : value + load_source(pixel(second, source), channel, shared);
            if (!backward) {
                store_part(pixel(&call.out, at) + channel, activate_vector(kind, rectifier, sum), call.out.c - channel);
                continue;
            }
            Vector delta = through_activation(kind, rectifier, sum, load(pixel(&call.out_delta, at) + channel));
            if (call.in_delta[0].n)
                store_or_add(pixel(&call.in_delta[0], at) + channel, delta, call.out.c - channel, add_first);
            if (call.in_delta[1].n && channel < shared)
                store_or_add(pixel(&call.in_delta[1], source) + channel, delta, shared - channel, add_second);
            if (fused) {
                Vector total = load(sums + channel), products = load(sums + sums_stride + channel);
                add_delta_sums(&finish, raw, delta, &total, &products);
                store(sums + channel, total), store(sums + sums_stride + channel, products);
            }
        }
    }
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

typedef struct {
    Call call;
    bool backward;
    Blocks rows;
    ChannelSums sums; // the producer's
} ShortcutJob;

INLINE void shortcut_rows(const ShortcutJob *job, int task, bool backward) {
    const Call *call = &job->call;
    const bool fused = call->producer != NULL;
    float *sums = backward && fused ? zeroed_sums_row(&job->sums, task) : NULL;
    Range rows = block_at(job->rows, task);
    for (int row = rows.first; row < rows.end; row++) {
        if (fused)
            shortcut_row(call, row, backward, true, true, sums, job->sums.stride);
        else if (is_rectifier(call->node->operation.activation))
            shortcut_row(call, row, backward, true, false, NULL, 0);
        else
            shortcut_row(call, row, backward, false, false, NULL, 0);
    }
}

static void shortcut_task(void *context, int task, int worker) {
    (void)worker;
    const ShortcutJob *job = context;
    job->backward ? shortcut_rows(job, task, true) : shortcut_rows(job, task, false);
}

static ShortcutJob shortcut_job(const Call *planned, bool backward) {
    Call call = with_streamed_neighbours(planned);
    return (ShortcutJob){call.producer ? call : with_rows_as_pixels(&call), backward, .rows = row_blocks(&call.out)};
}

static void shortcut_forward(const Call *call) {
    ShortcutJob job = shortcut_job(call, false);
    launch(call->workspace, "shortcut", job.rows.count, shortcut_task, &job);
}

static void shortcut_backward(const Call *call) {
    ShortcutJob job = shortcut_job(call, true);
    job.sums = take_producer_sums(&job.call, job.rows.count);
    launch(call->workspace, "shortcut delta", job.rows.count, shortcut_task, &job);
    if (job.call.producer)
        give_parameter_deltas(job.call.producer, &job.sums);
}

INLINE void multiply_row(const Call *shared, int image, int y, bool backward) {
    const Call own = *shared, *call = &own; // The compiler knows that no store can change a local copy.
    const Map *gate = &call->in[0];
    Activation kind = call->node->operation.activation;
    bool rectifier = is_rectifier(kind), per_image = gate->h * gate->w == 1, per_pixel = gate->c < call->out.c;
    bool adds[] = {call->node->in[0].add, call->node->in[1].add};
    for (int x = 0, at = (image * call->out.h + y) * call->out.w; x < call->out.w; x++, at++) {
        int gate_at = per_image ? image : at;
        bool add_to_gate = adds[0] || (per_image && (x > 0 || y > 0));
        Vector total = {0};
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
            if (per_pixel)
                total += first_lanes(delta * value, count);
            if (call->in_delta[1].n)
                store_or_add(pixel(&call->in_delta[1], at) + channel, delta * factor, count, adds[1]);
        }
        for (int i = 0; backward && per_pixel && call->in_delta[0].n && i < LANES; i++) {
            float *to = pixel(&call->in_delta[0], gate_at);
            *to = total[i] + (add_to_gate || i > 0 ? *to : 0);
        }
    }
}

static void multiply_forward_row(const Call *call, int image, int y) {
    multiply_row(call, image, y, false);
}

static void multiply_backward_row(const Call *call, int image, int y) {
    multiply_row(call, image, y, true);
}

static void multiply_forward(const Call *call) {
    queue_rows(call, "multiply", &call->out, false, multiply_forward_row);
}

static void multiply_backward(const Call *call) {
    for_each_row(call, "multiply delta", &call->out, call->in[0].h < call->out.h, multiply_backward_row);
}

const OpKernels ISA_NAME(elementwise_kernels)[] = {
    {OP_SHORTCUT, shortcut_forward, shortcut_backward}, {OP_MULTIPLY, multiply_forward, multiply_backward}, {0}};
