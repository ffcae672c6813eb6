// Convolution with one filter for each channel, which sees its own channel, or each member of a narrow group in turn.
// It streams, through a ring of rows.
#include "backends/cpu/kernels/expansion.h"
#include "backends/cpu/kernels/gemm.h"
#include "backends/cpu/kernels/partials.h"
#include "backends/cpu/kernels/ring.h"

enum { LEAST_TASK_ROWS = 4, LEAST_TASK_PIXELS = 28, USUAL_TASK_ROWS = 7 };
enum { MOST_MEMBERS = 8 }; // Wider groups do as well as matrix products.

// With a power of two, a vector holds whole groups or lies within one.
static bool suits(const Call *call) {
    const Window *window = &call->node->operation.window;
    int members = call->raw.c / window->groups;
    return window->groups > 1 && call->in[0].c == call->raw.c && (members & (members - 1)) == 0 &&
           members <= MOST_MEMBERS;
}

// The extra line keeps a filter's weights out of each other's sets of the cache.
INLINE int weights_stride(int channels) {
    return whole_vectors(channels) + LINE_FLOATS;
}

typedef struct {
    const Call *call;
    const Window *window;
    int members, depth; // A filter has `depth` weights: one for each tap and member.
    float *weights;
    Blocks rows;            // of the target, through all the images
    Ring ring, input_row;   // Backward meets the second with the first.
    const float *expansion; // the weights of a producer that it computes itself
    Scratch rings, ring_values, spare, inputs, totals;
    ChannelSums sums;
    Partials partials;
} Job;

static void turn_weights(Job *job) {
    int channels = job->call->raw.c;
    job->weights = take_for_weights(job->call, (size_t)job->depth * weights_stride(channels));
    if (job->weights && !job->call->weights_ready)
        transpose(job->weights, (size_t)weights_stride(channels), job->call->parameters.weights, (size_t)job->depth,
                  channels, job->depth);
}

// Tasks are short only where they are few, since each may fetch again the rows that it shares with its neighbours.
static Job job_for(const Call *call, bool backward) {
    const Window *window = &call->node->operation.window;
    const Map *target = backward ? &call->in[0] : &call->raw;
    int members = target->c / window->groups, rows = target->n * target->h;
    int least =
        MAX(rows > NODE_CORES * LEAST_TASK_ROWS ? USUAL_TASK_ROWS : LEAST_TASK_ROWS, LEAST_TASK_PIXELS / target->w);
    Job job = {call,
               window,
               members,
               window->size_y * window->size_x * members,
               .rows = blocks_for_tasks(rows, TASK_TARGET, least, 1),
               .ring = ring_for(call, backward)};
    job.rings = take_scratch(call->workspace, sizeof(Ring) / sizeof(float));
    job.ring_values = take_scratch(call->workspace, ring_floats(&job.ring));
    job.spare = take_scratch(call->workspace, (size_t)(target->w + STENCIL_RUN) * LANES);
    turn_weights(&job);
    return job;
}

typedef void Fetch(const Job *job, Range pixels, Destination to);

static void fetch_input_row(const Job *job, Range pixels, Destination to) {
    if (job->expansion)
        expand_pixels(job->call->expanded, job->expansion, pixels, to);
    else
        fetch_inputs(job->call, pixels, to);
}

static void fetch_delta_row(const Job *job, Range pixels, Destination to) {
    fetch_deltas(job->call, pixels, to);
}

// One row of a sweep's target.
typedef struct {
    const Sweep *sweep;
    const Ring *ring;
    int top;    // the source's row under the window's first, through all the images
    Range taps; // the window's rows that lie inside the source
    Destination target;
} Row;

// Also brings the ring up to it.
static Row row_of(const Job *job, const Sweep *sweep, Ring *ring, Fetch *fetch, int image, int y) {
    const Map *source = &sweep->source;
    int top = sweep->y.origin + y * sweep->y.source_step, first = 0, end = sweep->y.taps;
    while (first < end && top + first * sweep->y.tap_step < 0)
        first++;
    while (end > first && top + (end - 1) * sweep->y.tap_step >= source->h)
        end--;
    top += image * source->h;
    if (end > first) {
        int wanted = top + (end - 1) * sweep->y.tap_step + 1;
        for (ring->end = MAX(ring->end, MAX(wanted - ring->rows, image * source->h)); ring->end < wanted; ring->end++)
            fetch(job, pixels_of_row(source, ring->end), ring_row(ring, ring->end));
    }
    float *target = pixel_at(&sweep->target, image, sweep->y.first + y * sweep->y.target_step, sweep->x.first);
    return (Row){
        sweep, ring, top, {first, end, end - first}, {target, sweep->target.stride * sweep->x.target_step, LANES}};
}

