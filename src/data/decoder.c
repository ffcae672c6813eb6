#include "data/decoder.h"

#include "base/memory.h"
#include "base/text.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MAX_REDUCTION = 256, EXIF_ORIENTATION_TAG = 0x112, EXIF_ENTRY_BYTES = 12 };

bool decoder_reserve(Decoder *decoder, Buffer *buffer, size_t bytes) {
    if (bytes + IMAGE_SLACK <= buffer->capacity)
        return true;
    free(buffer->bytes);
    buffer->bytes = allocate(bytes + IMAGE_SLACK, 1);
    buffer->capacity = buffer->bytes ? bytes + IMAGE_SLACK : 0;
    decoder->starved |= !buffer->bytes;
    return buffer->bytes != NULL;
}

void decoder_free(Decoder *decoder) {
    free(decoder->file.bytes);
    free(decoder->pixels.bytes);
    free(decoder->spare.bytes);
    free(decoder->filter.bytes);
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

static bool read_open_file(Decoder *decoder, int descriptor) {
    struct stat status;
    if (fstat(descriptor, &status) != 0 || !S_ISREG(status.st_mode))
        return fail("this is not a file; check the path");
    if (status.st_size > MAX_IMAGE_FILE_BYTES)
        return fail("the file is larger than the limit of %s", format_bytes(MAX_IMAGE_FILE_BYTES).text);
    decoder->file_size = (size_t)status.st_size;
    return decoder_reserve(decoder, &decoder->file, decoder->file_size) &&
           read_exactly(descriptor, decoder->file.bytes, decoder->file_size, 0);
}

bool decoder_read(Decoder *decoder, const char *path) {
    int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); // A named pipe must not hang the run.
    if (descriptor < 0)
        return fail("cannot open: %s; check the path", strerror(errno));
    bool ok = read_open_file(decoder, descriptor);
    close(descriptor);
    return ok;
}

bool image_size_ok(int64_t width, int64_t height) {
    if (width >= 1 && height >= 1 && MAX(width, height) <= MAX_IMAGE_SIDE && width * height <= MAX_IMAGE_PIXELS)
        return true;
    return fail("an image of %lld x %lld is outside the limits of 1 to %d on a side and %d pixels; resize it",
                (long long)width, (long long)height, MAX_IMAGE_SIDE, MAX_IMAGE_PIXELS);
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
