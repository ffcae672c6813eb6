// Convolution with one filter for each channel. A task copies a band of rows, one vector of channels at a time, into a
// plane with a border of zeros, so that the inner loops meet no edges and stay in the first-level cache.
#include "cpu/kernels/convolution.h"
#include "cpu/kernels/gemm.h"

enum { RUN = 4, PLANE_VECTORS = 512 }; // outputs computed together, and the size that a plane aims for

static bool suits(const Call *call) {
    int groups = call->node->operation.window.groups;
    return groups > 1 && groups == call->in[0].c && groups == call->raw.c;
}

typedef struct {
    const Call *call;
    Sweep sweep;
    int taps;        // of the whole window
    float *weights;  // [tap][channel]
    Blocks bands;    // of one image's rows
    Blocks tasks;    // of all images' bands
    int plane_width; // vectors
    Scratch plane, deltas, totals;
    ChannelSums sums;
    Partials partials;
} Job;

static int span(const Axis *axis, int count) {
    return (count - 1) * axis->source_step + (MAX(axis->taps, 1) - 1) * axis->tap_step + 1;
}

static Job job_for(const Call *call, Sweep sweep) {
    const Window *window = &call->node->operation.window;
    Job job = {.call = call, .sweep = sweep, .taps = window->size_y * window->size_x};
    job.plane_width = span(&sweep.x, (int)round_up((size_t)sweep.x.count, RUN));
    job.bands = blocks_of(sweep.y.count, MAX(4, PLANE_VECTORS / job.plane_width / sweep.y.source_step), 1);
    job.tasks = blocks_for_tasks(sweep.source.n * job.bands.count, TASK_TARGET, 1, 1);
    job.plane = take_scratch(call->workspace, (size_t)span(&sweep.y, job.bands.size) * job.plane_width * LANES);
    return job;
}

// Copies `rows` x `width` pixels from (top, left) on, which may lie outside the map.
static void fill_plane(Vector *plane, const Map *map, int image, int channel, int top, int left, int rows, int width) {
    int before = MIN(MAX(-left, 0), width), inside = MAX(MIN(map->w - left, width) - before, 0);
    size_t stride = map->stride;
    for (int y = top; y < top + rows; y++, plane += width) {
        int x = 0;
        if (y >= 0 && y < map->h && inside > 0) {
            const float *from = pixel_at(map, image, y, left + before) + channel;
            for (; x < before; x++)
                plane[x] = splat(0);
            for (; x < before + inside; x++, from += stride)
                plane[x] = load(from);
        }
        for (; x < width; x++)
            plane[x] = splat(0);
    }
}

static void fill_source_plane(const Job *job, Vector *plane, int image, int channel, Range rows) {
    const Sweep *sweep = &job->sweep;
    fill_plane(plane, &sweep->source, image, channel, sweep->y.origin + rows.first * sweep->y.source_step,
               sweep->x.origin, span(&sweep->y, rows.count), job->plane_width);
}

// `taps` and `step` are constants for the usual windows, which unrolls a row of taps and shares its loads.
INLINE void convolve_plane(const Job *job, const Vector *plane, const Vector *weights, int image, int channel,
                           Range rows, int taps, int step, int tap_step, Vector sums[2]) {
    const Sweep sweep = job->sweep;
    int lanes = sweep.target.c - channel, down = sweep.y.tap_step * job->plane_width;
    size_t to_step = sweep.x.target_step * sweep.target.stride;
    Vector total = sums[0], squares = sums[1];
    for (int y = rows.first; y < rows.end; y++, plane += (size_t)sweep.y.source_step * job->plane_width) {
        float *to = pixel_at(&sweep.target, image, sweep.y.first + y * sweep.y.target_step, sweep.x.first) + channel;
        for (int x = 0; x < sweep.x.count; x += RUN) {
            Vector results[RUN] = {{0}};
            const Vector *from = plane + (size_t)x * step, *weight = weights;
            for (int tap_y = 0; tap_y < sweep.y.taps; tap_y++, from += down, weight += taps)
#pragma GCC unroll 5
                for (int tap = 0; tap < taps; tap++) {
                    UNROLLED_FOR (int i = 0; i < RUN; i++)
                        results[i] += weight[tap] * from[i * step + tap * tap_step];
                }
            UNROLLED_FOR (int i = 0; i < RUN; i++, to += to_step) {
                if (x + i >= sweep.x.count)
                    break;
                store_or_add(to, results[i], lanes, sweep.add);
                total += results[i], squares += results[i] * results[i];
            }
        }
    }
    sums[0] = total, sums[1] = squares;
}

static void sweep_task(void *context, int task, int worker) {
    const Job *job = context;
    const Sweep *sweep = &job->sweep;
    const Axis *x = &sweep->x;
    Vector *plane = (Vector *)scratch_of(job->plane, worker), *weights = (Vector *)scratch_of(job->totals, worker);
    Range bands = block_at(job->tasks, task);
    for (int band = bands.first; band < bands.end; band++)
        for (int channel = 0; channel < sweep->target.c; channel += LANES) {
            int image = band / job->bands.count;
            Range rows = block_at(job->bands, band % job->bands.count);
            for (int tap = 0; tap < sweep->y.taps * x->taps; tap++) {
                size_t row = (size_t)weight_tap(sweep, &job->call->node->operation.window, tap);
                weights[tap] = load(job->weights + row * sweep->target.c + channel);
            }
            fill_source_plane(job, plane, image, channel, rows);
            Vector sums[2] = {{0}};
            bool plain = x->source_step == 1 && x->tap_step == 1;
            if (plain && x->taps == 3)
                convolve_plane(job, plane, weights, image, channel, rows, 3, 1, 1, sums);
            else if (plain && x->taps == 5)
                convolve_plane(job, plane, weights, image, channel, rows, 5, 1, 1, sums);
            else
                convolve_plane(job, plane, weights, image, channel, rows, x->taps, x->source_step, x->tap_step, sums);
            for (size_t i = 0; job->sums.values && i < 2; i++)
                store_or_add(sums_row(&job->sums, task) + i * job->sums.stride + channel, sums[i], LANES,
                             band > bands.first);
        }
}

