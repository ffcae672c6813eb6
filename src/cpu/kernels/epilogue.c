#include "cpu/kernels/epilogue.h"

#include "cpu/kernels/activate.h"
#include "cpu/kernels/lookahead.h"

#include <stdatomic.h>

enum { CHANNELS_PER_TASK = 128, RUN = 4 };

// A variance from sums of squares loses the digits by which the squared mean exceeds it. Past this ratio, which is
// rare, a second pass takes the sums about the mean.
enum { MOST_CANCELLATION = 100 };

// Of each value less its channel's centre, if there are centres.
INLINE void sum_pixels(const ChannelSums *sums, int row, const Map *map, Range pixels, Range channels, bool add,
                       const float *centres) {
    for (int channel = channels.first; channel < channels.end; channel += LANES) {
        Vector totals[2] = {{0}}, squares[2] = {{0}}, centre = centres ? load(centres + channel) : splat(0);
        const float *values = pixel(map, pixels.first) + channel;
        for (int left = pixels.count; left > 0; left -= 2, values += 2 * map->stride) {
            Vector even = load(values) - centre, odd = left > 1 ? load(values + map->stride) - centre : splat(0);
            totals[0] += even, squares[0] += even * even;
            totals[1] += odd, squares[1] += odd * odd;
        }
        float *to = sums_row(sums, row) + channel;
        store_or_add(to, totals[0] + totals[1], channels.end - channel, add);
        store_or_add(to + sums->stride, squares[0] + squares[1], channels.end - channel, add);
    }
}

void add_to_sums(const ChannelSums *sums, int row, const Map *map, Range pixels, Range channels, bool add) {
    if (sums->values)
        sum_pixels(sums, row, map, pixels, channels, add, NULL);
}

// Before the activation a value is (raw - mean) * gain + bias. Its delta g becomes raw's delta as
// gain * g + (raw - mean) * tilt + shift, where the last two carry the batch statistics' part.
typedef struct {
    const Call *call;
    Blocks rows; // of `out`
    ChannelSums sums;
    float *means, *gains, *inverse_deviations, *tilts, *shifts;
    const float *centres;      // that the sums were taken about, the second time
    atomic_bool some_too_flat; // for the first sums. Those channels are left with an inverse deviation of 0.
} Epilogue;

static Epilogue epilogue_of(const Call *call) {
    Epilogue job = {.call = call, .rows = row_blocks(&call->out)};
    if (call->kept) {
        size_t stride = kept_floats(call->node) / 3;
        job.means = call->kept;
        job.gains = call->kept + stride;
        job.inverse_deviations = call->kept + 2 * stride;
    }
    return job;
}

static void sum_rows(void *context, int task, int worker) {
    (void)worker;
    const Epilogue *job = context;
    const Map *raw = &job->call->raw;
    Range rows = block_at(job->rows, task);
    for (int row = rows.first; row < rows.end; row++)
        sum_pixels(&job->sums, task, raw, (Range){row * raw->w, (row + 1) * raw->w, raw->w}, (Range){0, raw->c, raw->c},
                   row > rows.first, job->centres);
}

ChannelSums sum_raw(const Call *call) {
    Epilogue job = {.call = call, .rows = row_blocks(&call->raw)};
    job.sums = take_statistics(call, job.rows.count);
    if (job.sums.values)
        launch(call->workspace, "batch statistics", job.rows.count, sum_rows, &job);
    return job.sums;
}

// Adds the rows in order, in double precision, for one task's channels.
static Range total_sums(const Epilogue *job, int task, double totals[2][CHANNELS_PER_TASK]) {
    Range channels = block_at((Blocks){job->call->raw.c, CHANNELS_PER_TASK, 0}, task);
    memset(totals, 0, 2 * sizeof *totals);
    for (int row = 0; row < job->sums.rows; row++)
        for (int which = 0; which < 2; which++) {
            const float *values = sums_row(&job->sums, row) + which * job->sums.stride + channels.first;
            for (int i = 0; i < channels.count; i++)
                totals[which][i] += values[i];
        }
    return channels;
}

