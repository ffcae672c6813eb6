#include "backends/cpu/kernels/epilogue.h"

#include "backends/cpu/kernels/activate.h"
#include "backends/cpu/kernels/lookahead.h"

enum { RUN_FLOATS = 1024, UNROLLED = 4 };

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
    Vector minus_mean, gain, bias, tilt, shift;
    Vector delta_sum, product_sum;
} Channels;

// One pixel of `out`, which comes from one pixel of `raw` or, with a pool, from four. In backward `out` is its
// delta, and `to` has as many pixels as `raw`. Without a pool or a rectifier, the activation is a constant.
INLINE void run_pixel(Channels *channels, Stage stage, bool pool, bool rectifier, float *const *raw, float *out,
                      float *const *to) {
    int corners = pool ? 4 : 1;
    Activation kind = channels->kind;
    Vector centred[4], best_centred = {0}, best = {0};
    Mask beats_earlier[4] = {{0}};
    UNROLLED_FOR (int i = 0; i < corners; i++) {
        centred[i] = load(raw[i]) + channels->minus_mean;
        Vector value = centred[i] * channels->gain + channels->bias;
        if (!rectifier && (pool || stage == STAGE_FORWARD))
            value = pool ? any_value(kind, value)
                         : value_of(kind, value); // A rectifier keeps the order, so it can follow the pool.
        beats_earlier[i] = i == 0 ? ~(Mask){0} : value > best;
        best_centred = i == 0 ? centred[i] : choose(beats_earlier[i], centred[i], best_centred);
        best = i == 0 ? value : maximum(value, best);
    }
    if (stage == STAGE_FORWARD) {
        store_part(to[0], rectifier ? activate_vector(kind, true, best) : best, channels->count);
        return;
    }
    // A smooth activation's slope is dear, so the pass for the sums leaves the delta behind with the slope applied.
    Vector delta = load(out);
    Vector before = best_centred * channels->gain + channels->bias;
    if (rectifier || stage != STAGE_NORM_BACKWARD)
        delta =
            rectifier || pool ? through_activation(kind, rectifier, before, delta) : delta_before(kind, before, delta);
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
        store_part(to[i], own, channels->count);
    }
}

// Some pixels of `out`, and where their results go. With a pool they are whole rows.
typedef struct {
    const Call *call;
    Range pixels;
    Destination to;
    float *sums;
    size_t sums_stride;
    Range channels; // all of them, if it is empty
} Stretch;

// Some neighbouring pixels of a stretch, which stay in cache while each vector of channels goes through them.
typedef struct {
    int count;
    float *raw, *out, *to;
    size_t raw_stride, out_stride;
    bool right, down; // whether a pool has those corners
    ptrdiff_t ahead;  // floats past `raw` and `out`, to fetch next
} Run;

INLINE void pool_vector(const Stretch *stretch, Run *run, Channels *channels, Stage stage, bool rectifier, int at) {
    float *raw = run->raw + at, *out = run->out + at, *to = run->to + at / LANES * stretch->to.vector_stride;
    const size_t raw_stride = run->raw_stride, out_stride = run->out_stride, to_stride = stretch->to.pixel_stride;
    const size_t width = run->down ? (size_t)stretch->call->raw.w : 0, down = width * raw_stride;
    const size_t right = run->right ? raw_stride : 0, to_right = run->right ? to_stride : 0,
                 to_down = width * to_stride;
    const float *raw_ahead = run->raw + 2 * run->ahead, *out_ahead = run->out + run->ahead;
    run->ahead += run->count * LANES;
    for (int left = run->count; left > 0; left--, raw_ahead += 2 * LANES, out_ahead += LANES) {
        UNROLLED_FOR (int line = 0; line < 2 * LANES; line += LINE_FLOATS) {
            __builtin_prefetch(raw_ahead + line);
            __builtin_prefetch(raw_ahead + down + line);
        }
        __builtin_prefetch(out_ahead);
        run_pixel(channels, stage, true, rectifier, (float *[]){raw, raw + right, raw + down, raw + down + right}, out,
                  (float *[]){to, to + to_right, to + to_down, to + to_down + to_right});
        raw += 2 * raw_stride, out += out_stride, to += (stage == STAGE_FORWARD ? 1 : 2) * to_stride;
    }
}

