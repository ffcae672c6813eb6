#include "data/split.h"

#include "backends/math/random.h"
#include "base/checksum.h"
#include "base/memory.h"

#include <stdlib.h>
#include <string.h>

enum { HOLD_OUT_ONE_IN = 10, SHUFFLE_ROUNDS = 8, FINGERPRINT_IMAGES = 256 };

Split *split_open(Catalog *catalog, bool owns_catalog) {
    Split *split = catalog ? allocate(1, sizeof *split) : NULL;
    if (split)
        *split = (Split){catalog, owns_catalog, catalog->size, NULL};
    else if (owns_catalog)
        catalog_close(catalog);
    return split;
}

void split_close(Split *split) {
    if (!split)
        return;
    if (split->owns_catalog)
        catalog_close(split->catalog);
    free(split->members);
    free(split);
}

int split_size(const Split *split) {
    return split->size;
}

Path split_path(const Split *split, int image) {
    return catalog_path(split->catalog, split_member(split, image));
}

const Truth *split_truths(const Split *split, int image, int *count) {
    const size_t *starts = split->catalog->truth_starts;
    int member = split_member(split, image);
    *count = starts ? (int)(starts[member + 1] - starts[member]) : 1;
    return split->catalog->truths + (starts ? starts[member] : (size_t)member);
}

void split_count_classes(const Split *split, int classes, int64_t *counts) {
    memset(counts, 0, (size_t)classes * sizeof *counts);
    for (int i = 0, count; i < split->size; i++) {
        const Truth *truths = split_truths(split, i, &count);
        for (int j = 0; j < count; j++)
            if (truths[j].label < classes)
                counts[truths[j].label]++;
    }
}

size_t split_bytes(const Split *split) {
    size_t bytes = split && split->members ? (size_t)split->size * sizeof(int) : 0;
    if (!split || !split->owns_catalog)
        return bytes;
    const Catalog *catalog = split->catalog;
    size_t size = (size_t)catalog->size;
    bytes += catalog->truth_starts ? catalog->truth_starts[size] * sizeof(Truth) + size * sizeof(size_t)
                                   : size * sizeof(Truth);
    if (catalog->idx)
        return bytes + (catalog->idx->memory ? size * catalog->idx->item_bytes : 0);
    return bytes + catalog->paths.text_size + size * (sizeof(size_t) + sizeof(int));
}

// A Feistel network permutes the numbers of an even count of bits. Applying it until the result is below `count`
// permutes just those.
int shuffled(uint64_t key, int position, int count) {
    int half = 2;
    while (1LL << 2 * half < count)
        half++;
    uint64_t mask = (1ULL << half) - 1, value = (uint64_t)position;
    do {
        for (uint64_t round = 0; round < SHUFFLE_ROUNDS; round++)
            value = (value & mask) << half | (((value >> half) + random_at(key, round << 32 | (value & mask))) & mask);
    } while (value >= (uint64_t)count);
    return (int)value;
}

typedef struct {
    int size, seen;
} Group;

static int group_of(const Catalog *catalog, int image) {
    return catalog->truth_starts ? 0 : catalog->truths[image].label;
}

static void deal(Split *train, Split *valid, Group *groups, uint64_t seed) {
    const Catalog *catalog = train->catalog;
    for (int i = 0; i < catalog->size; i++)
        groups[group_of(catalog, i)].size++;
    train->size = valid->size = 0;
    for (int i = 0; i < catalog->size; i++) {
        int index = group_of(catalog, i), size = groups[index].size;
        int held = size < 2 ? 0 : MAX(1, (size + HOLD_OUT_ONE_IN / 2) / HOLD_OUT_ONE_IN);
        uint64_t key = random_stream(seed, RANDOM_SPLIT, (uint64_t)index).key;
        Split *split = shuffled(key, groups[index].seen++, size) < held ? valid : train;
        split->members[split->size++] = i;
    }
}

bool split_hold_out(Split *train, int classes, uint64_t seed, Split **valid) {
    Group *groups = allocate((size_t)classes, sizeof *groups);
    Split *held = split_open(train->catalog, false);
    train->members = allocate((size_t)train->size, sizeof(int));
    if (held)
        held->members = allocate((size_t)train->size, sizeof(int));
    bool ok = groups && train->members && held && held->members;
    if (ok)
        deal(train, held, groups, seed);
    if (ok && held->size > 0)
        *valid = held;
    else
        split_close(held);
    free(groups);
    return ok;
}

static uint64_t mix_in(uint64_t hash, const void *bytes, size_t size) {
    return random_at(hash, checksum_add(0, bytes, size));
}

// An IDX file's images have no names, so a sample of their pixels stands for them.
static bool mix_in_pixels(const Split *split, uint64_t *hash) {
    const Idx *idx = split->catalog->idx;
    uint8_t *pixels = allocate(idx->item_bytes, 1);
    bool ok = pixels != NULL;
    for (int i = 0; ok && i < split->size; i += divide_up(split->size, FINGERPRINT_IMAGES)) {
        ok = idx_read(idx, split_member(split, i), 1, pixels);
        *hash = mix_in(*hash, pixels, idx->item_bytes);
    }
    free(pixels);
    return ok;
}

bool split_fingerprint(const Split *split, uint64_t *fingerprint) {
    const Catalog *catalog = split->catalog;
    *fingerprint = (uint64_t)split->size;
    for (int i = 0, count; i < split->size; i++) {
        const Truth *truths = split_truths(split, i, &count);
        *fingerprint = mix_in(*fingerprint, truths, (size_t)count * sizeof *truths);
        if (!catalog->idx) {
            const char *name = path_name(strings_at(&catalog->paths, split_member(split, i)));
            *fingerprint = mix_in(*fingerprint, name, strlen(name));
        }
    }
    return !catalog->idx || mix_in_pixels(split, fingerprint);
}

uint64_t split_sample_fingerprint(const Split *split) {
    uint64_t hash = 1;
    for (int i = 0; !split->catalog->idx && i < split->size; i += divide_up(split->size, FINGERPRINT_IMAGES)) {
        uint8_t start[1 << 14];
        FILE *stream = open_ordinary_file(split_path(split, i).text);
        if (!stream)
            continue;
        hash = mix_in(hash, start, fread(start, 1, sizeof start, stream));
        hash = random_at(hash, fseeko(stream, 0, SEEK_END) == 0 ? (uint64_t)ftello(stream) : 0);
        fclose(stream);
    }
    return hash;
}