static void give_delta(const Call *call, float *delta, double value) {
    *delta = (float)value + (call->pass->accumulate ? *delta : 0);
}

static void find_gains(void *context, int task, int worker) {
    (void)worker;
    Epilogue *job = context;
    const Call *call = job->call;
    double totals[2][CHANNELS_PER_TASK], count = pixel_count(&call->raw);
    Range channels = total_sums(job, task, totals);
    for (int i = 0, channel = channels.first; i < channels.count; i++, channel++) {
        if (job->centres && job->inverse_deviations[channel] != 0)
            continue;
        double centre = job->centres ? job->centres[channel] : 0;
        job->means[channel] = 0;
        job->gains[channel] = 1;
        if (!call->node->operation.batch_norm)
            continue;
        double mean = call->parameters.means[channel], variance = call->parameters.variances[channel];
        if (job->sums.values) {
            double offset = totals[0][i] / count;
            mean = centre + offset;
            variance = totals[1][i] / count - offset * offset;
            variance = variance < 0 ? 0 : variance;
            if (!job->centres && mean * mean > MOST_CANCELLATION * (variance + BATCH_NORM_EPSILON)) {
                job->means[channel] = (float)mean;
                job->inverse_deviations[channel] = 0;
                job->some_too_flat = true;
                continue;
            }
            give_delta(call, &call->deltas.means[channel], mean);
            give_delta(call, &call->deltas.variances[channel], variance * count / MAX(count - 1, 1));
        }
        job->means[channel] = (float)mean;
        job->inverse_deviations[channel] = (float)(1 / sqrt(variance + BATCH_NORM_EPSILON));
        job->gains[channel] = call->parameters.scales[channel] * job->inverse_deviations[channel];
    }
}

static void find_parameter_deltas(void *context, int task, int worker) {
    (void)worker;
    const Epilogue *job = context;
    const Call *call = job->call;
    double totals[2][CHANNELS_PER_TASK], count = pixel_count(&call->raw);
    Range channels = total_sums(job, task, totals);
    for (int i = 0, channel = channels.first; i < channels.count; i++, channel++) {
        give_delta(call, &call->deltas.biases[channel], totals[0][i]);
        if (!call->node->operation.batch_norm)
            continue;
        double inverse = job->inverse_deviations[channel], gain = job->gains[channel];
        give_delta(call, &call->deltas.scales[channel], totals[1][i] * inverse);
        job->tilts[channel] = (float)(-gain * inverse * inverse * totals[1][i] / count);
        job->shifts[channel] = (float)(-gain * totals[0][i] / count);
    }
}

typedef enum {
    STAGE_FORWARD,
    STAGE_BIAS_BACKWARD, // the sums and raw's delta at once
    STAGE_NORM_SUMS,     // Batch norm needs its sums first,
    STAGE_NORM_BACKWARD  // and gives raw's delta in a second pass.
} Stage;

// What a vector of channels keeps in registers over a run of pixels.
typedef struct {
    Activation kind;
    int count; // of channels that exist
    Vector mean, gain, bias, tilt, shift;
    Vector delta_sum, product_sum;
} Channels;

