// A 1x1 convolution with few weights for its pixels, which memory would otherwise hold back. It streams: all that
// backward does with a tile of pixels is done while that is in cache.
#include "backends/cpu/kernels/convolution.h"
#include "backends/cpu/kernels/gemm.h"
#include "backends/cpu/kernels/partials.h"

enum {
    MOST_WEIGHTS = 1 << 15, // They, and a task's deltas for them, stay in the second-level cache.
    LEAST_TASK_PIXELS = 96,
    TILE_FLOATS = 4096,
    LEAST_TILE_PIXELS = 48,
    MOST_TILE_PIXELS = 192,
    MOST_DENSE_CHANNELS = 112
};

static size_t stride_for(int channels) {
    return channels <= MOST_DENSE_CHANNELS ? (size_t)whole_vectors(channels) : tile_stride(channels);
}

static int tile_pixels(const Call *call) {
    int pixels = TILE_FLOATS / (call->in[0].c + call->raw.c) / GEMM_ROWS * GEMM_ROWS;
    return MIN(MAX(pixels, LEAST_TILE_PIXELS), MOST_TILE_PIXELS);
}

static Blocks task_pixels(const Call *call) {
    return blocks_for_tasks(pixel_count(&call->raw), TASK_TARGET, LEAST_TASK_PIXELS, GEMM_ROWS);
}

// In backward each task hands in deltas for all the weights, which must cost less than its pixels do.
static bool suits(const Call *call) {
    const Window *window = &call->node->operation.window;
    int64_t channels = call->in[0].c, filters = call->raw.c;
    return window->size_x * window->size_y * window->stride_x * window->stride_y == 1 && window->pad == 0 &&
           window->groups == 1 && channels * filters <= MOST_WEIGHTS &&
           (!call->node->has_backward || 2 * channels * filters <= task_pixels(call).size * (channels + filters));
}

typedef struct {
    const Call *call;
    Blocks pixels;
    int channels, filters;
    float *weights; // forward [channel][filter], and backward [filter][channel]
    Scratch inputs, deltas, totals;
    ChannelSums sums;
    Partials partials;
} Job;

static Job job_for(const Call *call) {
    Job job = {call, task_pixels(call), call->in[0].c, .filters = call->raw.c};
    job.inputs = take_scratch(call->workspace, tile_pixels(call) * stride_for(job.channels));
    return job;
}

static Range tile_at(const Call *call, Range all, int first) {
    int count = MIN(tile_pixels(call), all.end - first);
    return (Range){first, first + count, count};
}

static void look_at(Lookahead *ahead, const Map *map, Range pixels) {
    if (map->n)
        lookahead_add(ahead, map, pixels.first, pixels.count, all_channels(map));
}

// The input where it lies, if that is as good as a copy. Forward reads along each pixel, and backward down the pixels.
static const float *inputs_of(const Job *job, Range pixels, int worker, bool backward, size_t *stride) {
    const Call *call = job->call;
    *stride = call->in[0].stride;
    if (!call->producer && (!backward || (*stride <= MOST_DENSE_CHANNELS && job->channels % LANES == 0)))
        return pixel(&call->in[0], pixels.first);
    *stride = stride_for(job->channels);
    fetch_inputs(call, pixels, (Destination){scratch_of(job->inputs, worker), *stride, LANES});
    return scratch_of(job->inputs, worker);
}

static int pauses_of(const Product *product) {
    return gemm_pauses(product->m, product->n, product->k);
}

// A layer that only mixes an image's colours would leave most of a product's block empty. Each store runs over into the
// next pixels, which are written later.
static bool mixes_colours(const Call *call) {
    return call->finishes && call->in[0].c == 3 && call->out.c == 3 && call->out.stride == 3 && !call->producer &&
           call->node->operation.activation == ACTIVATION_LINEAR;
}

static void mix_task(void *context, int task, int worker) {
    (void)worker;
    const Job *job = context;
    const Map in = job->call->in[0], out = job->call->out;
    Finishes all = finishes_of(job->call);
    Finish finish = finish_at(&all, 0);
    Vector start = finish.bias - finish.mean * finish.gain, columns[3];
    for (int i = 0; i < 3; i++)
        columns[i] = first_lanes(load(job->weights + i * stride_for(3)) * finish.gain, 3);
    Range pixels = block_at(job->pixels, task);
    for (int i = pixels.first; i < pixels.end; i++) {
        const float *from = pixel(&in, i);
        store_part(out.data + 3 * (size_t)i, start + from[0] * columns[0] + from[1] * columns[1] + from[2] * columns[2],
                   3 * (pixels.end - i));
    }
}

static void forward_task(void *context, int task, int worker) {
    const Job *job = context;
    const Call *call = job->call;
    Range all = block_at(job->pixels, task);
    Product product = {.n = job->filters, .k = job->channels, .b = job->weights, .b_stride = stride_for(job->filters)};
    for (Range tile = tile_at(call, all, all.first), next; tile.count > 0; tile = next) {
        next = tile_at(call, all, tile.end);
        Lookahead ahead;
        lookahead_reset(&ahead);
        look_at(&ahead, stored_input(call), next);
        look_at(&ahead, &call->raw, next);
        product.m = tile.count;
        lookahead_spread(&ahead, pauses_of(&product));
        product.a = inputs_of(job, tile, worker, false, &product.a_stride);
        product.c = pixel(&call->raw, tile.first), product.c_stride = call->raw.stride;
        Ending ending = start_ending(call, &job->sums, task, all_channels(&call->raw), tile.first > all.first);
        gemm_and_end(&product, PANEL, &ending, LANES, &ahead);
        if (ending.kind == ENDS_LATER)
            take_products(call, &job->sums, task, tile, all_channels(&call->raw), tile.first > all.first);
    }
}

