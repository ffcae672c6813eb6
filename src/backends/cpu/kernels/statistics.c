#include "backends/cpu/kernels/statistics.h"

#include <stdatomic.h>

enum { MOST_TASK_CHANNELS = 2048, LEAST_TASK_CHANNELS = 16, SUMS_FOR_ONE_TASK = 16384 };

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

typedef struct {
    const Call *call;
    Blocks rows; // of `raw`
    ChannelSums sums;
    const float *centres;      // that the sums were taken about, the second time
    atomic_bool some_too_flat; // for the first sums. Those channels are left with an inverse deviation of 0.
} Job;

static void sum_rows(void *context, int task, int worker) {
    (void)worker;
    const Job *job = context;
    const Map *raw = &job->call->raw;
    Range rows = block_at(job->rows, task);
    for (int row = rows.first; row < rows.end; row++)
        sum_pixels(&job->sums, task, raw, pixels_of_row(raw, row), all_channels(raw), row > rows.first, job->centres);
}

ChannelSums sum_raw(const Call *call) {
    Job job = {.call = call, .rows = row_blocks(&call->raw)};
    job.sums = take_statistics(call, job.rows.count);
    if (job.sums.values)
        launch(call->workspace, "batch statistics", job.rows.count, sum_rows, &job);
    return job.sums;
}

// Few sums take less time than waking the team does.
static Blocks channel_blocks(const Job *job) {
    int channels = job->call->raw.c;
    bool few = (int64_t)channels * job->sums.rows <= SUMS_FOR_ONE_TASK;
    return blocks_of(channels, few ? MOST_TASK_CHANNELS : LEAST_TASK_CHANNELS, LEAST_TASK_CHANNELS);
}

// Adds the rows in order, in double precision, for one task's channels.
static Range total_sums(const Job *job, int task, double totals[2][MOST_TASK_CHANNELS]) {
    Range channels = block_at(channel_blocks(job), task);
    for (int which = 0; which < 2; which++)
        memset(totals[which], 0, channels.count * sizeof(double));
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

static void gains_task(void *context, int task, int worker) {
    (void)worker;
    Job *job = context;
    const Call *call = job->call;
    Coefficients found = coefficients_of(call);
    double totals[2][MOST_TASK_CHANNELS], count = pixel_count(&call->raw);
    Range channels = total_sums(job, task, totals);
    for (int i = 0, channel = channels.first; i < channels.count; i++, channel++) {
        if (job->centres && found.inverse_deviations[channel] != 0)
            continue;
        double centre = job->centres ? job->centres[channel] : 0;
        found.means[channel] = 0;
        found.gains[channel] = 1;
        if (!call->node->operation.batch_norm)
            continue;
        double mean = call->parameters.means[channel], variance = call->parameters.variances[channel];
        if (job->sums.values) {
            double offset = totals[0][i] / count;
            mean = centre + offset;
            variance = totals[1][i] / count - offset * offset;
            variance = variance < 0 ? 0 : variance;
            if (!job->centres && mean * mean > MOST_CANCELLATION * (variance + BATCH_NORM_EPSILON)) {
                found.means[channel] = (float)mean;
                found.inverse_deviations[channel] = 0;
                job->some_too_flat = true;
                continue;
            }
            give_delta(call, &call->deltas.means[channel], mean);
            give_delta(call, &call->deltas.variances[channel], variance * count / MAX(count - 1, 1));
        }
        found.means[channel] = (float)mean;
        found.inverse_deviations[channel] = (float)(1 / sqrt(variance + BATCH_NORM_EPSILON));
        found.gains[channel] = call->parameters.scales[channel] * found.inverse_deviations[channel];
    }
}

static void deltas_task(void *context, int task, int worker) {
    (void)worker;
    const Job *job = context;
    const Call *call = job->call;
    Coefficients found = coefficients_of(call);
    double totals[2][MOST_TASK_CHANNELS], count = pixel_count(&call->raw);
    Range channels = total_sums(job, task, totals);
    for (int i = 0, channel = channels.first; i < channels.count; i++, channel++) {
        give_delta(call, &call->deltas.biases[channel], totals[0][i]);
        if (!call->node->operation.batch_norm)
            continue;
        double inverse = found.inverse_deviations[channel], gain = found.gains[channel];
        give_delta(call, &call->deltas.scales[channel], totals[1][i] * inverse);
        found.tilts[channel] = (float)(-gain * inverse * inverse * totals[1][i] / count);
        found.shifts[channel] = (float)(-gain * totals[0][i] / count);
    }
}

void find_gains(const Call *call, const ChannelSums *statistics) {
    if (call->weights_ready)
        return;
    Job job = {.call = call, .sums = *statistics};
    launch(call->workspace, "gains", channel_blocks(&job).count, gains_task, &job);
    Job again = {.call = call, .rows = row_blocks(&call->raw)};
    again.sums = take_statistics(call, again.rows.count);
    if (job.some_too_flat) {
        again.centres = coefficients_of(call).means;
        launch(call->workspace, "centred statistics", again.rows.count, sum_rows, &again);
        launch(call->workspace, "gains", channel_blocks(&again).count, gains_task, &again);
    }
}

void give_parameter_deltas(const Call *call, const ChannelSums *sums) {
    Job job = {.call = call, .sums = *sums};
    launch(call->workspace, "bias deltas", channel_blocks(&job).count, deltas_task, &job);
}
