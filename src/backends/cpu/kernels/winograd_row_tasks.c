// A Winograd sweep with many channels. The inputs are shared. The 6 rows of points are independent until the last
// transform, so each is usually a task of its own, and no weight is transformed twice for that.
#include "backends/cpu/kernels/winograd_sweep.h"

// Sized by measurement, so that the points that a task is working on fit a second-level cache.
enum { MOST_ROW_TILES = 192, LEAST_ROW_TILES = 24, MOST_KEPT_FLOATS = 200000 };
// With fewer tiles a layer waits for its weights, so a pass to pack them would cost more than finer tasks gain.
enum { LEAST_PACKED_TILES = 40 };

static Range panels_of(Range outputs) {
    int first = outputs.first / PANEL, count = divide_up(outputs.count, PANEL);
    return (Range){first, first + count, count};
}

typedef struct {
    Range tiles, outputs, rows; // The rows are of points.
} RowTask;

static int tasks_per_block(const Job *job) {
    return job->packs_in_task ? 1 : point_count(most_taps(&job->pieces).y);
}

static RowTask row_task_at(const Job *job, int task) {
    int taps = most_taps(&job->pieces).y, rest = task / job->tiles.count;
    int y = rest % tasks_per_block(job) + (taps == 1), count = job->packs_in_task ? point_count(taps) : 1;
    return (RowTask){block_at(job->tiles, task % job->tiles.count), block_at(job->outputs, rest / tasks_per_block(job)),
                     (Range){y, y + count, count}};
}

static const float *packed_slot(const Job *job, const Stretch *block, int panel, int piece, int slot) {
    int first = packed_index(job, block, piece, slot);
    return first < 0 ? NULL : packed_row(&job->packing, 0, panel, first);
}

static void look_at_weights(Lookahead *ahead, const Job *job, RowTask task, const Stretch *block) {
    if (job->packs_in_task) {
        lookahead_add_span(ahead, unpacked_weights(&job->packing, block->channels, task.outputs));
        return;
    }
    Range panels = panels_of(task.outputs);
    for (int panel = panels.first; panel < panels.end; panel++)
        for (int slot = task.rows.first == 5 ? 6 : 0; slot < (task.rows.first == 0 ? 3 : 9); slot++) {
            const float *rows = packed_slot(job, block, panel, block->pieces.first, slot);
            if (rows)
                lookahead_add_span(ahead, (Span){rows, 1, block->channels.count * PANEL, 0});
        }
}

static void look_at_block(Lookahead *ahead, const Job *job, RowTask task, int index, bool has_weights) {
    Stretch block = stretch_at(&job->pieces, &job->blocks, index);
    if (task.outputs.count <= 0 || !needs_point(block.taps.y, task.rows.first))
        return;
    if (!has_weights)
        look_at_weights(ahead, job, task, &block);
    for (int y = task.rows.first; y < task.rows.end; y++)
        look_at_points(ahead, job->inputs, index, task.tiles, y);
}

static Points halves_from(const Job *job, Range outputs, int y, int tile) {
    return points_from(job->halves, outputs.first / job->outputs.size * 6 + y, tile, 0);
}

// With `packs_in_task`, the first row also packs the block's weights, into `packed`.
static void transform_block(const Job *job, RowTask task, const Stretch *block, int y, float *packed, Points to) {
    Range panels = panels_of(task.outputs);
    for (int panel = panels.first; panel < panels.end; panel++, packed += 9 * BLOCK_CHANNELS * PANEL)
        for (int piece = block->pieces.first; piece < block->pieces.end; piece++) {
            const float *slots[9];
            if (job->packs_in_task)
                pack_piece(job, block, panel, piece, y > task.rows.first, packed, slots);
            else
                for (int slot = 0; slot < 9; slot++)
                    slots[slot] = packed_slot(job, block, panel, piece, slot);
            int row = (panel - panels.first) * job->blocks.room + (piece - block->pieces.first) * block->channels.count;
            transform_weights(slots, block->channels.count, panel_width(job, panel), y, block->taps.x,
                              points_from(to, 0, row, 0));
        }
}

