// The first page of a TIFF, through libtiff.
#include "base/error.h"
#include "base/library.h"
#include "base/memory.h"
#include "image/decoder.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char NEED[] = "libtiff (Debian: libtiff-dev; Red Hat: libtiff-devel)";

#if __has_include(<tiffio.h>)
#include <tiffio.h>

enum { MOST_BLOCK_BYTES = 1 << 30 };

// clang-format off
#define CALLS(X) \
    X(TIFFSetErrorHandler) X(TIFFSetWarningHandler) X(TIFFClientOpen) X(TIFFClose) X(TIFFGetField) \
    X(TIFFGetFieldDefaulted) X(TIFFIsTiled) X(TIFFTileSize) X(TIFFStripSize) X(TIFFReadTile) X(TIFFComputeStrip) \
    X(TIFFReadEncodedStrip) X(TIFFReadRGBAImageOriented)
// clang-format on
static struct { CALLS(LIBRARY_MEMBER) } tiff;
static _Thread_local char first_error[256];

static void keep_error(const char *module, const char *format, va_list arguments) {
    (void)module;
    if (!first_error[0])
        vsnprintf(first_error, sizeof first_error, format, arguments);
}

static void keep_quiet(void) {
    tiff.TIFFSetErrorHandler(keep_error);
    tiff.TIFFSetWarningHandler(NULL);
}

static Library library = {"TIFF",
                          NEED,
                          (const char *const[]){"libtiff.so.6", "libtiff.so.5", "libtiff.so", NULL},
                          (const char *const[]){CALLS(LIBRARY_NAME) NULL},
                          &tiff,
                          .start = keep_quiet};

typedef struct {
    const uint8_t *bytes;
    toff_t size, position;
} Source;

static tmsize_t read_source(thandle_t handle, void *to, tmsize_t count) {
    Source *source = handle;
    size_t start = MIN(source->position, source->size), length = MIN((toff_t)count, source->size - start);
    memcpy(to, source->bytes + start, length);
    source->position += length;
    return (tmsize_t)length;
}

static toff_t seek_source(thandle_t handle, toff_t offset, int whence) {
    Source *source = handle;
    return source->position = offset + (whence == SEEK_CUR ? source->position : whence == SEEK_END ? source->size : 0);
}

static toff_t size_of_source(thandle_t handle) {
    return ((Source *)handle)->size;
}

static int close_source(thandle_t handle) {
    (void)handle;
    return 0;
}

// Strips and tiles are both blocks. A strip is as wide as the image.
typedef struct {
    TIFF *file;
    uint32_t width, height, block_width, block_height;
    uint16_t bits, samples, kind, photometric, planar, orientation;
    uint16_t alpha; // the kind of the first sample after the colours
    bool tiled;
    tmsize_t block_bytes;
} Page;

static bool damaged(void) {
    return fail("cannot decode the TIFF (%s); replace it, or convert it to PNG",
                first_error[0] ? first_error : "it is damaged");
}

static Page read_page(TIFF *file) {
    Page page = {file, .tiled = tiff.TIFFIsTiled(file), .photometric = PHOTOMETRIC_MINISBLACK};
    tiff.TIFFGetField(file, TIFFTAG_IMAGEWIDTH, &page.width);
    tiff.TIFFGetField(file, TIFFTAG_IMAGELENGTH, &page.height);
    tiff.TIFFGetField(file, TIFFTAG_PHOTOMETRIC, &page.photometric);
    tiff.TIFFGetFieldDefaulted(file, TIFFTAG_BITSPERSAMPLE, &page.bits);
    tiff.TIFFGetFieldDefaulted(file, TIFFTAG_SAMPLESPERPIXEL, &page.samples);
    tiff.TIFFGetFieldDefaulted(file, TIFFTAG_SAMPLEFORMAT, &page.kind);
    tiff.TIFFGetFieldDefaulted(file, TIFFTAG_PLANARCONFIG, &page.planar);
    tiff.TIFFGetFieldDefaulted(file, TIFFTAG_ORIENTATION, &page.orientation);
    tiff.TIFFGetFieldDefaulted(file, page.tiled ? TIFFTAG_TILELENGTH : TIFFTAG_ROWSPERSTRIP, &page.block_height);
    uint16_t extra_count = 0, *extra_kinds;
    if (tiff.TIFFGetField(file, TIFFTAG_EXTRASAMPLES, &extra_count, &extra_kinds) && extra_count > 0)
        page.alpha = extra_kinds[0];
    page.block_width = page.width;
    if (page.tiled)
        tiff.TIFFGetField(file, TIFFTAG_TILEWIDTH, &page.block_width);
    else
        page.block_height = MIN(page.block_height, page.height);
    page.block_bytes = (page.tiled ? tiff.TIFFTileSize : tiff.TIFFStripSize)(file);
    page.orientation = page.orientation >= 1 && page.orientation <= 8 ? page.orientation : 1;
    return page;
}

