// Forward, or one phase of the input's delta, by Winograd. Of the weights and the inputs, the smaller is transformed
// once and shared. Each task transforms what it needs of the other just before use.
#include "backends/cpu/kernels/packing.h"
#include "backends/cpu/kernels/winograd_points.h"

// Sized by measurement, so that the points that a task is working on fit a second-level cache.
enum {
    MOST_TASK_TILES = 20,
    LEAST_TASK_TILES = 11,
    MOST_ROW_TILES = 192,
    LEAST_ROW_TILES = 24,
    MOST_KEPT_FLOATS = 200000
};

typedef struct {
    Pieces pieces;
    Packing packing;
    Blocks tiles, outputs;
    Stretches stretches, blocks; // The blocks are short enough for their weights to be transformed in cache.
    Points inputs, weights, products;
    Points halves; // products that have come back in one dimension: [outputs][6][tile][4][channel]
    Scratch own, products_scratch;
    ChannelSums sums;
    bool keeps_weights; // A worker keeps a row of the weights' points for the next block of tiles.
} Job;

// One row of points for some rows of a panel, from the panel's packed rows for each slot. Those may be NULL.
static void transform_weights(const float *const *slots, int rows, int count, int y, int taps, Points to) {
    static const float G[6][3] = {{0.25f, 0, 0},
                                  {-1.0f / 6, -1.0f / 6, -1.0f / 6},
                                  {-1.0f / 6, 1.0f / 6, -1.0f / 6},
                                  {1.0f / 24, 1.0f / 12, 1.0f / 6},
                                  {1.0f / 24, -1.0f / 12, 1.0f / 6},
                                  {0, 0, 1}};
    const float *from[9];
    const Vector factors[3] = {splat(G[y][0]), splat(G[y][1]), splat(G[y][2])};
    _Static_assert(BLOCK_CHANNELS * PANEL <= MOST_CHANNELS, "zero_pixel stands for an empty slot");
    for (int slot = 0; slot < 9; slot++)
        from[slot] = slots[slot] && G[y][slot / 3] != 0 ? slots[slot] : zero_pixel;
    for (int row = 0; row < rows * PANEL; row += PANEL)
        for (int at = row; at < row + count; at += LANES) {
            Vector columns[3], points[6];
            UNROLLED_FOR (int x = 0; x < 3; x++)
                columns[x] = factors[0] * load(from[x] + at) + factors[1] * load(from[3 + x] + at) +
                             factors[2] * load(from[6 + x] + at);
            weights_to_points(columns, points);
            UNROLLED_FOR (int x = 0; x < 6; x++)
                if (needs_point(taps, x))
                    store(to.values + x * to.point_stride + at, points[x]);
        }
}

static int panel_width(const Job *job, int panel) {
    return MIN(PANEL, job->packing.outputs - panel * PANEL);
}

// Where a piece's slot starts among a panel's packed rows, or -1.
static int packed_index(const Job *job, const Stretch *block, int piece, int slot) {
    int tap = tap_in_slot(&job->pieces, piece, slot);
    return tap < 0 ? -1 : tap * job->packing.channels + block->channels.first;
}

// Forward gives the layer's statistics. The input's delta gives the producer's sums, if it takes only one sweep.
static ChannelSums take_sweep_sums(const Job *job) {
    const Call *call = job->packing.call;
    if (!job->packing.backward)
        return take_statistics(call, job->tiles.count);
    return phase_count(call) == 1 ? take_producer_sums(call, job->tiles.count) : (ChannelSums){0};
}

