// Convolution by Winograd's F(4x4, 3x3), which takes a quarter of the multiplications for a 3x3 window of stride 1.
// The output is cut into tiles of 4x4 pixels. Inputs and weights go to 36 points, where each point is one matrix
// product over the channels, and the products come back as pixels.
#include "backends/cpu/kernels/winograd_points.h"

// Sized by measurement, so that the points that a task is working on fit a second-level cache of 512 KiB.
enum { TASK_TILES = 24, PANEL_TASK_TILES = LANES == 8 ? 240 : 132 };
enum { LEAST_CHANNELS = 8 };

// What moving one float takes, in multiplications, as measured: through a tile's transform, through a piece's weights'
// transform, and into the direct method's patches.
enum { TILE_COST = 300, WEIGHT_COST = 150, GATHER_COST = 4 };
// The speed of the products against the direct method's, which are longer. It falls once the points of the weights, or
// of the inputs that are shared in their place, outgrow the last cache.
static const double CACHED_PACE = 0.85, UNCACHED_PACE = 0.6, CACHED_FLOATS = 4e6;

static double points_of(const Cuts *all) {
    int points = 0;
    for (int i = 0; i < all->count; i++)
        points += all->cuts[i].taps + 3;
    return points;
}

// Outside training the batch has no say, so that an image's result does not depend on it.
static bool beats_direct(const Call *call, const Pieces *pieces) {
    const Sweep *sweep = &pieces->sweep;
    double channels = sweep->source.c, filters = sweep->target.c, count = pieces->y.count * pieces->x.count;
    double direct = (filters + GATHER_COST) * channels * sweep->y.taps * sweep->x.taps * pixel_count(&sweep->target);
    double products = points_of(&pieces->y) * points_of(&pieces->x) * channels * filters;
    double tile = products + TILE_COST * (count * whole_vectors(sweep->source.c) + whole_vectors(sweep->target.c));
    double weights = WEIGHT_COST * count * channels * filters * (call->plan->training ? 1 : sweep->source.n);
    return tile * pieces->tiling.count + weights < direct * (products <= CACHED_FLOATS ? CACHED_PACE : UNCACHED_PACE);
}

static bool suits(const Call *call) {
    const Window *window = &call->node->operation.window;
    int stride = MAX(window->stride_x, window->stride_y);
    if (window->groups > 1 || MIN(window->size_x, window->size_y) <= stride || (stride > 1 && window->dilation > 1) ||
        window->dilation > MIN(call->raw.h, call->raw.w) || MAX(call->in[0].c, call->raw.c) > MOST_CHANNELS)
        return false;
    if (window->size_x == 3 && window->size_y == 3 && stride == 1 && window->dilation == 1)
        return MIN(call->in[0].c, call->raw.c) >= LEAST_CHANNELS && call->raw.h * call->raw.w > 4;
    Pieces pieces = pieces_of(call, forward_sweep(call));
    return MAX(pieces.y.count, pieces.x.count) <= MOST_CUTS && beats_direct(call, &pieces);
}

// Forward, or one phase of the input's delta.
typedef struct {
    const Call *call;
    Pieces pieces;
    bool backward;
    Blocks tiles, outputs;
    Stretches stretches, blocks; // The blocks are short enough for their weights to be transformed in cache.
    // Whichever of the two is the smaller is transformed once and shared, and has `values`. Each task transforms what
    // it needs of the other just before use.
    Points inputs, weights;
    Points products;
    Scratch own, products_scratch, turned;
    ChannelSums sums;
} Job;

// One panel of outputs: [point][depth][PANEL].
static void transform_weights(const Job *job, int first_output, const Stretch *block, Points to, float *turned) {
    const Window *window = &job->call->node->operation.window;
    const Range depth = block->channels;
    const Taps taps = block->taps;
    size_t channels = (size_t)job->call->in[0].c, filter_size = channels * window->size_y * window->size_x;
    int count = MIN(PANEL, job->pieces.sweep.target.c - first_output);
    for (int piece = block->pieces.first; piece < block->pieces.end; piece++) {
        const float *square[9];
        size_t steps[9];
        for (int slot = 0; slot < 9; slot++) {
            int weight = weight_in_slot(&job->pieces, window, piece, slot);
            const float *from = job->call->parameters.weights + MAX(weight, 0) * channels;
            float *own = turned + (size_t)slot * depth.count * PANEL;
            if (weight < 0) {
                square[slot] = zero_pixel, steps[slot] = 0;
            } else if (job->backward) {
                square[slot] = from + depth.first * filter_size + first_output, steps[slot] = filter_size;
            } else {
                transpose(own, PANEL, from + first_output * filter_size + depth.first, filter_size, count, depth.count);
                square[slot] = own, steps[slot] = PANEL;
            }
        }
        for (int row = 0; row < depth.count; row++, to.values += PANEL) {
            for (int i = 0; i < count; i += LANES)
                square_to_points(weights_to_points, 3, square, i, to.values + i, to.point_stride, taps);
            for (int slot = 0; slot < 9; slot++) {
                square[slot] += steps[slot];
                __builtin_prefetch(square[slot] + 4 * steps[slot]);
            }
        }
    }
}

