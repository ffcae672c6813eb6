#include "data/filter.h"

#include "base/error.h"
#include "data/pixels.h"

#include <math.h>
#include <string.h>

typedef struct {
    int first, count; // of the source's pixels
} Taps;

static int most_taps(int source, int64_t resized) {
    return (int)fmin(2 * ceil(fmax((double)source / (double)resized, 1)) + 1, source);
}

// The weights add up to 1, also at an edge, where a part of the triangle lies outside the image.
static Taps find_taps(int source, int64_t resized, int64_t index, float *weights) {
    double scale = (double)source / (double)resized, reach = fmax(scale, 1), centre = ((double)index + 0.5) * scale;
    int first = MAX((int)floor(centre - reach + 0.5), 0), end = MIN((int)floor(centre + reach + 0.5), source);
    float sum = 0;
    for (int i = first; i < end; i++)
        sum += weights[i - first] = (float)fmax(1 - fabs(i + 0.5 - centre) / reach, 0);
    for (int i = first; i < end; i++)
        weights[i - first] /= sum;
    return (Taps){first, end - first};
}

static inline void sum_columns(const float *sums, Taps taps, const float *weights, int channels, float *pixel) {
    float total[3] = {0};
    for (int i = 0; i < taps.count; i++)
        for (int channel = 0; channel < channels; channel++)
            total[channel] += weights[i] * sums[(taps.first + i) * channels + channel];
    memcpy(pixel, total, (size_t)channels * sizeof *total);
}

// Rows are summed first, since that runs on vectors and leaves one row for the slower sums across.
bool filter_image(Decoder *decoder, const Image *image, Resizing resizing, RowHandler *handle, void *context) {
    size_t columns = (size_t)resizing.columns, channels = (size_t)image->channels;
    size_t across = (size_t)most_taps(image->width, resizing.width);
    size_t down = (size_t)most_taps(image->height, resizing.height), source_row = (size_t)image->width * channels;
    size_t floats = columns * (across + channels) + down + source_row;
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
            if (channels == 3)
                sum_columns(sums, column_taps[x], column_weights + x * across, 3, row + 3 * x);
            else
                sum_columns(sums, column_taps[x], column_weights + x * across, 1, row + x);
        handle(context, y, row, columns * channels);
    }
    return true;
}
