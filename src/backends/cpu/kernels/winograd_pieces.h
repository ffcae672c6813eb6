// How Winograd takes a window that is not 3x3: as a sum of pieces that are, each with its own lattice of the source.
//
// A piece's taps are a stride apart, so that from one place to the next each moves on to where its neighbour was. In
// one dimension, three taps need all 6 points, two need 5 and one needs 4. So for 16 places a 5x5 window costs 11 x 11
// multiplications in place of 400, and a 3x3 window of stride 2 costs 9 x 9 in place of 144.
#pragma once

#include "backends/cpu/kernels/winograd_tiles.h"
#include "backends/cpu/kernels/winograd_transforms.h"

enum { MOST_CUTS = 4 }; // pieces in one dimension

// One dimension of a piece.
typedef struct {
    int taps, origin;
    int slots[3]; // the sweep's tap in each, or -1
} Cut;

typedef struct {
    int count;
    Cut cuts[MOST_CUTS];
} Cuts;

// The first has the most taps. A lone tap takes the middle slot, where it needs neither of the outer points.
static inline Cuts cuts_of(const Axis *axis) {
    Cuts all = {0};
    for (int tap = 0, step = axis->source_step; tap < axis->taps; tap++) {
        if (tap / step % 3 != 0)
            continue;
        int taps = MIN(divide_up(axis->taps - tap, step), 3), first = taps == 1 ? tap - step : tap;
        Cut cut = {taps,
                   axis->origin + first * axis->tap_step,
                   {taps > 1 ? first : -1, first + step, taps > 2 ? first + 2 * step : -1}};
        if (all.count < MOST_CUTS)
            all.cuts[all.count] = cut;
        all.count++;
    }
    return all;
}

// A sweep's pieces, in reading order, and its tiles.
typedef struct {
    Sweep sweep;
    Tiling tiling;
    Cuts y, x;
} Pieces;

static inline Pieces pieces_of(const Call *call, Sweep sweep) {
    return (Pieces){sweep, tiling_of(call, &sweep), cuts_of(&sweep.y), cuts_of(&sweep.x)};
}

static inline const Cut *cut_y(const Pieces *all, int piece) {
    return &all->y.cuts[piece / all->x.count];
}

static inline const Cut *cut_x(const Pieces *all, int piece) {
    return &all->x.cuts[piece % all->x.count];
}

// The first piece has every point that the others have.
static inline Taps most_taps(const Pieces *all) {
    return (Taps){all->y.cuts[0].taps, all->x.cuts[0].taps};
}

// Which of the sweep's taps one of a piece's 3x3 slots holds, or -1.
static inline int tap_in_slot(const Pieces *all, int piece, int slot) {
    int y = cut_y(all, piece)->slots[slot / 3], x = cut_x(all, piece)->slots[slot % 3];
    return y < 0 || x < 0 ? -1 : y * all->sweep.x.taps + x;
}

// What one product sums over: some channels of one piece or, where channels are few, all those of several.
typedef struct {
    Range pieces, channels;
    int depth;
    Taps taps; // the most that any of the pieces has
} Stretch;

typedef struct {
    Blocks pieces, channels;
    int count;
    int room; // columns for any one of them, whose last piece is stored in whole vectors
} Stretches;

enum { STRETCH_DEPTH = 64 };

static inline Stretches stretches_of(const Pieces *all, int most_channels) {
    int total = all->sweep.source.c;
    Blocks pieces = blocks_of(all->y.count * all->x.count, MAX(STRETCH_DEPTH / total, 1), 1);
    Blocks channels = blocks_of(total, most_channels, 16);
    return (Stretches){pieces, channels, pieces.count * channels.count,
                       (pieces.size - 1) * total + whole_vectors(MIN(channels.size, total))};
}

static inline Stretch stretch_at(const Pieces *all, const Stretches *stretches, int index) {
    Stretch stretch = {block_at(stretches->pieces, index / stretches->channels.count),
                       .channels = block_at(stretches->channels, index % stretches->channels.count)};
    stretch.depth = stretch.pieces.count * stretch.channels.count;
    for (int piece = stretch.pieces.first; piece < stretch.pieces.end; piece++)
        stretch.taps =
            (Taps){MAX(stretch.taps.y, cut_y(all, piece)->taps), MAX(stretch.taps.x, cut_x(all, piece)->taps)};
    return stretch;
}
