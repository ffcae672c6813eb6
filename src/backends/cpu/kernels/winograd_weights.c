// The weights' deltas by Winograd. At each point they are one product, over the tiles, of inputs and deltas.
//
// The two can change places: tiles are then cut from the input, and the deltas get the transform of a sweep's inputs.
// That is the one that the input's delta needs, so it is done once for both. Below, "inputs" and "filters" are the
// source and the target of whichever sweep is used.
#include "backends/cpu/kernels/partials.h"
#include "backends/cpu/kernels/winograd_points.h"

// Where each block of filters would transform the inputs again, and each stretch the deltas, both are shared, if they
// are no larger than this.
static const double MOST_SHARED_FLOATS = 12e6;
enum { LEAST_PART_TILES = 32, LEAST_SHARED_BLOCKS = 8, SHARED_TILES_AT_ONCE = 64, OWN_TILES_AT_ONCE = 24 };

// A task sums one block of filters and one stretch over a range of tiles.
typedef struct {
    const Call *call;
    Pieces pieces;
    bool swapped;
    Stretches stretches;
    Blocks parts, filters;
    size_t filter_size;
    int tiles_at_once;
    Points inputs, deltas, totals;
    Scratch inputs_scratch, deltas_scratch, totals_scratch;
    Partials partials;
} Job;

typedef struct {
    int part, filter_block, stretch_index;
    Range tiles, filters;
    Stretch stretch;
} Share;

static Share share_at(const Job *job, int task) {
    int index = task % job->stretches.count, rest = task / job->stretches.count;
    int block = rest % job->filters.count, part = rest / job->filters.count;
    return (Share){part,
                   block,
                   index,
                   block_at(job->parts, part),
                   block_at(job->filters, block),
                   stretch_at(&job->pieces, &job->stretches, index)};
}

static void write_piece(const Job *job, int part, int piece, Taps taps, Range filters, Range channels, Points totals) {
    int weights[9];
    for (int slot = 0; slot < 9; slot++) {
        int tap = tap_in_slot(&job->pieces, piece, slot);
        weights[slot] = tap < 0 ? -1 : weight_tap(&job->pieces.sweep, &job->call->node->operation.window, tap);
    }
    size_t stride = (size_t)job->call->in[0].c;
    bool add = partial_adds(&job->partials);
    for (int filter = filters.first; filter < filters.end; filter++, totals.values += totals.row_stride) {
        float *to = partial_at(&job->partials, part) + filter * job->filter_size + channels.first;
        for (int i = 0; i < channels.count; i += LANES) {
            Vector values[4][4];
            points_to_square(points_to_weights, 3, totals.values + i, totals.point_stride, 6 * totals.point_stride,
                             taps, false, values);
            UNROLLED_FOR (int slot = 0; slot < 9; slot++)
                if (weights[slot] >= 0)
                    store_or_add(to + weights[slot] * stride + i, values[slot / 3][slot % 3], channels.count - i, add);
        }
    }
}

static void write_share(const Job *job, const Share *share, Points totals) {
    const Stretch *stretch = &share->stretch;
    if (job->swapped) {
        write_piece(job, share->part, 0, stretch->taps, stretch->channels, share->filters, totals);
        return;
    }
    for (int piece = stretch->pieces.first; piece < stretch->pieces.end;
         piece++, totals.values += stretch->channels.count)
        write_piece(job, share->part, piece, stretch->taps, share->filters, stretch->channels, totals);
}

static Range round_at(const Job *job, const Share *share, int first) {
    int count = MIN(blocks_of(share->tiles.count, job->tiles_at_once, 1).size, share->tiles.end - first);
    return (Range){first, first + count, count};
}

static Product product_for(const Share *share, Range tiles) {
    return (Product){share->filters.count, whole_vectors(share->stretch.depth), tiles.count, .transpose_a = true,
                     .add = tiles.first > share->tiles.first};
}

// It keeps its transforms to itself.
static void own_task(void *context, int task, int worker) {
    const Job *job = context;
    const Pieces *pieces = &job->pieces;
    const Share share = share_at(job, task);
    const Taps taps = share.stretch.taps;
    Points inputs = points_at(job->inputs, scratch_of(job->inputs_scratch, worker));
    Points deltas = points_at(job->deltas, scratch_of(job->deltas_scratch, worker));
    Points totals = points_at(job->totals, scratch_of(job->totals_scratch, worker));
    for (Range tiles = round_at(job, &share, share.tiles.first), next; tiles.count > 0; tiles = next) {
        next = round_at(job, &share, tiles.end);
        transform_inputs(pieces, &share.stretch, tiles, inputs);
        transform_deltas(pieces, taps, tiles, share.filters, deltas);
        Product product = product_for(&share, tiles);
        Lookahead ahead;
        lookahead_reset(&ahead);
        look_at_source(&ahead, &pieces->sweep, &pieces->tiling, next, share.stretch.channels);
        look_at_target(&ahead, &pieces->sweep, &pieces->tiling, next, share.filters);
        lookahead_spread(&ahead,
                         point_count(taps.y) * point_count(taps.x) * gemm_pauses(product.m, product.n, product.k));
        multiply_points(product, taps, 6, deltas, inputs, PANEL, totals, &ahead);
    }
    write_share(job, &share, totals);
}

static void look_at_shared(Lookahead *ahead, const Job *job, const Share *share, Range tiles, int y) {
    look_at_points(ahead, job->inputs, share->stretch_index, tiles, y);
    look_at_points(ahead, job->deltas, share->filter_block, tiles, y);
}

