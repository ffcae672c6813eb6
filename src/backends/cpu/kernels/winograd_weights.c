// The weights' deltas by Winograd. At each point they are one product, over the tiles, of inputs and deltas.
#include "backends/cpu/kernels/partials.h"
#include "backends/cpu/kernels/winograd_points.h"

// A task sums one block of filters and one stretch over a range of tiles, and keeps its transforms to itself.
typedef struct {
    const Call *call;
    Pieces pieces;
    Stretches stretches;
    Blocks parts, filters;
    size_t filter_size;
    int tiles_at_once;
    Points inputs, deltas, totals;
    Scratch inputs_scratch, deltas_scratch, totals_scratch;
    Partials partials;
} Job;

static void transform_deltas(const Pieces *pieces, Taps taps, Range tiles, Range filters, Points to) {
    Lattice lattice = target_lattice(&pieces->sweep);
    for (int tile = tiles.first; tile < tiles.end; tile++, to.values += to.row_stride) {
        const float *square[16];
        find_square(&lattice, &pieces->tiling, tile, 4, zero_pixel, square);
        for (int i = 0; i < filters.count; i += LANES)
            square_to_points(deltas_to_points, 4, square, filters.first + i, to.values + i, to.point_stride, taps);
    }
}

static void write_piece(const Job *job, int part, int piece, Taps taps, Range filters, Range channels, Points totals) {
    int weights[9];
    for (int slot = 0; slot < 9; slot++)
        weights[slot] = weight_in_slot(&job->pieces, &job->call->node->operation.window, piece, slot);
    size_t stride = (size_t)job->pieces.sweep.source.c;
    bool add = partial_adds(&job->partials);
    for (int filter = filters.first; filter < filters.end; filter++, totals.values += totals.row_stride) {
        float *to = partial_at(&job->partials, part) + filter * job->filter_size + channels.first;
        for (int i = 0; i < channels.count; i += LANES) {
            Vector values[4][4];
            points_to_square(points_to_weights, 3, totals.values + i, totals.point_stride, taps, values);
            UNROLLED_FOR (int slot = 0; slot < 9; slot++)
                if (weights[slot] >= 0)
                    store_or_add(to + weights[slot] * stride + i, values[slot / 3][slot % 3], channels.count - i, add);
        }
    }
}

static void weight_task(void *context, int task, int worker) {
    const Job *job = context;
    const Pieces *pieces = &job->pieces;
    Stretch stretch = stretch_at(pieces, &job->stretches, task % job->stretches.count);
    task /= job->stretches.count;
    int part = task / job->filters.count;
    Range filters = block_at(job->filters, task % job->filters.count), all = block_at(job->parts, part);
    Points inputs = points_at(job->inputs, scratch_of(job->inputs_scratch, worker));
    Points deltas = points_at(job->deltas, scratch_of(job->deltas_scratch, worker));
    Points totals = points_at(job->totals, scratch_of(job->totals_scratch, worker));
    Blocks rounds = blocks_of(all.count, job->tiles_at_once, 1);
    for (int round = 0; round < rounds.count; round++) {
        Range tiles = block_at(rounds, round);
        tiles.first += all.first, tiles.end += all.first;
        transform_inputs(pieces, &stretch, tiles, inputs);
        transform_deltas(pieces, stretch.taps, tiles, filters, deltas);
        Product product = {.m = filters.count,
                           .n = whole_vectors(stretch.depth),
                           .k = tiles.count,
                           .transpose_a = true,
                           .add = round > 0};
        Range next = {tiles.end, MIN(tiles.end + tiles.count, all.end), 0};
        Lookahead ahead;
        lookahead_reset(&ahead);
        look_at_source(&ahead, &pieces->sweep, &pieces->tiling, next, stretch.channels);
        look_at_target(&ahead, &pieces->sweep, &pieces->tiling, next, filters);
        multiply_points(product, stretch.taps, deltas, inputs, PANEL, totals, &ahead);
    }
    for (int piece = stretch.pieces.first; piece < stretch.pieces.end; piece++, totals.values += stretch.channels.count)
        write_piece(job, part, piece, stretch.taps, filters, stretch.channels, totals);
}

void winograd_weight_deltas(const Call *call) {
    Workspace *workspace = call->workspace;
    const Window *window = &call->node->operation.window;
    Job job = {.call = call, .pieces = pieces_of(call, forward_sweep(call))};
    job.filter_size = (size_t)window->size_y * window->size_x * call->in[0].c;
    // Each block of filters transforms the inputs again. Pieces have fewer products to pay for that, and more tasks.
    bool in_pieces = job.pieces.y.count * job.pieces.x.count > 1;
    job.filters = blocks_of(call->raw.c, in_pieces ? 2 * BLOCK_CHANNELS : BLOCK_CHANNELS, 16);
    job.stretches = stretches_of(&job.pieces, BLOCK_CHANNELS);
    int blocks = job.filters.count * job.stretches.count;
    job.tiles_at_once = blocks <= 2 ? 32 : 64; // Shorter rounds let more of a thin layer's reads be fetched ahead.
    job.parts = blocks_for_tasks(job.pieces.tiling.count, TASK_TARGET / 4 / MAX(blocks, 1), 64, 1);
    job.partials = take_partials(workspace, call->deltas.weights, call->pass->accumulate, call->raw.c * job.filter_size,
                                 job.parts.count);
    job.inputs = points_for(job.tiles_at_once, job.stretches.room);
    job.deltas = points_for(job.tiles_at_once, job.filters.size);
    job.totals = points_for(job.filters.size, job.stretches.room);
    job.inputs_scratch = take_scratch(workspace, points_floats(job.inputs));
    job.deltas_scratch = take_scratch(workspace, points_floats(job.deltas));
    job.totals_scratch = take_scratch(workspace, points_floats(job.totals));
    launch_backwards(workspace, "winograd weight deltas", blocks * job.parts.count, weight_task, &job);
    add_partials(workspace, &job.partials);
}
