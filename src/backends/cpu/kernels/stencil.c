#include "backends/cpu/kernels/stencil.h"

#include "backends/cpu/kernels/lookahead.h"

enum { RUN = STENCIL_RUN, SIDE = STENCIL_SIDE };

// Which channel of the source a lane meets: its own, one of its group in the same vector, or the same as all the
// others.
typedef enum { SEES_ITSELF, SEES_A_NEIGHBOUR, SEES_ONE_FOR_ALL } Sight;

// All constants in each copy of the loops, but for the step of a stencil whose width is 1.
typedef struct {
    StencilAim aim;
    Sight sight;
    int height, width, step;
} Form;

// Neighbouring pixels share their loads. Returns the source for the next run.
INLINE const float *meet_row(Form form, const float *source, ptrdiff_t stride, Mask lanes, Vector window[SIDE],
                             Vector run[RUN]) {
    int step = form.width == 1 ? 1 : form.step, loads = (RUN - 1) * step + form.width;
    UNROLLED_FOR (int at = 0; at < loads; at++) {
        Vector value = form.sight == SEES_ONE_FOR_ALL ? splat(source[at * stride]) : load(source + at * stride);
        value = form.sight == SEES_A_NEIGHBOUR ? permute(value, lanes) : value;
        UNROLLED_FOR (int i = 0; i < RUN; i++) {
            int tap = at - i * step;
            if (tap >= 0 && tap < form.width && form.aim == GIVE_WEIGHTS)
                window[tap] += run[i] * value;
            else if (tap >= 0 && tap < form.width)
                run[i] += window[tap] * value;
        }
    }
    ADVANCE(source, RUN * step * stride);
    return source;
}

// Pixels of the source that are new for each one of the target.
INLINE int source_share(Form form) {
    return form.width > 1 ? form.step * form.step : 1;
}

INLINE void fetch_ahead(Form form, const float *ahead[2]) {
    int of_source = source_share(form);
    UNROLLED_FOR (int line = 0; line < RUN * LANES * of_source; line += LINE_FLOATS)
        __builtin_prefetch(ahead[0] + line, 0, 2);
    UNROLLED_FOR (int line = 0; line < RUN * LANES; line += LINE_FLOATS)
        __builtin_prefetch(ahead[1] + line, 0, 2);
    ahead[0] += RUN * LANES * of_source, ahead[1] += RUN * LANES;
}

INLINE void store_run(float *target, ptrdiff_t stride, const Vector run[RUN], int pixels, int channels, bool add) {
    if (__builtin_expect(pixels >= RUN && channels >= LANES && !add, 1)) {
        UNROLLED_FOR (int i = 0; i < RUN; i++)
            store(target + i * stride, run[i]);
        return;
    }
    UNROLLED_FOR (int i = 0; i < RUN; i++)
        if (i < pixels)
            store_or_add(target + i * stride, run[i], channels, add);
}

// One vector of channels against one member of their groups, along the row.
typedef struct {
    size_t source_offset;
    Mask lanes;
    float *weights, *target;
    ptrdiff_t target_stride;
    int channels; // that exist
    bool add;
} Line;

INLINE void run_line(const Stencil *stencil, Form form, Line line, const float *first_ahead,
                     const float *second_ahead) {
    Vector window[SIDE][SIDE];
    const float *sources[SIDE], *ahead[2] = {first_ahead, second_ahead};
    ptrdiff_t across = stencil->weights_across, down = stencil->weights_down;
    ptrdiff_t source_stride = LANES * (form.width == 1 ? form.step : 1);
    UNROLLED_FOR (int y = 0; y < form.height; y++) {
        sources[y] = stencil->sources[y] + line.source_offset;
        UNROLLED_FOR (int x = 0; x < form.width; x++)
            window[y][x] = load(line.weights + y * down + x * across);
    }
    for (int left = stencil->count; left > 0; left -= RUN) {
        if (form.sight == SEES_ITSELF)
            fetch_ahead(form, ahead);
        Vector run[RUN];
        UNROLLED_FOR (int i = 0; i < RUN; i++)
            run[i] = form.aim == GIVE_WEIGHTS || form.sight != SEES_ITSELF ? load(line.target + i * line.target_stride)
                                                                           : splat(0);
        UNROLLED_FOR (int y = 0; y < form.height; y++)
            sources[y] = meet_row(form, sources[y], source_stride, line.lanes, window[y], run);
        if (form.aim == GIVE_TARGET && form.sight == SEES_ITSELF)
            store_run(line.target, line.target_stride, run, left, line.channels, line.add);
        else if (form.aim == GIVE_TARGET)
            store_run(line.target, LANES, run, RUN, LANES, false);
        ADVANCE(line.target, RUN * line.target_stride);
    }
    UNROLLED_FOR (int y = 0; y < form.height; y++)
        UNROLLED_FOR (int x = 0; x < form.width; x++)
            if (form.aim == GIVE_WEIGHTS)
                store(line.weights + y * down + x * across, window[y][x]);
}