static size_t whole_depth(const Job *job) {
    return (size_t)job->blocks.pieces.total * job->blocks.channels.total;
}

static Points shared_weights(const Job *job, int first_output, const Stretch *stretch) {
    size_t row = first_output / PANEL * whole_depth(job) + (size_t)stretch->pieces.first * job->blocks.channels.total +
                 stretch->channels.first;
    return points_at(job->weights, job->weights.values + row * PANEL);
}

static void share_weights(void *context, int task, int worker) {
    const Job *job = context;
    int first_output = task / job->blocks.count * PANEL;
    Stretch block = stretch_at(&job->pieces, &job->blocks, task % job->blocks.count);
    transform_weights(job, first_output, &block, shared_weights(job, first_output, &block),
                      scratch_of(job->turned, worker));
}

// Inputs are [stretch][point][tile][depth].
static Points inputs_in(const Job *job, float *values, int stretch, int first_tile) {
    return points_at(job->inputs, values + stretch * points_floats(job->inputs) + first_tile * job->inputs.row_stride);
}

static void transform_stretches(const Job *job, Range tiles, float *values, int first_tile) {
    for (int i = 0; i < job->stretches.count; i++) {
        Stretch stretch = stretch_at(&job->pieces, &job->stretches, i);
        transform_inputs(&job->pieces, &stretch, tiles, inputs_in(job, values, i, first_tile));
    }
}

enum { SHARED_TILES_PER_TASK = 2 };

static void share_inputs(void *context, int task, int worker) {
    (void)worker;
    const Job *job = context;
    Range tiles = block_at((Blocks){job->tiles.total, SHARED_TILES_PER_TASK, 0}, task);
    transform_stretches(job, tiles, job->inputs.values, tiles.first);
}