// libtiff's own conversion keeps only the top 8 bits, and refuses floats.
static bool has_plain_samples(const Page *page) {
    bool colours =
        page->photometric <= PHOTOMETRIC_MINISBLACK || (page->photometric == PHOTOMETRIC_RGB && page->samples >= 3);
    bool whole = page->kind == SAMPLEFORMAT_UINT || page->kind == SAMPLEFORMAT_INT;
    return colours &&
           (whole ? page->bits == 8 || page->bits == 16 || page->bits == 32
                  : page->kind == SAMPLEFORMAT_IEEEFP && page->bits >= 32 && page->bits % 32 == 0 && page->bits <= 64);
}

static float sample_at(const Page *page, const void *block, size_t i) {
    bool is_signed = page->kind == SAMPLEFORMAT_INT;
    if (page->kind == SAMPLEFORMAT_IEEEFP)
        return page->bits == 32 ? ((const float *)block)[i] : (float)((const double *)block)[i];
    if (page->bits == 32)
        return is_signed ? (float)((const int32_t *)block)[i] : (float)((const uint32_t *)block)[i];
    if (page->bits == 16)
        return is_signed ? (float)((const int16_t *)block)[i] : (float)((const uint16_t *)block)[i];
    return is_signed ? (float)((const int8_t *)block)[i] : (float)((const uint8_t *)block)[i];
}

static uint8_t with_alpha(uint8_t level, int alpha, bool premultiplied) {
    return premultiplied ? (uint8_t)MIN(level + on_grey(0, alpha), UINT8_MAX) : on_grey(level, alpha);
}

// The block holds `plane`, or all the planes. The one after the colours is the alpha.
static void copy_block(const Page *page, const void *block, Area area, int plane, Levels *levels, const Image *image) {
    bool separate = page->planar == PLANARCONFIG_SEPARATE;
    uint8_t inversion = page->photometric == PHOTOMETRIC_MINISWHITE ? 255 : 0;
    for (int y = area.top; y < area.bottom; y++)
        for (int x = area.left; x < area.right; x++) {
            size_t pixel = (size_t)(y - area.top) * page->block_width + (size_t)(x - area.left);
            uint8_t *to = pixel_at(image, x, y);
            float value = sample_at(page, block, separate ? pixel : pixel * page->samples + (size_t)plane);
            if (plane < image->channels)
                to[plane] = inversion ^ level_of(levels, value);
            for (int c = 0; plane == image->channels && c < image->channels; c++)
                to[c] = with_alpha(to[c], level_of(levels, value), page->alpha == EXTRASAMPLE_ASSOCALPHA);
        }
}

