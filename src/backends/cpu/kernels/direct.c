// Any convolution, as matrix products. The patches of a few dozen pixels are gathered into a tile that stays in cache,
// so there is never a whole im2col matrix.
#include "backends/cpu/kernels/packing.h"
#include "backends/cpu/kernels/partials.h"

enum {
    TILE_FLOATS = 32768, // of gathered patches
    MOST_TILE_PIXELS = 192,
    LEAST_TASK_PIXELS = 48,
    MOST_TILE_DEPTH = 576,
    MOST_TASK_CHANNELS = 256
};

// A pixel's patch: its taps in reading order, each with one group's channels.
typedef struct {
    Sweep sweep;
    int groups, channels, depth;
} Patches;

static Patches patches_of(const Call *call, Sweep sweep) {
    int groups = call->node->operation.window.groups, channels = sweep.source.c / groups;
    return (Patches){sweep, groups, channels, sweep.y.taps * sweep.x.taps * channels};
}

static int place_count(const Sweep *sweep) {
    return sweep->source.n * sweep->y.count * sweep->x.count;
}

static bool is_identity(const Axis *axis, int source_length) {
    return axis->taps == 1 && axis->origin == 0 && axis->source_step == 1 && axis->count == source_length;
}

// Whether each patch is one pixel of the source, so that the source is already the matrix.
static bool is_pointwise(const Sweep *sweep) {
    return is_identity(&sweep->y, sweep->source.h) && is_identity(&sweep->x, sweep->source.w);
}

typedef struct {
    int image, y, x;
} Place;

static Place place_at(const Sweep *sweep, int index) {
    int row = index / sweep->x.count;
    return (Place){row / sweep->y.count, row % sweep->y.count, index % sweep->x.count};
}

INLINE void next_place(const Sweep *sweep, Place *place) {
    if (++place->x < sweep->x.count)
        return;
    place->x = 0;
    if (++place->y == sweep->y.count)
        *place = (Place){place->image + 1, 0, 0};
}

// Copies overrun by less than a vector, into what is written next.
INLINE void gather_taps(const Patches *patches, const float *image, int top, int left, Range depth, float *to) {
    const Sweep *sweep = &patches->sweep;
    int tap = depth.first / patches->channels, channel = depth.first % patches->channels;
    int tap_y = tap / sweep->x.taps, tap_x = tap % sweep->x.taps;
    for (int remaining = depth.count; remaining > 0; channel = 0) {
        int y = top + tap_y * sweep->y.tap_step, x = left + tap_x * sweep->x.tap_step;
        int count = MIN(patches->channels - channel, remaining);
        if (y >= 0 && y < sweep->source.h && x >= 0 && x < sweep->source.w)
            copy_vectors(to, image + (size_t)(y * sweep->source.w + x) * sweep->source.stride + channel, count);
        else
            zero_vectors(to, count);
        to += count, remaining -= count;
        if (++tap_x == sweep->x.taps)
            tap_x = 0, tap_y++;
    }
}

// Part of the patches of some places, as a matrix with `*stride` between its rows.
static const float *gather(const Patches *shared, int group, Range places, Range depth, float *tile, size_t *stride) {
    const Patches patches = *shared;
    const Sweep *sweep = &patches.sweep;
    const Map *source = &sweep->source;
    size_t first_channel = (size_t)group * patches.channels;
    *stride = source->stride;
    if (is_pointwise(sweep))
        return pixel(source, places.first) + first_channel + depth.first;
    size_t row_stride = *stride = tile_stride(depth.count), down = source->w * source->stride * sweep->y.tap_step;
    // In a first layer a row of taps is one short run of memory.
    bool runs = depth.count == patches.depth && sweep->x.tap_step == 1 && source->stride == (size_t)patches.channels;
    int run = sweep->x.taps * patches.channels;
    Place place = place_at(sweep, places.first);
    for (int i = 0; i < places.count; i++, next_place(sweep, &place)) {
        int top = sweep->y.origin + place.y * sweep->y.source_step,
            left = sweep->x.origin + place.x * sweep->x.source_step;
        float *to = tile + (size_t)i * row_stride;
        if (runs && top >= 0 && left >= 0 && top + (sweep->y.taps - 1) * sweep->y.tap_step < source->h &&
            left + sweep->x.taps <= source->w) {
            const float *from = pixel_at(source, place.image, top, left);
            for (int y = 0; y < sweep->y.taps; y++, to += run, from += down)
                copy_vectors(to, from, run);
        } else {
            gather_taps(&patches, pixel_at(source, place.image, 0, 0) + first_channel, top, left, depth, to);
        }
    }
    return tile;
}

