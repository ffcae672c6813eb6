#include "dataset/index.h"

#include "backends/math/random.h"
#include "base/checksum.h"
#include "base/memory.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { FINGERPRINT_IMAGES = 256 };

const char *const SIDE_NAMES[SIDE_NONE + 1] = {"train", "val", "test", "unused"};

// A path that is cut off at PATH_MAX names no file, and is reported when it is opened.
Path entry_path(const Index *index, const Entry *entry) {
    Path path;
    if (entry_idx(index, entry))
        (void)path_format(&path, "%s#%d", entry_idx(index, entry)->path.text, entry->image);
    else
        (void)path_format(&path, "%s", strings_at(&index->paths, entry->image));
    return path;
}

Path split_path(const Split *split, int image) {
    return entry_path(split->index, split_entry(split, image));
}

const Truth *split_truths(const Split *split, int image, int *count) {
    *count = split_entry(split, image)->objects;
    return split->index->truths + split_entry(split, image)->first_truth;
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

// Converters round to pixels, and leave regions out or make objects of them.
static bool are_among(const Truth *truths, int count, const Truth *others, int other_count, bool with_labels) {
    for (int i = 0, at = 0, tried; i < count && truths[i].weight > 0; i++) {
        const Box *box = &truths[i].box;
        for (tried = 0; tried < other_count; tried++, at = (at + 1) % other_count) {
            const Box *other = &others[at].box;
            float gap = fmaxf(fmaxf(fabsf(box->x - other->x), fabsf(box->y - other->y)),
                              fmaxf(fabsf(box->w - other->w), fabsf(box->h - other->h)) / 2);
            if ((!with_labels || truths[i].label == others[at].label) && gap <= 0.02f + 0.1f * fminf(box->w, box->h))
                break;
        }
        if (tried == other_count)
            return false;
    }
    return true;
}

bool truths_agree(const Truth *first, int first_count, const Truth *second, int second_count, bool with_labels) {
    return are_among(first, first_count, second, second_count, with_labels) &&
           are_among(second, second_count, first, first_count, with_labels);
}

bool split_open(const Index *index, const Side *sides, Side side, Split **split) {
    int size = 0;
    for (int i = 0; i < index->size; i++)
        size += sides[i] == side;
    if (size == 0)
        return true;
    Split *own = *split = allocate(1, sizeof *own);
    if (!own || !(own->members = allocate((size_t)size, sizeof(int))))
        return false;
    for (int i = 0; i < index->size; i++)
        if (sides[i] == side)
            own->members[own->size++] = i;
    own->index = index;
    own->idx = entry_idx(index, split_entry(own, 0));
    own->source = index->sources[split_entry(own, 0)->side % SIDE_NONE].text;
    return true;
}

void split_close(Split *split) {
    if (split)
        free(split->members);
    free(split);
}

static uint64_t mix_in(uint64_t hash, const void *bytes, size_t size) {
    return random_at(hash, checksum_add(0, bytes, size));
}

// An IDX file's images have no names, so a sample of their pixels stands for them.
static bool mix_in_pixels(const Split *split, uint64_t *hash) {
    const Idx *idx = split->idx;
    uint8_t *pixels = allocate(idx->item_bytes, 1);
    bool ok = pixels != NULL;
    for (int i = 0; ok && i < split->size; i += divide_up(split->size, FINGERPRINT_IMAGES)) {
        ok = idx_read(idx, split_entry(split, i)->image, 1, pixels);
        *hash = mix_in(*hash, pixels, idx->item_bytes);
    }
    free(pixels);
    return ok;
}

bool split_fingerprint(const Split *split, uint64_t *fingerprint) {
    *fingerprint = (uint64_t)split->size;
    for (int i = 0, count; i < split->size; i++) {
        const Truth *truths = split_truths(split, i, &count);
        *fingerprint = mix_in(*fingerprint, truths, (size_t)count * sizeof *truths);
        if (!split->idx) {
            const char *name = path_name(strings_at(&split->index->paths, split_entry(split, i)->image));
            *fingerprint = mix_in(*fingerprint, name, strlen(name));
        }
    }
    return !split->idx || mix_in_pixels(split, fingerprint);
}

uint64_t split_sample_fingerprint(const Split *split) {
    uint64_t hash = 1;
    for (int i = 0; !split->idx && i < split->size; i += divide_up(split->size, FINGERPRINT_IMAGES)) {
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

size_t index_bytes(const Index *index) {
    size_t bytes = (size_t)index->size * sizeof(Entry) + index->truth_count * sizeof(Truth);
    for (int side = 0; side < SIDE_NONE; side++)
        if (index->idx[side] && index->idx[side]->memory)
            bytes += (size_t)index->idx[side]->count * index->idx[side]->item_bytes;
    return bytes + strings_bytes(&index->paths);
}

void index_free(Index *index) {
    for (int side = 0; side < SIDE_NONE; side++)
        idx_close(index->idx[side]);
    strings_free(&index->paths);
    strings_free(&index->lists);
    free(index->entries);
    free(index->truths);
}
