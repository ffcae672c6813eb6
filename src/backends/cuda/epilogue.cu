// Bias or batch norm, the activation and a 2x2 pool, fused. Only the raw values and the output are kept: backward
// recomputes what lies between, which costs less than the memory traffic of storing it.
#include "backends/cuda/kernel.cuh"

enum { BLOCKS_PER_PROCESSOR = 4 };

struct Epilogue {
    View raw, out; // In backward, `out` is the output's delta.
    View raw_delta;
    bool add;
    Activation activation;
    const float *biases, *scales, *means, *variances; // the last three are NULL without batch norm
    int columns, slabs;                               // of a block, and blocks that share the pixels out
    int pitch;                                        // floats from one array of channels to the next, in these two:
    float *partials;                                  // two sums for each slab
    float *corrections; // what the batch's own mean and variance take from each delta; NULL if they are not used
};

struct Deltas {
    float *biases, *scales, *means, *variances;
};

// The value before the activation is (raw - mean) * gain + bias.
struct Affine {
    Pack mean, gain, bias;
};

INLINE Affine affine_of(const Epilogue &e, int channel) {
    Affine affine = {pack_of(0), pack_of(1), load_floats(e.biases + channel)};
    if (e.scales) {
        Pack scale = load_floats(e.scales + channel), variance = load_floats(e.variances + channel);
        affine.mean = load_floats(e.means + channel);
        EACH_LANE(i) affine.gain[i] = scale[i] * rsqrtf(variance[i] + BATCH_NORM_EPSILON);
    }
    return affine;
}

// An explicit fma, so that forward and backward cannot round differently and disagree on a pool's winner.
INLINE Pack before_activation(const Affine &affine, Pack centred) {
    EACH_LANE(i) centred[i] = fmaf(centred[i], affine.gain[i], affine.bias[i]);
    return centred;
}

INLINE void store_partials(const Epilogue &e, const Pack &first, const Pack &second) {
    float first_sum = sum_rows(first, e.columns), second_sum = sum_rows(second, e.columns);
    int channel = summed_channel(e.columns, packs_of(e.raw.c) * PACK);
    if (channel >= 0) {
        e.partials[(size_t)(2 * blockIdx.x) * e.pitch + channel] = first_sum;
        e.partials[(size_t)(2 * blockIdx.x + 1) * e.pitch + channel] = second_sum;
    }
}

// For a block with one column.
INLINE float sum_partials(const Epilogue &e, int which) {
    Pack sum = pack_of(0);
    for (int slab = threadIdx.x; slab < e.slabs; slab += BLOCK)
        sum = sum + load_floats(e.partials + (size_t)(2 * slab + which) * e.pitch + blockIdx.y * PACK);
    return sum_rows(sum, 1);
}

// Values are taken relative to one of them, which keeps the variance from cancelling when the mean is large.
INLINE int reference_pixel(const View &raw) {
    return pixel_at(raw, 0, raw.h / 2, raw.w / 2);
}

template <bool FAST> static __global__ void __launch_bounds__(BLOCK) sum_moments(Epilogue e) {
    Seat seat = find_seat(e.columns, e.raw.c);
    Pack sum = pack_of(0), squares = pack_of(0);
    if (seat.used) {
        Pack reference = load<FAST>(e.raw, reference_pixel(e.raw), seat.channel);
        unsigned pixels = pixels_of(e.raw), step = e.slabs * seat.rows;
#pragma unroll 4
        for (unsigned pixel = blockIdx.x * seat.rows + seat.row; pixel < pixels; pixel += step) {
            Pack value = load<FAST>(e.raw, pixel, seat.channel) - reference;
            sum = sum + value;
            squares = squares + value * value;
        }
    }
    store_partials(e, sum, squares);
}

static __global__ void finish_moments(Epilogue e, float *means, float *variances) {
    float count = pixels_of(e.raw), shift = sum_partials(e, 0) / count, square = sum_partials(e, 1) / count;
    int channel = summed_channel(1, e.raw.c);
    if (channel >= 0) {
        float variance = square - shift * shift;
        means[channel] = load_one(e.raw, reference_pixel(e.raw), channel) + shift;
        variances[channel] = variance < 0 ? 0 : variance;
    }
}

// The raw pixels behind one output pixel, less their mean. Where an odd side cuts a pool's window, pixel[k] is -1 and
// the values repeat the first pixel's, which cannot win.
template <int COUNT> struct Cell {
    int pixel[COUNT];
    Pack centred[COUNT];
};

template <bool FAST, int COUNT>
INLINE Cell<COUNT> load_cell(const Epilogue &e, const Affine &affine, int out_pixel, int channel) {
    Cell<COUNT> cell;
    Spot spot = spot_at(e.out, out_pixel, channel);
#pragma unroll
    for (int k = 0; k < COUNT; k++) {
        int y = 2 * spot.y + k / 2, x = 2 * spot.x + k % 2;
        cell.pixel[k] = COUNT == 1 ? out_pixel : y < e.raw.h && x < e.raw.w ? pixel_at(e.raw, spot.image, y, x) : -1;
        cell.centred[k] = load<FAST>(e.raw, cell.pixel[k] < 0 ? cell.pixel[0] : cell.pixel[k], channel) - affine.mean;
    }
    return cell;
}

