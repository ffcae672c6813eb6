#include "data/decode.h"

#include "base/error.h"
#include "base/memory.h"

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

static bool refuse_format(const uint8_t *bytes, size_t size) {
    if (size == 0)
        return fail("the file is empty; copy it again, or remove it");
    const char *format = has_mark(bytes, size, 8, "WEBP")   ? "WebP"
                         : has_mark(bytes, size, 4, "ftyp") ? "HEIC or AVIF"
                         : has_mark(bytes, size, 0, "GIF8") ? "GIF"
                                                            : "not an image of a known format";
    return fail("this is %s; convert it to JPEG, PNG or BMP", format);
}

bool decode_image(Decoder *decoder, const uint8_t *bytes, size_t size, const DecodeTarget *target, Image *image) {
    if (target->channels != 1 && target->channels != 3)
        return fail("an image has 1 or 3 channels, not %d; set channels=1 or channels=3", target->channels);
    bool jpeg = has_mark(bytes, size, 0, "\xFF\xD8");
    if (!jpeg && !has_mark(bytes, size, 0, "\x89PNG") && !has_mark(bytes, size, 0, "BM"))
        return refuse_format(bytes, size);
    StoredImage stored;
    if (!(jpeg ? decode_jpeg : decode_png_or_bmp)(decoder, bytes, size, target, &stored))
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
