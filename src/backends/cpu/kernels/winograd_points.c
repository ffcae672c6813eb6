#include "backends/cpu/kernels/winograd_points.h"

const float zero_pixel[MOST_CHANNELS + SLACK_FLOATS] = {0};

// With constant taps, the work for points that are not needed is left out.
INLINE void transform_tile(Transform *transform, int side, const Finishes *finishes, const float *const *square,
                           Range channels, Points to, Taps taps) {
    float *points = to.values;
    if (!finishes) {
        for (int at = channels.first; at < channels.end; at += LANES, points += LANES)
            square_to_points(transform, side, square, at, NULL, NULL, points, to.point_stride, to.bypass, taps);
        return;
    }
    for (int at = channels.first; at < channels.end; at += LANES, points += LANES) {
        Finish finish = finish_at(finishes, at);
        square_to_points(transform, side, square, at, &finish, zero_pixel, points, to.point_stride, to.bypass, taps);
    }
}

void transform_inputs(const Pieces *pieces, const Stretch *stretch, Range tiles, Points to) {
    const Range channels = stretch->channels;
    const Taps taps = stretch->taps;
    const Call *producer = pieces->sweep.source_producer;
    const Finishes *finishes = producer ? (Finishes[]){finishes_of(producer)} : NULL;
    Lattice lattice = source_lattice(&pieces->sweep);
    for (int piece = stretch->pieces.first; piece < stretch->pieces.end; piece++, to.values += channels.count) {
        lattice.origin_y = cut_y(pieces, piece)->origin, lattice.origin_x = cut_x(pieces, piece)->origin;
        Points row = to;
        for (int tile = tiles.first; tile < tiles.end; tile++, row.values += to.row_stride) {
            const float *square[POINTS];
            find_square(&lattice, &pieces->tiling, tile, 6, zero_pixel, square);
            if (taps.y == 3 && taps.x == 3)
                transform_tile(inputs_to_points, 6, finishes, square, channels, row, (Taps){3, 3});
            else if (taps.y == 2 && taps.x == 2)
                transform_tile(inputs_to_points, 6, finishes, square, channels, row, (Taps){2, 2});
            else if (taps.y == 2 && taps.x == 1)
                transform_tile(inputs_to_points, 6, finishes, square, channels, row, (Taps){2, 1});
            else if (taps.y == 1 && taps.x == 2)
                transform_tile(inputs_to_points, 6, finishes, square, channels, row, (Taps){1, 2});
            else if (taps.y == 1 && taps.x == 1)
                transform_tile(inputs_to_points, 6, finishes, square, channels, row, (Taps){1, 1});
            else
                transform_tile(inputs_to_points, 6, finishes, square, channels, row, taps);
        }
    }
}

void transform_deltas(const Pieces *pieces, Taps taps, Range tiles, Range filters, Points to) {
    const Call *producer = pieces->sweep.target_producer;
    const Finishes *finishes = producer ? (Finishes[]){finishes_of(producer)} : NULL;
    Lattice lattice = target_lattice(&pieces->sweep);
    for (int tile = tiles.first; tile < tiles.end; tile++, to.values += to.row_stride) {
        const float *square[16];
        find_square(&lattice, &pieces->tiling, tile, 4, zero_pixel, square);
        transform_tile(deltas_to_points, 4, finishes, square, filters, to, taps);
    }
}

typedef struct {
    Pieces pieces;
    Stretches stretches;
    Blocks tiles, filters;
    Points to;
} Job;

// A transform writes 36 lines far apart, and would wait for each in turn.
static Points about_to_write(const Job *job, int block, Range tiles) {
    Points to = points_from(job->to, block, tiles.first, 0);
    to.bypass = bypass_pays() && job->pieces.sweep.source.c % LANES == 0; // Such stores must be aligned.
    for (size_t i = 0; !to.bypass && i < tiles.count * to.row_stride; i += LINE_FLOATS)
        __builtin_prefetch(to.values + i, 1, 2);
    return to;
}

static void inputs_task(void *context, int task, int worker) {
    (void)worker;
    const Job *job = context;
    Range tiles = block_at(job->tiles, task);
    for (int i = 0; i < job->stretches.count; i++) {
        Stretch stretch = stretch_at(&job->pieces, &job->stretches, i);
        transform_inputs(&job->pieces, &stretch, tiles, about_to_write(job, i, tiles));
    }
    end_bypass();
}

static void deltas_task(void *context, int task, int worker) {
    (void)worker;
    const Job *job = context;
    Range tiles = block_at(job->tiles, task);
    for (int i = 0; i < job->filters.count; i++)
        transform_deltas(&job->pieces, most_taps(&job->pieces), tiles, block_at(job->filters, i),
                         about_to_write(job, i, tiles));
    end_bypass();
}

static Job job_for(Workspace *workspace, const Pieces *pieces, int blocks, int columns) {
    Job job = {*pieces, .tiles = blocks_of(pieces->tiling.count, 2, 1),
               .to = points_in_rows(pieces->tiling.count, columns)};
    job.to.values = take_shared(workspace, blocks * job.to.block_stride);
    return job;
}

Points queue_shared_inputs(Workspace *workspace, const Pieces *pieces, const Stretches *stretches) {
    Job job = job_for(workspace, pieces, stretches->count, stretches->room);
    job.stretches = *stretches;
    ENQUEUE(workspace, BEFORE_PRODUCTS, "winograd inputs", job.tiles.count, inputs_task, &job);
    return job.to;
}

Points queue_shared_deltas(Workspace *workspace, const Pieces *pieces, Blocks filters) {
    Job job = job_for(workspace, pieces, filters.count, filters.size);
    job.filters = filters;
    ENQUEUE(workspace, BEFORE_PRODUCTS, "winograd deltas", job.tiles.count, deltas_task, &job);
    return job.to;
}

void multiply_points(Product product, Taps taps, int rows, Points a, Points b, size_t panel_stride, Points c,
                     Lookahead *ahead) {
    product.a_stride = a.row_stride, product.b_stride = b.row_stride, product.c_stride = c.row_stride;
    for (int point = 0; point < 6 * rows; point++) {
        product.a = a.values + point * a.point_stride;
        product.b = b.values + point * b.point_stride;
        product.c = c.values + point * c.point_stride;
        if (b.shared)
            lookahead_operand(ahead, product.b + b.point_stride, (size_t)product.k * b.row_stride);
        if ((rows == 1 || needs_point(taps.y, point / 6)) && needs_point(taps.x, point % 6))
            gemm(&product, panel_stride, ahead);
    }
}