struct Winner {
    Pack value, centred, place;
};

template <int COUNT> INLINE Winner winner_of(const Cell<COUNT> &cell, const Affine &affine, Activation activation) {
    Winner winner = {activated(activation, before_activation(affine, cell.centred[0])), cell.centred[0], pack_of(0)};
#pragma unroll
    for (int k = 1; k < COUNT; k++) {
        Pack value = activated(activation, before_activation(affine, cell.centred[k]));
        EACH_LANE(i) if (beats(value[i], winner.value[i])) {
            winner.value[i] = value[i];
            winner.centred[i] = cell.centred[k][i];
            winner.place[i] = k;
        }
    }
    return winner;
}

template <bool FAST, int COUNT> static __global__ void __launch_bounds__(BLOCK) apply_epilogue(Epilogue e) {
    Seat seat = find_seat(e.columns, e.raw.c);
    if (!seat.used)
        return;
    Affine affine = affine_of(e, seat.channel);
    unsigned pixels = pixels_of(e.out), step = e.slabs * seat.rows;
    for (unsigned pixel = blockIdx.x * seat.rows + seat.row; pixel < pixels; pixel += step) {
        Cell<COUNT> cell = load_cell<FAST, COUNT>(e, affine, pixel, seat.channel);
        store<FAST>(e.out, pixel, seat.channel, winner_of(cell, affine, e.activation).value);
    }
}

// Takes the output's delta back to before the activation. SUMS adds it up, alone and times the centred value; WRITES
// gives the raw values' delta. Batch norm needs the sums before it can write, so it makes two passes.
template <bool FAST, int COUNT, bool SUMS, bool WRITES>
static __global__ void __launch_bounds__(BLOCK, 2) reverse_epilogue(Epilogue e) {
    Seat seat = find_seat(e.columns, e.raw.c);
    Pack sum = pack_of(0), moment = pack_of(0), by_mean = pack_of(0), by_variance = pack_of(0);
    if (seat.used) {
        Affine affine = affine_of(e, seat.channel);
        if (!SUMS && e.corrections) {
            by_mean = load_floats(e.corrections + seat.channel);
            by_variance = load_floats(e.corrections + e.pitch + seat.channel);
        }
        unsigned pixels = pixels_of(e.out), step = e.slabs * seat.rows;
        for (unsigned pixel = blockIdx.x * seat.rows + seat.row; pixel < pixels; pixel += step) {
            Pack delta = load<FAST>(e.out, pixel, seat.channel);
            Cell<COUNT> cell = load_cell<FAST, COUNT>(e, affine, pixel, seat.channel);
            Winner winner = winner_of(cell, affine, COUNT == 1 ? ACTIVATION_LINEAR : e.activation);
            delta = delta * slopes(e.activation, before_activation(affine, winner.centred));
            sum = sum + delta;
            moment = moment + delta * winner.centred;
#pragma unroll
            for (int k = 0; k < (WRITES ? COUNT : 0); k++) {
                Pack own;
                EACH_LANE(i) own[i] = winner.place[i] == k ? delta[i] : 0;
                if (!SUMS)
                    own = (own - by_mean - cell.centred[k] * by_variance) * affine.gain;
                if (cell.pixel[k] >= 0)
                    store<FAST>(e.raw_delta, cell.pixel[k], seat.channel, own, e.add);
            }
        }
    }
    if (SUMS)
        store_partials(e, sum, moment);
}

INLINE void give_delta(const Control *control, float *delta, float value) {
    *delta = control->inputs.pass.accumulate ? *delta + value : value;
}

static __global__ void finish_deltas(Epilogue e, Deltas deltas, const Control *control) {
    float sum = sum_partials(e, 0), moment = sum_partials(e, 1), count = pixels_of(e.raw);
    int channel = summed_channel(1, e.raw.c);
    if (channel < 0)
        return;
    give_delta(control, deltas.biases + channel, sum / control->loss_scale);
    if (!e.scales)
        return;
    float variance = e.variances[channel], inverse = rsqrtf(variance + BATCH_NORM_EPSILON);
    give_delta(control, deltas.scales + channel, moment * inverse / control->loss_scale);
    give_delta(control, deltas.means + channel, e.means[channel]);
    give_delta(control, deltas.variances + channel, count > 1 ? variance * count / (count - 1) : variance);
    e.corrections[channel] = sum / count;
    e.corrections[e.pitch + channel] = moment * inverse * inverse / count;
}

static int columns_for(int channels) {
    return MIN(packs_of(channels), (int)MAX_COLUMNS);
}

