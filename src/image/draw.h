// Draws boxes, captions and heat maps on an image.
#pragma once

#include "backends/math/truth.h"
#include "image/image.h"

// An outline in the colour of the class, under its caption, which may be NULL. Text is ASCII: the rest is drawn as "?".
void draw_box(Image *image, Box box, int label, const char *caption);
// A caption in the colour of the class. Line 0 is in the top left corner.
void draw_caption(Image *image, int line, int label, const char *caption);

enum { MOST_HEAT_SIDE = 12 };

// How much each part of an image counted for an answer.
typedef struct {
    int width, height;                            // 0 if there is none
    Box box;                                      // the part of the image that the cells cover
    float cells[MOST_HEAT_SIDE * MOST_HEAT_SIDE]; // rows of values from 0 to 1
} HeatMap;

// On an image in colour. What did not count becomes dark, and what counted most becomes red.
void draw_heat(Image *image, const HeatMap *heat);

// Lays `count` images of one size out in a grid, on a new image.
bool image_grid(const Image *images, int count, Image *grid);
