#include "image/filter.h"

#include "base/error.h"
#include "image/pixels.h"

#include <math.h>

typedef struct {
    int first, count; // of the source's pixels
} Taps;

static int most_taps(int source, int64_t resized, bool as_darknet) {
    return as_darknet ? 2 : (int)fmin(2 * ceil(fmax((double)source / (double)resized, 1)) + 1, source);
}

// In single precision, as darknet has it.
static Taps darknet_taps(int source, int64_t resized, int64_t index, float *weights) {
    int last = source - 1;
    float position = index == resized - 1 ? (float)last : (float)index * ((float)last / (float)(resized - 1));
    int first = MIN((int)position, last);
    weights[1] = first < last ? position - (float)first : 0;
    weights[0] = 1 - weights[1];
    return (Taps){first, first < last ? 2 : 1};
}

// The weights add up to 1, also at an edge, where a part of the triangle lies outside the image.
static Taps triangle_taps(int source, int64_t resized, int64_t index, float *weights) {
    double scale = (double)source / (double)resized, reach = fmax(scale, 1), centre = ((double)index + 0.5) * scale;
    int first = MAX((int)floor(centre - reach + 0.5), 0), end = MIN((int)floor(centre + reach + 0.5), source);
    float sum = 0;
    for (int i = first; i < end; i++)
        sum += weights[i - first] = (float)fmax(1 - fabs(i + 0.5 - centre) / reach, 0);
    for (int i = first; i < end; i++)
        weights[i - first] /= sum;
    return (Taps){first, end - first};
}

// A pixel's channels, and what follows them in memory. Later pixels write over that.
typedef float Pixel __attribute__((vector_size(16), aligned(4)));

static inline void sum_columns(const float *sums, int count, const float *weights, size_t channels, float *pixel) {
    Pixel total = {0};
    for (int i = 0; i < count; i++)
        total += weights[i] * *(const Pixel *)(sums + i * channels);
    *(Pixel *)pixel = total;
}

// Rows are summed first, since that runs on vectors and leaves one row for the slower sums across.
bool filter_image(Decoder *decoder, const Image *image, Resizing resizing, RowHandler *handle, void *context) {
    size_t columns = (size_t)resizing.columns, channels = (size_t)image->channels;
    size_t across = (size_t)most_taps(image->width, resizing.width, resizing.as_darknet);
    size_t down = (size_t)most_taps(image->height, resizing.height, resizing.as_darknet),
           source_row = (size_t)image->width * channels;
    size_t floats = columns * (across + channels) + down + source_row + 4;
    Taps (*find_taps)(int, int64_t, int64_t, float *) = resizing.as_darknet ? darknet_taps : triangle_taps;
    if (!decoder_reserve(decoder, &decoder->filter, columns * sizeof(Taps) + floats * sizeof(float)))
        return false;
    Taps *column_taps = (Taps *)decoder->filter.bytes;
    float *column_weights = (float *)(column_taps + columns), *row_weights = column_weights + columns * across;
    float *sums = row_weights + down, *row = sums + source_row;
    for (size_t x = 0; x < columns; x++)
        column_taps[x] =
            find_taps(image->width, resizing.width, resizing.left + (int64_t)x, column_weights + x * across);
    int left = column_taps[0].first, right = column_taps[columns - 1].first + column_taps[columns - 1].count;
    const PixelKernels *kernels = ISA_CHOOSE(pixel_kernels);
    for (int y = 0; y < resizing.rows; y++) {
        Taps taps = find_taps(image->height, resizing.height, resizing.top + y, row_weights);
        kernels->sum_rows(image, (Area){left, taps.first, right, taps.first + taps.count}, row_weights,
                          sums + (size_t)left * channels);
        for (size_t x = 0; x < columns; x++)
            sum_columns(sums + column_taps[x].first * channels, column_taps[x].count, column_weights + x * across,
                        channels, row + x * channels);
        handle(context, y, row, columns * channels);
    }
    return true;
}
