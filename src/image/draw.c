#include "image/draw.h"

#include "base/memory.h"
#include "base/write.h"
#include "image/read.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#ifndef __clang_analyzer__ // which would report on stb's code as if it were ours
#define STB_IMAGE_WRITE_IMPLEMENTATION
#define STB_IMAGE_WRITE_STATIC
#endif
#define STBI_WRITE_NO_STDIO
#pragma GCC diagnostic ignored "-Wunused-function"
#include <stb/stb_easy_font.h>
#include <stb/stb_image_write.h>

enum { MAX_CAPTION = 96, LINE_HEIGHT = 12, TEXT_MARGIN = 2, MAX_GLYPH_STROKES = 32, GRID_GAP = 4, JPEG_QUALITY = 92 };

// A corner of one of the rectangles that stb_easy_font builds a letter from.
typedef struct {
    float x, y, z;
    uint8_t colour[4];
} Vertex;

// All are light, so that black text reads on them.
static const uint8_t *colour_of(int label) {
    static const uint8_t palette[][3] = {{255, 214, 10},  {64, 224, 255},  {255, 122, 198}, {110, 235, 90},
                                         {255, 150, 60},  {185, 160, 255}, {0, 225, 175},   {255, 120, 115},
                                         {130, 180, 255}, {215, 240, 130}, {240, 195, 160}, {225, 225, 225}};
    return palette[(unsigned)label % COUNT_OF(palette)];
}

static void fill(Image *image, int left, int top, int right, int bottom, const uint8_t *colour) {
    uint8_t grey = grey_of(colour);
    for (int y = MAX(top, 0); y < MIN(bottom, image->height); y++)
        for (int x = MAX(left, 0); x < MIN(right, image->width); x++)
            memcpy(pixel_at(image, x, y), image->channels == 3 ? colour : &grey, (size_t)image->channels);
}

// Text and lines grow with the image, to stay legible when it is shown whole.
static int scale_of(const Image *image) {
    return 1 + MAX(image->width, image->height) / 640;
}

static void to_ascii(const char *caption, char *text) {
    int length = 0;
    for (const unsigned char *at = (const unsigned char *)caption; *at && length < MAX_CAPTION; at++)
        if ((*at & 0xC0) != 0x80) // one mark for each UTF-8 character
            text[length++] = (char)(*at >= ' ' && *at <= '~' ? *at : '?');
    text[length] = '\0';
}

static void draw_text(Image *image, int left, int top, int label, const char *caption) {
    static const uint8_t black[3] = {0, 0, 0};
    char text[MAX_CAPTION + 1];
    to_ascii(caption, text);
    int scale = scale_of(image), width = (stb_easy_font_width(text) + 2 * TEXT_MARGIN) * scale;
    left = MAX(0, MIN(left, image->width - width));
    fill(image, left, top, left + width, top + LINE_HEIGHT * scale, colour_of(label));
    int pen = TEXT_MARGIN;
    for (const char *at = text; *at; at++) {
        char letter[2] = {*at, '\0'};
        Vertex strokes[MAX_GLYPH_STROKES][4];
        int count = stb_easy_font_print((float)pen, TEXT_MARGIN, letter, NULL, strokes, sizeof strokes);
        for (int i = 0; i < count; i++)
            fill(image, left + (int)strokes[i][0].x * scale, top + (int)strokes[i][0].y * scale,
                 left + (int)strokes[i][2].x * scale, top + (int)strokes[i][2].y * scale, black);
        pen += stb_easy_font_width(letter);
    }
}

// A prediction may lie far outside the image, or not be a number.
static int to_pixel(float fraction, int side) {
    return (int)lrintf(fminf(fmaxf(fraction, 0), 1) * (float)side);
}

void draw_box(Image *image, Box box, int label, const char *caption) {
    int left = to_pixel(box.x - box.w / 2, image->width), right = to_pixel(box.x + box.w / 2, image->width);
    int top = to_pixel(box.y - box.h / 2, image->height), bottom = to_pixel(box.y + box.h / 2, image->height);
    int scale = scale_of(image), line = scale + 1;
    const uint8_t *colour = colour_of(label);
    fill(image, left, top, right, top + line, colour);
    fill(image, left, bottom - line, right, bottom, colour);
    fill(image, left, top, left + line, bottom, colour);
    fill(image, right - line, top, right, bottom, colour);
    if (caption)
        draw_text(image, left, MAX(0, top - LINE_HEIGHT * scale), label, caption);
}

void draw_caption(Image *image, int line, int label, const char *caption) {
    draw_text(image, 0, line * LINE_HEIGHT * scale_of(image), label, caption);
}

bool image_grid(const Image *images, int count, Image *grid) {
    if (count < 1)
        return fail("there are no images to draw");
    int columns = (int)ceil(sqrt(count)), rows = divide_up(count, columns);
    int64_t across = images->width + GRID_GAP, down = images->height + GRID_GAP;
    if (!image_size_ok(columns * across + GRID_GAP, rows * down + GRID_GAP))
        return false;
    *grid = (Image){(int)(columns * across + GRID_GAP), (int)(rows * down + GRID_GAP), images->channels, NULL};
    grid->pixels = allocate(image_bytes(grid), 1);
    if (!grid->pixels)
        return false;
    memset(grid->pixels, 255, image_bytes(grid));
    for (int i = 0; i < count; i++)
        for (int y = 0; y < images->height; y++)
            memcpy(pixel_at(grid, (int)(i % columns * across) + GRID_GAP, (int)(i / columns * down) + GRID_GAP + y),
                   pixel_at(&images[i], 0, y), (size_t)images->width * (size_t)images->channels);
    return true;
}

static void put_bytes(void *stream, void *bytes, int size) {
    fwrite(bytes, 1, (size_t)size, stream);
}

static bool write_png(FILE *stream, const void *context) {
    const Image *image = context;
    return stbi_write_png_to_func(put_bytes, stream, image->width, image->height, image->channels, image->pixels, 0) ||
           fail("out of memory while writing a PNG");
}

static bool write_jpeg(FILE *stream, const void *context) {
    const Image *image = context;
    return stbi_write_jpg_to_func(put_bytes, stream, image->width, image->height, image->channels, image->pixels,
                                  JPEG_QUALITY) ||
           fail("an empty image cannot be written as a JPEG");
}

uint8_t *image_as_jpeg(const Image *image, int quality, size_t *size) {
    char *bytes = NULL;
    FILE *stream = open_memstream(&bytes, size);
    bool ok = stream &&
              stbi_write_jpg_to_func(put_bytes, stream, image->width, image->height, image->channels, image->pixels,
                                     quality) &&
              !ferror(stream);
    if (stream && fclose(stream) == 0 && ok)
        return (uint8_t *)bytes;
    free(bytes);
    error_set("out of memory while writing a JPEG");
    return NULL;
}

bool image_write(const char *path, const Image *image) {
    const char *extension = path_extension(path);
    bool jpeg = strcasecmp(extension, ".jpg") == 0 || strcasecmp(extension, ".jpeg") == 0;
    return write_file(path, jpeg ? write_jpeg : write_png, image);
}
