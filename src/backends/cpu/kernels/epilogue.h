// What follows a layer's products: bias or batch norm, the activation and a fused pool, forward and backward.
//
// These cost little but their trips to memory. So a layer that streams makes none: it fetches a few pixels at a time
// into its own scratch, and the epilogues on both its sides run on the way there. Its producer's `out` is then never
// written, and nor is its own raw delta.
#pragma once

#include "backends/cpu/kernels/statistics.h"

#define epilogue_forward ISA_NAME(epilogue_forward)
#define epilogue_sums ISA_NAME(epilogue_sums)
#define epilogue_delta ISA_NAME(epilogue_delta)
#define take_products ISA_NAME(take_products)
#define fetch_pooled_deltas ISA_NAME(fetch_pooled_deltas)
#define fetch_inputs ISA_NAME(fetch_inputs)
#define fetch_deltas ISA_NAME(fetch_deltas)
#define take_producer_sums ISA_NAME(take_producer_sums)
#define add_to_producer_sums ISA_NAME(add_to_producer_sums)

// Whole passes. The first goes from `raw` to `out`, after find_gains(). It is left in the queue.
void epilogue_forward(const Call *call);
// Gives the deltas of all parameters but the weights. Without batch norm it also does the work of the next.
void epilogue_sums(const Call *call);
// Replaces `raw` with its delta, when the queue is run.
void epilogue_delta(const Call *call);

// The epilogue of one vector of channels, with a rectifier.
typedef struct {
    Vector mean, gain, bias, leak;
} Finish;

// The same for all channels.
typedef struct {
    const float *means, *gains, *biases;
    float leak;
} Finishes;

INLINE Finishes finishes_of(const Call *call) {
    Coefficients of = coefficients_of(call);
    return (Finishes){of.means, of.gains, call->parameters.biases, rectifier_leak(call->node->operation.activation)};
}

INLINE Finish finish_at(const Finishes *all, int channel) {
    return (Finish){load(all->means + channel), load(all->gains + channel), load(all->biases + channel),
                    splat(all->leak)};
}

INLINE Vector finished(const Finish *finish, Vector raw) {
    Vector value = (raw - finish->mean) * finish->gain + finish->bias;
    return maximum(value, value * finish->leak);
}

// Adds a pixel's share to the two sums that give_parameter_deltas() takes.
INLINE void add_delta_sums(const Finish *finish, Vector raw, Vector delta, Vector *total, Vector *products) {
    Vector centred = raw - finish->mean;
    delta = choose(centred * finish->gain + finish->bias > 0, delta, delta * finish->leak);
    *total += delta, *products += delta * centred;
}

// A method calls this on each piece of `raw` that it has just computed. It adds to the statistics (see add_to_sums())
// or, where the call finishes, applies the epilogue.
void take_products(const Call *call, const ChannelSums *sums, int row, Range pixels, Range channels, bool add);

static inline bool epilogue_streams(const Call *call) {
    return wants_statistics(call) && !call->node->pool;
}

// The rows of `raw` that give a row of a pool's output, both counted through all the images.
static inline Range rows_under_pool(const Call *call, int row) {
    int y = row % call->out.h * 2, first = row / call->out.h * call->raw.h + y, count = MIN(2, call->raw.h - y);
    return (Range){first, first + count, count};
}

// The rest is for a layer that streams, or that only applies its producer's epilogue. Its call has a producer only if
// that one's epilogue is left to it.

// The memory that fetch_inputs() reads.
static inline const Map *stored_input(const Call *call) {
    return call->producer ? &call->producer->raw : &call->in[0];
}

// Where some pixels go, with the floats from one pixel to the next, and from one vector of its channels to the next.
typedef struct {
    float *start;
    size_t pixel_stride, vector_stride;
} Destination;

// Some pixels of the input, or of raw's delta. They may write whole vectors.
void fetch_inputs(const Call *call, Range pixels, Destination to);
void fetch_deltas(const Call *call, Range pixels, Destination to);
// The one or two rows of raw's delta that lie under a row of a pool's output.
void fetch_pooled_deltas(const Call *call, int row, Destination to);

// For give_parameter_deltas(), from pixels whose input delta is finished. Without a producer they do nothing.
ChannelSums take_producer_sums(const Call *call, int rows);
void add_to_producer_sums(const Call *call, const ChannelSums *sums, int row, Range pixels, bool add);
