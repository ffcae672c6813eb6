#include "backends/cpu/kernels/stencil.h"

#include "backends/cpu/kernels/lookahead.h"

enum { SHORT_RUN = STENCIL_RUN, LONG_RUN = 2 * STENCIL_RUN };

// Which channel of the source a lane meets: its own, one of its group in the same vector, or the same as all the
// others.
typedef enum { SEES_ITSELF, SEES_A_NEIGHBOUR, SEES_ONE_FOR_ALL } Sight;

// All constants in each copy of the loops, but for the step of a stencil whose width is 1.
typedef struct {
    StencilAim aim;
    Sight sight;
    int width, step;
    int height; // 0 takes the stencil's
} Form;

// Neighbouring pixels share their loads. The weights' sums take turns between two sets, so that each waits less.
INLINE void meet_row(Form form, const float *source, Mask lanes, Vector window[2][STENCIL_WIDTH], Vector run[LONG_RUN],
                     int pixels) {
    int step = form.width == 1 ? 1 : form.step;
    ptrdiff_t stride = LANES * (form.width == 1 ? form.step : 1);
    ADVANCE(source, 0);
    _Pragma("GCC unroll 20") for (int at = 0; at < (pixels - 1) * step + form.width; at++) {
        Vector value = form.sight == SEES_ONE_FOR_ALL ? splat(source[at * stride]) : load(source + at * stride);
        value = form.sight == SEES_A_NEIGHBOUR ? permute(value, lanes) : value;
        IN_REGISTER(value);
        UNROLLED_FOR (int i = 0; i < pixels; i++) {
            int tap = at - i * step;
            if (tap >= 0 && tap < form.width && form.aim == GIVE_WEIGHTS)
                window[i % 2][tap] += run[i] * value;
            else if (tap >= 0 && tap < form.width)
                run[i] += window[0][tap] * value;
        }
    }
}

// Pixels of the source that are new for each one of the target.
INLINE int source_share(Form form) {
    return form.width > 1 ? form.step * form.step : 1;
}

INLINE void fetch_ahead(Form form, const float *ahead[2], int pixels) {
    int of_source = source_share(form);
    UNROLLED_FOR (int line = 0; line < pixels * LANES * of_source; line += LINE_FLOATS)
        __builtin_prefetch(ahead[0] + line, 0, 2);
    UNROLLED_FOR (int line = 0; line < pixels * LANES; line += LINE_FLOATS)
        __builtin_prefetch(ahead[1] + line, 0, 2);
    ahead[0] += pixels * LANES * of_source, ahead[1] += pixels * LANES;
}

// One vector of channels against one member of their groups, along the row.
typedef struct {
    size_t source_offset;
    Mask lanes;
    float *weights, *target;
    ptrdiff_t target_stride;
    int channel, channels; // its first, and those that exist
    bool add;
} Line;

// The sums of a run of pixels stay in registers through all the rows of the window.
INLINE void give_run(const Stencil *stencil, Form form, const Line *line, int first, int pixels) {
    Vector window[2][STENCIL_WIDTH], run[LONG_RUN];
    float *target = line->target + first * line->target_stride;
    const float *weights = line->weights;
    UNROLLED_FOR (int i = 0; i < pixels; i++)
        run[i] = form.sight == SEES_ITSELF ? splat(0) : load(target + i * LANES);
    int height = form.height ? form.height : stencil->height;
#pragma GCC unroll 3
    for (int y = 0; y < height; y++, weights += stencil->weights_down) {
        UNROLLED_FOR (int x = 0; x < form.width; x++)
            window[0][x] = load(weights + x * stencil->weights_across);
        meet_row(form, stencil->sources[y] + line->source_offset + first * form.step * LANES, line->lanes, window, run,
                 pixels);
    }
    int left = form.sight == SEES_ITSELF ? stencil->count - first : pixels;
    if (form.sight == SEES_ITSELF && stencil->ending.kind != ENDS_LATER) {
        UNROLLED_FOR (int i = pixels - SHORT_RUN + 1; i < pixels; i++)
            run[i] = i < left ? run[i] : splat(0);
        end_pixels(&stencil->ending, line->channel, line->channels, run, pixels, 1);
    }
    bool is_plain = form.sight != SEES_ITSELF || (line->channels >= LANES && !line->add);
    UNROLLED_FOR (int i = 0; i < pixels; i++) {
        if (i > pixels - SHORT_RUN && i >= left)
            break;
        if (__builtin_expect(is_plain, 1))
            store(target, run[i]);
        else
            store_or_add(target, run[i], line->channels, line->add);
        ADVANCE(target, line->target_stride);
    }
}