// Enough blocks to fill the GPU, but two pixels or more for each thread, to pay for its coefficients.
static dim3 grid_for(const Device *device, const Tensor *out) {
    int columns = columns_for(out->c), groups = divide_up(packs_of(out->c), columns);
    int wanted = divide_up(out->n * out->h * out->w, 2 * (BLOCK / columns));
    return dim3(MIN(wanted, divide_up(BLOCKS_PER_PROCESSOR * device->processors, groups)), groups);
}

size_t epilogue_scratch_bytes(const Device *device, const Node *node) {
    return (2 * (size_t)grid_for(device, &node->out.value).x + 2) * channel_array_bytes(node->out.value.c);
}

static bool uses_batch_statistics(const Node *node) {
    return node->operation.batch_norm && node->learns;
}

static Epilogue epilogue_of(const Call *call, const Tensor *out) {
    const Device *device = call->device;
    const Node *node = call->node;
    bool alone = node->operation.op == OP_BATCHNORM;
    Epilogue e = {};
    e.raw = view_of(device, alone ? &node->in[0].value : &node->raw);
    e.out = view_of(device, out);
    e.raw_delta = alone ? view_of(device, &node->in[0].delta) : e.raw;
    e.add = alone && node->in[0].add;
    e.activation = node->operation.activation;
    e.columns = columns_for(out->c);
    e.slabs = (int)grid_for(device, out).x;
    e.pitch = (int)(channel_array_bytes(out->c) / sizeof(float));
    e.partials = (float *)device->scratch.data + 2 * (size_t)e.pitch;
    e.biases = state_at(device, STATE_PARAMETERS, node->parameters.biases);
    if (node->operation.batch_norm) {
        e.scales = state_at(device, STATE_PARAMETERS, node->parameters.scales);
        e.means = state_at(device, STATE_PARAMETERS, node->parameters.means);
        e.variances = state_at(device, STATE_PARAMETERS, node->parameters.variances);
    }
    if (uses_batch_statistics(node)) {
        e.means = (const float *)call->table;
        e.variances = e.means + e.pitch;
        e.corrections = (float *)device->scratch.data;
    }
    return e;
}

template <bool FAST, int COUNT> static bool forward_as(Device *device, const Node *node, const Epilogue &e) {
    dim3 grid = grid_for(device, &node->out.value), by_pack(1, packs_of(e.raw.c));
    if (uses_batch_statistics(node) &&
        !(LAUNCH(device, sum_moments<FAST>, grid, BLOCK, e) &&
          LAUNCH(device, finish_moments, by_pack, BLOCK, e, (float *)e.means, (float *)e.variances)))
        return false;
    auto apply = apply_epilogue<FAST, COUNT>;
    return LAUNCH(device, apply, grid, BLOCK, e);
}

template <bool FAST, int COUNT> static bool backward_as(Device *device, const Node *node, const Epilogue &e) {
    dim3 grid = grid_for(device, &node->out.value), by_pack(1, packs_of(e.raw.c));
    auto sum_deltas = e.scales ? reverse_epilogue<FAST, COUNT, true, false> : reverse_epilogue<FAST, COUNT, true, true>;
    auto write_deltas = reverse_epilogue<FAST, COUNT, false, true>;
    if (node->learns) {
        const Parameters *at = &node->parameters;
        Deltas deltas = {state_at(device, STATE_DELTAS, at->biases), state_at(device, STATE_DELTAS, at->scales),
                         state_at(device, STATE_DELTAS, at->means), state_at(device, STATE_DELTAS, at->variances)};
        if (!LAUNCH(device, sum_deltas, grid, BLOCK, e) ||
            !LAUNCH(device, finish_deltas, by_pack, BLOCK, e, deltas, device->control))
            return false;
    }
    bool written = node->learns && !e.scales;
    return written || !e.raw_delta.data || LAUNCH(device, write_deltas, grid, BLOCK, e);
}

bool forward_epilogue(const Call *call) {
    Epilogue e = epilogue_of(call, &call->node->out.value);
    if (is_fast(e.raw) && is_fast(e.out))
        return call->node->pool ? forward_as<true, 4>(call->device, call->node, e)
                                : forward_as<true, 1>(call->device, call->node, e);
    return call->node->pool ? forward_as<false, 4>(call->device, call->node, e)
                            : forward_as<false, 1>(call->device, call->node, e);
}

bool backward_epilogue(const Call *call) {
    Epilogue e = epilogue_of(call, &call->node->out.delta);
    if (is_fast(e.raw) && is_fast(e.out))
        return call->node->pool ? backward_as<true, 4>(call->device, call->node, e)
                                : backward_as<true, 1>(call->device, call->node, e);
    return call->node->pool ? backward_as<false, 4>(call->device, call->node, e)
                            : backward_as<false, 1>(call->device, call->node, e);
}

// A [batchnorm] layer is an epilogue and nothing else.
const OpKernels epilogue_kernels[] = {{OP_BATCHNORM, no_work, no_work, NULL}, {}};
