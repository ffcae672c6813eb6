// Plain loops over short arrays, which the compiler turns into vector code for each instruction set.
#include "data/pixels.h"

#include "base/error.h"
#include "math/random.h"

#include <string.h>

#define INLINE static inline __attribute__((always_inline))

enum { SPAN = 128, LANES = 16 };

// A stretch of one row of the canvas, on its way through the stages.
typedef struct {
    _Alignas(64) int32_t upper[SPAN], lower[SPAN]; // offsets in the source of the two pixels on the left
    float right_share[SPAN], lower_share[SPAN];
    int32_t inside[SPAN];
    uint32_t corners[4][SPAN]; // each a pixel, in the low bytes
    float colours[3][SPAN];
    uint32_t packed[SPAN];
} Span;

INLINE float clamp(float value, float low, float high) {
    value = value > low ? value : low;
    return value < high ? value : high;
}

INLINE void find_sources(Span *restrict span, int count, const Image *source, const View *view, int left, int y) {
    float start_x = view->origin[0] + (float)y * view->down[0], step_x = view->across[0];
    float start_y = view->origin[1] + (float)y * view->down[1], step_y = view->across[1];
    float last_x = (float)(source->width - 1), last_y = (float)(source->height - 1);
    int channels = source->channels, stride = source->width * channels;
    for (int i = 0; i < count; i++) {
        float at_x = start_x + (float)(left + i) * step_x, at_y = start_y + (float)(left + i) * step_y;
        float near_x = clamp(at_x, 0, last_x), near_y = clamp(at_y, 0, last_y);
        int column = (int)near_x, row = (int)near_y;
        span->inside[i] = (fabsf(at_x - near_x) <= 0.5f) & (fabsf(at_y - near_y) <= 0.5f);
        span->right_share[i] = near_x - (float)column;
        span->lower_share[i] = near_y - (float)row;
        span->upper[i] = row * stride + column * channels;
        span->lower[i] = span->upper[i] + (near_y < last_y ? stride : 0);
    }
}

INLINE uint32_t load_word(const uint8_t *bytes) {
    return bytes[0] | (uint32_t)bytes[1] << 8 | (uint32_t)bytes[2] << 16 | (uint32_t)bytes[3] << 24;
}

// The last column's neighbour is whatever follows it in memory, with a share of 0.
INLINE void gather(Span *restrict span, int count, const uint8_t *restrict pixels, int channels) {
    for (int i = 0; i < count; i++) {
        const uint8_t *upper = pixels + span->upper[i], *lower = pixels + span->lower[i];
        span->corners[0][i] = load_word(upper);
        span->corners[2][i] = load_word(lower);
        if (channels == 3) {
            span->corners[1][i] = load_word(upper + 3);
            span->corners[3][i] = load_word(lower + 3);
        }
    }
}

INLINE float byte_of(uint32_t word, int index) {
    return (float)(int32_t)(word >> 8 * index & 0xFF);
}

INLINE void interpolate(Span *restrict span, int count, int channel, int channels, float outside) {
    int right = channels == 3, right_byte = channels == 3 ? channel : 1; // One word holds both grey neighbours.
    for (int i = 0; i < count; i++) {
        float upper = byte_of(span->corners[0][i], channel), lower = byte_of(span->corners[2][i], channel);
        upper += span->right_share[i] * (byte_of(span->corners[right][i], right_byte) - upper);
        lower += span->right_share[i] * (byte_of(span->corners[2 + right][i], right_byte) - lower);
        float value = upper + span->lower_share[i] * (lower - upper);
        span->colours[channel][i] = span->inside[i] ? value : outside;
    }
}

// How far a channel lies below the brightest, as a share of the chroma, for a hue that is `sixths` of a turn from the
// channel's own. That may be up to 9 either way.
INLINE float dimming(float sixths) {
    float distance = fabsf(sixths), wrapped = fabsf(distance - 6);
    return clamp(MIN(distance, wrapped) - 1, 0, 1);
}

