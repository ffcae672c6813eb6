// What the readers of all image formats share, with memory that is kept from one image to the next.
#pragma once

#include "image/image.h"

typedef struct {
    uint8_t *bytes;
    size_t capacity;
} Buffer;

// Starts as zeros. One thread uses it at a time.
typedef struct {
    Buffer file, pixels, spare, filter;
    size_t file_size;
    size_t need;       // the most that the last image takes while it is decoded
    bool measuring;    // Decoding stops, and fails, as soon as `need` is known.
    bool is_large;     // It holds the one place for a large image.
    bool starved;      // A failure came from a lack of memory, and is no fault of the image.
    int read_error;    // the errno of a file that could not be read, or 0
    bool is_deep;      // The last image had over 8 bits.
    bool is_flat;      // Its values fill little of the range.
    PixelRange values; // its least and its most, if it was deep
} Decoder;

// Given the size of the decoded image, says which of its pixels will be looked at.
typedef Area WindowFinder(const void *context, const Image *image);

// The image is halved for as long as it stays at least this large. Zeros keep the full size.
typedef struct {
    int channels, least_width, least_height;
    WindowFinder *find_window; // With one, the pixels outside the window may be left undefined.
    const void *context;
    bool antialias; // A larger image is then filtered down to the least size that `fit` needs.
    Fit fit;
    bool known_valid; // The file has been decoded to its end before, so this time may stop below the window.
    PixelRange range;
} DecodeTarget;

// These errors leave the naming of the file to the caller.
bool decoder_read(Decoder *decoder, const char *path);
bool decoder_read_start(Decoder *decoder, const char *path, size_t bytes); // `file_size` is still the whole file's.
// Call it when an image has been used, or has failed. Another thread may be waiting to decode a large one.
void decoder_release(Decoder *decoder);
void decoder_free(Decoder *decoder);

// For the whole process. Each decoder keeps at most `ordinary` bytes. Images that need more are decoded one at a time,
// and one that needs more than `largest` fails.
void limit_decoding(size_t ordinary, size_t largest);
// A reader calls this once it knows the size of the image that it will give, and what its library will take.
bool decoder_admit(Decoder *decoder, const Image *image, size_t library_bytes);

// The orientation, from 1 to 8, in the TIFF structure of an EXIF block; 1 if it has none.
int exif_orientation(const uint8_t *bytes, size_t size);

static inline bool is_sideways(int orientation) {
    return orientation >= 5;
}

static inline bool starts_at_right(int orientation) {
    return orientation == 2 || orientation == 3 || orientation == 7 || orientation == 8;
}

static inline bool starts_at_bottom(int orientation) {
    return orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
}

bool decoder_reserve(Decoder *decoder, Buffer *buffer, size_t bytes); // adds IMAGE_SLACK; keeps no content
bool read_exactly(int descriptor, uint8_t *bytes, size_t size, size_t offset);
bool image_size_ok(int64_t width, int64_t height);

// A reader gives the size and the orientation before it calls decoder_admit().
typedef struct {
    Image image; // as it is stored, in the decoder's `pixels`
    int orientation;
    int reduction; // by how much it is still to be shrunk
} StoredImage;

int reduction_for(const DecodeTarget *target, int width, int height, int orientation);
typedef bool ImageReader(Decoder *decoder, const uint8_t *bytes, size_t size, const DecodeTarget *target,
                         StoredImage *stored);
ImageReader decode_jpeg, decode_with_stb, decode_webp, decode_tiff, decode_pnm;

// Turns deep samples into bytes, and keeps the least and the most of them.
typedef struct {
    float low, scale, least, most;
} Levels;

Levels levels_for(const DecodeTarget *target, PixelRange whole);
void levels_finish(const Levels *levels, const DecodeTarget *target, Decoder *decoder);

static inline uint8_t level_of(Levels *levels, float value) {
    if (value == -9999 || value == -32768 || value == -99999 || value < -1e30f) // Maps mark missing data so.
        return 0;
    float level = (value - levels->low) * levels->scale;
    levels->least = value < levels->least ? value : levels->least;
    levels->most = value > levels->most ? value : levels->most;
    return level > 255 ? 255 : level > 0 ? (uint8_t)level : 0;
}

static inline uint32_t read_unsigned(const uint8_t *bytes, int size, bool big_endian) {
    uint32_t value = 0;
    for (int i = 0; i < size; i++)
        value = value << 8 | bytes[big_endian ? i : size - 1 - i];
    return value;
}

// What is transparent lies on mid-grey, so that black drawings and white ones both show.
static inline uint8_t on_grey(int level, int alpha) {
    return (uint8_t)((level * alpha + 128 * (255 - alpha) + 127) / 255);
}

// The weights are stb_image's, and so darknet's.
static inline uint8_t grey_of(const uint8_t *rgb) {
    return (uint8_t)((77 * rgb[0] + 150 * rgb[1] + 29 * rgb[2]) >> 8);
}