// Adds the source pixels that some places read and that those before them did not. They lie along the window's last
// row, and from one row of places to the next that moves down by the stride.
static void look_at_places(Lookahead *ahead, const Sweep *sweep, int first, int count) {
    const Map *source = &sweep->source;
    int ends[2] = {first, first + count}, lead = sweep->y.origin + (sweep->y.taps - 1) * sweep->y.tap_step;
    for (int i = 0; i < 2; i++) {
        Place place = place_at(sweep, ends[i]);
        int64_t row = (int64_t)place.image * source->h + (int64_t)(place.y - 1) * sweep->y.source_step + lead + 1;
        int64_t at = row * source->w + (int64_t)place.x * sweep->x.source_step * sweep->y.source_step;
        ends[i] = (int)MIN(MAX(at, 0), pixel_count(source));
    }
    lookahead_add(ahead, source, ends[0], ends[1] - ends[0], all_channels(source));
}

// Adds the target's pixels for some places of one phase of a stride.
static void look_at_scattered(Lookahead *ahead, const Sweep *sweep, Range places, Range channels) {
    for (int first = places.first, run; first < places.end; first += run) {
        Place place = place_at(sweep, first);
        run = MIN(places.end - first, sweep->x.count - place.x);
        const float *start = pixel_at(&sweep->target, place.image, sweep->y.first + place.y * sweep->y.target_step,
                                      sweep->x.first + place.x * sweep->x.target_step);
        lookahead_add_span(
            ahead, (Span){start + channels.first, run, channels.count, sweep->target.stride * sweep->x.target_step});
    }
}

static int tile_pixels(int depth) {
    return MIN(MOST_TILE_PIXELS, TILE_FLOATS / (int)tile_stride(depth) / GEMM_ROWS * GEMM_ROWS);
}

typedef struct {
    const Call *call;
    Patches patches;
    Packing weights;
    Blocks places, channels, depths;
    int tile_pixels;
    Scratch tile, result;
    ChannelSums sums;
} SweepJob;

static Range in_group(Range channels, int group, int group_channels) {
    int offset = group * group_channels;
    return (Range){offset + channels.first, offset + channels.end, channels.count};
}

static void scatter(const Sweep *sweep, Range places, Range channels, const float *from, size_t stride) {
    Place place = place_at(sweep, places.first);
    for (int i = 0; i < places.count; i++, from += stride, next_place(sweep, &place)) {
        float *to = pixel_at(&sweep->target, place.image, sweep->y.first + place.y * sweep->y.target_step,
                             sweep->x.first + place.x * sweep->x.target_step);
        copy_or_add(to + channels.first, from, channels.count, sweep->add);
    }
}

static void sweep_tile(const SweepJob *job, int group, Range places, Range outputs, const Ending *ending, int worker,
                       Lookahead *ahead) {
    const Sweep *sweep = &job->patches.sweep;
    Range channels = in_group(outputs, group, job->weights.outputs);
    bool strided = sweep->y.target_step > 1 || sweep->x.target_step > 1;
    Product product = {.m = places.count, .n = outputs.count, .b_stride = PANEL, .add = sweep->add && !strided};
    product.c = strided ? scratch_of(job->result, worker) : pixel(&sweep->target, places.first) + channels.first;
    product.c_stride = strided ? tile_stride(outputs.count) : sweep->target.stride;
    if (job->patches.depth == 0) // No window reaches these pixels, which only a stride can cause.
        zero_vectors(product.c, places.count * (int)product.c_stride);
    for (int block = 0; block < job->depths.count; block++, product.add = true) {
        Range depth = block_at(job->depths, block);
        product.k = depth.count;
        product.a = gather(&job->patches, group, places, depth, scratch_of(job->tile, worker), &product.a_stride);
        product.b = packed_row(&job->weights, group, outputs.first / PANEL, depth.first);
        gemm_and_end(&product, (size_t)job->patches.depth * PANEL,
                     block + 1 == job->depths.count ? ending : &(Ending){.kind = ENDS_LATER}, LANES, ahead);
    }
    if (strided)
        scatter(sweep, places, channels, product.c, product.c_stride);
}

