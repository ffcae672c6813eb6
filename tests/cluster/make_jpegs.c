// Usage: make_jpegs FOLDER COUNT SIDE. Writes COUNT noisy JPEG files, in turn into four class folders by their tint.
#include "base/memory.h"
#include "base/text.h"
#include "base/write.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include <jpeglib.h>

enum { CLASSES = 4, MAX_SIDE = 8192 };

typedef struct {
    int index, side;
} Picture;

static bool encode_picture(FILE *stream, const Picture *picture) {
    JSAMPROW row = allocate((size_t)picture->side, 3);
    if (!row)
        return false;
    struct jpeg_error_mgr errors; // Its handler prints and exits.
    struct jpeg_compress_struct jpeg = {.err = jpeg_std_error(&errors)};
    jpeg_create_compress(&jpeg);
    jpeg_stdio_dest(&jpeg, stream);
    jpeg.image_width = jpeg.image_height = (JDIMENSION)picture->side;
    jpeg.input_components = 3;
    jpeg.in_color_space = JCS_RGB;
    jpeg_set_defaults(&jpeg);
    jpeg_start_compress(&jpeg, TRUE);
    uint32_t noise = (uint32_t)picture->index;
    while (jpeg.next_scanline < jpeg.image_height) {
        for (int i = 0; i < picture->side * 3; i++) {
            noise = noise * 1664525 + 1013904223;
            row[i] = (JSAMPLE)((noise >> 25) + (i % 3 == picture->index % CLASSES ? 100 : 0));
        }
        jpeg_write_scanlines(&jpeg, &row, 1);
    }
    jpeg_finish_compress(&jpeg);
    jpeg_destroy_compress(&jpeg);
    free(row);
    return true;
}

// Not write_file(), whose sync of each file would take minutes over thousands.
static bool write_picture(const char *path, const Picture *picture) {
    FILE *stream = fopen(path, "wbe");
    bool encoded = stream && encode_picture(stream, picture);
    return (stream && fclose(stream) == 0 && encoded) || fail("%s: cannot write: %s", path, strerror(errno));
}

static bool write_pictures(const char *root, int count, int side) {
    for (int i = 0; i < count; i++) {
        Path path;
        if (!path_format(&path, "%s/tint%d/%d.jpg", root, i % CLASSES, i) ||
            !make_folders(path_folder(path.text).text) || !write_picture(path.text, &(Picture){i, side}))
            return false;
    }
    return true;
}

int main(int argument_count, char **arguments) {
    int64_t count, side;
    if (argument_count != 4 || !parse_integer(arguments[2], &count) || !parse_integer(arguments[3], &side) ||
        count > INT32_MAX || side < 1 || side > MAX_SIDE) {
        fputs("usage: make_jpegs FOLDER COUNT SIDE\n", stderr);
        return 2;
    }
    if (write_pictures(arguments[1], (int)count, (int)side))
        return 0;
    fprintf(stderr, "%s\n", error_message());
    return 1;
}
