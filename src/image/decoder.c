#include "image/decoder.h"

#include "base/memory.h"
#include "base/text.h"

#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MAX_REDUCTION = 256, EXIF_ORIENTATION_TAG = 0x112, EXIF_ENTRY_BYTES = 12 };
// The rows that a library and the filter work on, and their tables.
enum { SIDE_BYTES = 64, SMALL_PARTS_BYTES = 128 << 10 };

bool decoder_reserve(Decoder *decoder, Buffer *buffer, size_t bytes) {
    if (bytes + IMAGE_SLACK <= buffer->capacity)
        return true;
    free(buffer->bytes);
    buffer->bytes = allocate(bytes + IMAGE_SLACK, 1);
    buffer->capacity = buffer->bytes ? bytes + IMAGE_SLACK : 0;
    decoder->starved |= !buffer->bytes;
    return buffer->bytes != NULL;
}

static size_t ordinary_bytes = SIZE_MAX, largest_bytes = SIZE_MAX;
static pthread_mutex_t place_for_large = PTHREAD_MUTEX_INITIALIZER;

void limit_decoding(size_t ordinary, size_t largest) {
    ordinary_bytes = ordinary;
    largest_bytes = MAX(largest, ordinary);
}

static void empty(Buffer *buffer) {
    free(buffer->bytes);
    *buffer = (Buffer){0};
}

static void drop_pixels(Decoder *decoder) {
    empty(&decoder->pixels);
    empty(&decoder->spare);
    empty(&decoder->filter);
}

void decoder_free(Decoder *decoder) {
    empty(&decoder->file);
    drop_pixels(decoder);
    if (decoder->is_large)
        pthread_mutex_unlock(&place_for_large);
    decoder->is_large = false;
}

void decoder_release(Decoder *decoder) {
    if (decoder->is_large)
        decoder_free(decoder);
}

// Makes room for a file and two copies of its pixels, and for `other` bytes. Buffers that earlier images left count
// too.
static bool make_room(Decoder *decoder, size_t pixels, size_t other) {
    size_t need = decoder->file_size + 2 * pixels + other, file = MAX(decoder->file.capacity, decoder->file_size);
    size_t kept =
        MAX(decoder->pixels.capacity, pixels) + MAX(decoder->spare.capacity, pixels) + decoder->filter.capacity;
    if (file + kept + other <= ordinary_bytes)
        return true;
    drop_pixels(decoder);
    decoder->starved |= need > largest_bytes;
    if (need > largest_bytes)
        return fail("decoding this image needs %s of memory, and %s is left for that; make the image smaller, or get "
                    "more memory",
                    format_bytes((double)need).text, format_bytes((double)largest_bytes).text);
    if (!decoder->is_large && file + 2 * pixels + other > ordinary_bytes) {
        pthread_mutex_lock(&place_for_large);
        decoder->is_large = true;
    }
    return true;
}

bool decoder_admit(Decoder *decoder, const Image *image, size_t library_bytes) {
    size_t other = library_bytes + SIDE_BYTES * (size_t)(image->width + image->height) + SMALL_PARTS_BYTES;
    decoder->need = decoder->file_size + 2 * image_bytes(image) + other;
    return !decoder->measuring && make_room(decoder, image_bytes(image), other);
}

bool read_exactly(int descriptor, uint8_t *bytes, size_t size, size_t offset) {
    for (size_t done = 0; done < size;) {
        ssize_t count = pread(descriptor, bytes + done, size - done, (off_t)(offset + done));
        if (count == 0 || (count < 0 && errno != EINTR))
            return fail("cannot read: %s", count ? strerror(errno) : "the file became shorter while it was read");
        done += (size_t)MAX(count, 0);
    }
    return true;
}