INLINE void run_vector(const Stretch *stretch, Run *run, Channels *channels, Stage stage, bool rectifier, int at) {
    float *raw = run->raw + at, *out = run->out + at,
          *to = run->to + at / LANES * stretch->to.vector_stride + at % LANES;
    const size_t raw_stride = run->raw_stride, out_stride = run->out_stride, to_stride = stretch->to.pixel_stride;
    const float *first_ahead = run->raw + run->ahead,
                *second_ahead = (stage == STAGE_FORWARD ? run->to : run->out) + run->ahead;
    int left = run->count;
    run->ahead += left * LANES;
    for (; left >= UNROLLED; left -= UNROLLED) {
        UNROLLED_FOR (int line = 0; line < UNROLLED * LANES; line += LINE_FLOATS) {
            __builtin_prefetch(first_ahead + line);
            __builtin_prefetch(second_ahead + line);
        }
        first_ahead += UNROLLED * LANES, second_ahead += UNROLLED * LANES;
        UNROLLED_FOR (size_t i = 0; i < UNROLLED; i++)
            run_pixel(channels, stage, false, rectifier, (float *[]){raw + i * raw_stride}, out + i * out_stride,
                      (float *[]){to + i * to_stride});
        ADVANCE(raw, UNROLLED * raw_stride);
        if (stage != STAGE_FORWARD)
            ADVANCE(out, UNROLLED * out_stride);
        if (stage != STAGE_NORM_SUMS)
            ADVANCE(to, UNROLLED * to_stride);
    }
    for (; left > 0; left--, raw += raw_stride, out += out_stride, to += to_stride)
        run_pixel(channels, stage, false, rectifier, &raw, out, &to);
}

// The other activations choose their code once for a run, and not for each vector.
INLINE void run_rare_vector(const Stretch *stretch, Run *run, Channels *channels, Stage stage, int at) {
    const size_t raw_stride = run->raw_stride, out_stride = run->out_stride, to_stride = stretch->to.pixel_stride;
    const Activation wanted = channels->kind;
    float *raw = run->raw + at, *out = run->out + at,
          *to = run->to + at / LANES * stretch->to.vector_stride + at % LANES;
    const float *first_ahead = run->raw + run->ahead,
                *second_ahead = (stage == STAGE_FORWARD ? run->to : run->out) + run->ahead;
    run->ahead += run->count * LANES;
    UNROLLED_FOR (Activation kind = ACTIVATION_RELIE + 1; kind < ACTIVATION_COUNT; kind++)
        for (int i = 0; kind == wanted && i < run->count; i++, raw += raw_stride, out += out_stride, to += to_stride) {
            __builtin_prefetch(first_ahead + i * LANES);
            __builtin_prefetch(second_ahead + i * LANES);
            channels->kind = kind;
            run_pixel(channels, stage, false, false, &raw, out, &to);
        }
}

INLINE void run_channels(const Stretch *stretch, Run *run, const Coefficients *of, const float *biases, Stage stage,
                         bool pool, bool rectifier, Activation kind, int at, int count) {
    Channels channels = {kind, count, 0 - load(of->means + at), load(of->gains + at), .bias = load(biases + at)};
    if (stage == STAGE_NORM_BACKWARD)
        channels.tilt = load(of->tilts + at), channels.shift = load(of->shifts + at);
    if (pool)
        pool_vector(stretch, run, &channels, stage, rectifier, at);
    else if (!rectifier && stage != STAGE_NORM_BACKWARD && !__builtin_constant_p(kind))
        run_rare_vector(stretch, run, &channels, stage, at);
    else
        run_vector(stretch, run, &channels, stage, rectifier, at);
    if (stage == STAGE_BIAS_BACKWARD || stage == STAGE_NORM_SUMS)
        store_or_add(stretch->sums + at, channels.delta_sum, LANES, true);
    if (stage == STAGE_NORM_SUMS)
        store_or_add(stretch->sums + stretch->sums_stride + at, channels.product_sum, LANES, true);
}

