// The one-dimensional transforms of Winograd's F(4, 3), at the points 0, 1, -1, 2, -2 and infinity:
//   outputs = A' ((G weights) * (B' inputs))
#pragma once

#include "backends/cpu/kernels/epilogue.h"

typedef void Transform(const Vector *in, Vector *out);

// B': 6 inputs to 6 points.
INLINE void inputs_to_points(const Vector *in, Vector *out) {
    Vector even = in[4] - 4 * in[2], odd = in[3] - 4 * in[1], near_even = in[4] - in[2], near_odd = in[3] - in[1];
    out[0] = 4 * in[0] + (in[4] - 5 * in[2]);
    out[1] = even + odd;
    out[2] = even - odd;
    out[3] = near_even + 2 * near_odd;
    out[4] = near_even - 2 * near_odd;
    out[5] = 4 * in[1] + (in[5] - 5 * in[3]);
}

// G: 3 weights to 6 points.
INLINE void weights_to_points(const Vector *in, Vector *out) {
    Vector ends = (in[0] + in[2]) * (-1.0f / 6), weighed = in[0] * (1.0f / 24) + in[2] * (1.0f / 6);
    out[0] = in[0] * 0.25f;
    out[1] = ends - in[1] * (1.0f / 6);
    out[2] = ends + in[1] * (1.0f / 6);
    out[3] = weighed + in[1] * (1.0f / 12);
    out[4] = weighed - in[1] * (1.0f / 12);
    out[5] = in[2];
}

// A': 6 points to 4 outputs.
INLINE void points_to_outputs(const Vector *in, Vector *out) {
    Vector sum1 = in[1] + in[2], difference1 = in[1] - in[2], sum2 = in[3] + in[4], difference2 = in[3] - in[4];
    out[0] = in[0] + sum1 + sum2;
    out[1] = difference1 + 2 * difference2;
    out[2] = sum1 + 4 * sum2;
    out[3] = difference1 + 8 * difference2 + in[5];
}

// A: the deltas of 4 outputs to 6 points.
INLINE void deltas_to_points(const Vector *in, Vector *out) {
    Vector even1 = in[0] + in[2], odd1 = in[1] + in[3], even2 = in[0] + 4 * in[2], odd2 = in[1] + 4 * in[3];
    out[0] = in[0];
    out[1] = even1 + odd1;
    out[2] = even1 - odd1;
    out[3] = even2 + 2 * odd2;
    out[4] = even2 - 2 * odd2;
    out[5] = in[3];
}

// G': 6 points to the deltas of 3 weights.
INLINE void points_to_weights(const Vector *in, Vector *out) {
    Vector sum1 = (in[1] + in[2]) * (-1.0f / 6), sum2 = in[3] + in[4];
    out[0] = in[0] * 0.25f + (sum1 + sum2 * (1.0f / 24));
    out[1] = (in[2] - in[1]) * (1.0f / 6) + (in[3] - in[4]) * (1.0f / 12);
    out[2] = sum1 + sum2 * (1.0f / 6) + in[5];
}

// With fewer than three taps in a dimension, the weights are zero at the last point, and then at the first too.
typedef struct {
    int y, x;
} Taps;

INLINE bool needs_point(int taps, int point) {
    return point == 0 ? taps > 1 : point < 5 || taps > 2;
}

INLINE int point_count(int taps) {
    return taps + 3;
}

// Transforms the columns of a square of `side` vectors and then its rows, into 36 points that are `stride` apart.
// With `finish`, the pixels are a producer's raw ones, except for the `padding`.
INLINE void square_to_points(Transform *transform, int side, const float *const *square, int channel,
                             const Finish *finish, const float *padding, float *points, size_t stride, bool bypass,
                             Taps taps) {
    Vector half[6][6], in[6], out[6];
    UNROLLED_FOR (int x = 0; x < side; x++) {
        UNROLLED_FOR (int y = 0; y < side; y++) {
            in[y] = load(square[y * side + x] + channel);
            if (finish && __builtin_expect(square[y * side + x] != padding, 1))
                in[y] = finished(finish, in[y]);
        }
        transform(in, out);
        UNROLLED_FOR (int y = 0; y < 6; y++)
            half[y][x] = out[y];
    }
    UNROLLED_FOR (int y = 0; y < 6; y++) {
        transform(half[y], out);
        UNROLLED_FOR (int x = 0; x < 6; x++) {
            if (needs_point(taps.y, y) && needs_point(taps.x, x))
                store_or_bypass(points, out[x], bypass);
            ADVANCE(points, stride);
        }
    }
}

// The way back, for one row of points.
INLINE void row_from_points(Transform *transform, const float *points, size_t stride, int taps, Vector *out) {
    Vector in[6];
    UNROLLED_FOR (int x = 0; x < 6; x++)
        in[x] = needs_point(taps, x) ? load(points + x * stride) : splat(0);
    transform(in, out);
}

// Into square[side][side]. With `rows_done`, row_from_points() has already left `side` values of each row.
INLINE void points_to_square(Transform *transform, int side, const float *points, size_t stride, size_t row_stride,
                             Taps taps, bool rows_done, Vector square[4][4]) {
    Vector half[4][6], out[4];
    UNROLLED_FOR (int y = 0; y < 6; y++) {
        UNROLLED_FOR (int x = 0; x < side; x++)
            out[x] = rows_done && needs_point(taps.y, y) ? load(points + x * stride) : splat(0);
        if (!rows_done && needs_point(taps.y, y))
            row_from_points(transform, points, stride, taps.x, out);
        ADVANCE(points, row_stride);
        UNROLLED_FOR (int x = 0; x < side; x++)
            half[x][y] = out[x];
    }
    UNROLLED_FOR (int x = 0; x < side; x++) {
        transform(half[x], out);
        UNROLLED_FOR (int y = 0; y < side; y++)
            square[y][x] = out[y];
    }
}