static void sweep_task(void *context, int task, int worker) {
    const SweepJob *job = context;
    const Sweep *sweep = &job->patches.sweep;
    int row = task / job->channels.count;
    Range all = block_at(job->places, row), outputs = block_at(job->channels, task % job->channels.count);
    int step = blocks_of(all.count, job->tile_pixels, GEMM_ROWS).size;
    for (int first = all.first; first < all.end; first += step) {
        int count = MIN(step, all.end - first);
        Range places = {first, first + count, count};
        Lookahead ahead;
        lookahead_reset(&ahead);
        int next_count = MIN(count, all.end - places.end);
        look_at_places(&ahead, sweep, places.end, next_count);
        if (sweep->y.target_step == 1 && sweep->x.target_step == 1)
            lookahead_add(&ahead, &sweep->target, places.end, next_count, outputs);
        else
            look_at_scattered(&ahead, sweep, places, outputs);
        lookahead_spread(&ahead, job->patches.groups * gemm_pauses(count, outputs.count, job->patches.depth));
        for (int group = 0; group < job->patches.groups; group++) {
            Range channels = in_group(outputs, group, job->weights.outputs);
            Ending ending = start_ending(job->call, &job->sums, row, channels, first > all.first);
            sweep_tile(job, group, places, outputs, &ending, worker, &ahead);
            if (ending.kind == ENDS_LATER)
                take_products(job->call, &job->sums, row, places, channels, first > all.first);
        }
    }
}

ChannelSums direct_sweep(const Call *call, Sweep sweep, bool backward) {
    Workspace *workspace = call->workspace;
    SweepJob job = {call, patches_of(call, sweep), .weights = packing_of(call, sweep, backward)};
    int depth = job.patches.depth, places = place_count(&sweep);
    queue_packing(&job.weights);
    job.depths = blocks_of(depth, MOST_TILE_DEPTH, 16);
    job.tile_pixels = tile_pixels(job.depths.size);
    int most_places = MAX(divide_up(places, TASK_TARGET), job.tile_pixels);
    job.places = blocks_for_rounds(places, most_places, MIN(LEAST_TASK_PIXELS, job.tile_pixels));
    // Narrower blocks gather the same patches again, which is worth it only where tasks are few.
    int most_channels = job.places.count >= TASK_TARGET / 4 ? MOST_TASK_CHANNELS : MOST_TASK_CHANNELS / 2;
    job.channels = blocks_of(job.weights.outputs, most_channels, PANEL);
    int quarters = job.places.count / (NODE_CORES / 4); // Times a few blocks of channels, these fill whole rounds.
    if (job.channels.count > 1 && quarters > 0 && quarters < 4)
        job.places = blocks_for_tasks(places, quarters * (NODE_CORES / 4), 1, 1);
    job.tile = take_scratch(workspace, job.tile_pixels * tile_stride(job.depths.size));
    job.result = take_scratch(workspace, job.tile_pixels * tile_stride(job.channels.size));
    job.sums = backward ? (ChannelSums){0} : take_statistics(call, job.places.count);
    ENQUEUE(workspace, PRODUCTS, backward ? "direct input delta" : "direct", job.places.count * job.channels.count,
            sweep_task, &job);
    return job.sums;
}

static ChannelSums forward(const Call *call) {
    return direct_sweep(call, forward_sweep(call), false);
}

static void input_delta(const Call *call) {
    for (int phase = 0; phase < phase_count(call); phase++) {
        Sweep sweep = backward_sweep(call, phase);
        if (!sweep.add || sweep.y.taps * sweep.x.taps > 0)
            direct_sweep(call, sweep, true);
    }
}

enum { MOST_DELTA_FILTERS = 132, MOST_DELTA_DEPTH = 288, DELTA_TILE_PIXELS = 128, MOST_UNCOPIED_STRIDE = 64 };
enum { SMALL_DELTA_DEPTH = 64 };
static const double SMALL_LAYER_PRODUCTS = 3e8;

typedef struct {
    const Call *call;
    Patches patches;
    Blocks places, filters, depths;
    Partials partials;
    Scratch tile, deltas, total;
} WeightJob;

// A product that walks down the pixels of a wide map would crowd a few sets of the cache, so it gets a narrow copy.
static const float *compact(const Map *map, Range pixels, Range channels, float *tile, size_t *stride) {
    const float *from = pixel(map, pixels.first) + channels.first;
    *stride = map->stride;
    if (map->stride <= MOST_UNCOPIED_STRIDE)
        return from;
    *stride = tile_stride(channels.count);
    for (int i = 0; i < pixels.count; i++)
        copy_vectors(tile + i * *stride, from + i * map->stride, channels.count);
    return tile;
}

