#include "image/fit.h"

#include "base/error.h"
#include "image/filter.h"
#include "image/read.h"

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
                         (int)MIN(resized.height, input->height),
                         !input->antialias};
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
    return fit_with_filter(decoder, image, input, resized_size(input, (ImageSize){image->width, image->height}),
                           pixels);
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
    Resizing whole = {small.width, small.height, 0, 0, small.width, small.height, false};
    if (!decoder_start_copy(decoder, &small) || !filter_image(decoder, image, whole, store_bytes, &small))
        return false;
    *image = small;
    return true;
}

bool load_input(Decoder *decoder, const TrainerInput *source, const InputShape *input, float *pixels, ImageSize *size) {
    Image image = {0};
    DecodeTarget target = inference_target(input);
    bool ok = read_input(decoder, source, &target, &image) && fit_image(decoder, &image, input, pixels);
    *size = (ImageSize){image.width, image.height};
    decoder_release(decoder);
    return ok;
}

Box box_on_image(Box box, const InputShape *input, ImageSize size) {
    if (input->fit == FIT_STRETCH || size.width == 0)
        return box;
    Resized resized = resized_size(input, size);
    float across = (float)input->width / (float)resized.width, down = (float)input->height / (float)resized.height;
    return (Box){(box.x - 0.5f) * across + 0.5f, (box.y - 0.5f) * down + 0.5f, box.w * across, box.h * down};
}