// One pixel of `out`, which comes from one pixel of `raw` or, with a pool, from four.
INLINE void run_pixel(Channels *channels, Stage stage, bool pool, bool rectifier, float *const *raw, float *out) {
    int corners = pool ? 4 : 1;
    Activation kind = channels->kind;
    Vector centred[4], best_centred = {0}, best = {0};
    Mask beats_earlier[4] = {{0}};
    UNROLLED_FOR (int i = 0; i < corners; i++) {
        centred[i] = load(raw[i]) - channels->mean;
        Vector value = centred[i] * channels->gain + channels->bias;
        if (!rectifier && (pool || stage == STAGE_FORWARD))
            value = activate_vector(kind, false, value); // A rectifier keeps the order, so it can follow the pool.
        beats_earlier[i] = i == 0 ? ~(Mask){0} : value > best;
        best_centred = i == 0 ? centred[i] : choose(beats_earlier[i], centred[i], best_centred);
        best = i == 0 ? value : maximum(value, best);
    }
    if (stage == STAGE_FORWARD) {
        store_part(out, rectifier ? activate_vector(kind, true, best) : best, channels->count);
        return;
    }
    // A smooth activation's slope is dear, so the pass for the sums leaves the delta behind with the slope applied.
    Vector delta = load(out);
    if (rectifier || stage != STAGE_NORM_BACKWARD)
        delta = through_activation(kind, rectifier, best_centred * channels->gain + channels->bias, delta);
    channels->delta_sum += delta;
    channels->product_sum += delta * best_centred;
    if (stage == STAGE_NORM_SUMS) {
        if (!rectifier)
            store_part(out, delta, channels->count);
        return;
    }
    // Last corner first: the winner is the last that beat those before it. On an odd edge two corners are one pixel,
    // and the earlier, which is the one that can win, is stored last.
    UNROLLED_FOR (int i = corners - 1; i >= 0; i--) {
        Vector own = (Vector)((Mask)delta & beats_earlier[i]);
        delta = (Vector)((Mask)delta & ~beats_earlier[i]);
        if (stage == STAGE_NORM_BACKWARD)
            own = channels->gain * own + (centred[i] * channels->tilt + channels->shift);
        store_part(raw[i], own, channels->count);
    }
}

// A row of `out`, with what it comes from. Without a pool, all of a task's rows are one.
typedef struct {
    Activation kind;
    const float *biases;
    float *raw, *out, *sums;
    size_t raw_stride, out_stride, down;
    int raw_width;
} Row;

INLINE void run_channels(const Epilogue *job, const Row *row, Stage stage, bool pool, bool rectifier, Range pixels,
                         int at, int count) {
    Channels channels = {row->kind, count, load(job->means + at), load(job->gains + at),
                         .bias = load(row->biases + at)};
    if (stage == STAGE_NORM_BACKWARD)
        channels.tilt = load(job->tilts + at), channels.shift = load(job->shifts + at);
    for (int i = 0, x = pixels.first; i < pixels.count; i++, x++) {
        float *raw = row->raw + (size_t)x * (pool ? 2 : 1) * row->raw_stride + at,
              *out = row->out + x * row->out_stride + at;
        size_t right = 2 * x + 1 < row->raw_width ? row->raw_stride : 0;
        if (!pool) {
            __builtin_prefetch(raw + FLOATS_AHEAD);
            __builtin_prefetch(out + FLOATS_AHEAD);
        }
        run_pixel(&channels, stage, pool, rectifier,
                  (float *[]){raw, raw + right, raw + row->down, raw + row->down + right}, out);
    }
    if (stage == STAGE_BIAS_BACKWARD || stage == STAGE_NORM_SUMS)
        store_or_add(row->sums + at, channels.delta_sum, LANES, true);
    if (stage == STAGE_NORM_SUMS)
        store_or_add(row->sums + job->sums.stride + at, channels.product_sum, LANES, true);
}

