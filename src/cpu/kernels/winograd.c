// 3x3 convolution of stride 1 by Winograd's F(4x4, 3x3), in all three directions: a quarter of the multiplications.
// The output is cut into tiles of 4x4 pixels. Inputs and weights go to 36 points, where each point is one matrix
// product over the channels, and the products come back as pixels.
#include "cpu/kernels/convolution.h"
#include "cpu/kernels/gemm.h"
#include "cpu/kernels/partials.h"
#include "cpu/kernels/winograd_tiles.h"
#include "cpu/kernels/winograd_transforms.h"

enum { POINTS = 36, LEAST_CHANNELS = 8, MOST_CHANNELS = 8192 };

// Sized by measurement, so that the points that a task is working on fit a second-level cache of 512 KiB.
enum { BLOCK_CHANNELS = 64, TASK_TILES = 24, PANEL_TASK_TILES = LANES == 8 ? 240 : 132 };

static const float ZEROS[MOST_CHANNELS + SLACK_FLOATS]; // the pixels outside an image

static bool suits(const Call *call) {
    const Window *window = &call->node->operation.window;
    return window->size_x == 3 && window->stride_x == 1 && window->stride_y == 1 && window->dilation == 1 &&
           window->groups == 1 && window->pad <= 2 && MIN(call->in[0].c, call->raw.c) >= LEAST_CHANNELS &&
           MAX(call->in[0].c, call->raw.c) <= MOST_CHANNELS && call->raw.h * call->raw.w > 4;
}

// A matrix for each point.
typedef struct {
    float *values;
    size_t row_stride, point_stride;
} Points;

// Both strides are an odd number of cache lines, so that the 36 points, or a product's rows, fall in different sets.
static Points points_for(int rows, int columns) {
    size_t row_stride = round_up((size_t)columns, 16);
    if (row_stride >= 128)
        row_stride |= 16;
    return (Points){NULL, row_stride, (rows * row_stride) | 16};
}

static size_t points_floats(Points points) {
    return POINTS * points.point_stride;
}

static Points points_at(Points layout, float *values) {
    layout.values = values;
    return layout;
}

INLINE void tiles_to_points(Transform *transform, int side, const Map *map, Tiling tiling, int pad, Range tiles,
                            Range channels, Points to) {
    for (int tile = tiles.first; tile < tiles.end; tile++, to.values += to.row_stride) {
        const float *square[POINTS];
        find_square(map, &tiling, tile, side, pad, ZEROS, square);
        for (int i = 0; i < channels.count; i += LANES)
            square_to_points(transform, side, square, channels.first + i, to.values + i, to.point_stride);
    }
}

static void transform_inputs(const Map *map, Tiling tiling, int pad, Range tiles, Range channels, Points to) {
    tiles_to_points(inputs_to_points, 6, map, tiling, pad, tiles, channels, to);
}

// Forward, or the input's delta, which is the same convolution with the weights turned about.
typedef struct {
    const Call *call;
    Map source, target;
    int pad;
    bool backward, add;
    Tiling tiling;
    Blocks tiles, outputs, depths;
    // Whichever of the two is the smaller is transformed once and shared, and has `values`. Each task transforms what
    // it needs of the other just before use.
    Points inputs, weights;
    Points products;
    Scratch own, products_scratch, turned;
    ChannelSums sums;
} Job;

// One panel of outputs, for a stretch of the source's channels: [point][channel][PANEL].
static void transform_weights(const Job *job, int first_output, Range depth, Points to, float *turned) {
    const float *weights = job->call->parameters.weights, *square[9];
    size_t channels = (size_t)job->call->in[0].c, step = job->backward ? 9 * channels : PANEL;
    int count = MIN(PANEL, job->target.c - first_output);
    for (size_t tap = 0; tap < 9; tap++) {
        if (job->backward) {
            square[8 - tap] = weights + ((size_t)depth.first * 9 + tap) * channels + first_output;
            continue;
        }
        square[tap] = turned + tap * depth.count * PANEL;
        transpose(turned + tap * depth.count * PANEL, PANEL,
                  weights + ((size_t)first_output * 9 + tap) * channels + depth.first, 9 * channels, count,
                  depth.count);
    }
    for (int row = 0; row < depth.count; row++, to.values += PANEL) {
        for (int i = 0; i < count; i += LANES)
            square_to_points(weights_to_points, 3, square, i, to.values + i, to.point_stride);
        for (int tap = 0; tap < 9; tap++) {
            square[tap] += step;
            __builtin_prefetch(square[tap] + 4 * step);
        }
    }
}

