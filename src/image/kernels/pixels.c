// Plain loops over short arrays, which the compiler turns into vector code for each instruction set.
#include "image/pixels.h"

#include "backends/math/random.h"
#include "base/error.h"

#include <stdlib.h>
#include <string.h>

#define INLINE static inline __attribute__((always_inline))

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "a pixel is handled as the low bytes of a word");

enum { SPAN = 256, LANES = 16, MAX_BLENDED_BYTES = 4096, ROWS_AHEAD = 3, CACHE_LINE = 64 };

// A stretch of one row of the canvas, on its way through the stages.
typedef struct {
    int count, padded;                 // The stages run on whole vectors.
    _Alignas(64) int32_t offset[SPAN]; // in the source, of the upper left neighbour
    int32_t below[SPAN];               // from there to the lower left one
    float right_share[SPAN], lower_share[SPAN];
    int32_t inside[SPAN];
    uint32_t left[SPAN], right[SPAN]; // each a pixel, in the low bytes
    float colours[3][SPAN], lower_colours[3][SPAN];
} Span;

INLINE float clamp(float value, float low, float high) {
    value = value > low ? value : low;
    return value < high ? value : high;
}

INLINE void find_sources(Span *restrict span, const Image *source, const Projection *projection, int left, int y) {
    float start_x = projection->origin[0] + (float)y * projection->down[0], step_x = projection->across[0];
    float start_y = projection->origin[1] + (float)y * projection->down[1], step_y = projection->across[1];
    float last_x = (float)(source->width - 1), last_y = (float)(source->height - 1);
    int channels = source->channels, stride = source->width * channels, count = span->padded;
    for (int i = 0; i < count; i++) {
        float at_x = start_x + (float)(left + i) * step_x, at_y = start_y + (float)(left + i) * step_y;
        float near_x = clamp(at_x, 0, last_x), near_y = clamp(at_y, 0, last_y);
        int column = (int)near_x, row = (int)near_y;
        span->inside[i] = (fabsf(at_x - near_x) <= 0.5f) & (fabsf(at_y - near_y) <= 0.5f);
        span->right_share[i] = near_x - (float)column;
        span->lower_share[i] = near_y - (float)row;
        span->offset[i] = row * stride + column * channels;
        span->below[i] = near_y < last_y ? stride : 0;
    }
}

INLINE float byte_of(uint32_t word, int index) {
    return (float)(int32_t)(word >> 8 * index & 0xFF);
}

// Interpolates between the pixel at each offset and the next. After a row's last pixel that is whatever follows it in
// memory, with a share of 0.
INLINE void sample_across(Span *restrict span, const uint8_t *restrict pixels, int channels, bool lower,
                          const uint8_t *outside) {
    int count = span->padded;
    for (int first = 0; first < count; first += LANES) {
#pragma GCC unroll 16
        for (int i = first; i < first + LANES; i++) {
            const uint8_t *pixel = pixels + span->offset[i] + (lower ? span->below[i] : 0);
            memcpy(&span->left[i], pixel, 4);
            if (channels == 3) // One word holds both grey neighbours.
                memcpy(&span->right[i], pixel + 3, 4);
        }
    }
    float fill[3] = {outside[0], outside[1], outside[2]};
    for (int i = 0; i < count; i++) {
#pragma GCC unroll 3
        for (int channel = 0; channel < channels; channel++) {
            float left = byte_of(span->left[i], channel);
            float right = channels == 3 ? byte_of(span->right[i], channel) : byte_of(span->left[i], 1);
            float value = left + span->right_share[i] * (right - left);
            (lower ? span->lower_colours : span->colours)[channel][i] = span->inside[i] ? value : fill[channel];
        }
    }
}

// How far a channel lies below the brightest, as a share of the chroma, for a hue that is `sixths` of a turn from the
// channel's own. That may be up to 9 either way.
INLINE float dimming(float sixths) {
    float distance = fabsf(sixths), wrapped = fabsf(distance - 6);
    return clamp(MIN(distance, wrapped) - 1, 0, 1);
}

// To HSV and back, without branches.
INLINE void recolour(Span *restrict span, const Projection *projection) {
    int count = span->padded;
    float shift = 6 * (projection->hue - rintf(projection->hue)), exposure = projection->exposure,
          gain = projection->saturation * exposure;
    for (int i = 0; i < count; i++) {
        float red = span->colours[0][i], green = span->colours[1][i], blue = span->colours[2][i];
        float most = MAX(red, MAX(green, blue)), chroma = most - MIN(red, MIN(green, blue));
        float lean = most == red ? green - blue : most == green ? blue - red : red - green;
        float hue = (most == red ? 0.0f : most == green ? 2.0f : 4.0f) + lean / (chroma + 1e-6f) + shift;
        most *= exposure;
        chroma *= gain;
        span->colours[0][i] = most - chroma * dimming(hue);
        span->colours[1][i] = most - chroma * dimming(hue - 2);
        span->colours[2][i] = most - chroma * dimming(hue - 4);
    }
}

