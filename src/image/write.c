#include "image/write.h"

#include "base/checksum.h"
#include "base/write.h"
#include "image/read.h"

#include <arpa/inet.h>
#include <stdlib.h>
#include <string.h>

#ifndef __clang_analyzer__ // which would report on stb's code as if it were ours
#define STB_IMAGE_WRITE_IMPLEMENTATION
#define STB_IMAGE_WRITE_STATIC
#endif
#define STBI_WRITE_NO_STDIO
#pragma GCC diagnostic ignored "-Wunused-function"
#include <stb/stb_image_write.h>

enum { JPEG_QUALITY = 92 };

static void put_bytes(void *stream, void *bytes, int size) {
    fwrite(bytes, 1, (size_t)size, stream);
}

enum { AS_PNG = 0 }; // stb takes a stride in the place of the quality, and 0 means dense rows.

static uint8_t *encode(const Image *image, int quality, size_t *size) {
    char *bytes = NULL;
    FILE *stream = open_memstream(&bytes, size);
    bool ok = stream &&
              (quality == AS_PNG ? stbi_write_png_to_func : stbi_write_jpg_to_func)(
                  put_bytes, stream, image->width, image->height, image->channels, image->pixels, quality) &&
              !ferror(stream);
    if (stream && fclose(stream) == 0 && ok)
        return (uint8_t *)bytes;
    free(bytes);
    error_set("out of memory while writing a picture");
    return NULL;
}

uint8_t *image_as_jpeg(const Image *image, int quality, size_t *size) {
    return encode(image, quality, size);
}

#define PAINTED "Comment\0Painted by trainer"
enum { PAINTED_BYTES = sizeof PAINTED - 1, JFIF_END = 20, IHDR_END = 33 };

typedef struct {
    const uint8_t *bytes;
    size_t size;
    bool is_jpeg, is_painted;
} Encoded;

// The comment follows the header that each format must start with.
static bool write_encoded(FILE *stream, const void *context) {
    const Encoded *file = context;
    static const char chunk[] = "tEXt" PAINTED;
    size_t head = file->is_jpeg ? JFIF_END : IHDR_END;
    uint32_t length = htonl(PAINTED_BYTES), sum = htonl(checksum_add(0, chunk, sizeof chunk - 1));
    fwrite(file->bytes, 1, head, stream);
    if (file->is_painted && file->is_jpeg) {
        fwrite((const uint8_t[]){0xFF, 0xFE, 0, 2 + PAINTED_BYTES}, 1, 4, stream);
        fwrite(PAINTED, 1, PAINTED_BYTES, stream);
    } else if (file->is_painted) {
        fwrite(&length, sizeof length, 1, stream);
        fwrite(chunk, 1, sizeof chunk - 1, stream);
        fwrite(&sum, sizeof sum, 1, stream);
    }
    fwrite(file->bytes + head, 1, file->size - head, stream);
    return true;
}

bool image_write(const char *path, const Image *image, bool is_painted) {
    Encoded file = {.is_jpeg = has_jpeg_extension(path), .is_painted = is_painted};
    uint8_t *bytes = encode(image, file.is_jpeg ? JPEG_QUALITY : AS_PNG, &file.size);
    file.bytes = bytes;
    bool ok = bytes && write_file(path, write_encoded, &file);
    free(bytes);
    return ok;
}

bool is_painted(const uint8_t *bytes, size_t size) {
    return memmem(bytes, MIN(size, IHDR_END + 8 + PAINTED_BYTES), PAINTED, PAINTED_BYTES) != NULL;
}
