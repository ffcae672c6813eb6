// Knows images by their content, and finds those that are copies of each other: equal bytes, Roboflow's variants of
// one photograph, and the same picture resized or saved again.
#pragma once

#include "dataset/index.h"

#include <stdatomic.h>

enum { THUMBNAIL_SIDE = 8, THUMBNAIL_BYTES = THUMBNAIL_SIDE * THUMBNAIL_SIDE };

// What is known of one image.
typedef struct {
    uint64_t place;   // of its path within the data set
    uint64_t stamp;   // of its place, size and time. While that stays, the file is not read again.
    uint64_t content; // of its bytes
    uint64_t variant; // of the name of Roboflow's original, or 0
    uint8_t thumbnail[THUMBNAIL_BYTES];
    Side side;
    bool is_inherited; // The starting weights were trained on it.
    bool is_gone;      // Only a record has it.
    bool is_settled;   // Its copies were looked for when it got its side.
} Picture;

typedef struct {
    Picture *items;
    size_t count, capacity;
    Strings paths; // within the data set, of the last items; the first ones are those of an index
} Pictures;

// Starts `pictures` with one for each entry. Those whose side is SIDE_NONE stay blank, unless `sides` is NULL.
// `known` spares the work for the files that it has. `stop` may be NULL.
bool identify(const Index *index, const Side *sides, const Pictures *known, const atomic_bool *stop,
              Pictures *pictures);
// For each picture, the first one of its group of copies; to be freed. Two that are both settled are not compared.
int *find_copies(const Index *index, const Pictures *pictures);
bool same_picture(const char *first, const char *second, PixelRange range);
void pictures_free(Pictures *pictures);