INLINE uint8_t to_byte(float value) {
    int32_t whole = (int32_t)(value + 0.5f);
    whole = MAX(whole, 0);
    return (uint8_t)MIN(whole, 255);
}

static bool keeps_colour(const Projection *projection) {
    return projection->hue == 0 && projection->saturation == 1 && projection->exposure == 1;
}

INLINE void finish_span(Span *restrict span, const Projection *projection, int channels, uint8_t *restrict row) {
    if (channels == 3 && !keeps_colour(projection))
        recolour(span, projection);
    uint8_t planes[3][SPAN], bytes[3 * SPAN];
    int count = span->padded;
    float exposure = channels == 1 ? projection->exposure : 1;
    for (int channel = 0; channel < channels; channel++)
        for (int i = 0; i < count; i++)
            planes[channel][i] = to_byte(span->colours[channel][i] * exposure);
    for (ptrdiff_t i = 0; channels == 3 && i < count; i++) {
        bytes[3 * i] = planes[0][i];
        bytes[3 * i + 1] = planes[1][i];
        bytes[3 * i + 2] = planes[2][i];
    }
    memcpy(row, channels == 3 ? bytes : planes[0], (size_t)span->count * (size_t)channels);
}

// Any projection: each pixel finds its own four neighbours.
INLINE void paint_turned(Span *restrict span, const Image *source, const Projection *projection, Area area,
                         const Image *canvas, int channels) {
    int count = span->padded;
    for (int y = area.top; y < area.bottom; y++) {
        find_sources(span, source, projection, area.left, y);
        sample_across(span, source->pixels, channels, false, projection->outside);
        sample_across(span, source->pixels, channels, true, projection->outside);
        for (int channel = 0; channel < channels; channel++)
            for (int i = 0; i < count; i++)
                span->colours[channel][i] +=
                    span->lower_share[i] * (span->lower_colours[channel][i] - span->colours[channel][i]);
        finish_span(span, projection, channels, pixel_at(canvas, area.left, y));
    }
}

INLINE void blend_rows(const uint8_t *restrict upper, const uint8_t *restrict lower, float share, int count,
                       uint8_t *restrict blended) {
    uint8_t second = (uint8_t)MIN(share * 256 + 0.5f, 255);
    uint16_t first = 256 - second;
    for (int i = 0; i < count; i++)
        blended[i] = (uint8_t)((uint16_t)(upper[i] * first + lower[i] * second + 128) >> 8);
}

// Without rotation all rows share their columns, and two source rows can be blended whole, which halves the work.
// False if the stretch of the source is too long for that.
INLINE bool paint_upright(Span *restrict span, const Image *source, const Projection *projection, Area area,
                          const Image *canvas, int channels) {
    find_sources(span, source,
                 &(Projection){.origin = {projection->origin[0], 0}, .across = {projection->across[0], 0}}, area.left,
                 0);
    int first = span->offset[0], last = span->offset[span->padded - 1];
    int start = MIN(first, last), length = abs(last - first) + IMAGE_SLACK;
    if (length > MAX_BLENDED_BYTES)
        return false;
    for (int i = 0; i < span->padded; i++)
        span->offset[i] -= start;
    uint8_t blended[MAX_BLENDED_BYTES];
    for (int y = area.top; y < area.bottom; y++) {
        float at = projection->origin[1] + (float)y * projection->down[1],
              near = clamp(at, 0, (float)(source->height - 1));
        int row = (int)near;
        // A cached image is cold, and the hardware does not foresee the jump from one row to the next.
        int coming = (int)clamp(at + ROWS_AHEAD * projection->down[1], 0, (float)(source->height - 1));
        for (int next = coming; next <= MIN(coming + 1, source->height - 1); next++)
            for (int i = 0; i < length; i += CACHE_LINE)
                __builtin_prefetch(pixel_at(source, 0, next) + start + i);
        if (fabsf(at - near) <= 0.5f) {
            blend_rows(pixel_at(source, 0, row) + start, pixel_at(source, 0, MIN(row + 1, source->height - 1)) + start,
                       near - (float)row, length, blended);
            sample_across(span, blended, channels, false, projection->outside);
        } else {
            for (int channel = 0; channel < channels; channel++)
                for (int i = 0; i < SPAN; i++)
                    span->colours[channel][i] = projection->outside[channel];
        }
        finish_span(span, projection, channels, pixel_at(canvas, area.left, y));
    }
    return true;
}

INLINE void resample(const Image *source, const Projection *projection, Area area, const Image *canvas, int channels) {
    bool upright = projection->across[1] == 0 && projection->down[0] == 0;
    Span span = {0};
    for (; area.left < area.right; area.left += SPAN) {
        span.count = MIN(SPAN, area.right - area.left);
        span.padded = (span.count + LANES - 1) & -LANES;
        if (!upright || !paint_upright(&span, source, projection, area, canvas, channels))
            paint_turned(&span, source, projection, area, canvas, channels);
    }
}

