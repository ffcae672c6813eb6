#include "data/decode.h"

#include "base/error.h"
#include "base/memory.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

bool decoder_start_copy(Decoder *decoder, Image *result) {
    if (!decoder_reserve(decoder, &decoder->spare, image_bytes(result)))
        return false;
    Buffer fresh = decoder->spare;
    decoder->spare = decoder->pixels;
    decoder->pixels = fresh;
    result->pixels = fresh.bytes;
    return true;
}

// Each new pixel is the mean of a block. Blocks differ in size by a pixel, so that together they span the image.
static bool shrink(Decoder *decoder, Image *image, int reduction) {
    Image small = {divide_up(image->width, reduction), divide_up(image->height, reduction), image->channels, NULL};
    if (!decoder_start_copy(decoder, &small))
        return false;
    for (int y = 0; y < small.height; y++) {
        int top = y * image->height / small.height, bottom = (y + 1) * image->height / small.height;
        for (int x = 0; x < small.width; x++) {
            int left = x * image->width / small.width, right = (x + 1) * image->width / small.width;
            int area = MAX((bottom - top) * (right - left), 1);
            for (int channel = 0; channel < small.channels; channel++) {
                int sum = area / 2;
                for (int row = top; row < bottom; row++)
                    for (int column = left; column < right; column++)
                        sum += pixel_at(image, column, row)[channel];
                pixel_at(&small, x, y)[channel] = (uint8_t)(sum / area);
            }
        }
    }
    *image = small;
    return true;
}

static bool turn_upright(Decoder *decoder, Image *image, int orientation) {
    bool sideways = is_sideways(orientation);
    bool from_right = orientation == 2 || orientation == 3 || orientation == 7 || orientation == 8;
    bool from_bottom = orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
    Image upright = {sideways ? image->height : image->width, sideways ? image->width : image->height, image->channels,
                     NULL};
    if (!decoder_start_copy(decoder, &upright))
        return false;
    for (int y = 0; y < upright.height; y++) {
        for (int x = 0; x < upright.width; x++) {
            int column = sideways ? y : x, row = sideways ? x : y;
            const uint8_t *from = pixel_at(image, from_right ? image->width - 1 - column : column,
                                           from_bottom ? image->height - 1 - row : row);
            if (upright.channels == 3)
                memcpy(pixel_at(&upright, x, y), from, 3);
            else
                *pixel_at(&upright, x, y) = *from;
        }
    }
    *image = upright;
    return true;
}

bool decoder_convert(Decoder *decoder, Image *image, int channels) {
    Image converted = {image->width, image->height, channels, NULL};
    if (!decoder_start_copy(decoder, &converted))
        return false;
    for (size_t i = 0; i < (size_t)image->width * (size_t)image->height; i++) {
        if (channels == 1)
            converted.pixels[i] = grey_of(image->pixels + 3 * i);
        else
            memset(converted.pixels + 3 * i, image->pixels[i], 3);
    }
    *image = converted;
    return true;
}

static bool has_mark(const uint8_t *bytes, size_t size, size_t offset, const char *mark) {
    return bytes && size >= offset + strlen(mark) && memcmp(bytes + offset, mark, strlen(mark)) == 0;
}

static const struct {
    const char *name, *mark;
    size_t offset;
    ImageReader *read;
    bool in_release; // Release 0.1.0 read it.
} FORMATS[] = {{"JPEG", "\xFF\xD8", 0, decode_jpeg, true}, {"PNG", "\x89PNG", 0, decode_with_stb, true},
               {"BMP", "BM", 0, decode_with_stb, true},    {"GIF", "GIF8", 0, decode_with_stb, false},
               {"WebP", "WEBP", 8, decode_webp, false},    {"TIFF", "II", 0, decode_tiff, false},
               {"TIFF", "MM", 0, decode_tiff, false},      {"HEIC or AVIF", "ftyp", 4, NULL, false}};

static bool read_stored(Decoder *decoder, const uint8_t *bytes, size_t size, const DecodeTarget *target,
                        StoredImage *stored) {
    if (size == 0)
        return fail("the file is empty; copy it again, or remove it");
    for (int i = 0; i < COUNT_OF(FORMATS); i++) {
        if (!has_mark(bytes, size, FORMATS[i].offset, FORMATS[i].mark))
            continue;
        if (!FORMATS[i].read)
            return fail("this is %s; convert it to JPEG or PNG", FORMATS[i].name);
        if (target->as_released && !FORMATS[i].in_release)
            return fail("this is %s, which trainer 0.1.0 did not read when it began this run; a new run would use it",
                        FORMATS[i].name);
        return FORMATS[i].read(decoder, bytes, size, target, stored);
    }
    return fail("this is not an image of a known format; convert it to JPEG or PNG");
}

void warn_if_flattened(const Decoder *decoder, const char *path) {
    static atomic_bool warned;
    PixelRange values = decoder->flattened;
    if (values.high > values.low && !atomic_exchange(&warned, true))
        warn("%s: this image has 16 or 32 bits, and loses its detail in 8: its values are from %g to %g. Other images "
             "may have the same fault. Give the range of all your images in [net], as in pixel_range=%g,%g",
             path, (double)values.low, (double)values.high, (double)values.low, (double)values.high);
}

bool decode_image(Decoder *decoder, const uint8_t *bytes, size_t size, const DecodeTarget *target, Image *image) {
    if (target->channels != 1 && target->channels != 3)
        return fail("an image has 1 or 3 channels, not %d; set channels=1 or channels=3", target->channels);
    StoredImage stored;
    decoder->flattened = (PixelRange){0};
    if (!read_stored(decoder, bytes, size, target, &stored))
        return false;
    *image = stored.image;
    return (image->channels == target->channels || decoder_convert(decoder, image, target->channels)) &&
           (stored.reduction == 1 || shrink(decoder, image, stored.reduction)) &&
           (stored.orientation == 1 || turn_upright(decoder, image, stored.orientation));
}

bool image_read(const char *path, int channels, Image *image) {
    Decoder decoder = {0};
    bool ok = decoder_read(&decoder, path) && decode_image(&decoder, decoder.file.bytes, decoder.file_size,
                                                           &(DecodeTarget){.channels = channels}, image);
    if (ok)
        decoder.pixels.bytes = NULL; // They are the caller's now.
    else
        image->pixels = NULL;
    decoder_free(&decoder);
    return ok || fail("%s: %s", path, error_message());
}

bool image_measure(const char *path, double size[2]) {
    Image image;
    if (!image_read(path, 1, &image))
        return fail("the labels do not give the image's size, and it cannot be read from %s", error_message());
    size[0] = image.width;
    size[1] = image.height;
    free(image.pixels);
    return true;
}