static Points shared_weights(const Job *job, int first_output, int first_channel) {
    size_t row = (size_t)(first_output / PANEL) * job->source.c + first_channel;
    return points_at(job->weights, job->weights.values + row * PANEL);
}

static void share_weights(void *context, int task, int worker) {
    const Job *job = context;
    int first_output = task / job->depths.count * PANEL;
    Range depth = block_at(job->depths, task % job->depths.count);
    transform_weights(job, first_output, depth, shared_weights(job, first_output, depth.first),
                      scratch_of(job->turned, worker));
}

enum { SHARED_TILES_PER_TASK = 2 };

static void share_inputs(void *context, int task, int worker) {
    (void)worker;
    const Job *job = context;
    Range tiles = block_at((Blocks){job->tiling.count, SHARED_TILES_PER_TASK, 0}, task);
    for (int block = 0; block < job->depths.count; block++) {
        size_t offset = block * points_floats(job->inputs) + tiles.first * job->inputs.row_stride;
        transform_inputs(&job->source, job->tiling, job->pad, tiles, block_at(job->depths, block),
                         points_at(job->inputs, job->inputs.values + offset));
    }
}

static void write_tiles(const Job *job, int row, Range tiles, Range outputs, Points products) {
    float *sums = job->sums.values ? sums_row(&job->sums, row) + outputs.first : NULL;
    bool add = job->add;
    for (int tile = tiles.first; tile < tiles.end; tile++, products.values += products.row_stride) {
        float *square[16];
        find_square(&job->target, &job->tiling, tile, 4, 0, NULL, (const float **)square);
        for (int i = 0; i < outputs.count; i += LANES) {
            Vector values[4][4], total = {0}, squares = {0};
            points_to_square(points_to_outputs, 4, products.values + i, products.point_stride, values);
            UNROLLED_FOR (int at = 0; at < 16; at++) {
                Vector value = values[at / 4][at % 4];
                if (!square[at])
                    continue;
                store_or_add(square[at] + outputs.first + i, value, outputs.count - i, add);
                total += value, squares += value * value;
            }
            if (sums) {
                store_or_add(sums + i, total, LANES, tile > tiles.first);
                store_or_add(sums + job->sums.stride + i, squares, LANES, tile > tiles.first);
            }
        }
    }
}

static void multiply_points(Product product, Points a, Points b, size_t panel_stride, Points c, Lookahead *ahead) {
    product.a_stride = a.row_stride, product.b_stride = b.row_stride, product.c_stride = c.row_stride;
    for (size_t point = 0; point < POINTS; point++) {
        product.a = a.values + point * a.point_stride;
        product.b = b.values + point * b.point_stride;
        product.c = c.values + point * c.point_stride;
        gemm(&product, panel_stride, ahead);
    }
}

// Many tiles: a task takes a few through all the outputs.
static void tile_task(void *context, int task, int worker) {
    const Job *job = context;
    Range tiles = block_at(job->tiles, task);
    Points inputs = points_at(job->inputs, scratch_of(job->own, worker));
    Points products = points_at(job->products, scratch_of(job->products_scratch, worker));
    transform_inputs(&job->source, job->tiling, job->pad, tiles, (Range){0, job->source.c, job->source.c}, inputs);
    for (int block = 0; block < job->outputs.count; block++) {
        Range outputs = block_at(job->outputs, block);
        Lookahead ahead;
        lookahead_reset(&ahead);
        look_at_tiles(&ahead, &job->target, &job->tiling, tiles, 4, 0, outputs);
        if (block == job->outputs.count - 1) // Workers take tasks in turn, so this one's next is easy to guess.
            look_at_tiles(&ahead, &job->source, &job->tiling, block_at(job->tiles, task + team_size()), 6, job->pad,
                          (Range){0, job->source.c, job->source.c});
        multiply_points((Product){.m = tiles.count, .n = whole_vectors(outputs.count), .k = job->source.c}, inputs,
                        shared_weights(job, outputs.first, 0), (size_t)job->source.c * PANEL, products, &ahead);
        write_tiles(job, task, tiles, outputs, products);
    }
}