INLINE void run_rows(const Stretch *shared, Stage stage, bool pool, bool rectifier, Activation kind) {
    const Stretch stretch = *shared; // Local copies, which the compiler knows that no store can change.
    const Map raw = stretch.call->raw, out = stage == STAGE_FORWARD ? stretch.call->out : stretch.call->out_delta;
    const Coefficients coefficients = coefficients_of(stretch.call);
    const float *biases = stretch.call->parameters.biases;
    const Range channels = stretch.channels.count ? stretch.channels : all_channels(&raw);
    int width = pool ? out.w : stretch.pixels.count;
    int longest = MAX(RUN_FLOATS / (pool ? 2 : 1) / channels.count / UNROLLED, pool ? 1 : 2) * UNROLLED;
    int whole = pool ? raw.w / 2 : width; // A pool's last pixel may have one column.
    bool widens = pool && stage != STAGE_FORWARD;
    Run run = {.raw_stride = raw.stride, .out_stride = out.stride};
    float *to_row = stretch.to.start;
    for (int first = stretch.pixels.first; first < stretch.pixels.end; first += width) {
        int y = pool ? first / out.w % out.h * 2 : 0;
        float *raw_row = pool ? pixel_at(&raw, first / out.w / out.h, y, 0) : pixel(&raw, first);
        run.down = y + 1 < raw.h;
        for (int x = 0; x < width; x += run.count) {
            run.right = x < whole;
            run.count = run.right ? MIN(longest, whole - x) : 1, run.ahead = run.count * (ptrdiff_t)raw.stride;
            run.raw = raw_row + (size_t)x * (pool ? 2 : 1) * raw.stride, run.out = pixel(&out, first + x);
            run.to = to_row + (size_t)x * (widens ? 2 : 1) * stretch.to.pixel_stride;
            int at = channels.first;
            for (; at + LANES <= channels.end; at += LANES)
                run_channels(&stretch, &run, &coefficients, biases, stage, pool, rectifier, kind, at, LANES);
            if (at < channels.end)
                run_channels(&stretch, &run, &coefficients, biases, stage, pool, rectifier, kind, at,
                             channels.end - at);
        }
        to_row += (size_t)(widens ? (1 + run.down) * raw.w : width) * stretch.to.pixel_stride;
    }
}

// Swish, mish and relu6 get copies of their own, whose constants stay in the registers from one run to the next.
INLINE void run_stage(const Stretch *stretch, Stage stage) {
    Activation kind = stretch->call->node->operation.activation;
    bool rectifier = is_rectifier(kind), activates = stage != STAGE_NORM_BACKWARD;
    if (stretch->call->node->pool)
        rectifier ? run_rows(stretch, stage, true, true, kind) : run_rows(stretch, stage, true, false, kind);
    else if (activates && kind == ACTIVATION_SWISH)
        run_rows(stretch, stage, false, false, ACTIVATION_SWISH);
    else if (activates && kind == ACTIVATION_MISH)
        run_rows(stretch, stage, false, false, ACTIVATION_MISH);
    else if (activates && kind == ACTIVATION_RELU6)
        run_rows(stretch, stage, false, false, ACTIVATION_RELU6);
    else
        rectifier ? run_rows(stretch, stage, false, true, kind) : run_rows(stretch, stage, false, false, kind);
}

static void run_stretch(const Stretch *stretch, Stage stage) {
    switch (stage) {
    case STAGE_FORWARD: run_stage(stretch, STAGE_FORWARD); break;
    case STAGE_BIAS_BACKWARD: run_stage(stretch, STAGE_BIAS_BACKWARD); break;
    case STAGE_NORM_SUMS: run_stage(stretch, STAGE_NORM_SUMS); break;
    case STAGE_NORM_BACKWARD: run_stage(stretch, STAGE_NORM_BACKWARD); break;
    }
}

