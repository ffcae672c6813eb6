// A first layer, whose input has an image's few channels and no delta. It streams.
//
// For each row of the output, the input's rows under the window are turned into columns: [x][window row][channel].
// A patch is then one run of those, and the next patch overlaps it, so nothing is gathered for each pixel.
#include "backends/cpu/kernels/convolution.h"
#include "backends/cpu/kernels/gemm.h"
#include "backends/cpu/kernels/partials.h"

enum { MOST_STEM_CHANNELS = 4, MOST_WEIGHTS = 1 << 16, LEAST_TASK_PIXELS = 256 };

static int depth_of(const Call *call) {
    return call->node->operation.window.size_y * call->node->operation.window.size_x * call->in[0].c;
}

// OpenBLAS takes no matrix whose rows overlap. With narrow vectors the products take most of the time, so Winograd
// keeps the windows where it saves some.
static bool suits(const Call *call) {
    const Window *window = &call->node->operation.window;
    return window->groups == 1 && window->dilation == 1 && !CALLS_BLAS && call->in[0].c <= MOST_STEM_CHANNELS &&
           !call->in_delta[0].n && (int64_t)depth_of(call) * call->raw.c <= MOST_WEIGHTS &&
           (LANES == 16 || !winograd_method.suits(call));
}

typedef struct {
    const Call *call;
    const Window *window;
    int depth, columns;
    size_t column_floats, stride; // The second is of a row of the weights, of their deltas and of raw's delta.
    Blocks rows;
    float *weights; // [x][y][channel][filter]
    Scratch turned, deltas;
    ChannelSums sums;
    Partials partials;
} Job;

static Job job_for(const Call *call, const Map *map, int tasks) {
    const Window *window = &call->node->operation.window;
    Job job = {call,
               window,
               depth_of(call),
               (call->raw.w - 1) * window->stride_x + window->size_x,
               (size_t)window->size_y * call->in[0].c,
               (size_t)whole_vectors(call->raw.c),
               .rows = blocks_for_tasks(map->n * map->h, tasks, LEAST_TASK_PIXELS / call->raw.w, 1)};
    job.turned = take_scratch(call->workspace, job.columns * job.column_floats);
    return job;
}

// `channels` is a constant in each copy.
INLINE void copy_pixels(float *to, size_t to_stride, const float *from, size_t from_stride, int count, int channels) {
    for (; count > 0; count--, to += to_stride, from += from_stride)
        memcpy(to, from, (size_t)channels * sizeof *to);
}

// Also has the rows fetched that the next row of the output adds.
static void turn_rows(const Job *job, int row, float *to, Lookahead *ahead) {
    const Window *window = job->window;
    const Map *in = &job->call->in[0];
    int image = row / job->call->raw.h, top = row % job->call->raw.h * window->stride_y - window->pad;
    int count = MIN(in->w, job->columns - window->pad);
    if (top < 0 || top + window->size_y > in->h) // The columns at the sides stay zero from the task's start.
        zero_vectors(to, job->columns * (int)job->column_floats);
    for (int y = MAX(-top, 0); y < MIN(window->size_y, in->h - top); y++) {
        float *first = to + window->pad * job->column_floats + y * in->c;
        const float *from = pixel_at(in, image, top + y, 0);
        switch (in->c) {
        case 1: copy_pixels(first, job->column_floats, from, in->stride, count, 1); break;
        case 2: copy_pixels(first, job->column_floats, from, in->stride, count, 2); break;
        case 3: copy_pixels(first, job->column_floats, from, in->stride, count, 3); break;
        default: copy_pixels(first, job->column_floats, from, in->stride, count, 4); break;
        }
    }
    int next = MAX(image * in->h + top + window->size_y, 0), rows = MIN(window->stride_y, in->n * in->h - next);
    lookahead_add(ahead, in, next * in->w, rows * in->w, all_channels(in));
}

static float *empty_columns(const Job *job, int worker) {
    float *turned = scratch_of(job->turned, worker);
    zero_vectors(turned, job->columns * (int)job->column_floats);
    return turned;
}

static void look_at_rows(Lookahead *ahead, const Map *map, int first, int count) {
    lookahead_add(ahead, map, first * map->w, MIN(count, map->n * map->h - first) * map->w, all_channels(map));
}