// Many channels: a task takes one panel of outputs through many tiles.
static void panel_task(void *context, int task, int worker) {
    const Job *job = context;
    int row = task / job->outputs.count;
    Range tiles = block_at(job->tiles, row), outputs = block_at(job->outputs, task % job->outputs.count);
    Points weights = points_at(job->weights, scratch_of(job->own, worker));
    Points products = points_at(job->products, scratch_of(job->products_scratch, worker));
    Lookahead ahead;
    lookahead_reset(&ahead);
    look_at_tiles(&ahead, &job->target, &job->tiling, tiles, 4, 0, outputs);
    for (int block = 0; block < job->depths.count; block++) {
        Range depth = block_at(job->depths, block);
        size_t offset = block * points_floats(job->inputs) + tiles.first * job->inputs.row_stride;
        transform_weights(job, outputs.first, depth, weights, scratch_of(job->turned, worker));
        multiply_points(
            (Product){.m = tiles.count, .n = whole_vectors(outputs.count), .k = depth.count, .add = block > 0},
            points_at(job->inputs, job->inputs.values + offset), weights, PANEL, products, &ahead);
    }
    write_tiles(job, row, tiles, outputs, products);
}

static ChannelSums run(Job job) {
    Workspace *workspace = job.call->workspace;
    int channels = job.source.c, panels = divide_up(job.target.c, PANEL);
    job.tiling = tiling_of(job.call, &job.target);
    job.depths = blocks_of(channels, BLOCK_CHANNELS, 16);
    job.turned = take_scratch(workspace, (size_t)9 * job.depths.size * PANEL);
    bool many_tiles = job.tiling.count >= 2 * job.target.c;
    if (many_tiles) {
        job.weights = points_for(panels * channels, PANEL);
        job.weights.values = take_shared(workspace, points_floats(job.weights));
        launch(workspace, "winograd weights", panels * job.depths.count, share_weights, &job);
        job.tiles = blocks_of(job.tiling.count, TASK_TILES, GEMM_ROWS);
        job.outputs = blocks_of(job.target.c, BLOCK_CHANNELS, PANEL);
        job.inputs = points_for(job.tiles.size, channels);
    } else {
        job.inputs = points_for(job.tiling.count, job.depths.size);
        job.inputs.values = take_shared(workspace, job.depths.count * points_floats(job.inputs));
        launch(workspace, "winograd inputs", divide_up(job.tiling.count, SHARED_TILES_PER_TASK), share_inputs, &job);
        job.tiles = blocks_of(job.tiling.count, PANEL_TASK_TILES, GEMM_ROWS);
        job.outputs = (Blocks){job.target.c, PANEL, panels};
        job.weights = points_for(job.depths.size, PANEL);
        job.turned = take_scratch(workspace, (size_t)9 * job.depths.size * PANEL); // Scratch lasts for one launch.
    }
    job.products = points_for(job.tiles.size, job.outputs.size);
    job.own = take_scratch(workspace, points_floats(many_tiles ? job.inputs : job.weights));
    job.products_scratch = take_scratch(workspace, points_floats(job.products));
    job.sums = job.backward ? (ChannelSums){0} : take_statistics(job.call, job.tiles.count);
    launch(workspace, job.backward ? "winograd input delta" : "winograd", job.tiles.count * (many_tiles ? 1 : panels),
           many_tiles ? tile_task : panel_task, &job);
    return job.sums;
}

static ChannelSums forward(const Call *call) {
    return run(
        (Job){.call = call, .source = call->in[0], .target = call->raw, .pad = call->node->operation.window.pad});
}

static void input_delta(const Call *call) {
    run((Job){.call = call,
              .source = call->raw,
              .target = call->in_delta[0],
              .pad = 2 - call->node->operation.window.pad,
              .backward = true,
              .add = call->node->in[0].add});
}

// A task sums one block of filters and channels over a range of tiles, and keeps its transforms to itself.
typedef struct {
    const Call *call;
    Tiling tiling;
    Blocks parts, filters, channels;
    int tiles_at_once;
    Points inputs, deltas, totals;
    Scratch inputs_scratch, deltas_scratch, totals_scratch;
    Partials partials;
} WeightJob;

