// Forward, or one phase of the input's delta, by Winograd. Of the weights and the inputs, the smaller is transformed
// once and shared. Each task transforms what it needs of the other just before use.
#pragma once

#include "backends/cpu/kernels/packing.h"
#include "backends/cpu/kernels/winograd_points.h"

#define transform_weights ISA_NAME(transform_weights)
#define pack_piece ISA_NAME(pack_piece)
#define take_sweep_sums ISA_NAME(take_sweep_sums)
#define queue_tile_tasks ISA_NAME(queue_tile_tasks)
#define queue_row_tasks ISA_NAME(queue_row_tasks)

enum { LEAST_TASK_TILES = 11 };

typedef struct {
    Pieces pieces;
    Packing packing;
    Blocks tiles, outputs;
    Stretches stretches, blocks; // The blocks are short enough for their weights to be transformed in cache.
    Points inputs, weights, products;
    Points halves; // products that have come back in one dimension: [outputs][6][tile][4][channel]
    Scratch own, packed, products_scratch;
    ChannelSums sums;
    bool keeps_weights; // A worker keeps a row of the weights' points for the next block of tiles.
    bool packs_in_task; // A task takes all the rows, and packs the weights itself.
} Job;

// One row of points for some rows of a panel, from the panel's packed rows for each slot. Those may be NULL.
void transform_weights(const float *const *slots, int rows, int count, int y, int taps, Points to);
// Packs a piece's slots, unless that is `done`, and gives their addresses.
void pack_piece(const Job *job, const Stretch *block, int panel, int piece, bool done, float *to, const float **slots);
// Forward gives the layer's statistics. The input's delta gives the producer's sums, if it takes only one sweep.
ChannelSums take_sweep_sums(const Job *job);

void queue_tile_tasks(Job *job, const char *name); // winograd_tile_tasks.c
void queue_row_tasks(Job *job, const char *name);  // winograd_row_tasks.c

static inline int panel_width(const Job *job, int panel) {
    return MIN(PANEL, job->packing.outputs - panel * PANEL);
}

// Where a piece's slot starts among a panel's packed rows, or -1.
static inline int packed_index(const Job *job, const Stretch *block, int piece, int slot) {
    int tap = tap_in_slot(&job->pieces, piece, slot);
    return tap < 0 ? -1 : tap * job->packing.channels + block->channels.first;
}

// `products` has a row for each tile, or with `rows_done` is the halves.
INLINE void write_tiles(const Job *job, int row, Range tiles, Range outputs, Points products, bool rows_done) {
    const Call *call = job->packing.call;
    float *sums = job->sums.values ? sums_row(&job->sums, row) + outputs.first : NULL;
    const Call *producer = job->packing.backward && sums ? call->producer : NULL;
    const ptrdiff_t to_raw = producer ? producer->raw.data - call->in_delta[0].data : 0; // They have one layout.
    const bool add = job->pieces.sweep.add, finishes = call->finishes;
    const Finishes epilogue = finishes_of(producer ? producer : call);
    const Taps taps = most_taps(&job->pieces);
    size_t row_stride = rows_done ? products.block_stride : 6 * products.point_stride;
    Lattice lattice = target_lattice(&job->pieces.sweep);
    for (int tile = tiles.first; tile < tiles.end; tile++, products.values += products.row_stride) {
        float *square[16];
        find_square(&lattice, &job->pieces.tiling, tile, 4, NULL, (const float **)square);
        for (int i = 0; i < outputs.count; i += LANES) {
            Vector values[4][4], total = {0}, squares = {0};
            points_to_square(points_to_outputs, 4, products.values + i, products.point_stride, row_stride, taps,
                             rows_done, values);
            if (finishes) {
                Finish finish = finish_at(&epilogue, outputs.first + i);
                UNROLLED_FOR (int at = 0; at < 16; at++)
                    values[at / 4][at % 4] = finished(&finish, values[at / 4][at % 4]);
            }
            if (producer) {
                Finish finish = finish_at(&epilogue, outputs.first + i);
                UNROLLED_FOR (int at = 0; at < 16; at++) {
                    if (!square[at])
                        continue;
                    float *to = square[at] + outputs.first + i;
                    add_delta_sums(&finish, load(to + to_raw), values[at / 4][at % 4], &total, &squares);
                    store_part(to, values[at / 4][at % 4], outputs.count - i);
                }
            } else {
                UNROLLED_FOR (int at = 0; at < 16; at++) {
                    Vector value = values[at / 4][at % 4];
                    if (!square[at])
                        continue;
                    store_or_add(square[at] + outputs.first + i, value, outputs.count - i, add);
                    total += value, squares += value * value;
                }
            }
            if (sums) {
                store_or_add(sums + i, total, LANES, tile > tiles.first);
                store_or_add(sums + job->sums.stride + i, squares, LANES, tile > tiles.first);
            }
        }
    }
}

// The first stretch has every point that the others have, so they can all add.
static inline Product product_for(Range tiles, Range outputs, const Stretch *stretch, int index) {
    return (Product){.m = tiles.count, .n = whole_vectors(outputs.count), .k = stretch->depth, .add = index > 0};
}