// Their sum grows in the spare line, since the target's pixels may lie far enough apart to crowd the cache.
INLINE void run_members(const Stencil *stencil, Form form, Line line, int channel) {
    Line own = line;
    if (form.aim == GIVE_TARGET) {
        own.target = stencil->spare, own.target_stride = LANES;
        zero_vectors(own.target, (int)round_up((size_t)stencil->count, RUN) * LANES);
    }
    for (int lane = 0; lane < LANES; lane++)
        own.lanes[lane] = lane & -stencil->members;
    for (int i = 0; i < stencil->members; i++, own.lanes += 1, own.weights += stencil->member_weights) {
        int member = (channel & -stencil->members) + i;
        if (form.sight == SEES_ONE_FOR_ALL)
            own.source_offset = member / LANES * stencil->source_line + member % LANES;
        run_line(stencil, form, own, NULL, NULL);
    }
    for (int i = 0; form.aim == GIVE_TARGET && i < stencil->count; i++)
        store_or_add(line.target + i * line.target_stride, load(own.target + i * LANES), line.channels, line.add);
}

INLINE void run_channels(const Stencil *stencil, Form form) {
    for (int channel = 0; channel < stencil->channels; channel += LANES) {
        size_t vector = (size_t)channel / LANES, done = (size_t)channel * stencil->count;
        Line line = {.source_offset = vector * stencil->source_line,
                     .weights = stencil->weights + channel,
                     .target = stencil->target.start + vector * stencil->target.vector_stride,
                     .target_stride = (ptrdiff_t)stencil->target.pixel_stride,
                     .channels = stencil->channels - channel,
                     .add = stencil->add};
        if (form.sight == SEES_ITSELF)
            run_line(stencil, form, line, stencil->ahead[0] + done * source_share(form), stencil->ahead[1] + done);
        else
            run_members(stencil, form, line, channel);
    }
}

// Only forward has a step.
INLINE void by_width(const Stencil *stencil, StencilAim aim, Sight sight, int height) {
    bool strided = aim == GIVE_TARGET && stencil->step == 2;
    if (stencil->width == 1)
        run_channels(stencil, (Form){aim, sight, height, 1, stencil->step});
    else if (stencil->width == 2 && strided)
        run_channels(stencil, (Form){aim, sight, height, 2, 2});
    else if (stencil->width == 2)
        run_channels(stencil, (Form){aim, sight, height, 2, 1});
    else if (strided)
        run_channels(stencil, (Form){aim, sight, height, 3, 2});
    else
        run_channels(stencil, (Form){aim, sight, height, 3, 1});
}

INLINE void by_height(const Stencil *stencil, StencilAim aim, Sight sight) {
    switch (stencil->height) {
    case 1: by_width(stencil, aim, sight, 1); break;
    case 2: by_width(stencil, aim, sight, 2); break;
    default: by_width(stencil, aim, sight, 3); break;
    }
}

INLINE void by_sight(const Stencil *stencil, StencilAim aim) {
    if (stencil->members == 1)
        by_height(stencil, aim, SEES_ITSELF);
    else if (stencil->members < LANES)
        by_height(stencil, aim, SEES_A_NEIGHBOUR);
    else
        by_height(stencil, aim, SEES_ONE_FOR_ALL);
}

void apply_stencil(const Stencil *stencil, StencilAim aim) {
    aim == GIVE_TARGET ? by_sight(stencil, GIVE_TARGET) : by_sight(stencil, GIVE_WEIGHTS);
}
