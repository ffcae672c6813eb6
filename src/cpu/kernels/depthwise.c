// Convolution with one filter for each channel. It works on a run of a few pixels at a time, through all their
// channels, so that memory is read in order and neighbouring outputs share their loads. A filter sees its own channel,
// or each member of a narrow group in turn.
#include "cpu/kernels/convolution.h"
#include "cpu/kernels/gemm.h"
#include "cpu/kernels/partials.h"

enum { RUN = 4, MOST_MEMBERS = 4, MOST_STRIDED_MEMBERS = LANES > 4 ? 8 : 4 }; // Unstrided, Winograd wins at 8.

// With a power of two, no group straddles two vectors.
static bool suits(const Call *call) {
    const Window *window = &call->node->operation.window;
    int members = call->raw.c / window->groups;
    return window->groups > 1 && call->in[0].c == call->raw.c && (members & (members - 1)) == 0 &&
           members <= (window->stride_x > 1 ? MOST_STRIDED_MEMBERS : MOST_MEMBERS);
}

typedef enum {
    GIVE_TARGET,
    GIVE_TARGET_AND_SUMS,
    GIVE_WEIGHTS // The target holds deltas, and `weights` is added to.
} Aim;

// One row of a sweep's target. Only the rows of its window that lie inside the source count.
typedef struct {
    Axis x;
    int source_width, channels, window_rows, members;
    Mask first_members; // for each lane, the lane where its group starts
    const float *source;
    float *target, *weights, *sums;
    ptrdiff_t source_stride, source_down, target_stride, weights_across, weights_down, sums_stride;
    bool add;
} Row;

// The extra line keeps a filter's weights out of each other's sets of the cache.
INLINE int weights_stride(int channels) {
    return whole_vectors(channels) + LINE_FLOATS;
}

// `weights` is [tap][member][channel].
static Row row_of(const Sweep *sweep, const Window *window, int image, int y, float *weights) {
    const Map *source = &sweep->source, *target = &sweep->target;
    int top = sweep->y.origin + y * sweep->y.source_step, first = 0, end = sweep->y.taps;
    while (first < end && top + first * sweep->y.tap_step < 0)
        first++;
    while (end > first && top + (end - 1) * sweep->y.tap_step >= source->h)
        end--;
    int members = target->c / window->groups;
    Mask first_members = {0};
    for (int lane = 0; lane < LANES; lane++)
        first_members[lane] = lane & -members;
    ptrdiff_t tap_floats = (ptrdiff_t)members * weights_stride(target->c);
    int first_tap = (sweep->y.first_weight + first * sweep->y.weight_step) * window->size_x + sweep->x.first_weight;
    return (Row){.x = sweep->x,
                 .source_width = source->w,
                 .channels = target->c,
                 .window_rows = end - first,
                 .members = members,
                 .first_members = first_members,
                 .source = pixel_at(source, image, end > first ? top + first * sweep->y.tap_step : 0, 0),
                 .target = pixel_at(target, image, sweep->y.first + y * sweep->y.target_step, sweep->x.first),
                 .weights = weights + (end > first ? first_tap * tap_floats : 0),
                 .source_stride = (ptrdiff_t)source->stride,
                 .source_down = (ptrdiff_t)source->stride * source->w * sweep->y.tap_step,
                 .target_stride = (ptrdiff_t)target->stride * sweep->x.target_step,
                 .weights_across = tap_floats * sweep->x.weight_step,
                 .weights_down = tap_floats * sweep->y.weight_step * window->size_x,
                 .add = sweep->add};
}

// Some neighbouring taps of one row of the window, against the run. `left` is the source's pixel for the first of both.
INLINE void meet_taps(const Row *row, Aim aim, int taps, int step, bool inside, const float *source, int left,
                      const Mask *lanes, float *weights, Vector run[RUN]) {
    Vector window[5];
    UNROLLED_FOR (int tap = 0; tap < taps; tap++)
        window[tap] = load(weights + tap * row->weights_across);
    int loads = taps == 1 ? RUN : (RUN - 1) * step + taps;
    UNROLLED_FOR (int at = 0; at < loads; at++) {
        int x = taps == 1 ? at * step : at; // A lone tap may have any step.
        if (!inside && (unsigned)(left + x) >= (unsigned)row->source_width)
            continue;
        Vector value = load(source + (left + x) * row->source_stride);
        value = lanes ? permute(value, *lanes) : value;
        UNROLLED_FOR (int i = 0; i < RUN; i++) {
            int tap = taps == 1 ? at - i : at - i * step;
            if (tap >= 0 && tap < taps && aim == GIVE_WEIGHTS)
                window[tap] += run[i] * value;
            else if (tap >= 0 && tap < taps)
                run[i] += window[tap] * value;
        }
    }
    UNROLLED_FOR (int tap = 0; tap < taps; tap++)
        if (aim == GIVE_WEIGHTS)
            store(weights + tap * row->weights_across, window[tap]);
}

