// The update, the fp16 copies of the weights, and dynamic loss scaling.
#include "backends/cuda/kernel.cuh"

// Deltas here are sums over the batch, not means, so a scale of 1 is a fair start, and some detectors need less. It
// doubles after 1, 2, 4 and so on clean updates, so a run finds its level without losing its first updates to the
// search. Scales are powers of two, which makes scaling exact.
constexpr float LEAST_LOSS_SCALE = 1.0f / 4096, GREATEST_LOSS_SCALE = 65536;
constexpr int GREATEST_PATIENCE = 1024;

static __global__ void start_control(Control *control) {
    *control = Control{};
    control->loss_scale = 1;
    control->patience = 1;
}

cudaError_t reset_control(Device *device) {
    return try_launch(device, start_control, dim3(1), 1, device->control);
}

static __global__ void start_pass(Control *control, PassInputs inputs) {
    control->inputs = inputs;
    if (!inputs.pass.accumulate)
        control->loss = 0;
}

bool set_pass_inputs(Device *device, const PassInputs *inputs) {
    return LAUNCH(device, start_pass, dim3(1), 1, device->control, *inputs);
}

// One launch covers all layers: a row of blocks for each, whose threads stride over its packs.
static dim3 rows_of_blocks(const Device *device, size_t largest, int rows) {
    return dim3(MIN(divide_up((int)largest, BLOCK), 2 * device->processors), rows);
}

#define EACH_PACK(index, count)                                                                                        \
    for (unsigned index = blockIdx.x * BLOCK + threadIdx.x; index < (unsigned)(count); index += gridDim.x * BLOCK)

// A filter as a tensor with a pixel for each tap. A block-diagonal one is entered at any channel, so lane by lane.
SHARED View filter_view(const FilterLayout &layout, const void *data, bool working, bool halves) {
    int channels = working ? layout.padded_channels : layout.channels;
    int whole = channels % PACK == 0 && !layout.block_filters ? channels : 0;
    return View{
        (char *)data, working ? layout.padded_filters : layout.filters, 1, layout.taps, channels, channels, whole,
        halves};
}

INLINE int block_start(const FilterLayout &layout, int pixel) {
    return layout.block_filters ? pixel / layout.taps / layout.block_filters * layout.channels : 0;
}

static __global__ void copy_filters(const FilterLayout *layouts, const float *parameters, char *filters) {
    FilterLayout layout = layouts[blockIdx.y];
    View master = filter_view(layout, parameters + layout.master, false, false);
    View working = filter_view(layout, filters + layout.working, true, true);
    unsigned packs = packs_of(working.c);
    EACH_PACK(index, pixels_of(working) * packs) {
        int pixel = index / packs, channel = index % packs * PACK;
        store(working, pixel, channel,
              pixel < pixels_of(master) ? load(master, pixel, channel - block_start(layout, pixel)) : pack_of(0));
    }
}

bool refresh_filters(Device *device, const Program *program) {
    if (!device->mixed || device->filters_owner == program || program->layout_count == 0)
        return true;
    device->filters_owner = program;
    return LAUNCH(device, copy_filters, rows_of_blocks(device, program->largest_filter, program->layout_count), BLOCK,
                  (const FilterLayout *)(program->tables + program->layouts), state_at(device, STATE_PARAMETERS, 0),
                  device->filters.data);
}

static __global__ void unscale_filter(FilterLayout layout, View working, View master, const Control *control) {
    Spot spot;
    if (!find_spot(master, &spot))
        return;
    Pack delta = load(working, spot.pixel, spot.channel + block_start(layout, spot.pixel));
    store(master, spot.pixel, spot.channel, delta * (1 / control->loss_scale), control->inputs.pass.accumulate);
}

bool gather_weight_deltas(Device *device, const FilterLayout *layout) {
    View master = filter_view(*layout, state_at(device, STATE_DELTAS, layout->master), false, false);
    View working = filter_view(*layout, device->scratch.data, true, device->mixed);
    return LAUNCH(device, unscale_filter, blocks_for(master), BLOCK, *layout, working, master, device->control);
}

struct States {
    float *of[STATE_COUNT];
};

