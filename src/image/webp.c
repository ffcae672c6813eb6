// WebP, through libwebp.
#include "base/error.h"
#include "base/library.h"
#include "image/decoder.h"

#include <string.h>

static const char NEED[] = "libwebp (Debian: libwebp-dev; Red Hat: libwebp-devel)";

#if __has_include(<webp/decode.h>)
#include <webp/decode.h>

enum { RIFF_HEADER_BYTES = 12, CHUNK_HEADER_BYTES = 8, FLAGS_OFFSET = 20, ANIMATION_FLAG = 2, EXIF_FLAG = 8 };
enum { LIBRARY_PIXEL_BYTES = 7 }; // A lossless picture is held whole, and so is an alpha channel.

#define CALLS(X) X(WebPGetInfo) X(WebPDecodeRGBAInto)
static struct { CALLS(LIBRARY_MEMBER) } webp;
static Library library = {"WebP", NEED, (const char *const[]){"libwebp.so.7", "libwebp.so.4", "libwebp.so", NULL},
                          (const char *const[]){CALLS(LIBRARY_NAME) NULL}, .table = &webp};

static int find_orientation(const uint8_t *bytes, size_t size) {
    for (size_t at = RIFF_HEADER_BYTES, length; at + CHUNK_HEADER_BYTES <= size;
         at += CHUNK_HEADER_BYTES + length + length % 2) {
        const uint8_t *content = bytes + at + CHUNK_HEADER_BYTES;
        length = MIN(read_unsigned(bytes + at + 4, 4, false), size - at - CHUNK_HEADER_BYTES);
        size_t mark = length >= 6 && memcmp(content, "Exif", 4) == 0 ? 6 : 0; // Some writers keep JPEG's.
        if (memcmp(bytes + at, "EXIF", 4) == 0)
            return exif_orientation(content + mark, length - mark);
    }
    return 1;
}

static bool damaged(void) {
    return fail("cannot decode the WebP, which is cut short or damaged; replace or remove it");
}

bool decode_webp(Decoder *decoder, const uint8_t *bytes, size_t size, const DecodeTarget *target, StoredImage *stored) {
    Image *image = &stored->image;
    image->channels = 3;
    if (!library_load(&library))
        return false;
    if (!webp.WebPGetInfo(bytes, size, &image->width, &image->height))
        return damaged();
    int flags = size > FLAGS_OFFSET && memcmp(bytes + RIFF_HEADER_BYTES, "VP8X", 4) == 0 ? bytes[FLAGS_OFFSET] : 0;
    if (flags & ANIMATION_FLAG)
        return fail("this WebP is an animation; save one frame of it as an image");
    bool unknown = flags & EXIF_FLAG && decoder->measuring && size < decoder->file_size; // It comes after the pixels.
    stored->orientation = unknown ? 0 : find_orientation(bytes, size);
    size_t count = (size_t)image->width * (size_t)image->height;
    if (!image_size_ok(image->width, image->height) || !decoder_admit(decoder, image, LIBRARY_PIXEL_BYTES * count) ||
        !decoder_reserve(decoder, &decoder->pixels, 4 * count))
        return false;
    uint8_t *pixels = image->pixels = decoder->pixels.bytes;
    stored->reduction = reduction_for(target, image->width, image->height, stored->orientation);
    if (!webp.WebPDecodeRGBAInto(bytes, size, pixels, 4 * count, 4 * image->width))
        return damaged();
    for (size_t i = 0; i < count; i++)
        for (size_t channel = 0, alpha = pixels[4 * i + 3]; channel < 3; channel++)
            pixels[3 * i + channel] = on_grey(pixels[4 * i + channel], (int)alpha);
    return true;
}
#else
bool decode_webp(Decoder *decoder, const uint8_t *bytes, size_t size, const DecodeTarget *target, StoredImage *stored) {
    (void)decoder, (void)bytes, (void)size, (void)target, (void)stored;
    return library_is_absent("WebP", NEED);
}
#endif
