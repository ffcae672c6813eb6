#include "backends/cpu/kernels/winograd_points.h"

const float zero_pixel[MOST_CHANNELS + SLACK_FLOATS] = {0};

void transform_inputs(const Pieces *pieces, const Stretch *stretch, Range tiles, Points to) {
    const Range channels = stretch->channels;
    const Taps taps = stretch->taps;
    Lattice lattice = source_lattice(&pieces->sweep);
    for (int piece = stretch->pieces.first; piece < stretch->pieces.end; piece++, to.values += channels.count) {
        lattice.origin_y = cut_y(pieces, piece)->origin, lattice.origin_x = cut_x(pieces, piece)->origin;
        float *row = to.values;
        for (int tile = tiles.first; tile < tiles.end; tile++, row += to.row_stride) {
            const float *square[POINTS];
            find_square(&lattice, &pieces->tiling, tile, 6, zero_pixel, square);
            for (int i = 0; i < channels.count; i += LANES)
                square_to_points(inputs_to_points, 6, square, channels.first + i, row + i, to.point_stride, taps);
        }
    }
}

void multiply_points(Product product, Taps taps, Points a, Points b, size_t panel_stride, Points c, Lookahead *ahead) {
    product.a_stride = a.row_stride, product.b_stride = b.row_stride, product.c_stride = c.row_stride;
    for (int point = 0; point < POINTS; point++) {
        product.a = a.values + point * a.point_stride;
        product.b = b.values + point * b.point_stride;
        product.c = c.values + point * c.point_stride;
        if (b.shared)
            lookahead_operand(ahead, product.b + b.point_stride, (size_t)product.k * b.row_stride);
        else if (a.shared)
            lookahead_operand(ahead, product.a + a.point_stride, (size_t)product.m * a.row_stride);
        if (needs_point(taps.y, point / 6) && needs_point(taps.x, point % 6))
            gemm(&product, panel_stride, ahead);
    }
}