static void run_in_place(const Call *call, Stage stage, Range pixels, const ChannelSums *sums, int row, bool add) {
    const Map *to = stage == STAGE_FORWARD ? &call->out : &call->raw;
    int first = pixels.first;
    if (call->node->pool && stage != STAGE_FORWARD)
        first = rows_under_pool(call, first / call->out.w).first * to->w;
    Stretch stretch = {call, pixels, {pixel(to, first), to->stride, LANES}, .sums_stride = sums->stride};
    if (sums->values)
        stretch.sums = add ? sums_row(sums, row) : zeroed_sums_row(sums, row);
    run_stretch(&stretch, stage);
}

typedef struct {
    Call call; // a copy, since the job may outlast its node
    Stage stage;
    Blocks rows; // of `out`
    ChannelSums sums;
} Job;

static void rows_task(void *context, int task, int worker) {
    (void)worker;
    const Job *job = context;
    run_in_place(&job->call, job->stage, pixels_of_rows(&job->call.out, block_at(job->rows, task)), &job->sums, task,
                 false);
}

void epilogue_forward(const Call *call) {
    Job job = {*call, STAGE_FORWARD, .rows = row_blocks(&call->out)};
    job.call.producer = job.call.consumer = NULL; // They end with the node.
    _Static_assert(sizeof job <= MOST_JOB_BYTES, "raise MOST_JOB_BYTES");
    queue_work(call->workspace, FIRST_STAGE, "epilogue", (Work){rows_task, &job, job.rows.count, true}, sizeof job);
}

void epilogue_sums(const Call *call) {
    Job job = {*call, call->node->operation.batch_norm ? STAGE_NORM_SUMS : STAGE_BIAS_BACKWARD,
               .rows = row_blocks(&call->out)};
    job.sums = take_sums(call->workspace, job.rows.count, call->raw.c);
    launch_backwards(call->workspace, "epilogue sums", job.rows.count, rows_task, &job);
    give_parameter_deltas(call, &job.sums);
}

void epilogue_delta(const Call *call) {
    Job job = {*call, STAGE_NORM_BACKWARD, .rows = row_blocks(&call->out)};
    if (call->node->operation.batch_norm)
        ENQUEUE(call->workspace, FIRST_STAGE, "epilogue delta", job.rows.count, rows_task, &job);
}

void take_products(const Call *call, const ChannelSums *sums, int row, Range pixels, Range channels, bool add) {
    if (!call->finishes) {
        add_to_sums(sums, row, &call->raw, pixels, channels, add);
    } else {
        Destination to = {pixel(&call->out, pixels.first), call->out.stride, LANES};
        run_stretch(&(Stretch){call, pixels, to, .channels = channels}, STAGE_FORWARD);
    }
}

static void copy_pixels(const Map *map, Range pixels, Destination to) {
    const float *from = pixel(map, pixels.first);
    const size_t stride = map->stride;
    for (int i = 0, channels = map->c; i < pixels.count; i++, from += stride, to.start += to.pixel_stride)
        for (int at = 0; at < channels; at += LANES)
            store(to.start + at / LANES * to.vector_stride, load(from + at));
}

void fetch_inputs(const Call *call, Range pixels, Destination to) {
    if (call->producer)
        run_stretch(&(Stretch){call->producer, pixels, .to = to}, STAGE_FORWARD);
    else
        copy_pixels(&call->in[0], pixels, to);
}

void fetch_deltas(const Call *call, Range pixels, Destination to) {
    if (epilogue_streams(call))
        run_stretch(&(Stretch){call, pixels, .to = to}, STAGE_NORM_BACKWARD);
    else
        copy_pixels(&call->raw, pixels, to);
}

void fetch_pooled_deltas(const Call *call, int row, Destination to) {
    if (wants_statistics(call))
        run_stretch(&(Stretch){call, pixels_of_row(&call->out, row), .to = to}, STAGE_NORM_BACKWARD);
    else
        copy_pixels(&call->raw, pixels_of_rows(&call->raw, rows_under_pool(call, row)), to);
}

ChannelSums take_producer_sums(const Call *call, int rows) {
    return call->producer ? take_sums(call->workspace, rows, call->in[0].c) : (ChannelSums){0};
}

void add_to_producer_sums(const Call *call, const ChannelSums *sums, int row, Range pixels, bool add) {
    if (call->producer)
        run_in_place(call->producer, STAGE_NORM_SUMS, pixels, sums, row, add);
}