// `products` has a row for each tile, or with `rows_done` is the halves.
INLINE void write_tiles(const Job *job, int row, Range tiles, Range outputs, Points products, bool rows_done) {
    const Call *call = job->packing.call;
    float *sums = job->sums.values ? sums_row(&job->sums, row) + outputs.first : NULL;
    const Call *producer = job->packing.backward && sums ? call->producer : NULL;
    const ptrdiff_t to_raw = producer ? producer->raw.data - call->in_delta[0].data : 0; // They have one layout.
    const bool add = job->pieces.sweep.add, finishes = call->finishes;
    const Finishes epilogue = finishes_of(producer ? producer : call);
    const Taps taps = most_taps(&job->pieces);
    size_t row_stride = rows_done ? products.block_stride : 6 * products.point_stride;
    Lattice lattice = target_lattice(&job->pieces.sweep);
    for (int tile = tiles.first; tile < tiles.end; tile++, products.values += products.row_stride) {
        float *square[16];
        find_square(&lattice, &job->pieces.tiling, tile, 4, NULL, (const float **)square);
        for (int i = 0; i < outputs.count; i += LANES) {
            Vector values[4][4], total = {0}, squares = {0};
            points_to_square(points_to_outputs, 4, products.values + i, products.point_stride, row_stride, taps,
                             rows_done, values);
            if (finishes) {
                Finish finish = finish_at(&epilogue, outputs.first + i);
                UNROLLED_FOR (int at = 0; at < 16; at++)
                    values[at / 4][at % 4] = finished(&finish, values[at / 4][at % 4]);
            }
            if (producer) {
                Finish finish = finish_at(&epilogue, outputs.first + i);
                UNROLLED_FOR (int at = 0; at < 16; at++) {
                    if (!square[at])
                        continue;
                    float *to = square[at] + outputs.first + i;
                    add_delta_sums(&finish, load(to + to_raw), values[at / 4][at % 4], &total, &squares);
                    store_part(to, values[at / 4][at % 4], outputs.count - i);
                }
            } else {
                UNROLLED_FOR (int at = 0; at < 16; at++) {
                    Vector value = values[at / 4][at % 4];
                    if (!square[at])
                        continue;
                    store_or_add(square[at] + outputs.first + i, value, outputs.count - i, add);
                    total += value, squares += value * value;
                }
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

// Many tiles: the weights are shared, as [point][panel][depth][PANEL].

static size_t whole_depth(const Job *job) {
    return (size_t)job->blocks.pieces.total * job->blocks.channels.total;
}

static Points shared_weights(const Job *job, int panel, int piece, int channel, int point) {
    size_t row = panel * whole_depth(job) + (size_t)piece * job->blocks.channels.total + channel;
    return points_from(job->weights, 0, (int)row, point);
}

static void share_weights(void *context, int task, int worker) {
    const Job *job = context;
    int panel = task / job->blocks.count;
    Stretch block = stretch_at(&job->pieces, &job->blocks, task % job->blocks.count);
    for (int piece = block.pieces.first; piece < block.pieces.end; piece++) {
        const float *slots[9] = {0};
        for (int slot = 0, rows = block.channels.count; slot < 9; slot++) {
            int first = packed_index(job, &block, piece, slot);
            float *packed = scratch_of(job->own, worker) + (size_t)slot * rows * PANEL;
            if (first >= 0)
                pack_rows(&job->packing, 0, panel, (Range){first, first + rows, rows}, packed), slots[slot] = packed;
        }
        // All the points, since a product may take this piece together with others.
        for (int y = 0; y < 6; y++)
            transform_weights(slots, block.channels.count, panel_width(job, panel), y, 3,
                              shared_weights(job, panel, piece, block.channels.first, 6 * y));
    }
}

// A task takes a few tiles through all the outputs.
static void tile_task(void *context, int task, int worker) {
    const Job *job = context;
    const Sweep *sweep = &job->pieces.sweep;
    Range tiles = block_at(job->tiles, task);
    Points inputs = points_at(job->inputs, scratch_of(job->own, worker));
    Points products = points_at(job->products, scratch_of(job->products_scratch, worker));
    int pauses = 0;
    for (int i = 0; i < job->stretches.count; i++) {
        Stretch stretch = stretch_at(&job->pieces, &job->stretches, i);
        transform_inputs(&job->pieces, &stretch, tiles, points_from(inputs, i, 0, 0));
        pauses +=
            point_count(stretch.taps.y) * point_count(stretch.taps.x) * gemm_pauses(tiles.count, 1, stretch.depth);
    }
    for (int block = 0; block < job->outputs.count; block++) {
        Range outputs = block_at(job->outputs, block);
        Lookahead ahead;
        lookahead_reset(&ahead);
        look_at_target(&ahead, sweep, &job->pieces.tiling, tiles, outputs);
        if (job->packing.backward && job->sums.values)
            look_at_tiles(&ahead, (Lattice){&job->packing.call->producer->raw, 0, 1, 0, 1}, &job->pieces.tiling, tiles,
                          4, 4, 1, outputs);
        if (block == job->outputs.count - 1) // A worker usually goes on to the next task.
            look_at_source(&ahead, sweep, &job->pieces.tiling, block_at(job->tiles, task + 1),
                           (Range){0, sweep->source.c, sweep->source.c});
        lookahead_spread(&ahead, pauses * divide_up(outputs.count, PANEL));
        for (int i = 0; i < job->stretches.count; i++) {
            Stretch stretch = stretch_at(&job->pieces, &job->stretches, i);
            multiply_points(product_for(tiles, outputs, &stretch, i), stretch.taps, 6, points_from(inputs, i, 0, 0),
                            shared_weights(job, outputs.first / PANEL, stretch.pieces.first, 0, 0),
                            whole_depth(job) * PANEL, products, &ahead);
        }
        write_tiles(job, task, tiles, outputs, products, false);
    }
}

static void queue_tile_tasks(Job *job, const char *name) {
    const Call *call = job->packing.call;
    Workspace *workspace = call->workspace;
    job->blocks = stretches_of(&job->pieces, STRETCH_DEPTH / 4);
    job->stretches = stretches_of(&job->pieces, job->packing.channels);
    job->tiles = blocks_for_rounds(job->pieces.tiling.count, MOST_TASK_TILES, LEAST_TASK_TILES);
    job->inputs = points_in_rows(job->tiles.size, job->stretches.room);
    job->products = points_in_planes(POINTS, job->tiles.size, job->outputs.size);
    job->weights = points_in_planes(POINTS, job->packing.panels * (int)whole_depth(job), PANEL);
    job->weights.values = take_for_weights(call, job->weights.block_stride);
    job->weights.shared = true;
    job->own = take_scratch(workspace, (size_t)9 * BLOCK_CHANNELS * PANEL);
    ENQUEUE(workspace, packing_stage(&job->packing), "winograd weights",
            call->weights_ready ? 0 : job->packing.panels * job->blocks.count, share_weights, job);
    job->own = take_scratch(workspace, job->stretches.count * job->inputs.block_stride);
    job->products_scratch = take_scratch(workspace, job->products.block_stride);
    job->sums = take_sweep_sums(job);
    ENQUEUE(workspace, PRODUCTS, name, job->tiles.count, tile_task, job);
}

// Many channels: the inputs are shared. The 6 rows of points are independent until the last transform, so each is a
// task of its own, and no weight is transformed twice for that.

static Range panels_of(Range outputs) {
    int first = outputs.first / PANEL, count = divide_up(outputs.count, PANEL);
    return (Range){first, first + count, count};
}

static const float *packed_slot(const Job *job, const Stretch *block, int panel, int piece, int slot) {
    int first = packed_index(job, block, piece, slot);
    return first < 0 ? NULL : packed_row(&job->packing, 0, panel, first);
}

typedef struct {
    Range tiles, outputs;
    int y;
} RowTask;

static RowTask row_task_at(const Job *job, int task) {
    int taps = most_taps(&job->pieces).y, rest = task / job->tiles.count;
    return (RowTask){block_at(job->tiles, task % job->tiles.count), block_at(job->outputs, rest / point_count(taps)),
                     rest % point_count(taps) + (taps == 1)};
}

static void look_at_block(Lookahead *ahead, const Job *job, RowTask task, int index, bool has_weights) {
    Stretch block = stretch_at(&job->pieces, &job->blocks, index);
    Range panels = panels_of(task.outputs);
    if (task.outputs.count <= 0 || !needs_point(block.taps.y, task.y))
        return;
    for (int panel = panels.first; !has_weights && panel < panels.end; panel++)
        for (int slot = task.y == 5 ? 6 : 0; slot < (task.y == 0 ? 3 : 9); slot++) {
            const float *rows = packed_slot(job, &block, panel, block.pieces.first, slot);
            if (rows)
                lookahead_add_span(ahead, (Span){rows, 1, block.channels.count * PANEL, 0});
        }
    look_at_points(ahead, job->inputs, index, task.tiles, task.y);
}

static Points halves_from(const Job *job, Range outputs, int y, int tile) {
    return points_from(job->halves, outputs.first / job->outputs.size * 6 + y, tile, 0);
}

static void row_task(void *context, int index, int worker) {
    const Job *job = context;
    const RowTask task = row_task_at(job, index);
    Range panels = panels_of(task.outputs);
    bool has_weights = job->keeps_weights && task.tiles.first > 0 && team_follows_on();
    Points products = points_at(job->products, scratch_of(job->products_scratch, worker));
    Points halves = halves_from(job, task.outputs, task.y, task.tiles.first);
    for (int i = 0; i < job->blocks.count; i++) {
        Stretch block = stretch_at(&job->pieces, &job->blocks, i);
        if (!needs_point(block.taps.y, task.y))
            continue;
        Points weights =
            points_from(points_at(job->weights, scratch_of(job->own, worker)), job->keeps_weights ? i : 0, 0, 0);
        for (int panel = panels.first; !has_weights && panel < panels.end; panel++)
            for (int piece = block.pieces.first; piece < block.pieces.end; piece++) {
                const float *slots[9];
                for (int slot = 0; slot < 9; slot++)
                    slots[slot] = packed_slot(job, &block, panel, piece, slot);
                int row =
                    (panel - panels.first) * job->blocks.room + (piece - block.pieces.first) * block.channels.count;
                transform_weights(slots, block.channels.count, panel_width(job, panel), task.y, block.taps.x,
                                  points_from(weights, 0, row, 0));
            }
        Lookahead ahead;
        lookahead_reset(&ahead);
        if (i + 1 < job->blocks.count) {
            look_at_block(&ahead, job, task, i + 1, has_weights);
        } else {
            lookahead_add_span(&ahead, (Span){halves.values, 1, task.tiles.count * (int)halves.row_stride, 0});
            RowTask next = row_task_at(job, index + 1);
            look_at_block(&ahead, job, next, 0, job->keeps_weights && next.tiles.first > 0);
        }
        Product product = product_for(task.tiles, task.outputs, &block, i);
        lookahead_spread(&ahead, point_count(block.taps.x) * gemm_pauses(product.m, product.n, product.k));
        multiply_points(product, block.taps, 1, points_from(job->inputs, i, task.tiles.first, 6 * task.y), weights,
                        (size_t)job->blocks.room * PANEL, products, &ahead);
    }
    int taps = most_taps(&job->pieces).x;
    for (int tile = 0; tile < task.tiles.count; tile++)
        for (int i = 0; i < task.outputs.count; i += LANES) {
            Vector values[4];
            row_from_points(points_to_outputs, points_from(products, 0, tile, 0).values + i, products.point_stride,
                            taps, values);
            UNROLLED_FOR (int x = 0; x < 4; x++)
                store(points_from(halves, 0, tile, x).values + i, values[x]);
        }
}

static void write_task(void *context, int task, int worker) {
    (void)worker;
    const Job *job = context;
    Range tiles = block_at(job->tiles, task);
    for (int block = 0; block < job->outputs.count; block++) {
        Range outputs = block_at(job->outputs, block);
        write_tiles(job, task, tiles, outputs, halves_from(job, outputs, 0, tiles.first), true);
    }
}

// On a whole node, each block of tiles transforms the weights again, at the cost of about 10 more tiles. So the blocks
// are short only where the node would finish sooner.
static Blocks row_tiles(int tiles, int tasks_per_block) {
    Blocks best = blocks_of(tiles, MOST_ROW_TILES, 1);
    for (int count = best.count + 1; tiles / count >= LEAST_ROW_TILES; count++) {
        Blocks other = blocks_for_tasks(tiles, count, 1, 1);
        if (10 * divide_up(other.count * tasks_per_block, NODE_CORES) * (other.size + 10) <
            9 * divide_up(best.count * tasks_per_block, NODE_CORES) * (best.size + 10))
            best = other;
    }
    return best;
}

static void queue_row_tasks(Job *job, const char *name) {
    const Call *call = job->packing.call;
    Workspace *workspace = call->workspace;
    int tiles = job->pieces.tiling.count, tasks = job->outputs.count * point_count(most_taps(&job->pieces).y);
    job->blocks = stretches_of(&job->pieces, BLOCK_CHANNELS);
    if (!job->inputs.row_stride)
        job->inputs = queue_shared_inputs(workspace, &job->pieces, &job->blocks);
    queue_packing(&job->packing);
    job->tiles = row_tiles(tiles, tasks);
    job->weights = points_in_planes(6, job->outputs.size / PANEL * job->blocks.room, PANEL);
    job->products = points_in_planes(6, job->tiles.size, job->outputs.size);
    size_t width = (size_t)job->outputs.size;
    job->halves = (Points){NULL, 4 * width, width, (4 * width * tiles) | 16, .shared = true};
    job->halves.values = take_shared(workspace, 6 * job->halves.block_stride * job->outputs.count);
    size_t all_weights = job->blocks.count * job->weights.block_stride;
    job->keeps_weights = job->tiles.count > 1 && all_weights <= MOST_KEPT_FLOATS;
    job->own = take_scratch(workspace, job->keeps_weights ? all_weights : job->weights.block_stride);
    job->products_scratch = take_scratch(workspace, job->products.block_stride);
    ENQUEUE(workspace, PRODUCTS, name, job->tiles.count * tasks, row_task, job);
    job->tiles = blocks_for_tasks(tiles, 2 * NODE_CORES, 2, 1);
    job->sums = take_sweep_sums(job);
    ENQUEUE(workspace, AFTER_PRODUCTS, "winograd outputs", job->tiles.count, write_task, job);
}

bool sweep_shares_inputs(const Call *call, const Pieces *pieces) {
    const Sweep *sweep = &pieces->sweep;
    return (int64_t)pieces->tiling.count * deciding_batch(call) <= (int64_t)2 * sweep->target.c * sweep->source.n;
}

ChannelSums winograd_sweep(const Call *call, Sweep sweep, bool backward, Points inputs) {
    Job job = {pieces_of(call, sweep), packing_of(call, sweep, backward),
               .outputs = blocks_of(sweep.target.c, BLOCK_CHANNELS, PANEL), .inputs = inputs};
    const char *name = backward ? "winograd input delta" : "winograd";
    if (sweep_shares_inputs(call, &job.pieces))
        queue_row_tasks(&job, name);
    else
        queue_tile_tasks(&job, name);
    return job.sums;
}