INLINE View segment_view(const Segment &segment, float *array) {
    int count = (int)segment.count;
    return View{(char *)(array + segment.offset), 1, 1, 1, count, count, count / PACK * PACK, false};
}

// It looks at the finished deltas, so that processes which sum theirs before the update all decide alike.
static __global__ void find_overflow(const Segment *segments, float *deltas, Control *control) {
    View view = segment_view(segments[blockIdx.y], deltas);
    bool finite = true;
    EACH_PACK(index, packs_of(view.c)) {
        Pack delta = load(view, 0, index * PACK);
        EACH_LANE(i) finite &= (bool)isfinite(delta[i]);
    }
    if (!finite)
        control->overflowed = true;
}

INLINE Pack updated_pack(const Update &update, const Segment &segment, const States &states, int at, Pack value) {
    Pack delta = load(segment_view(segment, states.of[STATE_DELTAS]), 0, at);
    if (segment.kind == SEGMENT_STATISTICS) {
        EACH_LANE(i) value[i] = updated_statistic(&update, value[i], delta[i]);
        return value;
    }
    View velocities = segment_view(segment, states.of[STATE_VELOCITY]);
    Pack velocity = load(velocities, 0, at);
    switch (update.optimiser) {
    case OPTIMISER_SGD:
        EACH_LANE(i) value[i] = updated_by_sgd(&update, &segment, value[i], delta[i], &velocity[i]);
        break;
    case OPTIMISER_ADAM: {
        View moments = segment_view(segment, states.of[STATE_SECOND_MOMENT]);
        Pack moment = load(moments, 0, at);
        EACH_LANE(i) value[i] = updated_by_adam(&update, &segment, value[i], delta[i], &velocity[i], &moment[i]);
        store(moments, 0, at, moment);
    }
    }
    store(velocities, 0, at, velocity);
    return value;
}

static __global__ void apply_update(const Segment *segments, States states, Update update, const Control *control) {
    if (control->overflowed)
        return;
    Segment segment = segments[blockIdx.y];
    View parameters = segment_view(segment, states.of[STATE_PARAMETERS]);
    EACH_PACK(index, packs_of(parameters.c)) {
        int at = index * PACK;
        Pack value = updated_pack(update, segment, states, at, load(parameters, 0, at));
        store(parameters, 0, at, value);
        if (update.average) {
            View averages = segment_view(segment, states.of[STATE_AVERAGE]);
            Pack average = load(averages, 0, at);
            EACH_LANE(i) average[i] = updated_average(&update, average[i], value[i]);
            store(averages, 0, at, average);
        }
    }
}

// A run that overflows at every scale would skip its updates for ever, so its loss becomes NaN, which ends it.
static __global__ void adjust_loss_scale(Control *control) {
    if (control->overflowed) {
        if (control->loss_scale > LEAST_LOSS_SCALE)
            control->loss_scale /= 2;
        else
            control->loss = NAN;
        control->overflowed = false;
        control->clean_updates = 0;
    } else if (++control->clean_updates == control->patience) {
        control->loss_scale = fminf(2 * control->loss_scale, GREATEST_LOSS_SCALE);
        control->patience = MIN(2 * control->patience, GREATEST_PATIENCE);
        control->clean_updates = 0;
    }
}

bool update_parameters(Device *device, const Program *program, const Update *update) {
    const bool needed[STATE_COUNT] = {true, true, true, has_second_moment(update->optimiser), update->average};
    if (program->plan->segment_count == 0)
        return true;
    States states;
    for (int state = 0; state < STATE_COUNT; state++) {
        states.of[state] = (float *)device->state[state].data;
        if (needed[state] && !states.of[state])
            return fail("the update needs state array %d, which is not held", state);
    }
    const Segment *segments = (const Segment *)program->tables;
    dim3 grid = rows_of_blocks(device, program->largest_segment, program->plan->segment_count);
    return (!device->mixed ||
            LAUNCH(device, find_overflow, grid, BLOCK, segments, states.of[STATE_DELTAS], device->control)) &&
           LAUNCH(device, apply_update, grid, BLOCK, segments, states, *update, device->control) &&
           (!device->mixed || LAUNCH(device, adjust_loss_scale, dim3(1), 1, device->control));
}