static void write_weight_deltas(const WeightJob *job, int part, Range filters, Range channels, Points totals) {
    size_t stride = (size_t)job->channels.total;
    for (int filter = filters.first; filter < filters.end; filter++, totals.values += totals.row_stride) {
        float *to = partial_at(&job->partials, part) + (size_t)filter * 9 * stride + channels.first;
        for (int i = 0; i < channels.count; i += LANES) {
            Vector values[4][4];
            points_to_square(points_to_weights, 3, totals.values + i, totals.point_stride, values);
            UNROLLED_FOR (int tap = 0; tap < 9; tap++)
                store_or_add(to + tap * stride + i, values[tap / 3][tap % 3], channels.count - i,
                             partial_adds(&job->partials));
        }
    }
}

static void weight_task(void *context, int task, int worker) {
    const WeightJob *job = context;
    const Call *call = job->call;
    Range channels = block_at(job->channels, task % job->channels.count);
    task /= job->channels.count;
    int part = task / job->filters.count;
    Range filters = block_at(job->filters, task % job->filters.count), all = block_at(job->parts, part);
    Points inputs = points_at(job->inputs, scratch_of(job->inputs_scratch, worker));
    Points deltas = points_at(job->deltas, scratch_of(job->deltas_scratch, worker));
    Points totals = points_at(job->totals, scratch_of(job->totals_scratch, worker));
    Blocks rounds = blocks_of(all.count, job->tiles_at_once, 1);
    for (int round = 0; round < rounds.count; round++) {
        Range tiles = block_at(rounds, round);
        tiles.first += all.first, tiles.end += all.first;
        transform_inputs(&call->in[0], job->tiling, call->node->operation.window.pad, tiles, channels, inputs);
        tiles_to_points(deltas_to_points, 4, &call->raw, job->tiling, 0, tiles, filters, deltas);
        Product product = {.m = filters.count,
                           .n = whole_vectors(channels.count),
                           .k = tiles.count,
                           .transpose_a = true,
                           .add = round > 0};
        Range next = {tiles.end, MIN(tiles.end + tiles.count, all.end), 0};
        Lookahead ahead;
        lookahead_reset(&ahead);
        look_at_tiles(&ahead, &call->in[0], &job->tiling, next, 6, call->node->operation.window.pad, channels);
        look_at_tiles(&ahead, &call->raw, &job->tiling, next, 4, 0, filters);
        multiply_points(product, deltas, inputs, PANEL, totals, &ahead);
    }
    write_weight_deltas(job, part, filters, channels, totals);
}

static void weight_deltas(const Call *call) {
    Workspace *workspace = call->workspace;
    WeightJob job = {.call = call, .tiling = tiling_of(call, &call->raw)};
    job.filters = blocks_of(call->raw.c, BLOCK_CHANNELS, 16);
    job.channels = blocks_of(call->in[0].c, BLOCK_CHANNELS, 16);
    int blocks = job.filters.count * job.channels.count;
    job.tiles_at_once = blocks <= 2 ? 32 : 64; // Shorter rounds let more of a thin layer's reads be fetched ahead.
    job.parts = blocks_for_tasks(job.tiling.count, TASK_TARGET / 4 / blocks, 64, 1);
    job.partials = take_partials(workspace, call->deltas.weights, call->pass->accumulate,
                                 (size_t)9 * call->raw.c * call->in[0].c, job.parts.count);
    job.inputs = points_for(job.tiles_at_once, job.channels.size);
    job.deltas = points_for(job.tiles_at_once, job.filters.size);
    job.totals = points_for(job.filters.size, job.channels.size);
    job.inputs_scratch = take_scratch(workspace, points_floats(job.inputs));
    job.deltas_scratch = take_scratch(workspace, points_floats(job.deltas));
    job.totals_scratch = take_scratch(workspace, points_floats(job.totals));
    launch_backwards(workspace, "winograd weight deltas", blocks * job.parts.count, weight_task, &job);
    add_partials(workspace, &job.partials);
}

const Method winograd_method = {suits, forward, weight_deltas, input_delta, NULL};