static void write_tiles(const Job *job, int row, Range tiles, Range outputs, Points products) {
    float *sums = job->sums.values ? sums_row(&job->sums, row) + outputs.first : NULL;
    bool add = job->pieces.sweep.add;
    Taps taps = {cut_y(&job->pieces, 0)->taps, cut_x(&job->pieces, 0)->taps};
    Lattice lattice = target_lattice(&job->pieces.sweep);
    for (int tile = tiles.first; tile < tiles.end; tile++, products.values += products.row_stride) {
        float *square[16];
        find_square(&lattice, &job->pieces.tiling, tile, 4, NULL, (const float **)square);
        for (int i = 0; i < outputs.count; i += LANES) {
            Vector values[4][4], total = {0}, squares = {0};
            points_to_square(points_to_outputs, 4, products.values + i, products.point_stride, taps, values);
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

// The first stretch has every point that the others have, so they can all add.
static Product product_for(Range tiles, Range outputs, const Stretch *stretch, int index) {
    return (Product){.m = tiles.count, .n = whole_vectors(outputs.count), .k = stretch->depth, .add = index > 0};
}

// Many tiles: a task takes a few through all the outputs.
static void tile_task(void *context, int task, int worker) {
    const Job *job = context;
    const Sweep *sweep = &job->pieces.sweep;
    Range tiles = block_at(job->tiles, task);
    float *inputs = scratch_of(job->own, worker);
    Points products = points_at(job->products, scratch_of(job->products_scratch, worker));
    transform_stretches(job, tiles, inputs, 0);
    for (int block = 0; block < job->outputs.count; block++) {
        Range outputs = block_at(job->outputs, block);
        Lookahead ahead;
        lookahead_reset(&ahead);
        look_at_target(&ahead, sweep, &job->pieces.tiling, tiles, outputs);
        if (block == job->outputs.count - 1) // Workers take tasks in turn, so this one's next is easy to guess.
            look_at_source(&ahead, sweep, &job->pieces.tiling, block_at(job->tiles, task + team_size()),
                           (Range){0, sweep->source.c, sweep->source.c});
        for (int i = 0; i < job->stretches.count; i++) {
            Stretch stretch = stretch_at(&job->pieces, &job->stretches, i);
            multiply_points(product_for(tiles, outputs, &stretch, i), stretch.taps, inputs_in(job, inputs, i, 0),
                            shared_weights(job, outputs.first, &stretch), whole_depth(job) * PANEL, products, &ahead);
        }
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
    look_at_target(&ahead, &job->pieces.sweep, &job->pieces.tiling, tiles, outputs);
    for (int i = 0; i < job->stretches.count; i++) {
        Stretch stretch = stretch_at(&job->pieces, &job->stretches, i);
        transform_weights(job, outputs.first, &stretch, weights, scratch_of(job->turned, worker));
        multiply_points(product_for(tiles, outputs, &stretch, i), stretch.taps,
                        inputs_in(job, job->inputs.values, i, tiles.first), weights, PANEL, products, &ahead);
    }
    write_tiles(job, row, tiles, outputs, products);
}

enum { NODE_CORES = 32 };

// A few tasks more than a node's cores would leave most of those idle in a second round, so they are made shorter.
static Blocks task_tiles(int tiles) {
    Blocks usual = blocks_of(tiles, TASK_TILES, GEMM_ROWS),
           shorter = blocks_of(tiles, TASK_TILES - GEMM_ROWS, GEMM_ROWS);
    return usual.count > NODE_CORES && shorter.count <= 2 * NODE_CORES ? shorter : usual;
}

// Each block of tiles transforms the weights again, so blocks shrink by half at most, and only to fill a node.
static Blocks panel_task_tiles(int tiles, int panels) {
    Blocks usual = blocks_of(tiles, PANEL_TASK_TILES, GEMM_ROWS),
           filling = blocks_for_tasks(tiles, NODE_CORES / panels, 1, GEMM_ROWS);
    return filling.count > usual.count && 2 * filling.size >= PANEL_TASK_TILES ? filling : usual;
}

static ChannelSums run_sweep(const Call *call, Sweep sweep, bool backward) {
    Workspace *workspace = call->workspace;
    Job job = {.call = call, .pieces = pieces_of(call, sweep), .backward = backward};
    int tiles = job.pieces.tiling.count, panels = divide_up(sweep.target.c, PANEL);
    bool many_tiles = tiles >= 2 * sweep.target.c;
    // Shared weights have a task for each block. Any shorter would split pieces that lie together in one stretch.
    job.blocks = stretches_of(&job.pieces, many_tiles ? STRETCH_DEPTH / 2 : BLOCK_CHANNELS);
    job.stretches = many_tiles ? stretches_of(&job.pieces, sweep.source.c) : job.blocks;
    job.tiles = many_tiles ? task_tiles(tiles) : panel_task_tiles(tiles, panels);
    job.outputs = blocks_of(sweep.target.c, many_tiles ? BLOCK_CHANNELS : PANEL, PANEL);
    job.inputs = points_for(many_tiles ? job.tiles.size : tiles, job.stretches.room);
    job.weights = points_for(many_tiles ? panels * (int)whole_depth(&job) : job.blocks.room, PANEL);
    job.products = points_for(job.tiles.size, job.outputs.size);
    job.weights.shared = many_tiles, job.inputs.shared = !many_tiles;
    size_t inputs = job.stretches.count * points_floats(job.inputs), turned = (size_t)9 * BLOCK_CHANNELS * PANEL;
    if (many_tiles) {
        job.weights.values = take_shared(workspace, points_floats(job.weights));
        job.turned = take_scratch(workspace, turned);
        launch(workspace, "winograd weights", panels * job.blocks.count, share_weights, &job);
    } else {
        job.inputs.values = take_shared(workspace, inputs);
        launch(workspace, "winograd inputs", divide_up(tiles, SHARED_TILES_PER_TASK), share_inputs, &job);
        job.turned = take_scratch(workspace, turned);
    }
    job.own = take_scratch(workspace, many_tiles ? inputs : points_floats(job.weights));
    job.products_scratch = take_scratch(workspace, points_floats(job.products));
    job.sums = backward ? (ChannelSums){0} : take_statistics(call, job.tiles.count);
    launch(workspace, backward ? "winograd input delta" : "winograd", job.tiles.count * (many_tiles ? 1 : panels),
           many_tiles ? tile_task : panel_task, &job);
    return job.sums;
}

static ChannelSums forward(const Call *call) {
    return run_sweep(call, forward_sweep(call), false);
}

static void input_delta(const Call *call) {
    size_t mark = call->workspace->shared.used;
    for (int phase = 0; phase < phase_count(call); phase++, call->workspace->shared.used = mark) {
        Sweep sweep = backward_sweep(call, phase);
        if (sweep.y.taps * sweep.x.taps == 1 || sweep.y.count * sweep.x.count == 0)
            direct_sweep(call, sweep, true);
        else
            run_sweep(call, sweep, true);
    }
}

const Method winograd_method = {suits, forward, winograd_weight_deltas, input_delta, NULL};