// To HSV and back, without branches.
INLINE void recolour(Span *restrict span, int count, const View *view) {
    float shift = 6 * (view->hue - rintf(view->hue)), exposure = view->exposure, gain = view->saturation * exposure;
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

INLINE uint32_t to_byte(float value) {
    int32_t whole = (int32_t)(value + 0.5f);
    whole = MAX(whole, 0);
    return (uint32_t)MIN(whole, 255);
}

INLINE void store_colour(Span *restrict span, int padded, int count, uint8_t *restrict row) {
    for (int i = 0; i < padded; i++)
        span->packed[i] =
            to_byte(span->colours[0][i]) | to_byte(span->colours[1][i]) << 8 | to_byte(span->colours[2][i]) << 16;
    // Each word's fourth byte is overwritten by the next pixel.
    for (int i = 0; i < count - 1; i++, row += 3)
        memcpy(row, &span->packed[i], 4);
    memcpy(row, &span->packed[count - 1], 3);
}

INLINE void store_grey(const Span *restrict span, int padded, int count, float exposure, uint8_t *restrict row) {
    uint8_t bytes[SPAN];
    for (int i = 0; i < padded; i++)
        bytes[i] = (uint8_t)to_byte(span->colours[0][i] * exposure);
    memcpy(row, bytes, (size_t)count);
}

static bool keeps_colour(const View *view) {
    return view->hue == 0 && view->saturation == 1 && view->exposure == 1;
}

INLINE void resample(const Image *source, const View *view, Area area, const Image *canvas, int channels) {
    Span span;
    for (int y = area.top; y < area.bottom; y++) {
        for (int x = area.left; x < area.right; x += SPAN) {
            int count = MIN(SPAN, area.right - x), padded = (count + LANES - 1) & -LANES;
            find_sources(&span, padded, source, view, x, y);
            gather(&span, padded, source->pixels, channels);
            interpolate(&span, padded, 0, channels, view->outside[0]);
            if (channels == 1) {
                store_grey(&span, padded, count, view->exposure, pixel_at(canvas, x, y));
                continue;
            }
            interpolate(&span, padded, 1, channels, view->outside[1]);
            interpolate(&span, padded, 2, channels, view->outside[2]);
            if (!keeps_colour(view))
                recolour(&span, padded, view);
            store_colour(&span, padded, count, pixel_at(canvas, x, y));
        }
    }
}

// Whether the area shows whole pixels of the source as they are, perhaps mirrored.
static bool is_copy(const Image *source, const View *view, Area area) {
    float x = view->origin[0], y = view->origin[1], step = view->across[0];
    float first = x + step * (float)area.left, last = x + step * (float)(area.right - 1);
    return fabsf(step) == 1 && view->across[1] == 0 && view->down[0] == 0 && view->down[1] == 1 && x == rintf(x) &&
           y == rintf(y) && keeps_colour(view) && MIN(first, last) >= 0 && MAX(first, last) < (float)source->width &&
           y + (float)area.top >= 0 && y + (float)area.bottom <= (float)source->height;
}

static void copy(const Image *source, const View *view, Area area, const Image *canvas) {
    int step = (int)view->across[0];
    ptrdiff_t count = area.right - area.left;
    for (int y = area.top; y < area.bottom; y++) {
        const uint8_t *restrict from =
            pixel_at(source, (int)view->origin[0] + step * area.left, (int)view->origin[1] + y);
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

static void paint(const Image *source, const View *view, Area area, const Image *canvas) {
    if (area.left >= area.right)
        return;
    if (is_copy(source, view, area))
        copy(source, view, area, canvas);
    else if (canvas->channels == 1)
        resample(source, view, area, canvas, 1);
    else
        resample(source, view, area, canvas, 3);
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
    float weights[2 * MAX_BLUR_RADIUS + 1];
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
            to[i] = (uint8_t)to_byte(sums[i]);
    }
}

// The sum of four uniform numbers is near enough to normal. With 16 bits each, its deviation is 65536 / sqrt(3).
static void add_noise(uint8_t *pixels, size_t count, float deviation, uint64_t key) {
    float scale = deviation * sqrtf(3) / 65536;
    for (size_t i = 0; i < count; i++) {
        uint64_t bits = random_at(key, i);
        int32_t sum = (int32_t)((bits & 0xFFFF) + (bits >> 16 & 0xFFFF) + (bits >> 32 & 0xFFFF) + (bits >> 48));
        pixels[i] = (uint8_t)to_byte((float)pixels[i] + scale * (float)(sum - 2 * 0xFFFF));
    }
}

const PixelKernels ISA_NAME(pixel_kernels) = {paint, average, blur, add_noise};
