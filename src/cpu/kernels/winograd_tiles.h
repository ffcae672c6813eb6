// How Winograd cuts a batch into tiles of 4x4 pixels.
#ifndef CPU_KERNELS_WINOGRAD_TILES_H
#define CPU_KERNELS_WINOGRAD_TILES_H

#include "cpu/kernels/lookahead.h"

// Images lie on a sheet, `across` to a row and a period apart. Usually each has tiles of its own, so that 13x13 would
// be computed as 16x16. On a `joined` sheet images are one pixel of padding apart and tiles straddle them: 14x14.
typedef struct {
    int period_y, period_x, across;
    bool joined;
    int columns, count; // of tiles
} Tiling;

// Joining makes an image's rounding depend on its place in the batch. That is worth it only in training, and only for
// layers whose time is nearly all products.
static inline Tiling tiling_of(const Call *call, const Map *map) {
    int rows = divide_up(map->h, 4), columns = divide_up(map->w, 4);
    Tiling best = {4 * rows, 4 * columns, 1, false, columns, map->n * rows * columns};
    bool may_join =
        call->plan->training && call->node->operation.window.pad == 1 && MAX(call->in[0].c, call->raw.c) >= 128;
    for (int across = 1; may_join && across <= 4; across *= 2) {
        rows = divide_up(divide_up(map->n, across) * (map->h + 1) - 1, 4);
        columns = divide_up(across * (map->w + 1) - 1, 4);
        if (rows * columns < best.count)
            best = (Tiling){map->h + 1, map->w + 1, across, true, columns, rows * columns};
    }
    return best;
}

// One dimension of a square: for each of its places, the pixels from the map's start, or -1 outside the images.
INLINE void find_line(int start, int side, int pad, int period, bool joined, int length, int images, int pixel_step,
                      int image_step, int *offsets) {
    int image = start / period, at = start % period - pad;
    UNROLLED_FOR (int i = 0; i < side; i++, at++) {
        if (joined && at == period)
            at = 0, image++;
        offsets[i] = at >= 0 && at < length && image < images ? image * image_step + at * pixel_step : -1;
    }
}

// The `side` x `side` pixels that start `pad` before a tile, with `outside` for those that the map lacks.
INLINE void find_square(const Map *map, const Tiling *tiling, int tile, int side, int pad, const float *outside,
                        const float **square) {
    int rows[6], columns[6], area = map->h * map->w, total = map->n * area;
    find_line(tile / tiling->columns * 4, side, pad, tiling->period_y, tiling->joined, map->h,
              divide_up(map->n, tiling->across), map->w, tiling->across * area, rows);
    find_line(tile % tiling->columns * 4, side, pad, tiling->period_x, tiling->joined, map->w, tiling->across, 1, area,
              columns);
    for (int y = 0; y < side; y++)
        UNROLLED_FOR (int x = 0; x < side; x++) {
            bool inside = (rows[y] | columns[x]) >= 0 && rows[y] < total - columns[x];
            *square++ = inside ? pixel(map, rows[y] + columns[x]) : outside;
        }
}

// Adds the squares of some tiles. A joined sheet is for small maps, where the products dwarf the wait.
static inline void look_at_tiles(Lookahead *ahead, const Map *map, const Tiling *tiling, Range tiles, int side, int pad,
                                 Range channels) {
    int done = 0; // pixels
    for (int tile = tiles.first, run; !tiling->joined && tile < MIN(tiles.end, tiling->count); tile += run) {
        run = MIN(tiles.end - tile, tiling->columns - tile % tiling->columns);
        int image = tile / tiling->columns * 4 / tiling->period_y,
            top = tile / tiling->columns * 4 % tiling->period_y - pad;
        int left = tile % tiling->columns * 4 - pad, right = MIN(left + 4 * (run - 1) + side, map->w);
        int first_row = image * map->h + MAX(top, 0), end_row = image * map->h + MIN(top + side, map->h);
        left = MAX(left, 0);
        if (right - left == map->w) {
            int first = MAX(first_row * map->w, done);
            done = end_row * map->w;
            lookahead_add(ahead, map, first, done - first, channels);
        }
        for (int row = first_row; right - left < map->w && row < end_row; row++)
            lookahead_add(ahead, map, row * map->w + left, right - left, channels);
    }
}

#endif