static bool read_samples(Decoder *decoder, const Page *page, const DecodeTarget *target, void *block,
                         const Image *image) {
    float span = page->kind == SAMPLEFORMAT_IEEEFP ? 1 : (float)(1ULL << page->bits);
    float low = page->kind == SAMPLEFORMAT_INT ? -span / 2 : 0;
    Levels levels = levels_for(page->bits > 8 ? target : &(DecodeTarget){0}, (PixelRange){low, low + span});
    bool separate = page->planar == PLANARCONFIG_SEPARATE;
    Levels alphas = levels_for(&(DecodeTarget){0}, (PixelRange){0, low + span});
    int planes = image->channels + (page->alpha != EXTRASAMPLE_UNSPECIFIED && page->samples > image->channels);
    for (int plane = 0; plane < (separate ? planes : 1); plane++)
        for (size_t y = 0; y < page->height; y += page->block_height)
            for (size_t x = 0; x < page->width; x += page->block_width) {
                uint32_t strip = page->tiled ? 0 : tiff.TIFFComputeStrip(page->file, (uint32_t)y, (uint16_t)plane);
                if ((page->tiled ? tiff.TIFFReadTile(page->file, block, (uint32_t)x, (uint32_t)y, 0, (uint16_t)plane)
                                 : tiff.TIFFReadEncodedStrip(page->file, strip, block, page->block_bytes)) <= 0)
                    return damaged();
                Area area = {(int)x, (int)y, (int)MIN(x + page->block_width, page->width),
                             (int)MIN(y + page->block_height, page->height)};
                for (int own = plane; own < (separate ? plane + 1 : planes); own++)
                    copy_block(page, block, area, own, own < image->channels ? &levels : &alphas, image);
            }
    if (page->bits > 8)
        levels_finish(&levels, target, decoder);
    return true;
}

// Asking for the file's own orientation leaves the pixels as they are stored.
static bool read_converted(const Page *page, uint32_t *colours, const Image *image) {
    if (!tiff.TIFFReadRGBAImageOriented(page->file, page->width, page->height, colours, page->orientation, true))
        return damaged();
    for (size_t i = 0; i < image_bytes(image); i++)
        image->pixels[i] = with_alpha((uint8_t)(colours[i / 3] >> i % 3 * 8), (int)TIFFGetA(colours[i / 3]), true);
    return true;
}

static bool read_pixels(Decoder *decoder, const Page *page, const DecodeTarget *target, StoredImage *stored) {
    if (!image_size_ok(page->width, page->height))
        return false;
    if (page->block_bytes <= 0 || page->block_bytes > MOST_BLOCK_BYTES || !page->block_width || !page->block_height)
        return damaged();
    bool plain = has_plain_samples(page);
    stored->orientation = page->orientation;
    Image *image = &stored->image;
    *image = (Image){(int)page->width, (int)page->height, plain && page->samples < 3 ? 1 : 3, NULL};
    size_t work_bytes = plain ? (size_t)page->block_bytes : sizeof(uint32_t) * page->width * page->height;
    Image as_wanted = {image->width, image->height, MAX(image->channels, target->channels), NULL};
    if (!decoder_admit(decoder, &as_wanted,
                       decoder->file_size + work_bytes + (plain ? 1 : 4) * (size_t)page->block_bytes) ||
        !decoder_reserve(decoder, &decoder->pixels, image_bytes(image)))
        return false;
    image->pixels = decoder->pixels.bytes;
    stored->reduction = reduction_for(target, image->width, image->height, stored->orientation);
    void *work = allocate(work_bytes, 1);
    decoder->starved |= !work;
    bool ok = work && (plain ? read_samples(decoder, page, target, work, image) : read_converted(page, work, image));
    free(work);
    return ok;
}

bool decode_tiff(Decoder *decoder, const uint8_t *bytes, size_t size, const DecodeTarget *target, StoredImage *stored) {
    if (!library_load(&library))
        return false;
    Source source = {bytes, size, 0};
    first_error[0] = '\0';
    // The file is only read, so nothing calls the second function to write.
    TIFF *file = tiff.TIFFClientOpen("image", "rm", &source, read_source, read_source, seek_source, close_source,
                                     size_of_source, NULL, NULL);
    if (!file)
        return damaged();
    Page page = read_page(file);
    bool ok = read_pixels(decoder, &page, target, stored);
    tiff.TIFFClose(file);
    return ok;
}
#else
bool decode_tiff(Decoder *decoder, const uint8_t *bytes, size_t size, const DecodeTarget *target, StoredImage *stored) {
    (void)decoder, (void)bytes, (void)size, (void)target, (void)stored;
    return library_is_absent("TIFF", NEED);
}
#endif
