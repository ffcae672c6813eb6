#include "data/fit.h"

#include "base/error.h"
#include "data/decode.h"
#include "data/filter.h"

// The image's size once it is resized; a cover of a very thin image can pass 32 bits.
typedef struct {
    int64_t width, height;
} Resized;

static Resized resized_size(const InputShape *input, ImageSize size) {
    int64_t width = input->width, height = input->height;
    if (input->fit == FIT_STRETCH)
        return (Resized){width, height};
    bool wider = size.width * height > size.height * width;
    if (wider == (input->fit == FIT_LETTERBOX))
        return (Resized){width, MAX(1, size.height * width / size.width)};
    return (Resized){MAX(1, size.width * height / size.height), height};
}

// Two neighbours in the source, and the share of the second.
typedef struct {
    int first, second;
    float share;
} Tap;

// Bilinear with aligned corners, in single precision as darknet has it.
typedef struct {
    int64_t resized, offset;
    int source;
    float scale;
} Axis;

static Axis axis_of(int source, int64_t resized, int side) {
    return (Axis){resized, (resized - side) / 2, source, resized > 1 ? (float)(source - 1) / (float)(resized - 1) : 0};
}

// False on a letterbox's bars.
static inline bool find_tap(const Axis *axis, int index, Tap *tap) {
    int64_t at = index + axis->offset;
    if (at < 0 || at >= axis->resized)
        return false;
    int last = axis->source - 1;
    float position = at == axis->resized - 1 ? (float)last : (float)at * axis->scale;
    int first = MIN((int)position, last);
    *tap = (Tap){first, MIN(first + 1, last), position - (float)first};
    return true;
}

static inline float blend(float first, float second, float share) {
    return (1 - share) * first + share * second;
}

static void fit_as_darknet(const Image *image, const InputShape *input, Resized resized, float *pixels) {
    Axis across = axis_of(image->width, resized.width, input->width);
    Axis down = axis_of(image->height, resized.height, input->height);
    int channels = image->channels;
    for (int y = 0; y < input->height; y++) {
        Tap row = {0}, column = {0};
        bool row_inside = find_tap(&down, y, &row);
        const uint8_t *upper = pixel_at(image, 0, row.first), *lower = pixel_at(image, 0, row.second);
        for (int x = 0; x < input->width; x++) {
            bool inside = row_inside && find_tap(&across, x, &column);
            for (int channel = 0; channel < channels; channel++) {
                int left = column.first * channels + channel, right = column.second * channels + channel;
                float value = blend(blend(upper[left], upper[right], column.share),
                                    blend(lower[left], lower[right], column.share), row.share);
                *pixels++ = inside ? value / 255 : LETTERBOX_GREY;
            }
        }
    }
}

typedef struct {
    float *first;
    size_t stride;
} FloatRows;

static void store_floats(void *context, int row, const float *values, size_t count) {
    const FloatRows *rows = context;
    float *to = rows->first + (size_t)row * rows->stride;
#pragma omp simd
    for (size_t i = 0; i < count; i++)
        to[i] = values[i] / 255;
}

static bool fit_with_filter(Decoder *decoder, const Image *image, const InputShape *input, Resized resized,
                            float *pixels) {
    int64_t left = (resized.width - input->width) / 2, top = (resized.height - input->height) / 2;
    Resizing resizing = {resized.width,
                         resized.height,
                         MAX(left, 0),
                         MAX(top, 0),
                         (int)MIN(resized.width, input->width),
                         (int)MIN(resized.height, input->height)};
    size_t stride = (size_t)input->width * (size_t)input->channels;
    for (size_t i = 0; input->fit == FIT_LETTERBOX && i < stride * (size_t)input->height; i++)
        pixels[i] = LETTERBOX_GREY;
    FloatRows rows = {pixels + MAX(-top, 0) * stride + MAX(-left, 0) * input->channels, stride};
    return filter_image(decoder, image, resizing, store_floats, &rows);
}

bool fit_image(Decoder *decoder, const Image *image, const InputShape *input, float *pixels) {
    if (image->width == input->width && image->height == input->height) {
        size_t count = image_bytes(image);
#pragma omp simd
        for (size_t i = 0; i < count; i++)
            pixels[i] = (float)image->pixels[i] / 255;
        return true;
    }
    Resized resized = resized_size(input, (ImageSize){image->width, image->height});
    if (input->antialias)
        return fit_with_filter(decoder, image, input, resized, pixels);
    fit_as_darknet(image, input, resized, pixels);
    return true;
}

static void store_bytes(void *image, int row, const float *values, size_t count) {
    uint8_t *to = pixel_at(image, 0, row);
#pragma omp simd
    for (size_t i = 0; i < count; i++)
        to[i] = (uint8_t)(int)(values[i] + 0.5f);
}

bool shrink_to_target(Decoder *decoder, const DecodeTarget *target, Image *image) {
    InputShape least = {target->least_width, target->least_height, .fit = target->fit};
    Resized resized = resized_size(&least, (ImageSize){image->width, image->height});
    Image small = {(int)MIN(resized.width, image->width), (int)MIN(resized.height, image->height), image->channels,
                   NULL};
    if (small.width == image->width && small.height == image->height)
        return true;
    Resizing whole = {small.width, small.height, 0, 0, small.width, small.height};
    if (!decoder_start_copy(decoder, &small) || !filter_image(decoder, image, whole, store_bytes, &small))
        return false;
    *image = small;
    return true;
}

bool load_input(const char *path, const InputShape *input, float *pixels, ImageSize *size) {
    Decoder decoder = {0};
    Image image = {0};
    DecodeTarget target = inference_target(input);
    bool ok = decoder_read(&decoder, path) &&
              decode_image(&decoder, decoder.file.bytes, decoder.file_size, &target, &image) &&
              fit_image(&decoder, &image, input, pixels);
    *size = (ImageSize){image.width, image.height};
    warn_if_flattened(&decoder, path);
    decoder_free(&decoder);
    return ok || fail("%s: %s", path, error_message());
}

Box box_on_image(Box box, const InputShape *input, ImageSize size) {
    if (input->fit != FIT_LETTERBOX || size.width == 0)
        return box;
    Resized resized = resized_size(input, size);
    float across = (float)input->width / (float)resized.width, down = (float)input->height / (float)resized.height;
    return (Box){(box.x - 0.5f) * across + 0.5f, (box.y - 0.5f) * down + 0.5f, box.w * across, box.h * down};
}
