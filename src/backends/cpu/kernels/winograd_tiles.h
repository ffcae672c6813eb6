// How Winograd cuts a sweep's places into tiles of 4x4.
#pragma once

#include "backends/cpu/kernels/convolution.h"
#include "backends/cpu/kernels/lookahead.h"

// One dimension of a sheet of images. A tile's places are as far apart as the window's taps, so dilation costs nothing.
typedef struct {
    int spacing, period, images;
} SheetAxis;

// Images lie on a sheet, a period apart. Usually each has tiles of its own, so that 13x13 would be computed as 16x16.
// On a `joined` sheet images have only their padding between them, and tiles straddle them: 14x14.
typedef struct {
    SheetAxis y, x;
    bool joined;
    int columns, count; // of tiles
} Tiling;

static inline int tiles_for(int places, int spacing) {
    return divide_up(places, 4 * spacing) * spacing;
}

// The source pixels from the first tap of one place to the last of another.
static inline int reach_of(const Axis *axis, int places) {
    return (places - 1) * axis->source_step + (axis->taps - 1) * axis->tap_step + 1;
}

// The shortest that keeps every window off the neighbouring images.
static inline int joined_period(const Axis *axis, int source_length) {
    int pixels = MAX(source_length + MAX(-axis->origin, 0), axis->origin + reach_of(axis, axis->count));
    return MAX(axis->count, divide_up(pixels, axis->source_step));
}

// Joining makes an image's rounding depend on its place in the batch. That is worth it only in training, and only for
// layers whose time is nearly all products.
static inline Tiling tiling_of(const Call *call, const Sweep *sweep) {
    const Axis *y = &sweep->y, *x = &sweep->x;
    int images = sweep->source.n, rows = tiles_for(y->count, y->tap_step), columns = tiles_for(x->count, x->tap_step);
    Tiling best = {
        {y->tap_step, 4 * rows, images}, {x->tap_step, 4 * columns, 1}, false, columns, images * rows * columns};
    bool may_join = call->plan->training && MAX(sweep->source.c, sweep->target.c) >= 128;
    for (int across = 1; may_join && across <= 4; across *= 2) {
        SheetAxis down = {y->tap_step, joined_period(y, sweep->source.h), divide_up(images, across)};
        SheetAxis along = {x->tap_step, joined_period(x, sweep->source.w), across};
        rows = tiles_for((down.images - 1) * down.period + y->count, down.spacing);
        columns = tiles_for((along.images - 1) * along.period + x->count, along.spacing);
        if ((int64_t)rows * columns < best.count)
            best = (Tiling){down, along, true, columns, rows * columns};
    }
    return best;
}

// A map as the places see it: place i is at position origin + i * step.
typedef struct {
    const Map *map;
    int origin_y, step_y, origin_x, step_x;
} Lattice;

static inline Lattice source_lattice(const Sweep *sweep) {
    return (Lattice){&sweep->source, sweep->y.origin, sweep->y.source_step, sweep->x.origin, sweep->x.source_step};
}

static inline Lattice target_lattice(const Sweep *sweep) {
    return (Lattice){&sweep->target, sweep->y.first, sweep->y.target_step, sweep->x.first, sweep->x.target_step};
}

// Where a tile starts, in one dimension.
typedef struct {
    int image, place;
} Start;

INLINE Start start_of(const SheetAxis *axis, int tile) {
    int place = axis->spacing == 1 ? 4 * tile : 4 * tile - 3 * (tile % axis->spacing);
    return (Start){place / axis->period, place % axis->period};
}

// One dimension of a square: for each of its places, the pixels from the map's start, or -1 outside the images.
INLINE void find_line(const SheetAxis *axis, bool joined, Start start, int side, int origin, int step, int length,
                      int pixel_step, int image_step, int *offsets) {
    int image = start.image, at = origin + start.place * step, period = axis->period * step;
    UNROLLED_FOR (int i = 0; i < side; i++, at += axis->spacing * step) {
        for (; joined && at >= period; at -= period)
            image++;
        offsets[i] = at >= 0 && at < length && image < axis->images ? image * image_step + at * pixel_step : -1;
    }
}

