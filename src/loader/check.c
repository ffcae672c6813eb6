#include "loader/check.h"

#include "base/memory.h"
#include "base/team.h"
#include "loader/store.h"

#include <math.h>
#include <stdlib.h>

enum { IMAGES_PER_TASK = 16 };

typedef struct {
    const Split *split;
    Worker *workers;
    Strings *faults; // one list for each task, so that their order is the split's
} SplitCheck;

static bool check_image(void *context, int image, int worker_index) {
    // The smallest decoding is the quickest, and still reads all of a file's data.
    static const DecodeTarget smallest = {.channels = 1, .least_width = 1, .least_height = 1};
    const SplitCheck *check = context;
    Worker *worker = &check->workers[worker_index];
    bool read = read_split_image(check->split, worker, image, &smallest, &(Image){0});
    decoder_release(&worker->decoder);
    return read || strings_add(&check->faults[image / IMAGES_PER_TASK], error_message());
}

static bool check_split(const Split *split, const char *what, Strings *faults) {
    if (!split)
        return true;
    int tasks = divide_up(split->size, IMAGES_PER_TASK);
    SplitCheck check = {split, workers_open(), allocate((size_t)tasks, sizeof(Strings))};
    bool ok = check.workers && check.faults && team_try_each(what, split->size, IMAGES_PER_TASK, check_image, &check);
    for (int task = 0; check.faults && task < tasks; task++) {
        ok = ok && strings_add_all(faults, &check.faults[task]);
        strings_free(&check.faults[task]);
    }
    free(check.faults);
    workers_close(check.workers);
    return ok;
}

bool check_images(const Data *data, Strings *faults) {
    bool are_one = data->train && data->valid && data->train->size == data->valid->size;
    for (int i = 0; are_one && i < data->train->size; i++)
        are_one = !data->train->idx && split_entry(data->train, i)->image == split_entry(data->valid, i)->image;
    return check_split(data->train, "checking training images", faults) &&
           (are_one || check_split(data->valid, "checking validation images", faults));
}

// Roboflow moves the boxes of its variants, and may crop some away.
static bool have_other_labels(const Index *index, const Pictures *pictures, int first, int second) {
    const Entry *one = &index->entries[first], *other = &index->entries[second];
    const Truth *truths = index->truths + one->first_truth, *others = index->truths + other->first_truth;
    if (pictures->items[first].variant && pictures->items[first].content != pictures->items[second].content)
        return false;
    return !truths_agree(truths, one->objects + one->regions, others, other->objects + other->regions, true);
}

static int by_group(const void *left, const void *right, void *groups) {
    int a = *(const int *)left, b = *(const int *)right;
    return ((const int *)groups)[a] != ((const int *)groups)[b] ? ((const int *)groups)[a] - ((const int *)groups)[b]
                                                                : a - b;
}

// `order` has the entries by group. A file that the user named twice is no copy of itself.
static bool add_groups(const Data *data, const Pictures *pictures, const int *groups, const int *order, int count,
                       CopyList *list) {
    const Index *index = &data->index;
    for (int start = 0, end; start < count; start = end) {
        TrainerCopies group = {0};
        int first = order[start], files = 1;
        for (end = start + 1; end < count && groups[order[end]] == groups[first]; end++) {
            files += index->entries[order[end]].image != index->entries[first].image || !index->paths.count;
            group.across_split |= data->sides[order[end]] != data->sides[first];
            group.different_labels |= have_other_labels(index, pictures, first, order[end]);
        }
        for (int i = start; files > 1 && i < end; i++, group.file_count++)
            if (!strings_add(&list->paths, entry_path(index, &index->entries[order[i]]).text))
                return false;
        if (files > 1)
            list->groups[list->count++] = group;
    }
    list->files = strings_array(&list->paths);
    for (int i = 0, first = 0; list->files && i < list->count; first += list->groups[i++].file_count)
        list->groups[i].files = list->files + first;
    return list->files != NULL;
}

bool list_copies(const Data *data, CopyList *list) {
    const Index *index = &data->index;
    Pictures pictures = {0};
    int *groups =
        identify(index, data->sides, &data->record.pictures, NULL, &pictures) ? find_copies(index, &pictures) : NULL;
    int *order = groups ? allocate((size_t)index->size, sizeof *order) : NULL, count = 0;
    list->groups = order ? allocate((size_t)index->size / 2, sizeof *list->groups) : NULL;
    for (int i = 0; list->groups && i < index->size; i++)
        if (data->sides[i] != SIDE_NONE)
            order[count++] = i;
    if (list->groups)
        qsort_r(order, (size_t)count, sizeof *order, by_group, groups);
    bool ok = list->groups && add_groups(data, &pictures, groups, order, count, list);
    pictures_free(&pictures);
    free(groups);
    free(order);
    return ok;
}

void copy_list_free(CopyList *list) {
    free(list->groups);
    free((void *)list->files);
    strings_free(&list->paths);
    *list = (CopyList){0};
}