static bool read_open_file(Decoder *decoder, int descriptor, size_t bytes) {
    struct stat status;
    if (fstat(descriptor, &status) != 0 || !S_ISREG(status.st_mode))
        return fail("this is not a file; check the path");
    if (status.st_size > MAX_IMAGE_FILE_BYTES)
        return fail("the file is larger than the limit of %s", format_bytes(MAX_IMAGE_FILE_BYTES).text);
    decoder->file_size = (size_t)status.st_size;
    if (bytes >= decoder->file_size && !make_room(decoder, 0, 0))
        return false;
    bytes = MIN(bytes, decoder->file_size);
    if (!decoder_reserve(decoder, &decoder->file, bytes))
        return false;
    errno = EAGAIN; // for a file that is being written again
    bool whole = read_exactly(descriptor, decoder->file.bytes, bytes, 0);
    decoder->read_error = whole ? 0 : errno;
    return whole;
}

bool decoder_read_start(Decoder *decoder, const char *path, size_t bytes) {
    int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); // A named pipe must not hang the run.
    decoder->read_error = descriptor < 0 ? errno : 0;
    if (descriptor < 0)
        return fail("cannot open: %s; check the path", strerror(errno));
    bool ok = read_open_file(decoder, descriptor, bytes);
    close(descriptor);
    return ok;
}

bool decoder_read(Decoder *decoder, const char *path) {
    return decoder_read_start(decoder, path, SIZE_MAX);
}

bool image_size_ok(int64_t width, int64_t height) {
    if (width >= 1 && height >= 1 && MAX(width, height) <= MAX_IMAGE_SIDE && width * height <= MAX_IMAGE_PIXELS)
        return true;
    return fail("an image of %lld x %lld is outside the limits of 1 to %d on a side and %d pixels; resize it",
                (long long)width, (long long)height, MAX_IMAGE_SIDE, MAX_IMAGE_PIXELS);
}

Levels levels_for(const DecodeTarget *target, PixelRange whole) {
    PixelRange range = target->range.high > target->range.low ? target->range : whole;
    return (Levels){range.low, 256 / (range.high - range.low), INFINITY, -INFINITY};
}

void levels_finish(const Levels *levels, const DecodeTarget *target, Decoder *decoder) {
    enum { FEW_LEVELS = 32, FAR_OUTSIDE = 128 };
    float first = (levels->least - levels->low) * levels->scale, last = (levels->most - levels->low) * levels->scale;
    bool lost = last - first < FEW_LEVELS || first < -FAR_OUTSIDE || last > 256 + FAR_OUTSIDE;
    decoder->is_deep = levels->least <= levels->most;
    decoder->values = (PixelRange){levels->least, levels->most};
    bool is_chosen = target->range.high > target->range.low;
    decoder->is_flat = levels->least < levels->most && (is_chosen ? last < 0 || first > 256 : lost);
}

int exif_orientation(const uint8_t *bytes, size_t size) {
    if (size < 8 || (memcmp(bytes, "MM", 2) != 0 && memcmp(bytes, "II", 2) != 0))
        return 1;
    bool big = bytes[0] == 'M';
    size_t at = read_unsigned(bytes + 4, 4, big);
    uint32_t entries = at + 2 <= size ? read_unsigned(bytes + at, 2, big) : 0;
    for (at += 2; entries > 0 && at + EXIF_ENTRY_BYTES <= size; entries--, at += EXIF_ENTRY_BYTES) {
        if (read_unsigned(bytes + at, 2, big) != EXIF_ORIENTATION_TAG)
            continue;
        bool is_long = read_unsigned(bytes + at + 2, 2, big) == 4; // The standard says short, but some writers differ.
        uint32_t value = read_unsigned(bytes + at + 8, is_long ? 4 : 2, big);
        return value >= 1 && value <= 8 ? (int)value : 1;
    }
    return 1;
}

int reduction_for(const DecodeTarget *target, int width, int height, int orientation) {
    if (target->least_width == 0)
        return 1;
    int across = is_sideways(orientation) ? height : width, down = is_sideways(orientation) ? width : height;
    int most = MIN(across / target->least_width, down / target->least_height), reduction = 1;
    if (target->antialias) // The filter does the last halving, so that the result is close to that of inference.
        most /= 2;
    while (2 * reduction <= MIN(most, MAX_REDUCTION))
        reduction *= 2;
    return reduction;
}