static void forward_task(void *context, int task, int worker) {
    const Job *job = context;
    const Map *raw = &job->call->raw;
    float *turned = empty_columns(job, worker);
    Product product = {raw->w,
                       raw->c,
                       job->depth,
                       turned,
                       job->weights,
                       NULL,
                       job->window->stride_x * job->column_floats,
                       job->stride,
                       .c_stride = raw->stride};
    Range rows = block_at(job->rows, task);
    for (int row = rows.first; row < rows.end; row++) {
        Lookahead ahead;
        lookahead_reset(&ahead);
        turn_rows(job, row, turned, &ahead);
        look_at_rows(&ahead, raw, row + 1, 1);
        lookahead_spread(&ahead, gemm_pauses(product.m, product.n, product.k));
        product.c = pixel(raw, row * raw->w);
        Ending ending = start_ending(job->call, &job->sums, task, all_channels(raw), row > rows.first);
        gemm_and_end(&product, PANEL, &ending, LANES, &ahead);
        if (ending.kind == ENDS_LATER)
            take_products(job->call, &job->sums, task, pixels_of_row(raw, row), all_channels(raw), row > rows.first);
    }
}

// Between the layer's order of its weights and the products'.
static void turn_weights(const Job *job, float *own, float *turned, bool to_own) {
    int channels = job->call->in[0].c;
    bool add = job->call->pass->accumulate;
    for (int filter = 0; filter < job->call->raw.c; filter++)
        for (int y = 0; y < job->window->size_y; y++)
            for (int x = 0; x < job->window->size_x; x++)
                for (int channel = 0; channel < channels; channel++, own++) {
                    float *other = turned + (x * job->column_floats + y * channels + channel) * job->stride + filter;
                    if (to_own)
                        *own = *other + (add ? *own : 0);
                    else
                        *other = *own;
                }
}

static ChannelSums forward(const Call *call) {
    Job job = job_for(call, &call->raw, TASK_TARGET);
    job.weights = take_for_weights(call, job.depth * job.stride);
    if (job.weights && !call->weights_ready)
        turn_weights(&job, call->parameters.weights, job.weights, false);
    job.sums = take_statistics(call, job.rows.count);
    launch(call->workspace, "first layer", job.rows.count, forward_task, &job);
    return job.sums;
}

static void backward_task(void *context, int task, int worker) {
    const Job *job = context;
    const Call *call = job->call;
    float *turned = empty_columns(job, worker);
    Destination deltas = {scratch_of(job->deltas, worker), job->stride, LANES};
    Product product = {job->depth,
                       (int)job->stride,
                       call->raw.w,
                       turned,
                       NULL,
                       partial_at(&job->partials, task),
                       job->window->stride_x * job->column_floats,
                       job->stride,
                       job->stride,
                       .transpose_a = true};
    Range all = block_at(job->rows, task);
    for (int out_row = all.first; out_row < all.end; out_row++) {
        Range rows = call->node->pool ? rows_under_pool(call, out_row) : (Range){out_row, out_row + 1, 1};
        if (call->node->pool)
            fetch_pooled_deltas(call, out_row, deltas);
        else
            fetch_deltas(call, pixels_of_row(&call->raw, out_row), deltas);
        for (int row = rows.first; row < rows.end; row++, product.add = true) {
            Lookahead ahead;
            lookahead_reset(&ahead);
            turn_rows(job, row, turned, &ahead);
            look_at_rows(&ahead, &call->raw, row + rows.count, 1);
            if (row == rows.first && wants_statistics(call))
                look_at_rows(&ahead, &call->out_delta, out_row + 1, 1);
            lookahead_spread(&ahead, gemm_pauses(product.m, product.n, product.k));
            product.b = deltas.start + (size_t)(row - rows.first) * call->raw.w * job->stride;
            gemm(&product, PANEL, &ahead);
        }
    }
}

static ChannelSums backward(const Call *call) {
    Workspace *workspace = call->workspace;
    Job job = job_for(call, &call->out, TASK_TARGET);
    size_t count = job.depth * job.stride;
    job.deltas = take_scratch(workspace, 2 * job.stride * call->raw.w);
    job.partials = take_partials(workspace, take_shared(workspace, count), false, count, job.rows.count);
    launch(workspace, "first layer deltas", job.rows.count, backward_task, &job);
    queue_partials(workspace, AFTER_PRODUCTS, &job.partials);
    run_queue(workspace);
    if (job.partials.total)
        turn_weights(&job, call->deltas.weights, job.partials.total, true);
    return (ChannelSums){0};
}

const Method stem_method = {suits, forward, .streamed_backward = backward, .streams_pool = true, .can_finish = true};