static void write_halves(const Job *job, RowTask task, int y, Points products) {
    Points halves = halves_from(job, task.outputs, y, task.tiles.first);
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

static void row_task(void *context, int index, int worker) {
    const Job *job = context;
    const RowTask task = row_task_at(job, index), next = row_task_at(job, index + 1);
    bool has_weights = job->keeps_weights && task.tiles.first > 0 && team_follows_on();
    Points products = points_at(job->products, scratch_of(job->products_scratch, worker));
    for (int i = 0; i < job->blocks.count; i++) {
        Stretch block = stretch_at(&job->pieces, &job->blocks, i);
        if (!needs_point(block.taps.y, task.rows.first))
            continue;
        Points weights =
            points_from(points_at(job->weights, scratch_of(job->own, worker)), job->keeps_weights ? i : 0, 0, 0);
        Lookahead ahead;
        lookahead_reset(&ahead);
        if (i + 1 < job->blocks.count) {
            look_at_block(&ahead, job, task, i + 1, has_weights);
        } else {
            Points halves = halves_from(job, task.outputs, task.rows.first, task.tiles.first);
            lookahead_add_span(&ahead, (Span){halves.values, task.rows.count, task.tiles.count * (int)halves.row_stride,
                                              halves.block_stride});
            look_at_block(&ahead, job, next, 0, job->keeps_weights && next.tiles.first > 0);
        }
        Product product = product_for(task.tiles, task.outputs, &block, i);
        lookahead_spread(&ahead,
                         task.rows.count * point_count(block.taps.x) * gemm_pauses(product.m, product.n, product.k));
        for (int y = task.rows.first; y < task.rows.end; y++) {
            if (!has_weights)
                transform_block(job, task, &block, y, scratch_of(job->packed, worker), weights);
            multiply_points(product, block.taps, 1, points_from(job->inputs, i, task.tiles.first, 6 * y), weights,
                            (size_t)job->blocks.room * PANEL, points_from(products, y - task.rows.first, 0, 0), &ahead);
        }
    }
    for (int y = task.rows.first; y < task.rows.end; y++)
        write_halves(job, task, y, points_from(products, y - task.rows.first, 0, 0));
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
static Blocks row_tiles(int tiles, int tasks) {
    Blocks best = blocks_of(tiles, MOST_ROW_TILES, 1);
    for (int count = best.count + 1; tiles / count >= LEAST_ROW_TILES; count++) {
        Blocks other = blocks_for_tasks(tiles, count, 1, 1);
        if (10 * divide_up(other.count * tasks, NODE_CORES) * (other.size + 10) <
            9 * divide_up(best.count * tasks, NODE_CORES) * (best.size + 10))
            best = other;
    }
    return best;
}

void queue_row_tasks(Job *job, const char *name) {
    const Call *call = job->packing.call;
    Workspace *workspace = call->workspace;
    int tiles = job->pieces.tiling.count;
    job->packs_in_task =
        call->node->learns && tiles < LEAST_PACKED_TILES && job->pieces.y.count * job->pieces.x.count == 1;
    int tasks = job->outputs.count * tasks_per_block(job);
    job->blocks = stretches_of(&job->pieces, BLOCK_CHANNELS);
    if (!job->inputs.row_stride)
        job->inputs = queue_shared_inputs(workspace, &job->pieces, &job->blocks);
    if (!job->packs_in_task)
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
    job->packed = take_scratch(workspace, job->packs_in_task ? (size_t)9 * BLOCK_CHANNELS * width : 0);
    job->products_scratch = take_scratch(workspace, (job->packs_in_task ? 6 : 1) * job->products.block_stride);
    ENQUEUE(workspace, PRODUCTS, name, job->tiles.count * tasks, row_task, job);
    job->tiles = blocks_for_tasks(tiles, 2 * NODE_CORES, 2, 1);
    job->sums = take_sweep_sums(job);
    ENQUEUE(workspace, AFTER_PRODUCTS, "winograd outputs", job->tiles.count, write_task, job);
}
