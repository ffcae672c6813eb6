#include "data/duplicates.h"

#include "base/checksum.h"
#include "base/text.h"

#include <stdlib.h>
#include <string.h>

enum { SHOWN_PAIRS = 5 };
typedef enum { IN_TRAINING, IN_VALIDATION, ACROSS, KIND_COUNT } Kind;

uint64_t duplicate_key(const uint8_t *bytes, size_t size) {
    return (uint64_t)size << 32 | checksum_add(0, bytes, size);
}

static int by_key(const void *left, const void *right, void *train) {
    const ImageKey *a = left, *b = right;
    if (a->key != b->key)
        return a->key > b->key ? 1 : -1;
    return a->split != b->split ? (a->split == train ? -1 : 1) : a->image - b->image;
}

// Among a million files of one size, a hundred pairs have equal checksums by chance.
static bool have_same_bytes(const char *first, const char *second) {
    FILE *a = open_ordinary_file(first), *b = open_ordinary_file(second);
    char one[1 << 14], other[sizeof one];
    bool same = a && b;
    for (size_t size = 1; same && size > 0;) {
        size = fread(one, 1, sizeof one, a);
        same = fread(other, 1, sizeof other, b) == size && memcmp(one, other, size) == 0;
    }
    if (a)
        fclose(a);
    if (b)
        fclose(b);
    return same;
}

void warn_of_duplicates(ImageKey *keys, size_t count, const Split *train) {
    static const char *const findings[KIND_COUNT] = {
        "training images are identical copies of other training images, so they count more than once",
        "validation images are identical copies of other validation images, so they count more than once",
        "validation images are identical copies of training images, so the scores will be too high; remove them"};
    size_t counts[KIND_COUNT] = {0};
    char examples[KIND_COUNT][ERROR_CAPACITY / 4] = {""};
    qsort_r(keys, count, sizeof *keys, by_key, (void *)train);
    for (size_t i = 1, first = 0; i < count; i++) {
        first = keys[i].key == keys[first].key ? first : i;
        if (first == i || keys[i].key == 0)
            continue;
        Path original = split_path(keys[first].split, keys[first].image),
             copy = split_path(keys[i].split, keys[i].image);
        Kind kind = keys[i].split != keys[first].split ? ACROSS : keys[i].split == train ? IN_TRAINING : IN_VALIDATION;
        if (have_same_bytes(original.text, copy.text) && counts[kind]++ < SHOWN_PAIRS)
            append_text(examples[kind], sizeof examples[kind], "\n    %s is the same as %s", copy.text, original.text);
    }
    for (Kind kind = 0; kind < KIND_COUNT; kind++)
        if (counts[kind] > 0)
            warn("%zu %s:%s%s", counts[kind], findings[kind], examples[kind],
                 counts[kind] > SHOWN_PAIRS ? "\n    and more" : "");
}