static void look_at_results(Lookahead *ahead, const Job *job, const Share *share) {
    Range filters = job->swapped ? share->stretch.channels : share->filters;
    Range channels = job->swapped ? share->filters : share->stretch.channels;
    const float *first = partial_at(&job->partials, share->part) + filters.first * job->filter_size + channels.first;
    size_t stride = (size_t)job->call->in[0].c;
    lookahead_add_span(ahead, (Span){first, (int)(filters.count * job->filter_size / stride), channels.count, stride});
}

// One row of points at a time, so that its totals stay in cache.
static void shared_task(void *context, int task, int worker) {
    const Job *job = context;
    const Share share = share_at(job, task);
    const Taps taps = share.stretch.taps;
    const Range first = round_at(job, &share, share.tiles.first);
    Points totals = points_at(job->totals, scratch_of(job->totals_scratch, worker));
    for (int y = 0; y < 6; y++)
        for (Range tiles = first, next; needs_point(taps.y, y) && tiles.count > 0; tiles = next) {
            next = round_at(job, &share, tiles.end);
            Product product = product_for(&share, tiles);
            Points deltas = points_from(job->deltas, share.filter_block, tiles.first, 6 * y);
            Points inputs = points_from(job->inputs, share.stretch_index, tiles.first, 6 * y);
            if (job->swapped)
                product.m = share.stretch.depth, product.n = whole_vectors(share.filters.count);
            Lookahead ahead;
            lookahead_reset(&ahead);
            if (next.count > 0)
                look_at_shared(&ahead, job, &share, next, y);
            else if (y < 5 && needs_point(taps.y, y + 1))
                look_at_shared(&ahead, job, &share, first, y + 1);
            else
                look_at_results(&ahead, job, &share);
            lookahead_spread(&ahead, point_count(taps.x) * gemm_pauses(product.m, product.n, product.k));
            multiply_points(product, taps, 1, job->swapped ? inputs : deltas, job->swapped ? deltas : inputs, PANEL,
                            points_from(totals, 0, 0, 6 * y), &ahead);
        }
    write_share(job, &share, totals);
}

static Job job_for(const Call *call, Sweep sweep, bool swapped) {
    const Window *window = &call->node->operation.window;
    Job job = {call, pieces_of(call, sweep), swapped, .filters = blocks_of(sweep.target.c, BLOCK_CHANNELS, 16),
               .filter_size = (size_t)window->size_y * window->size_x * call->in[0].c};
    job.stretches = stretches_of(&job.pieces, BLOCK_CHANNELS);
    return job;
}

static bool worth_sharing(const Job *job) {
    int filters = job->filters.count, stretches = job->stretches.count;
    double floats = (double)POINTS * job->pieces.tiling.count * (stretches * job->stretches.room + job->filters.total);
    return MIN(filters, stretches) > 1 && filters * stretches >= LEAST_SHARED_BLOCKS && floats <= MOST_SHARED_FLOATS;
}

static Job best_job(const Call *call) {
    const Window *window = &call->node->operation.window;
    if (call->in_delta[0].n && phase_count(call) == 1 && MAX(window->size_y, window->size_x) <= 3) {
        Sweep sweep = backward_sweep(call, 0);
        sweep.target = *stored_input(call), sweep.target_producer = call->producer;
        Job job = job_for(call, sweep, true);
        if (sweep_shares_inputs(call, &job.pieces))
            return job;
    }
    return job_for(call, forward_sweep(call), false);
}

Points winograd_weight_deltas(const Call *call) {
    Workspace *workspace = call->workspace;
    Job job = best_job(call);
    bool shares = job.swapped || worth_sharing(&job);
    // Each block of filters transforms the inputs again. Pieces have fewer products to pay for that, and more tasks.
    if (!shares && job.stretches.pieces.total > 1)
        job.filters = blocks_of(call->raw.c, 2 * BLOCK_CHANNELS, 16);
    int blocks = job.filters.count * job.stretches.count;
    job.tiles_at_once = shares ? SHARED_TILES_AT_ONCE : OWN_TILES_AT_ONCE;
    job.parts = blocks_for_tasks(job.pieces.tiling.count, NODE_CORES / MAX(blocks, 1), LEAST_PART_TILES, 1);
    job.partials = take_partials(workspace, call->deltas.weights, call->pass->accumulate, call->raw.c * job.filter_size,
                                 job.parts.count);
    if (shares) {
        job.inputs = queue_shared_inputs(workspace, &job.pieces, &job.stretches);
        job.deltas = queue_shared_deltas(workspace, &job.pieces, job.filters);
    } else {
        job.inputs = points_in_rows(job.tiles_at_once, job.stretches.room);
        job.deltas = points_in_rows(job.tiles_at_once, job.filters.size);
        job.inputs_scratch = take_scratch(workspace, job.inputs.block_stride);
        job.deltas_scratch = take_scratch(workspace, job.deltas.block_stride);
    }
    job.totals = job.swapped ? points_in_planes(POINTS, job.stretches.room, job.filters.size)
                             : points_in_planes(POINTS, job.filters.size, job.stretches.room);
    job.totals_scratch = take_scratch(workspace, job.totals.block_stride);
    ENQUEUE(workspace, PRODUCTS, "winograd weight deltas", blocks * job.parts.count, shares ? shared_task : own_task,
            &job);
    queue_partials(workspace, ANY_LATER_PHASE, &job.partials);
    return job.swapped ? job.inputs : (Points){0};
}
