#include "cpu/kernels/stencil.h"

#include "cpu/kernels/lookahead.h"

enum { RUN = STENCIL_RUN, SIDE = STENCIL_SIDE };

// All constants in each copy of the loops, but for the step of a stencil whose width is 1.
typedef struct {
    StencilAim aim;
    bool grouped;
    int height, width, step;
} Form;

// Neighbouring pixels share their loads. Returns the source for the next run.
INLINE const float *meet_row(Form form, const float *source, ptrdiff_t stride, Mask lanes, Vector window[SIDE],
                             Vector run[RUN]) {
    int step = form.width == 1 ? 1 : form.step, loads = (RUN - 1) * step + form.width;
    UNROLLED_FOR (int at = 0; at < loads; at++) {
        Vector value = form.grouped ? permute(load(source + at * stride), lanes) : load(source + at * stride);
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

INLINE void fetch_ahead(Form form, const float *ahead[2]) {
    int of_source = form.width > 1 ? form.step * form.step : 1;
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

INLINE void run_row(const Stencil *stencil, Form form, int channel, Mask lanes, const float *ahead[2]) {
    Vector window[SIDE][SIDE];
    const float *sources[SIDE];
    float *weights = stencil->weights + channel,
          *target = stencil->target.start + channel / LANES * stencil->target.vector_stride;
    ptrdiff_t across = stencil->weights_across, down = stencil->weights_down,
              target_stride = (ptrdiff_t)stencil->target.pixel_stride;
    ptrdiff_t source_stride = LANES * (form.width == 1 ? form.step : 1);
    UNROLLED_FOR (int y = 0; y < form.height; y++) {
        sources[y] = stencil->sources[y] + channel / LANES * stencil->source_line;
        UNROLLED_FOR (int x = 0; x < form.width; x++)
            window[y][x] = load(weights + y * down + x * across);
    }
    int channels = stencil->channels - channel;
    bool add = stencil->add;
    for (int left = stencil->count; left > 0; left -= RUN) {
        fetch_ahead(form, ahead);
        Vector run[RUN];
        UNROLLED_FOR (int i = 0; i < RUN; i++)
            run[i] = form.aim == GIVE_WEIGHTS ? load(target + i * target_stride) : splat(0);
        UNROLLED_FOR (int y = 0; y < form.height; y++)
            sources[y] = meet_row(form, sources[y], source_stride, lanes, window[y], run);
        if (form.aim == GIVE_TARGET)
            store_run(target, target_stride, run, left, channels, add);
        ADVANCE(target, RUN * target_stride);
    }
    UNROLLED_FOR (int y = 0; y < form.height; y++)
        UNROLLED_FOR (int x = 0; x < form.width; x++)
            if (form.aim == GIVE_WEIGHTS)
                store(weights + y * down + x * across, window[y][x]);
}

INLINE void run_channels(const Stencil *stencil, Form form) {
    const float *ahead[2] = {stencil->ahead[0], stencil->ahead[1]};
    Mask lanes = {0};
    for (int lane = 0; form.grouped && lane < LANES; lane++)
        lanes[lane] = (lane & -stencil->members) + stencil->member;
    for (int channel = 0; channel < stencil->channels; channel += LANES)
        run_row(stencil, form, channel, lanes, ahead);
}

// Only forward has a step.
INLINE void by_width(const Stencil *stencil, StencilAim aim, bool grouped, int height) {
    bool strided = aim == GIVE_TARGET && stencil->step == 2;
    if (stencil->width == 1)
        run_channels(stencil, (Form){aim, grouped, height, 1, stencil->step});
    else if (stencil->width == 2 && strided)
        run_channels(stencil, (Form){aim, grouped, height, 2, 2});
    else if (stencil->width == 2)
        run_channels(stencil, (Form){aim, grouped, height, 2, 1});
    else if (strided)
        run_channels(stencil, (Form){aim, grouped, height, 3, 2});
    else
        run_channels(stencil, (Form){aim, grouped, height, 3, 1});
}

INLINE void by_height(const Stencil *stencil, StencilAim aim, bool grouped) {
    switch (stencil->height) {
    case 1: by_width(stencil, aim, grouped, 1); break;
    case 2: by_width(stencil, aim, grouped, 2); break;
    default: by_width(stencil, aim, grouped, 3); break;
    }
}

void apply_stencil(const Stencil *stencil, StencilAim aim) {
    if (stencil->members > 1)
        aim == GIVE_TARGET ? by_height(stencil, GIVE_TARGET, true) : by_height(stencil, GIVE_WEIGHTS, true);
    else
        aim == GIVE_TARGET ? by_height(stencil, GIVE_TARGET, false) : by_height(stencil, GIVE_WEIGHTS, false);
}