static ChannelSums forward(const Call *call) {
    Job job = job_for(call);
    job.weights = take_for_weights(call, job.channels * stride_for(job.filters));
    if (job.weights && !call->weights_ready)
        transpose(job.weights, stride_for(job.filters), call->parameters.weights, (size_t)job.channels, job.filters,
                  job.channels);
    job.sums = take_statistics(call, job.pixels.count);
    launch(call->workspace, "pointwise", call->only_prepares ? 0 : job.pixels.count,
           mixes_colours(call) ? mix_task : forward_task, &job);
    return job.sums;
}

// The weights' deltas are summed with the longer side along the vectors, so [channel][filter] if this is true.
static bool sums_turned(const Job *job) {
    return job->filters > job->channels;
}

static void hand_in(const Job *job, int task, const Product *totals) {
    float *to = partial_at(&job->partials, task);
    if (sums_turned(job))
        transpose(to, (size_t)totals->m, totals->c, totals->c_stride, totals->m, totals->n);
    else
        for (size_t i = 0; i < (size_t)totals->m; i++)
            copy_or_add(to + i * totals->n, totals->c + i * totals->c_stride, totals->n, false);
}

static void backward_task(void *context, int task, int worker) {
    const Job *job = context;
    const Call *call = job->call;
    const Map *in_delta = &call->in_delta[0];
    float *deltas = scratch_of(job->deltas, worker);
    size_t delta_stride = stride_for(job->filters), input_stride;
    Product by_weight = {.m = MIN(job->channels, job->filters),
                         .n = MAX(job->channels, job->filters),
                         .c = scratch_of(job->totals, worker),
                         .transpose_a = true};
    by_weight.c_stride = stride_for(by_weight.n);
    Product by_input = {.n = job->channels,
                        .k = job->filters,
                        .a = deltas,
                        .b = job->weights,
                        .a_stride = delta_stride,
                        .b_stride = stride_for(job->channels),
                        .c_stride = in_delta->stride,
                        .add = call->node->in[0].add};
    Range all = block_at(job->pixels, task);
    for (Range tile = tile_at(call, all, all.first), next; tile.count > 0; tile = next, by_weight.add = true) {
        next = tile_at(call, all, tile.end);
        Lookahead ahead;
        lookahead_reset(&ahead);
        look_at(&ahead, in_delta, tile);
        look_at(&ahead, &call->raw, next);
        if (epilogue_streams(call))
            look_at(&ahead, &call->out_delta, next);
        look_at(&ahead, stored_input(call), next);
        fetch_deltas(call, tile, (Destination){deltas, delta_stride, LANES});
        const float *inputs = inputs_of(job, tile, worker, true, &input_stride);
        bool turned = sums_turned(job);
        by_weight.k = by_input.m = tile.count;
        by_weight.a = turned ? inputs : deltas, by_weight.a_stride = turned ? input_stride : delta_stride;
        by_weight.b = turned ? deltas : inputs, by_weight.b_stride = turned ? delta_stride : input_stride;
        lookahead_spread(&ahead, pauses_of(&by_weight) + (in_delta->n ? pauses_of(&by_input) : 0));
        gemm(&by_weight, PANEL, &ahead);
        if (!in_delta->n)
            continue;
        by_input.c = pixel(in_delta, tile.first);
        gemm(&by_input, PANEL, &ahead);
        add_to_producer_sums(call, &job->sums, task, tile, tile.first > all.first);
    }
    hand_in(job, task, &by_weight);
}

static ChannelSums backward(const Call *call) {
    Workspace *workspace = call->workspace;
    Job job = job_for(call);
    size_t count = (size_t)job.channels * job.filters, stride = stride_for(job.channels);
    job.weights = take_shared(workspace, job.filters * stride);
    for (size_t i = 0; job.weights && i < (size_t)job.filters; i++)
        copy_vectors(job.weights + i * stride, call->parameters.weights + i * job.channels, job.channels);
    job.deltas = take_scratch(workspace, tile_pixels(call) * stride_for(job.filters));
    job.totals = take_scratch(workspace, MIN(job.channels, job.filters) * stride_for(MAX(job.channels, job.filters)));
    job.partials =
        take_stored_partials(workspace, call->deltas.weights, call->pass->accumulate, count, job.pixels.count);
    job.sums = take_producer_sums(call, job.pixels.count);
    launch_backwards(workspace, "pointwise deltas", job.pixels.count, backward_task, &job);
    queue_partials(workspace, ANY_LATER_PHASE, &job.partials);
    return job.sums;
}

const Method pointwise_method = {suits, forward, .streamed_backward = backward, .can_finish = true};