// The pixels of `side` x `side` places from a tile's first, with `outside` for those that the map lacks.
INLINE void find_square(const Lattice *lattice, const Tiling *tiling, int tile, int side, const float *outside,
                        const float **square) {
    const Map *map = lattice->map;
    Start down = start_of(&tiling->y, tile / tiling->columns), along = start_of(&tiling->x, tile % tiling->columns);
    int top = lattice->origin_y + down.place * lattice->step_y, gap_y = tiling->y.spacing * lattice->step_y;
    int left = lattice->origin_x + along.place * lattice->step_x, gap_x = tiling->x.spacing * lattice->step_x;
    // With few channels, testing each pixel would take as long as the transform.
    if (!tiling->joined && (top | left) >= 0 && top + (side - 1) * gap_y < map->h &&
        left + (side - 1) * gap_x < map->w) {
        const float *row = pixel_at(map, down.image, top, left);
        for (int y = 0; y < side; y++, row += map->stride * map->w * gap_y)
            UNROLLED_FOR (int x = 0; x < side; x++)
                *square++ = row + map->stride * gap_x * x;
        return;
    }
    int rows[6], columns[6], area = map->h * map->w, total = map->n * area;
    find_line(&tiling->y, tiling->joined, down, side, lattice->origin_y, lattice->step_y, map->h, map->w,
              tiling->x.images * area, rows);
    find_line(&tiling->x, tiling->joined, along, side, lattice->origin_x, lattice->step_x, map->w, 1, area, columns);
    for (int y = 0; y < side; y++)
        UNROLLED_FOR (int x = 0; x < side; x++) {
            bool inside = (rows[y] | columns[x]) >= 0 && rows[y] < total - columns[x];
            *square++ = inside ? pixel(map, rows[y] + columns[x]) : outside;
        }
}

// Adds the `height` x `width` pixels from the first of each tile, or one in every `step` of them. A joined sheet is for
// small maps, where the products dwarf the wait.
static inline void look_at_tiles(Lookahead *ahead, Lattice lattice, const Tiling *tiling, Range tiles, int height,
                                 int width, int step, Range channels) {
    const Map *map = lattice.map;
    int done = 0; // pixels
    if (tiling->joined || tiling->y.spacing * tiling->x.spacing > 1)
        return;
    for (int tile = tiles.first, run; tile < MIN(tiles.end, tiling->count); tile += run) {
        run = MIN(tiles.end - tile, tiling->columns - tile % tiling->columns);
        Start start = start_of(&tiling->y, tile / tiling->columns);
        int top = lattice.origin_y + start.place * lattice.step_y;
        int left = lattice.origin_x + tile % tiling->columns * 4 * lattice.step_x;
        int right = MIN(left + 4 * (run - 1) * lattice.step_x + width, map->w);
        int first_row = start.image * map->h + MAX(top, 0), end_row = start.image * map->h + MIN(top + height, map->h);
        left = MAX(left, 0);
        if (right - left == map->w && step == 1) {
            int first = MAX(first_row * map->w, done);
            done = end_row * map->w;
            lookahead_add(ahead, map, first, done - first, channels);
            continue;
        }
        for (int row = first_row; right > left && row < end_row; row += step)
            lookahead_add_span(ahead, (Span){pixel(map, row * map->w + left) + channels.first,
                                             divide_up(right - left, step), channels.count, map->stride * step});
    }
}

static inline void look_at_source(Lookahead *ahead, const Sweep *sweep, const Tiling *tiling, Range tiles,
                                  Range channels) {
    look_at_tiles(ahead, source_lattice(sweep), tiling, tiles, reach_of(&sweep->y, 4), reach_of(&sweep->x, 4), 1,
                  channels);
}

static inline void look_at_target(Lookahead *ahead, const Sweep *sweep, const Tiling *tiling, Range tiles,
                                  Range channels) {
    int step = sweep->x.target_step;
    if (step == sweep->y.target_step)
        look_at_tiles(ahead, target_lattice(sweep), tiling, tiles, 4 * step, 4 * step, step, channels);
}
