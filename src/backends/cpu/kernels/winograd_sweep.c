#include "backends/cpu/kernels/winograd_sweep.h"

#include <limits.h>

void transform_weights(const float *const *slots, int rows, int count, int y, int taps, Points to) {
    static const float G[6][3] = {{0.25f, 0, 0},
                                  {-1.0f / 6, -1.0f / 6, -1.0f / 6},
                                  {-1.0f / 6, 1.0f / 6, -1.0f / 6},
                                  {1.0f / 24, 1.0f / 12, 1.0f / 6},
                                  {1.0f / 24, -1.0f / 12, 1.0f / 6},
                                  {0, 0, 1}};
    const float *from[9];
    const Vector factors[3] = {splat(G[y][0]), splat(G[y][1]), splat(G[y][2])};
    _Static_assert(BLOCK_CHANNELS * PANEL <= MOST_CHANNELS, "zero_pixel stands for an empty slot");
    for (int slot = 0; slot < 9; slot++)
        from[slot] = slots[slot] && G[y][slot / 3] != 0 ? slots[slot] : zero_pixel;
    for (int row = 0; row < rows * PANEL; row += PANEL)
        for (int at = row; at < row + count; at += LANES) {
            Vector columns[3], points[6];
            UNROLLED_FOR (int x = 0; x < 3; x++)
                columns[x] = factors[0] * load(from[x] + at) + factors[1] * load(from[3 + x] + at) +
                             factors[2] * load(from[6 + x] + at);
            weights_to_points(columns, points);
            UNROLLED_FOR (int x = 0; x < 6; x++)
                if (needs_point(taps, x))
                    store(to.values + x * to.point_stride + at, points[x]);
        }
}

void pack_piece(const Job *job, const Stretch *block, int panel, int piece, bool done, float *to, const float **slots) {
    for (int slot = 0, rows = block->channels.count; slot < 9; slot++, to += rows * PANEL) {
        int first = packed_index(job, block, piece, slot);
        slots[slot] = first < 0 ? NULL : to;
        if (first >= 0 && !done)
            pack_rows(&job->packing, 0, panel, (Range){first, first + rows, rows}, to);
    }
}

ChannelSums take_sweep_sums(const Job *job) {
    const Call *call = job->packing.call;
    if (!job->packing.backward)
        return take_statistics(call, job->tiles.count);
    return phase_count(call) == 1 ? take_producer_sums(call, job->tiles.count) : (ChannelSums){0};
}

// Weights that fit a core's cache cost little to share, so then a few tasks' worth of tiles is enough.
bool sweep_shares_inputs(const Call *call, const Pieces *pieces) {
    const Sweep *sweep = &pieces->sweep;
    bool few_weights = sweep->source.c * sweep->target.c <= BLOCK_CHANNELS * BLOCK_CHANNELS;
    int most_tiles = MIN(2 * sweep->target.c, few_weights ? 4 * LEAST_TASK_TILES : INT_MAX);
    return (int64_t)pieces->tiling.count * deciding_batch(call) <= (int64_t)most_tiles * sweep->source.n;
}