static void weight_task(void *context, int task, int worker) {
    const WeightJob *job = context;
    const Map *raw = &job->call->raw;
    const Sweep *sweep = &job->patches.sweep;
    Range depth = block_at(job->depths, task % job->depths.count);
    task /= job->depths.count;
    Range filters = block_at(job->filters, task % job->filters.count);
    task /= job->filters.count;
    int group = task % job->patches.groups, part = task / job->patches.groups;
    filters = in_group(filters, group, job->filters.total);
    Range all = block_at(job->places, part);
    float *tile = scratch_of(job->tile, worker);
    Product product = {.m = filters.count, .n = whole_vectors(depth.count), .transpose_a = true};
    product.c = scratch_of(job->total, worker), product.c_stride = tile_stride(depth.count);
    for (int first = all.first; first < all.end; first += DELTA_TILE_PIXELS, product.add = true) {
        product.k = MIN(DELTA_TILE_PIXELS, all.end - first);
        Range places = {first, first + product.k, product.k};
        product.a = compact(raw, places, filters, scratch_of(job->deltas, worker), &product.a_stride);
        Lookahead ahead;
        lookahead_reset(&ahead);
        int next_count = MIN(product.k, all.end - places.end);
        lookahead_add(&ahead, raw, places.end, next_count, filters);
        if (is_pointwise(sweep)) {
            Range channels = in_group(depth, group, job->patches.channels);
            product.b = compact(&sweep->source, places, channels, tile, &product.b_stride);
            lookahead_add(&ahead, &sweep->source, places.end, next_count, channels);
        } else {
            product.b = gather(&job->patches, group, places, depth, tile, &product.b_stride);
            if (job->patches.groups == 1)
                look_at_places(&ahead, sweep, places.end, next_count);
        }
        product.n = MIN(product.n, (int)product.b_stride);
        lookahead_spread(&ahead, gemm_pauses(product.m, product.n, product.k));
        gemm(&product, PANEL, &ahead);
    }
    float *to = partial_at(&job->partials, part) + (size_t)filters.first * job->patches.depth + depth.first;
    for (size_t i = 0; i < (size_t)filters.count; i++)
        copy_or_add(to + i * job->patches.depth, product.c + i * product.c_stride, depth.count,
                    partial_adds(&job->partials));
}

// Large layers are cut by blocks of their weights, and small ones by pixels too, into partial sums.
static void weight_deltas(const Call *call) {
    Workspace *workspace = call->workspace;
    WeightJob job = {.call = call, .patches = patches_of(call, forward_sweep(call))};
    double products = (double)pixel_count(&call->raw) * call->raw.c * job.patches.depth;
    bool small = products < SMALL_LAYER_PRODUCTS && is_pointwise(&job.patches.sweep); // It would have too few tasks.
    job.filters = blocks_of(call->raw.c / job.patches.groups, MOST_DELTA_FILTERS, GEMM_ROWS);
    job.depths = small ? blocks_of(job.patches.depth, SMALL_DELTA_DEPTH, PANEL)
                       : blocks_of(job.patches.depth, MOST_DELTA_DEPTH, 16);
    int blocks = job.patches.groups * job.filters.count * job.depths.count;
    job.places = blocks_for_tasks(pixel_count(&call->raw), TASK_TARGET / 2 / blocks, 4 * DELTA_TILE_PIXELS, 1);
    job.partials = take_partials(workspace, call->deltas.weights, call->pass->accumulate,
                                 (size_t)call->raw.c * job.patches.depth, job.places.count);
    job.tile = take_scratch(workspace, DELTA_TILE_PIXELS * tile_stride(job.depths.size));
    job.deltas = take_scratch(workspace, DELTA_TILE_PIXELS * tile_stride(job.filters.size));
    job.total = take_scratch(workspace, job.filters.size * tile_stride(job.depths.size));
    ENQUEUE(workspace, PRODUCTS, "direct weight deltas", blocks * job.places.count, weight_task, &job);
    queue_partials(workspace, ANY_LATER_PHASE, &job.partials);
}

static void backward(const Call *call) {
    weight_deltas(call);
    if (call->in_delta[0].n)
        input_delta(call);
}

const Method direct_method = {NULL, forward, backward, .can_finish = true};
