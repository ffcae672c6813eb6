#include "dataset/folds.h"

#include "base/map.h"
#include "base/memory.h"

#include <stdlib.h>

// A group of copies, at the place of its first image.
typedef struct {
    int first, size, rarest; // the class, or -1 for images without objects
    uint64_t order;
    bool is_inherited;
} Group;

// Large groups go first, so that the small ones can even the folds out.
static int by_class(const void *left, const void *right) {
    const Group *a = left, *b = right;
    return a->rarest != b->rarest ? a->rarest - b->rarest
           : a->size != b->size   ? b->size - a->size
           : a->order != b->order ? (a->order > b->order) - (a->order < b->order)
                                  : a->first - b->first;
}

static bool is_used(const Data *data, int entry) {
    return data->sides[entry] == SIDE_TRAIN || (data->sides[entry] == SIDE_VAL && !data->index.tests_validate);
}

static void gather(const Data *data, const Pictures *pictures, const int *firsts, const int64_t *counts,
                   Group *groups) {
    const Index *index = &data->index;
    for (int i = 0; i < index->size; i++) {
        const Truth *truths = index->truths + index->entries[i].first_truth;
        Group *group = &groups[firsts[i]];
        groups[i] = (Group){i, 0, -1, pictures->items[i].content, false};
        group->size += is_used(data, i);
        group->is_inherited |= data->record.pictures.count > 0 && data->record.pictures.items[i].is_inherited;
        for (int j = 0; is_used(data, i) && j < index->entries[i].objects; j++)
            if (group->rarest < 0 || counts[truths[j].label] < counts[group->rarest])
                group->rarest = truths[j].label;
    }
}

// Returns the images of the smallest fold.
static int deal(Group *groups, int group_count, int count, uint64_t seed, int8_t *folds) {
    int sizes[INT8_MAX] = {0}, of_class[INT8_MAX] = {0}, least = INT_MAX;
    for (int i = 0; i < group_count; i++)
        groups[i].order = hash_number(hash_number(seed, 1), groups[i].order);
    qsort(groups, (size_t)group_count, sizeof *groups, by_class);
    for (const Group *group = groups; group < groups + group_count; group++) {
        int best = 0, size = group->is_inherited ? 0 : group->size;
        for (int fold = 0; fold < count; fold++) {
            of_class[fold] = group > groups && group->rarest != group[-1].rarest ? 0 : of_class[fold];
            best = (of_class[fold] != of_class[best] ? of_class[fold] < of_class[best] : sizes[fold] < sizes[best])
                       ? fold
                       : best;
        }
        folds[group->first] = (int8_t)(size > 0 ? best : FOLD_NEVER_SCORED);
        of_class[best] += size;
        sizes[best] += size;
    }
    for (int fold = 0; fold < count; fold++)
        least = MIN(least, sizes[fold]);
    return least;
}

bool deal_folds(const Data *data, int count, uint64_t seed, const atomic_bool *stop, int8_t *folds) {
    const Index *index = &data->index;
    Pictures pictures = {0};
    int64_t *counts = allocate((size_t)data->classes, sizeof *counts);
    Group *groups = allocate((size_t)index->size, sizeof *groups);
    int *firsts = counts && groups && identify(index, data->sides, &data->record.pictures, stop, &pictures)
                      ? find_copies(index, &pictures)
                      : NULL;
    bool ok = firsts != NULL;
    if (ok) {
        split_count_classes(data->train, data->classes, counts);
        gather(data, &pictures, firsts, counts, groups);
        ok = deal(groups, index->size, count, seed, folds) > 0 ||
             fail("%s: there are fewer than %d different images that the starting weights were not trained on; lower "
                  "--folds",
                  data->path.text, count);
    }
    for (int i = index->size - 1; ok && i >= 0; i--)
        folds[i] = (int8_t)(is_used(data, i) ? folds[firsts[i]] : FOLD_UNUSED);
    pictures_free(&pictures);
    free(counts);
    free(groups);
    free(firsts);
    return ok;
}