INLINE void run_rows(const Epilogue *shared, int task, Stage stage, bool pool, bool rectifier, Activation kind) {
    const Epilogue job = *shared; // Local copies, which the compiler knows that no store can change.
    const Map raw = job.call->raw, out = stage == STAGE_FORWARD ? job.call->out : job.call->out_delta;
    Row row = {kind, job.call->parameters.biases, .raw_stride = raw.stride, .out_stride = out.stride,
               .raw_width = raw.w};
    bool summing = stage == STAGE_BIAS_BACKWARD || stage == STAGE_NORM_SUMS;
    if (summing)
        row.sums = memset(sums_row(&job.sums, task), 0, 2 * job.sums.stride * sizeof(float));
    Range rows = block_at(job.rows, task);
    // Backward has more to keep in registers, so it takes a few pixels for each vector of channels.
    int width = pool ? out.w : out.w * rows.count, run = stage == STAGE_FORWARD || pool ? 1 : RUN;
    for (int index = rows.first; index < (pool ? rows.end : rows.first + 1); index++) {
        int y = index % out.h * (pool ? 2 : 1);
        row.raw = pixel_at(&raw, index / out.h, y, 0), row.out = pixel(&out, index * out.w);
        row.down = y + 1 < raw.h ? raw.w * raw.stride : 0;
        for (int x = 0; x < width; x += run) {
            Range pixels = {x, 0, run == 1 ? 1 : MIN(run, width - x)};
            int at = 0;
            for (; at + LANES <= raw.c; at += LANES)
                run_channels(&job, &row, stage, pool, rectifier, pixels, at, LANES);
            if (at < raw.c)
                run_channels(&job, &row, stage, pool, rectifier, pixels, at, raw.c - at);
        }
    }
}

// Swish and mish get copies of their own: beside the other activations' calls, their constants would leave the
// registers.
INLINE void run_stage(const Epilogue *job, int task, Stage stage) {
    Activation kind = job->call->node->operation.activation;
    bool rectifier = is_rectifier(kind), activates = stage != STAGE_NORM_BACKWARD;
    if (job->call->node->pool)
        rectifier ? run_rows(job, task, stage, true, true, kind) : run_rows(job, task, stage, true, false, kind);
    else if (activates && kind == ACTIVATION_SWISH)
        run_rows(job, task, stage, false, false, ACTIVATION_SWISH);
    else if (activates && kind == ACTIVATION_MISH)
        run_rows(job, task, stage, false, false, ACTIVATION_MISH);
    else
        rectifier ? run_rows(job, task, stage, false, true, kind) : run_rows(job, task, stage, false, false, kind);
}

#define STAGE_TASK(name, stage)                                                                                        \
    static void name(void *context, int task, int worker) {                                                            \
        (void)worker;                                                                                                  \
        run_stage(context, task, stage);                                                                               \
    }

STAGE_TASK(forward_rows, STAGE_FORWARD)
STAGE_TASK(bias_backward_rows, STAGE_BIAS_BACKWARD)
STAGE_TASK(norm_sum_rows, STAGE_NORM_SUMS)
STAGE_TASK(norm_backward_rows, STAGE_NORM_BACKWARD)

void epilogue_forward(const Call *call, const ChannelSums *statistics) {
    Epilogue job = epilogue_of(call);
    job.sums = *statistics;
    launch(call->workspace, "gains", divide_up(call->raw.c, CHANNELS_PER_TASK), find_gains, &job);
    Epilogue again = epilogue_of(call);
    again.rows = row_blocks(&call->raw), again.centres = job.means;
    again.sums = take_statistics(call, again.rows.count);
    if (job.some_too_flat) {
        launch(call->workspace, "centred statistics", again.rows.count, sum_rows, &again);
        launch(call->workspace, "gains", divide_up(call->raw.c, CHANNELS_PER_TASK), find_gains, &again);
    }
    launch_backwards(call->workspace, "epilogue", job.rows.count, forward_rows, &job);
}

void epilogue_backward(const Call *call) {
    Workspace *workspace = call->workspace;
    Epilogue job = epilogue_of(call);
    bool norm = call->node->operation.batch_norm;
    job.sums = take_sums(workspace, job.rows.count, call->raw.c);
    job.tilts = take_shared(workspace, (size_t)call->raw.c);
    job.shifts = take_shared(workspace, (size_t)call->raw.c);
    launch_backwards(workspace, "epilogue sums", job.rows.count, norm ? norm_sum_rows : bias_backward_rows, &job);
    launch(workspace, "bias deltas", divide_up(call->raw.c, CHANNELS_PER_TASK), find_parameter_deltas, &job);
    if (norm)
        launch(workspace, "epilogue delta", job.rows.count, norm_backward_rows, &job);
}