// Whether the area shows whole pixels of the source as they are, perhaps mirrored.
static bool is_copy(const Image *source, const Projection *projection, Area area) {
    float x = projection->origin[0], y = projection->origin[1], step = projection->across[0];
    float first = x + step * (float)area.left, last = x + step * (float)(area.right - 1);
    return fabsf(step) == 1 && projection->across[1] == 0 && projection->down[0] == 0 && projection->down[1] == 1 &&
           x == rintf(x) && y == rintf(y) && keeps_colour(projection) && MIN(first, last) >= 0 &&
           MAX(first, last) < (float)source->width && y + (float)area.top >= 0 &&
           y + (float)area.bottom <= (float)source->height;
}

static void copy(const Image *source, const Projection *projection, Area area, const Image *canvas) {
    int step = (int)projection->across[0];
    ptrdiff_t count = area.right - area.left;
    for (int y = area.top; y < area.bottom; y++) {
        const uint8_t *restrict from =
            pixel_at(source, (int)projection->origin[0] + step * area.left, (int)projection->origin[1] + y);
        uint8_t *restrict to = pixel_at(canvas, area.left, y);
        if (step == 1)
            memcpy(to, from, (size_t)(count * canvas->channels));
        else if (canvas->channels == 1)
            for (ptrdiff_t i = 0; i < count; i++)
                to[i] = from[-i];
        else
            for (ptrdiff_t i = 0; i < count; i++)
                memcpy(to + 3 * i, from - 3 * i, 3);
    }
}

static void paint(const Image *source, const Projection *projection, Area area, const Image *canvas) {
    if (area.left >= area.right)
        return;
    if (is_copy(source, projection, area))
        copy(source, projection, area, canvas);
    else if (canvas->channels == 1)
        resample(source, projection, area, canvas, 1);
    else
        resample(source, projection, area, canvas, 3);
}

static void average(uint8_t *restrict pixels, const uint8_t *restrict other, size_t count) {
    for (size_t i = 0; i < count; i++)
        pixels[i] = (uint8_t)((pixels[i] + other[i] + 1) >> 1);
}

// With the deviation that OpenCV, and so darknet, derives from the width.
static void gaussian_weights(int radius, float *weights) {
    float deviation = 0.3f * (float)(radius - 1) + 0.8f, sum = 0;
    for (int i = -radius; i <= radius; i++)
        sum += weights[radius + i] = expf((float)(-i * i) / (2 * deviation * deviation));
    for (int i = 0; i <= 2 * radius; i++)
        weights[i] /= sum;
}

static void blur(const Image *source, int radius, float *rows, const Image *result) {
    float weights[2 * MAX_BLUR_RADIUS + 1] = {0};
    gaussian_weights(radius, weights);
    ptrdiff_t channels = source->channels, length = source->width * channels, margin = radius * channels;
    float *restrict column_sums = rows + margin, *restrict sums = rows + length + 2 * margin;
    for (int y = 0; y < source->height; y++) {
        memset(rows, 0, (size_t)(2 * (length + margin)) * sizeof *rows);
        for (int tap = -radius; tap <= radius; tap++) {
            const uint8_t *restrict from = pixel_at(source, 0, MIN(MAX(y + tap, 0), source->height - 1));
            for (ptrdiff_t i = 0; i < length; i++)
                column_sums[i] += weights[radius + tap] * (float)from[i];
        }
        for (ptrdiff_t i = 0; i < margin; i++) { // The edge pixels repeat.
            column_sums[-1 - i] = column_sums[channels - 1 - i];
            column_sums[length + i] = column_sums[length + i - channels];
        }
        for (int tap = -radius; tap <= radius; tap++)
            for (ptrdiff_t i = 0; i < length; i++)
                sums[i] += weights[radius + tap] * column_sums[i + tap * channels];
        uint8_t *restrict to = pixel_at(result, 0, y);
        for (ptrdiff_t i = 0; i < length; i++)
            to[i] = to_byte(sums[i]);
    }
}

// The sum of four uniform numbers is near enough to normal. With 16 bits each, its deviation is 65536 / sqrt(3).
static void add_noise(uint8_t *pixels, size_t count, float deviation, uint64_t key) {
    float scale = deviation * sqrtf(3) / 65536;
    for (size_t i = 0; i < count; i++) {
        uint64_t bits = random_at(key, i);
        int32_t sum = (int32_t)((bits & 0xFFFF) + (bits >> 16 & 0xFFFF) + (bits >> 32 & 0xFFFF) + (bits >> 48));
        pixels[i] = to_byte((float)pixels[i] + scale * (float)(sum - 2 * 0xFFFF));
    }
}

static void sum_rows(const Image *source, Area area, const float *weights, float *restrict sums) {
    ptrdiff_t length = (ptrdiff_t)(area.right - area.left) * source->channels;
    memset(sums, 0, (size_t)length * sizeof *sums);
    for (int y = area.top; y < area.bottom; y++) {
        const uint8_t *restrict from = pixel_at(source, area.left, y);
        float weight = weights[y - area.top];
        for (ptrdiff_t i = 0; i < length; i++)
            sums[i] += weight * (float)from[i];
    }
}

const PixelKernels ISA_NAME(pixel_kernels) = {paint, average, blur, add_noise, sum_rows};