INLINE void meet_window_row(const Row *row, Aim aim, int taps, int step, bool inside, const float *source, int left,
                            const Mask *lanes, float *weights, Vector run[RUN]) {
    if (taps > 0)
        meet_taps(row, aim, taps, step, inside, source, left, lanes, weights, run);
    for (int tap = 0; taps == 0 && tap < row->x.taps; tap++)
        meet_taps(row, aim, 1, step, false, source, left + tap * row->x.tap_step, lanes,
                  weights + tap * row->weights_across, run);
}

// `taps` and `step` are constants for the usual windows; with `taps` 0 it goes tap by tap. `inside` rules out edges.
INLINE void work_on_run(const Row *row, Aim aim, bool grouped, int taps, int step, bool inside, int x) {
    int left = row->x.origin + x * step, count = inside ? RUN : row->x.count - x;
    float *target = row->target + x * row->target_stride;
    const float *newest = row->source + (row->window_rows - 1) * row->source_down + left * row->source_stride;
    for (int channel = 0; channel < row->channels; channel += LANES) {
        UNROLLED_FOR (int line = 0; line < RUN * LANES; line += LINE_FLOATS) {
            __builtin_prefetch(newest + FLOATS_AHEAD + (channel * RUN + line) * step);
            __builtin_prefetch(target + FLOATS_AHEAD + channel * RUN + line);
        }
        Vector run[RUN];
        UNROLLED_FOR (int i = 0; i < RUN; i++)
            run[i] = aim == GIVE_WEIGHTS && i < count ? load(target + i * row->target_stride + channel) : splat(0);
        const float *source = row->source + channel;
        float *weights = row->weights + channel;
        for (int y = 0; y < row->window_rows; y++, source += row->source_down, weights += row->weights_down)
            for (int member = 0; member < (grouped ? row->members : 1); member++) {
                Mask lanes = row->first_members + member;
                meet_window_row(row, aim, taps, step, inside, source, left, grouped ? &lanes : NULL,
                                weights + member * weights_stride(row->channels), run);
            }
        Vector total = {0}, squares = {0};
        UNROLLED_FOR (int i = 0; i < RUN; i++)
            if (aim != GIVE_WEIGHTS && i < count) {
                store_or_add(target + i * row->target_stride + channel, run[i], row->channels - channel, row->add);
                total += run[i], squares += run[i] * run[i];
            }
        if (aim == GIVE_TARGET_AND_SUMS) {
            store_or_add(row->sums + channel, total, LANES, true);
            store_or_add(row->sums + row->sums_stride + channel, squares, LANES, true);
        }
    }
}

INLINE void work_on_runs(const Row *row, Aim aim, bool grouped, int taps, int step) {
    for (int x = 0; x < row->x.count; x += RUN) {
        int left = row->x.origin + x * step;
        if (taps > 0 && left >= 0 && left + (RUN - 1) * step + taps <= row->source_width && x + RUN <= row->x.count)
            work_on_run(row, aim, grouped, taps, step, true, x);
        else
            work_on_run(row, aim, grouped, taps, step, false, x);
    }
}

// A stride of 2 gives the input's delta windows of 1 to 3 taps.
INLINE void work_by_window(Row row, Aim aim, bool grouped) {
    int taps = row.x.tap_step == 1 ? row.x.taps : 0, step = row.x.source_step;
    if (taps == 3 && step == 1)
        work_on_runs(&row, aim, grouped, 3, 1);
    else if (!grouped && taps == 5 && step == 1)
        work_on_runs(&row, aim, grouped, 5, 1);
    else if (aim != GIVE_TARGET && taps == 3 && step == 2)
        work_on_runs(&row, aim, grouped, 3, 2);
    else if (aim == GIVE_TARGET && taps == 2 && step == 1)
        work_on_runs(&row, aim, grouped, 2, 1);
    else if (aim == GIVE_TARGET && taps == 1 && step == 1)
        work_on_runs(&row, aim, grouped, 1, 1);
    else
        work_on_runs(&row, aim, grouped, 0, step);
}

INLINE void work_on_row(Row row, Aim aim) {
    row.members > 1 ? work_by_window(row, aim, true) : work_by_window(row, aim, false);
}

typedef struct {
    const Call *call;
    const Window *window;
    int members, depth; // A filter has `depth` weights: one for each tap and member.
    float *weights;
    Blocks rows; // of all the images
    Scratch totals;
    ChannelSums sums;
    Partials partials;
} Job;

