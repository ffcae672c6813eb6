// Convolution by Winograd's F(4x4, 3x3), which takes a quarter of the multiplications for a 3x3 window of stride 1.
// The output is cut into tiles of 4x4 pixels. Inputs and weights go to 36 points, where each point is one matrix
// product over the channels, and the products come back as pixels.
#include "backends/cpu/kernels/winograd_sweep.h"

enum { LEAST_CHANNELS = 8 };

// What moving one float takes, in multiplications, as measured: through a tile's transform, through a piece's weights'
// transform, and into the direct method's patches.
enum { TILE_COST = 300, WEIGHT_COST = 150, GATHER_COST = 4 };
// The speed of the products against the direct method's, which are longer. It falls once the points of the weights, or
// of the inputs that are shared in their place, outgrow the last cache.
static const double CACHED_PACE = 0.85, UNCACHED_PACE = 0.6, CACHED_FLOATS = 4e6;

static double points_of(const Cuts *all) {
    int points = 0;
    for (int i = 0; i < all->count; i++)
        points += point_count(all->cuts[i].taps);
    return points;
}

static bool beats_direct(const Call *call, const Pieces *pieces) {
    const Sweep *sweep = &pieces->sweep;
    double channels = sweep->source.c, filters = sweep->target.c, count = pieces->y.count * pieces->x.count;
    double direct = (filters + GATHER_COST) * channels * sweep->y.taps * sweep->x.taps * pixel_count(&sweep->target);
    double products = points_of(&pieces->y) * points_of(&pieces->x) * channels * filters;
    double tile = products + TILE_COST * (count * whole_vectors(sweep->source.c) + whole_vectors(sweep->target.c));
    double weights = WEIGHT_COST * count * channels * filters * sweep->source.n / deciding_batch(call);
    return tile * pieces->tiling.count + weights < direct * (products <= CACHED_FLOATS ? CACHED_PACE : UNCACHED_PACE);
}

static bool suits(const Call *call) {
    const Window *window = &call->node->operation.window;
    int stride = MAX(window->stride_x, window->stride_y);
    if (window->groups > 1 || MIN(window->size_x, window->size_y) <= stride || (stride > 1 && window->dilation > 1) ||
        window->dilation > MIN(call->raw.h, call->raw.w) || MAX(call->in[0].c, call->raw.c) > MOST_CHANNELS)
        return false;
    if (window->size_x == 3 && window->size_y == 3 && stride == 1 && window->dilation == 1)
        return MIN(call->in[0].c, call->raw.c) >= LEAST_CHANNELS && call->raw.h * call->raw.w > 4;
    Pieces pieces = pieces_of(call, forward_sweep(call));
    return MAX(pieces.y.count, pieces.x.count) <= MOST_CUTS && beats_direct(call, &pieces);
}

// Where the sweep shares its inputs, `inputs` may hold them already, or be empty.
static ChannelSums winograd_sweep(const Call *call, Sweep sweep, bool backward, Points inputs) {
    Job job = {pieces_of(call, sweep), packing_of(call, sweep, backward),
               .outputs = blocks_of(sweep.target.c, BLOCK_CHANNELS, PANEL), .inputs = inputs};
    const char *name = backward ? "winograd input delta" : "winograd";
    if (sweep_shares_inputs(call, &job.pieces))
        queue_row_tasks(&job, name);
    else
        queue_tile_tasks(&job, name);
    return job.sums;
}

static ChannelSums forward(const Call *call) {
    return winograd_sweep(call, forward_sweep(call), false, (Points){0});
}

static void backward(const Call *call) {
    Points shared = winograd_weight_deltas(call);
    ChannelSums sums = {0};
    for (int phase = phase_count(call) - 1; call->in_delta[0].n && phase >= 0; phase--) {
        Sweep sweep = backward_sweep(call, phase);
        if (sweep.y.taps * sweep.x.taps == 1 || sweep.y.count * sweep.x.count == 0)
            direct_sweep(call, sweep, true);
        else
            sums = winograd_sweep(call, sweep, true, shared);
    }
    if (!call->producer)
        return;
    if (sums.rows > 0)
        give_parameter_deltas(call->producer, &sums);
    else
        epilogue_sums(call->producer);
}

const Method winograd_method = {suits, forward, backward, .can_finish = true, .takes_producer = true};
