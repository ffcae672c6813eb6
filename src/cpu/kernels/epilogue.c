#include "cpu/kernels/epilogue.h"

#include "cpu/kernels/activate.h"

enum { CHANNELS_PER_TASK = 128 };

void add_to_sums(const ChannelSums *sums, int row, const Map *map, Range pixels, Range channels, bool add) {
    if (!sums->values)
        return;
    for (int channel = channels.first; channel < channels.end; channel += LANES) {
        Vector totals[2] = {{0}}, squares[2] = {{0}};
        const float *values = pixel(map, pixels.first) + channel;
        for (int left = pixels.count; left > 0; left -= 2, values += 2 * map->stride) {
            Vector even = load(values), odd = left > 1 ? load(values + map->stride) : splat(0);
            totals[0] += even, squares[0] += even * even;
            totals[1] += odd, squares[1] += odd * odd;
        }
        float *to = sums_row(sums, row) + channel;
        store_or_add(to, totals[0] + totals[1], channels.end - channel, add);
        store_or_add(to + sums->stride, squares[0] + squares[1], channels.end - channel, add);
    }
}

// Before the activation a value is (raw - mean) * gain + bias. Its delta g becomes raw's delta as
// gain * g + (raw - mean) * tilt + shift, where the last two carry the batch statistics' part.
typedef struct {
    const Call *call;
    Blocks rows; // of `out`
    ChannelSums sums;
    float *means, *gains, *inverse_deviations, *tilts, *shifts;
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
        add_to_sums(&job->sums, task, raw, (Range){row * raw->w, (row + 1) * raw->w, raw->w},
                    (Range){0, raw->c, raw->c}, row > rows.first);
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
    const Epilogue *job = context;
    const Call *call = job->call;
    double totals[2][CHANNELS_PER_TASK], count = pixel_count(&call->raw);
    Range channels = total_sums(job, task, totals);
    for (int i = 0, channel = channels.first; i < channels.count; i++, channel++) {
        job->means[channel] = 0;
        job->gains[channel] = 1;
        if (!call->node->operation.batch_norm)
            continue;
        double mean = call->parameters.means[channel], variance = call->parameters.variances[channel];
        if (job->sums.values) {
            mean = totals[0][i] / count;
            variance = totals[1][i] / count - mean * mean;
            variance = variance < 0 ? 0 : variance;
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

// One vector of channels at one pixel of `out`, which comes from one pixel of `raw` or, with a pool, from four.
INLINE void run_vector(const Epilogue *job, Stage stage, bool pool, bool rectifier, Activation kind, float *const *raw,
                       float *out, const float *biases, float *sums, int channel, int count) {
    int corners = pool ? 4 : 1;
    Vector mean = load(job->means + channel), gain = load(job->gains + channel), bias = load(biases + channel);
    Vector centred[4], best_centred = {0}, best = {0};
    Mask beats_earlier[4] = {{0}};
    UNROLLED_FOR (int i = 0; i < corners; i++) {
        centred[i] = load(raw[i] + channel) - mean;
        Vector value = centred[i] * gain + bias;
        if (!rectifier && (pool || stage == STAGE_FORWARD))
            value = activate_vector(kind, false, value); // A rectifier keeps the order, so it can follow the pool.
        beats_earlier[i] = i == 0 ? ~(Mask){0} : value > best;
        best_centred = i == 0 ? centred[i] : choose(beats_earlier[i], centred[i], best_centred);
        best = i == 0 ? value : maximum(value, best);
    }
    if (stage == STAGE_FORWARD) {
        store_part(out + channel, rectifier ? activate_vector(kind, true, best) : best, count);
        return;
    }
    Vector delta = through_activation(kind, rectifier, best_centred * gain + bias, load(out + channel));
    if (stage != STAGE_NORM_BACKWARD)
        store(sums + channel, load(sums + channel) + delta);
    if (stage == STAGE_NORM_SUMS) {
        float *second = sums + job->sums.stride + channel;
        store(second, load(second) + delta * best_centred);
        return;
    }
    Vector tilt = load(job->tilts + channel), shift = load(job->shifts + channel);
    // Last corner first: the winner is the last that beat those before it. On an odd edge two corners are one pixel,
    // and the earlier, which is the one that can win, is stored last.
    UNROLLED_FOR (int i = corners - 1; i >= 0; i--) {
        Vector own = (Vector)((Mask)delta & beats_earlier[i]);
        delta = (Vector)((Mask)delta & ~beats_earlier[i]);
        store_part(raw[i] + channel, stage == STAGE_BIAS_BACKWARD ? own : gain * own + (centred[i] * tilt + shift),
                   count);
    }
}

INLINE void run_rows(const Epilogue *shared, int task, Stage stage, bool pool, bool rectifier) {
    const Epilogue job = *shared; // Local copies, which the compiler knows that no store can change.
    const Map raw = job.call->raw, out = stage == STAGE_FORWARD ? job.call->out : job.call->out_delta;
    const float *biases = job.call->parameters.biases;
    Activation kind = job.call->node->operation.activation;
    float *sums = stage == STAGE_FORWARD ? NULL : sums_row(&job.sums, task);
    if (stage == STAGE_BIAS_BACKWARD || stage == STAGE_NORM_SUMS)
        memset(sums, 0, 2 * job.sums.stride * sizeof *sums);
    Range rows = block_at(job.rows, task);
    for (int row = rows.first; row < rows.end; row++) {
        int y = row % out.h * (pool ? 2 : 1);
        float *top = pixel_at(&raw, row / out.h, y, 0), *to = pixel(&out, row * out.w);
        size_t down = y + 1 < raw.h ? raw.w * raw.stride : 0;
        for (int x = 0; x < out.w; x++, top += (pool ? 2 : 1) * raw.stride, to += out.stride) {
            size_t right = 2 * x + 1 < raw.w ? raw.stride : 0;
            float *const corners[4] = {top, top + right, top + down, top + down + right};
            int channel = 0;
            for (; channel + LANES <= raw.c; channel += LANES)
                run_vector(&job, stage, pool, rectifier, kind, corners, to, biases, sums, channel, LANES);
            if (channel < raw.c)
                run_vector(&job, stage, pool, rectifier, kind, corners, to, biases, sums, channel, raw.c - channel);
        }
    }
}

#define STAGE_TASK(name, stage)                                                                                        \
    static void name(void *context, int task, int worker) {                                                            \
        (void)worker;                                                                                                  \
        const Node *node = ((const Epilogue *)context)->call->node;                                                    \
        bool rectifier = is_rectifier(node->operation.activation);                                                     \
        if (node->pool)                                                                                                \
            rectifier ? run_rows(context, task, stage, true, true) : run_rows(context, task, stage, true, false);      \
        else                                                                                                           \
            rectifier ? run_rows(context, task, stage, false, true) : run_rows(context, task, stage, false, false);    \
    }

STAGE_TASK(forward_rows, STAGE_FORWARD)
STAGE_TASK(bias_backward_rows, STAGE_BIAS_BACKWARD)
STAGE_TASK(norm_sum_rows, STAGE_NORM_SUMS)
STAGE_TASK(norm_backward_rows, STAGE_NORM_BACKWARD)

void epilogue_forward(const Call *call, const ChannelSums *statistics) {
    Epilogue job = epilogue_of(call);
    job.sums = *statistics;
    launch(call->workspace, "gains", divide_up(call->raw.c, CHANNELS_PER_TASK), find_gains, &job);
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