static Job job_for(const Call *call, const Map *target) {
    const Window *window = &call->node->operation.window;
    int members = target->c / window->groups;
    return (Job){call, window, members, window->size_y * window->size_x * members, .rows = row_blocks(target)};
}

static void turn_weights(Job *job) {
    int channels = job->call->raw.c;
    job->weights = take_shared(job->call->workspace, (size_t)job->depth * weights_stride(channels));
    if (job->weights)
        transpose(job->weights, (size_t)weights_stride(channels), job->call->parameters.weights, (size_t)job->depth,
                  channels, job->depth);
}

static void forward_task(void *context, int task, int worker) {
    (void)worker;
    const Job *job = context;
    Sweep sweep = forward_sweep(job->call);
    Range rows = block_at(job->rows, task);
    memset(sums_row(&job->sums, task), 0, 2 * job->sums.stride * sizeof(float));
    for (int y = rows.first; y < rows.end; y++) {
        Row row = row_of(&sweep, job->window, y / sweep.y.count, y % sweep.y.count, job->weights);
        row.sums = sums_row(&job->sums, task), row.sums_stride = (ptrdiff_t)job->sums.stride;
        work_on_row(row, GIVE_TARGET_AND_SUMS);
    }
}

static ChannelSums forward(const Call *call) {
    Job job = job_for(call, &call->raw);
    turn_weights(&job);
    job.sums =
        take_sums(call->workspace, job.rows.count, call->raw.c); // They cost less than a second copy of the code.
    launch(call->workspace, "depthwise", job.rows.count, forward_task, &job);
    return wants_statistics(call) ? job.sums : (ChannelSums){0};
}

// All the phases of a row together, while it is in cache.
static void input_task(void *context, int task, int worker) {
    (void)worker;
    const Job *job = context;
    int height = job->call->in_delta[0].h, stride_y = job->window->stride_y, stride_x = job->window->stride_x;
    Range rows = block_at(job->rows, task);
    for (int y = rows.first; y < rows.end; y++)
        for (int phase = 0; phase < stride_x; phase++) {
            Sweep sweep = backward_sweep(job->call, y % height % stride_y * stride_x + phase);
            work_on_row(row_of(&sweep, job->window, y / height, y % height / stride_y, job->weights), GIVE_TARGET);
        }
}

// Backward, a group's filters and channels change places.
static void mirror_groups(const Job *job) {
    int channels = job->call->raw.c, padded = weights_stride(channels), members = job->members;
    for (int first = 0; first < job->depth; first += members)
        for (int i = 1; i < members; i++)
            for (int j = 0; j < i; j++) {
                float *below = job->weights + (first + i) * padded + j,
                      *above = job->weights + (first + j) * padded + i;
                for (int at = 0; at < channels; at += members) {
                    float weight = below[at];
                    below[at] = above[at], above[at] = weight;
                }
            }
}

static void input_delta(const Call *call) {
    Job job = job_for(call, &call->in_delta[0]);
    turn_weights(&job);
    if (job.weights)
        mirror_groups(&job);
    launch(call->workspace, "depthwise input delta", job.rows.count, input_task, &job);
}

static void weight_task(void *context, int task, int worker) {
    const Job *job = context;
    Sweep sweep = forward_sweep(job->call);
    int channels = sweep.target.c, padded = weights_stride(channels);
    float *totals = scratch_of(job->totals, worker), *to = partial_at(&job->partials, task);
    zero_vectors(totals, job->depth * padded);
    Range rows = block_at(job->rows, task);
    for (int y = rows.first; y < rows.end; y++)
        work_on_row(row_of(&sweep, job->window, y / sweep.y.count, y % sweep.y.count, totals), GIVE_WEIGHTS);
    bool add = partial_adds(&job->partials);
    for (int channel = 0; channel < channels; channel++)
        for (int i = 0; i < job->depth; i++, to++)
            *to = totals[i * padded + channel] + (add ? *to : 0);
}

static void weight_deltas(const Call *call) {
    Workspace *workspace = call->workspace;
    Job job = job_for(call, &call->raw);
    job.rows = blocks_for_tasks(job.rows.total, TASK_TARGET, 256 / call->raw.w, 1); // Each task hands in all weights.
    job.totals = take_scratch(workspace, (size_t)job.depth * weights_stride(call->raw.c));
    job.partials = take_partials(workspace, call->deltas.weights, call->pass->accumulate,
                                 (size_t)job.depth * call->raw.c, job.rows.count);
    launch_backwards(workspace, "depthwise weight deltas", job.rows.count, weight_task, &job);
    add_partials(workspace, &job.partials);
}

const Method depthwise_method = {suits, forward, weight_deltas, input_delta};
