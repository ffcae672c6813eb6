#include "image/read.h"

#include "base/files.h"
#include "base/memory.h"
#include "base/text.h"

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
    bool from_right = starts_at_right(orientation), from_bottom = starts_at_bottom(orientation);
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

static bool refuse_heic(Decoder *decoder, const uint8_t *bytes, size_t size, const DecodeTarget *target,
                        StoredImage *stored) {
    (void)decoder, (void)bytes, (void)size, (void)target, (void)stored;
    return fail("this is HEIC or AVIF; convert it to JPEG or PNG");
}

static const struct {
    const char *mark;
    size_t offset;
    ImageReader *read;
} FORMATS[] = {{"\xFF\xD8", 0, decode_jpeg}, {"\x89PNG", 0, decode_with_stb}, {"BM", 0, decode_with_stb},
               {"GIF8", 0, decode_with_stb}, {"WEBP", 8, decode_webp},        {"II", 0, decode_tiff},
               {"MM", 0, decode_tiff},       {"P2", 0, decode_pnm},           {"P3", 0, decode_pnm},
               {"P5", 0, decode_pnm},        {"P6", 0, decode_pnm},           {"ftyp", 4, refuse_heic}};

static bool read_stored(Decoder *decoder, const uint8_t *bytes, size_t size, const DecodeTarget *target,
                        StoredImage *stored) {
    *stored = (StoredImage){.orientation = 1};
    if (size == 0)
        return fail("the file is empty; copy it again, or remove it");
    for (int i = 0; i < COUNT_OF(FORMATS); i++)
        if (has_mark(bytes, size, FORMATS[i].offset, FORMATS[i].mark))
            return FORMATS[i].read(decoder, bytes, size, target, stored);
    return fail("this is not an image of a known format; convert it to JPEG or PNG");
}

void warn_if_flattened(const Decoder *decoder, const char *path) {
    static atomic_bool warned;
    PixelRange values = decoder->values;
    if (decoder->is_flat && !atomic_exchange(&warned, true))
        warn("%s: this image has 16 or 32 bits, and loses its detail in 8: its values are from %g to %g. Other images "
             "may have the same fault. Train with the range of all your images in [net], as in pixel_range=%g,%g",
             path, (double)values.low, (double)values.high, (double)values.low, (double)values.high);
}

bool decode_image(Decoder *decoder, const uint8_t *bytes, size_t size, const DecodeTarget *target, Image *image) {
    if (target->channels != 1 && target->channels != 3)
        return fail("an image has 1 or 3 channels, not %d; set channels=1 or channels=3", target->channels);
    StoredImage stored;
    decoder->is_deep = decoder->is_flat = false;
    if (!read_stored(decoder, bytes, size, target, &stored))
        return false;
    *image = stored.image;
    return (image->channels == target->channels || decoder_convert(decoder, image, target->channels)) &&
           (stored.reduction == 1 || shrink(decoder, image, stored.reduction)) &&
           (stored.orientation == 1 || turn_upright(decoder, image, stored.orientation));
}

bool read_input(Decoder *decoder, const TrainerInput *input, const DecodeTarget *target, Image *image) {
    decoder->file_size = 0;
    bool ok = input->bytes ? decode_image(decoder, input->bytes, input->size, target, image)
                           : decoder_read(decoder, input->path) &&
                                 decode_image(decoder, decoder->file.bytes, decoder->file_size, target, image);
    if (ok)
        warn_if_flattened(decoder, input->path);
    return ok || fail("%s: %s", input->path, error_message());
}

bool image_read(const TrainerInput *input, int channels, Image *image) {
    Decoder decoder = {0};
    bool ok = read_input(&decoder, input, &(DecodeTarget){.channels = channels}, image);
    if (ok)
        decoder.pixels.bytes = NULL; // They are the caller's now.
    else
        image->pixels = NULL;
    decoder_free(&decoder);
    return ok;
}

// A header is nearly always at the start. A camera's comes after its thumbnail, and a TIFF's may come last.
bool read_image_header(Decoder *decoder, const char *path, const DecodeTarget *target, StoredImage *stored) {
    static const size_t lengths[] = {4 << 10, 256 << 10, SIZE_MAX};
    decoder->measuring = true;
    decoder->need = 0;
    for (int i = 0; i < COUNT_OF(lengths) && decoder_read_start(decoder, path, lengths[i]); i++) {
        (void)read_stored(decoder, decoder->file.bytes, MIN(lengths[i], decoder->file_size), target, stored);
        if ((decoder->need > 0 && stored->orientation > 0) || lengths[i] >= decoder->file_size)
            break;
    }
    decoder->measuring = false;
    decoder_release(decoder);
    return decoder->need > 0 || fail("%s: %s", path, error_message());
}

bool has_image_extension(const char *name) {
    // Formats that cannot be decoded are listed too, so that the user hears of them.
    const char *extension = path_extension(name);
    return is_listed(".jpg .jpeg .jpe .jfif .png .bmp .webp .gif .tif .tiff .ppm .pgm .pnm .heic .heif .avif",
                     extension, strlen(extension));
}

bool has_jpeg_extension(const char *name) {
    const char *extension = path_extension(name);
    return is_listed(".jpg .jpeg", extension, strlen(extension));
}
