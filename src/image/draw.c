#include "image/draw.h"

#include "base/error.h"
#include "base/memory.h"
#include "image/read.h"

#include <stdlib.h>
#include <string.h>

#pragma GCC diagnostic ignored "-Wunused-function"
#include <stb/stb_easy_font.h>

enum { MAX_CAPTION = 96, LINE_HEIGHT = 12, TEXT_MARGIN = 2, MAX_GLYPH_STROKES = 32, GRID_GAP = 4 };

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

// Between the middles of the four nearest cells. The place is in fractions of the map.
static float heat_at(const HeatMap *heat, float x, float y) {
    if (x < 0 || x > 1 || y < 0 || y > 1)
        return 0;
    x = fmaxf(x * (float)heat->width - 0.5f, 0), y = fmaxf(y * (float)heat->height - 0.5f, 0);
    float sum = 0;
    for (int row = (int)y; row < (int)y + 2; row++)
        for (int column = (int)x; column < (int)x + 2; column++)
            sum += (1 - fabsf(x - (float)column)) * (1 - fabsf(y - (float)row)) *
                   heat->cells[MIN(row, heat->height - 1) * heat->width + MIN(column, heat->width - 1)];
    return sum;
}

void draw_heat(Image *image, const HeatMap *heat) {
    for (int y = 0; y < image->height; y++)
        for (int x = 0; x < image->width; x++) {
            float value = heat_at(heat, (((float)x + 0.5f) / (float)image->width - heat->box.x) / heat->box.w + 0.5f,
                                  (((float)y + 0.5f) / (float)image->height - heat->box.y) / heat->box.h + 0.5f);
            const float colour[] = {fminf(2 * value, 1), 0.9f - 1.8f * fabsf(value - 0.5f), fmaxf(0.4f - value, 0)};
            uint8_t *pixel = pixel_at(image, x, y);
            for (int channel = 0; channel < 3; channel++)
                pixel[channel] = (uint8_t)(0.55f * (float)pixel[channel] + 0.45f * 255 * colour[channel]);
        }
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
