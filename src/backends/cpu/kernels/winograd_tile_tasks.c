// A Winograd sweep with many tiles. The weights are shared, as [point][panel][depth][PANEL].
#include "backends/cpu/kernels/winograd_sweep.h"

// Sized by measurement, so that the points that a task is working on fit a second-level cache.
enum { MOST_TASK_TILES = 20 };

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
        const float *slots[9];
        pack_piece(job, &block, panel, piece, false, scratch_of(job->own, worker), slots);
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
                           all_channels(&sweep->source));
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

void queue_tile_tasks(Job *job, const char *name) {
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