// Covers the window with stencils. `weights` is [tap][member][channel].
static void apply_window(const Job *job, const Row *row, StencilAim aim, float *weights, Stencil *stencil) {
    const Axis *x = &row->sweep->x, *y = &row->sweep->y;
    stencil->member_weights = weights_stride(row->sweep->target.c);
    ptrdiff_t tap_floats = job->members * stencil->member_weights;
    int most_taps = x->tap_step == 1 && x->source_step <= MOST_STENCIL_STEP ? STENCIL_WIDTH : 1;
    stencil->count = x->count, stencil->channels = row->sweep->target.c, stencil->members = job->members;
    stencil->step = x->source_step, stencil->source_line = ring_row(row->ring, 0).vector_stride;
    stencil->weights_across = tap_floats * x->weight_step;
    stencil->weights_down = tap_floats * y->weight_step * job->window->size_x;
    if (aim == GIVE_TARGET && !stencil->add && row->taps.count * x->taps == 0)
        for (int i = 0; i < x->count; i++)
            memset(stencil->target.start + i * stencil->target.pixel_stride, 0,
                   (size_t)stencil->channels * sizeof(float));
    for (int down = row->taps.first; down < row->taps.end; down += STENCIL_HEIGHT)
        for (int across = 0; across < x->taps; across += most_taps) {
            stencil->height = MIN(STENCIL_HEIGHT, row->taps.end - down),
            stencil->width = MIN(most_taps, x->taps - across);
            for (int i = 0; i < stencil->height; i++)
                stencil->sources[i] = ring_row(row->ring, row->top + (down + i) * y->tap_step).start +
                                      (x->origin + across * x->tap_step) * LANES;
            stencil->weights = weights + (y->first_weight * job->window->size_x + x->first_weight) * tap_floats +
                               down * stencil->weights_down + across * stencil->weights_across;
            apply_stencil(stencil, aim);
            stencil->add = true;
        }
}

static const float *row_start(const Map *map, int row) {
    return pixel(map, MIN(row, map->n * map->h - 1) * map->w);
}

static bool is_one_stencil(const Job *job, const Row *row) {
    const Window *window = job->window;
    return job->members == 1 && window->dilation == 1 && window->size_x <= STENCIL_WIDTH &&
           window->stride_x <= MOST_STENCIL_STEP && row->taps.count > 0 && row->taps.count <= STENCIL_HEIGHT;
}

// A worker that has just done the task before still has that one's last rows.
static Ring *ring_for_task(const Job *job, int source_width, int worker) {
    Ring *ring = (Ring *)scratch_of(job->rings, worker);
    if (!team_follows_on())
        *ring = empty_ring(job->ring, source_width, scratch_of(job->ring_values, worker));
    return ring;
}

static void forward_task(void *context, int task, int worker) {
    const Job *job = context;
    const Call *call = job->call;
    Sweep sweep = forward_sweep(call);
    Ring *ring = ring_for_task(job, sweep.source.w, worker);
    Range rows = block_at(job->rows, task);
    for (int y = rows.first; y < rows.end; y++) {
        Row row = row_of(job, &sweep, ring, fetch_input_row, y / sweep.y.count, y % sweep.y.count);
        const float *target_ahead = row_start(&sweep.target, y + 1);
        Stencil stencil = {
            .target = row.target,
            .spare = scratch_of(job->spare, worker),
            .ahead = {job->expansion ? target_ahead : row_start(stored_input(call), ring->end), target_ahead}};
        if (is_one_stencil(job, &row))
            stencil.ending = start_ending(call, &job->sums, task, all_channels(&call->raw), y > rows.first);
        apply_window(job, &row, GIVE_TARGET, job->weights, &stencil);
        if (stencil.ending.kind == ENDS_LATER)
            take_products(call, &job->sums, task, pixels_of_row(&sweep.target, y), all_channels(&call->raw),
                          y > rows.first);
    }
}