static float *turn_weights(const Call *call) {
    const Window *window = &call->node->operation.window;
    int taps = window->size_y * window->size_x, channels = call->raw.c;
    float *turned = take_shared(call->workspace, (size_t)taps * channels);
    if (turned)
        transpose(turned, (size_t)channels, call->parameters.weights, (size_t)taps, channels, taps);
    return turned;
}

static ChannelSums run_sweep(const Call *call, Sweep sweep, float *weights, bool backward) {
    Job job = job_for(call, sweep);
    job.weights = weights;
    job.totals = take_scratch(call->workspace, (size_t)job.taps * LANES);
    job.sums = backward ? (ChannelSums){0} : take_statistics(call, job.tasks.count);
    launch(call->workspace, backward ? "depthwise input delta" : "depthwise", job.tasks.count, sweep_task, &job);
    return job.sums;
}

static ChannelSums forward(const Call *call) {
    return run_sweep(call, forward_sweep(call), turn_weights(call), false);
}

static void input_delta(const Call *call) {
    float *weights = turn_weights(call);
    for (int phase = 0; phase < phase_count(call); phase++) {
        Sweep sweep = backward_sweep(call, phase);
        if (sweep.y.count > 0 && sweep.x.count > 0)
            run_sweep(call, sweep, weights, true);
    }
}

// Adds to `taps` neighbouring totals of one row of the window.
INLINE void correlate_plane(const Job *job, const Vector *plane, const Vector *deltas, int rows, int taps, int step,
                            Vector *totals) {
    int width = (int)round_up((size_t)job->sweep.x.count, RUN);
    Vector sums[2][5] = {{{0}}};
    for (int y = 0; y < rows; y++, plane += (size_t)job->sweep.y.source_step * job->plane_width, deltas += width)
        for (int x = 0; x < width; x += 2)
            UNROLLED_FOR (int i = 0; i < 2; i++) {
                UNROLLED_FOR (int tap = 0; tap < taps; tap++)
                    sums[i][tap] += deltas[x + i] * plane[(x + i) * step + tap];
            }
    UNROLLED_FOR (int tap = 0; tap < taps; tap++)
        totals[tap] += sums[0][tap] + sums[1][tap];
}

static void correlate_band(const Job *job, int band, int channel, int worker, Vector *totals) {
    const Axis *y = &job->sweep.y, *x = &job->sweep.x;
    Vector *plane = (Vector *)scratch_of(job->plane, worker), *deltas = (Vector *)scratch_of(job->deltas, worker);
    int image = band / job->bands.count;
    Range rows = block_at(job->bands, band % job->bands.count);
    fill_source_plane(job, plane, image, channel, rows);
    fill_plane(deltas, &job->call->raw, image, channel, rows.first, 0, rows.count,
               (int)round_up((size_t)x->count, RUN));
    for (int tap_y = 0; tap_y < y->taps; tap_y++, totals += x->taps, plane += (size_t)y->tap_step * job->plane_width) {
        if (x->tap_step == 1 && x->taps == 3)
            correlate_plane(job, plane, deltas, rows.count, 3, x->source_step, totals);
        else if (x->tap_step == 1 && x->taps == 5)
            correlate_plane(job, plane, deltas, rows.count, 5, x->source_step, totals);
        else
            for (size_t tap = 0; tap < (size_t)x->taps; tap++)
                correlate_plane(job, plane + tap * x->tap_step, deltas, rows.count, 1, x->source_step, totals + tap);
    }
}

static void weight_task(void *context, int task, int worker) {
    const Job *job = context;
    int channels = job->sweep.target.c;
    Vector *totals = (Vector *)scratch_of(job->totals, worker); // [vector of channels][tap]
    zero_vectors((float *)totals, job->taps * whole_vectors(channels));
    Range bands = block_at(job->tasks, task);
    for (int band = bands.first; band < bands.end; band++)
        for (int channel = 0; channel < channels; channel += LANES)
            correlate_band(job, band, channel, worker, totals + (size_t)(channel / LANES) * job->taps);
    float *to = partial_at(&job->partials, task);
    for (int channel = 0; channel < channels; channel++)
        for (int tap = 0; tap < job->taps; tap++, to++)
            *to = totals[channel / LANES * job->taps + tap][channel % LANES] + (partial_adds(&job->partials) ? *to : 0);
}

static void weight_deltas(const Call *call) {
    Workspace *workspace = call->workspace;
    Job job = job_for(call, forward_sweep(call));
    job.deltas = take_scratch(workspace, job.bands.size * round_up((size_t)call->raw.w, RUN) * LANES);
    job.totals = take_scratch(workspace, (size_t)job.taps * whole_vectors(call->raw.c));
    job.partials = take_partials(workspace, call->deltas.weights, call->pass->accumulate,
                                 (size_t)job.taps * call->raw.c, job.tasks.count);
    launch_backwards(workspace, "depthwise weight deltas", job.tasks.count, weight_task, &job);
    add_partials(workspace, &job.partials);
}

const Method depthwise_method = {suits, forward, weight_deltas, input_delta};