// The sums of one row of the window stay in registers along the line.
INLINE void give_weights(const Stencil *stencil, Form form, const Line *line, int y, const float *ahead[2]) {
    Vector window[2][STENCIL_WIDTH], run[LONG_RUN];
    float *weights = line->weights + y * stencil->weights_down;
    const float *source = stencil->sources[y] + line->source_offset, *target = line->target;
    UNROLLED_FOR (int x = 0; x < form.width; x++)
        window[0][x] = load(weights + x * stencil->weights_across), window[1][x] = splat(0);
    for (int left = stencil->count; left > 0; left -= SHORT_RUN, source += SHORT_RUN * form.step * LANES) {
        if (form.sight == SEES_ITSELF && y == 0)
            fetch_ahead(form, ahead, SHORT_RUN);
        UNROLLED_FOR (int i = 0; i < SHORT_RUN; i++)
            run[i] = load(target + i * line->target_stride);
        meet_row(form, source, line->lanes, window, run, SHORT_RUN);
        ADVANCE(target, SHORT_RUN * line->target_stride);
    }
    UNROLLED_FOR (int x = 0; x < form.width; x++)
        store(weights + x * stencil->weights_across, window[0][x] + window[1][x]);
}

INLINE void run_line(const Stencil *stencil, Form form, Line line, const float *first_ahead,
                     const float *second_ahead) {
    const float *ahead[2] = {first_ahead, second_ahead};
    int first = 0;
    for (int y = 0; form.aim == GIVE_WEIGHTS && y < stencil->height; y++)
        give_weights(stencil, form, &line, y, ahead);
    for (; form.aim == GIVE_TARGET && first + SHORT_RUN < stencil->count; first += LONG_RUN) {
        if (form.sight == SEES_ITSELF)
            fetch_ahead(form, ahead, LONG_RUN);
        give_run(stencil, form, &line, first, LONG_RUN);
    }
    if (form.aim == GIVE_TARGET && first < stencil->count)
        give_run(stencil, form, &line, first, SHORT_RUN);
}

// Their sum grows in the spare line, since the target's pixels may lie far enough apart to crowd the cache.
INLINE void run_members(const Stencil *stencil, Form form, Line line, int channel) {
    Line own = line;
    if (form.aim == GIVE_TARGET) {
        own.target = stencil->spare, own.target_stride = LANES;
        zero_vectors(own.target, (int)round_up((size_t)stencil->count, SHORT_RUN) * LANES);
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

INLINE void run_channels(const Stencil *shared, Form form) {
    const Stencil own = *shared, *stencil = &own; // The compiler knows that no store can change a local copy.
    for (int channel = 0; channel < stencil->channels; channel += LANES) {
        size_t vector = (size_t)channel / LANES, done = (size_t)channel * stencil->count;
        Line line = {.source_offset = vector * stencil->source_line,
                     .weights = stencil->weights + channel,
                     .target = stencil->target.start + vector * stencil->target.vector_stride,
                     .target_stride = (ptrdiff_t)stencil->target.pixel_stride,
                     .channel = channel,
                     .channels = stencil->channels - channel,
                     .add = stencil->add};
        if (form.sight == SEES_ITSELF)
            run_line(stencil, form, line, stencil->ahead[0] + done * source_share(form), stencil->ahead[1] + done);
        else
            run_members(stencil, form, line, channel);
    }
}

// Only forward has a step.
INLINE void by_width(const Stencil *stencil, StencilAim aim, Sight sight) {
    bool strided = aim == GIVE_TARGET && stencil->step == 2;
    if (stencil->width == 3 && stencil->height == 3 && aim == GIVE_TARGET && sight == SEES_ITSELF) { // the most common
        strided ? run_channels(stencil, (Form){aim, sight, 3, 2, 3})
                : run_channels(stencil, (Form){aim, sight, 3, 1, 3});
        return;
    }
    if (stencil->width == 1)
        run_channels(stencil, (Form){aim, sight, 1, stencil->step, 0});
    UNROLLED_FOR (int width = 2; width <= STENCIL_WIDTH; width++)
        if (stencil->width == width)
            strided ? run_channels(stencil, (Form){aim, sight, width, 2, 0})
                    : run_channels(stencil, (Form){aim, sight, width, 1, 0});
}

INLINE void by_sight(const Stencil *stencil, StencilAim aim) {
    if (stencil->members == 1)
        by_width(stencil, aim, SEES_ITSELF);
    else if (stencil->members < LANES)
        by_width(stencil, aim, SEES_A_NEIGHBOUR);
    else
        by_width(stencil, aim, SEES_ONE_FOR_ALL);
}

void apply_stencil(const Stencil *stencil, StencilAim aim) {
    aim == GIVE_TARGET ? by_sight(stencil, GIVE_TARGET) : by_sight(stencil, GIVE_WEIGHTS);
}