static ChannelSums forward(const Call *call) {
    Job job = job_for(call, false);
    job.sums = take_statistics(call, job.rows.count);
    // A stepwise pass prepares them too, since they last for the passes after it.
    const float *expansion = call->expanded ? expansion_weights(call->expanded, call) : NULL;
    job.expansion = call->pass->stepwise ? NULL : expansion;
    launch(call->workspace, "depthwise", job.rows.count, forward_task, &job);
    return job.sums;
}

// Backward, a group's filters and channels change places.
static void mirror_groups(const Job *job, float *weights) {
    int channels = job->call->raw.c, padded = weights_stride(channels), members = job->members;
    for (int first = 0; first < job->depth; first += members)
        for (int i = 1; i < members; i++)
            for (int j = 0; j < i; j++) {
                float *below = weights + (first + i) * padded + j, *above = weights + (first + j) * padded + i;
                for (int at = 0; at < channels; at += members) {
                    float weight = below[at];
                    below[at] = above[at], above[at] = weight;
                }
            }
}

static void hand_in(const Job *job, int task, float *totals) {
    int channels = job->call->raw.c, padded = weights_stride(channels);
    float *to = partial_at(&job->partials, task);
    bool add = partial_adds(&job->partials);
    mirror_groups(job, totals);
    for (int channel = 0; channel < channels; channel++)
        for (int i = 0; i < job->depth; i++, to++)
            *to = totals[i * padded + channel] + (add ? *to : 0);
}

// All the phases of a row together, while it is in cache.
static void backward_task(void *context, int task, int worker) {
    const Job *job = context;
    const Call *call = job->call;
    int height = call->in[0].h, stride_y = job->window->stride_y, stride_x = job->window->stride_x;
    float *totals = scratch_of(job->totals, worker);
    zero_vectors(totals, job->depth * weights_stride(call->raw.c));
    Ring input_row = empty_ring(job->input_row, call->in[0].w, scratch_of(job->inputs, worker));
    Destination inputs = ring_row(&input_row, 0);
    Ring *ring = ring_for_task(job, call->raw.w, worker);
    Range rows = block_at(job->rows, task);
    for (int y = rows.first; y < rows.end; y++) {
        Range pixels = pixels_of_row(&call->in[0], y);
        fetch_inputs(call, pixels, inputs);
        for (int phase = 0; phase < stride_x; phase++) {
            Sweep sweep = backward_sweep(call, y % height % stride_y * stride_x + phase);
            Row row = row_of(job, &sweep, ring, fetch_delta_row, y / height, y % height / stride_y);
            size_t done = (size_t)phase * sweep.x.count * call->raw.c; // Each phase fetches its share of the next row.
            const Map *deltas = epilogue_streams(call) ? &call->out_delta : &call->raw;
            apply_window(
                job, &row, GIVE_WEIGHTS, totals,
                &(Stencil){.target = {inputs.start + phase * LANES, (size_t)stride_x * LANES, inputs.vector_stride},
                           .ahead = {row_start(&call->raw, ring->end), row_start(deltas, ring->end)}});
            if (call->in_delta[0].n)
                apply_window(job, &row, GIVE_TARGET, job->weights,
                             &(Stencil){.target = row.target,
                                        .spare = scratch_of(job->spare, worker),
                                        .add = sweep.add,
                                        .ahead = {row_start(stored_input(call), y + 1) + done,
                                                  row_start(&sweep.target, y + 1) + done}});
        }
        add_to_producer_sums(call, &job->sums, task, pixels, y > rows.first);
    }
    hand_in(job, task, totals);
}

static ChannelSums backward(const Call *call) {
    Workspace *workspace = call->workspace;
    Job job = job_for(call, true);
    if (job.weights)
        mirror_groups(&job, job.weights);
    job.input_row = ring_of(&call->in[0], 1, 0, call->in[0].w + STENCIL_RUN * job.window->stride_x);
    job.inputs = take_scratch(workspace, ring_floats(&job.input_row));
    job.totals = take_scratch(workspace, (size_t)job.depth * weights_stride(call->raw.c));
    job.partials = take_partials(workspace, call->deltas.weights, call->pass->accumulate,
                                 (size_t)job.depth * call->raw.c, job.rows.count);
    job.sums = take_producer_sums(call, job.rows.count);
    launch(workspace, "depthwise deltas", job.rows.count, backward_task, &job);
    queue_partials(workspace, ANY_LATER_PHASE, &job.partials);
    return job.sums;
}

const Method depthwise_method = {suits, forward, .streamed_backward = backward, .can_finish = true};
