// Finds every fault in a data set, by decoding all of it.
#include "base/memory.h"
#include "base/team.h"
#include "data/data.h"
#include "data/duplicates.h"
#include "data/store.h"

#include <stdlib.h>

enum { IMAGES_PER_TASK = 16 };

typedef struct {
    const Split *split;
    const char *what;
    ImageKey *keys;
    Worker *workers;
    Strings *faults; // one list for each task, so that their order is the split's
    atomic_size_t done;
    atomic_int turned, turned_example; // images whose labels were drawn on them lying on their side
} SplitCheck;

static void compare_aspects(SplitCheck *check, int index, const Image *image) {
    const Split *split = check->split;
    const Aspect *labelled = split->catalog->aspects, real = aspect_of(image->width, image->height);
    Aspect own = labelled ? labelled[split_member(split, index)] : ASPECT_UNCLEAR;
    if (own != ASPECT_UNCLEAR && real != ASPECT_UNCLEAR && own != real) {
        check->turned++;
        check->turned_example = index;
    }
}

static bool check_part(void *context, int task, int worker_index) {
    // The smallest decoding is the quickest, and still reads all of a file's data.
    static const DecodeTarget smallest = {.channels = 1, .least_width = 1, .least_height = 1};
    SplitCheck *check = context;
    Worker *worker = &check->workers[worker_index];
    int first = task * IMAGES_PER_TASK, end = MIN(first + IMAGES_PER_TASK, check->split->size);
    for (int i = first; i < end; i++) {
        Image image;
        bool read = read_split_image(check->split, worker, i, &smallest, &image);
        if (read)
            compare_aspects(check, i, &image);
        const Decoder *decoder = &worker->decoder;
        bool is_file = read && !check->split->catalog->idx;
        check->keys[i] =
            (ImageKey){is_file ? duplicate_key(decoder->file.bytes, decoder->file_size) : 0, check->split, i};
        decoder_release(&worker->decoder);
        if (!read && !strings_add(&check->faults[task], error_message()))
            return false;
    }
    size_t count = (size_t)(end - first), done = atomic_fetch_add(&check->done, count) + count;
    if (worker_index == 0 && done < (size_t)check->split->size)
        report_progress(check->what, done, (size_t)check->split->size);
    return true;
}

static bool check_split(const Split *split, const char *what, ImageKey *keys, Strings *faults) {
    if (!split)
        return true;
    int tasks = divide_up(split->size, IMAGES_PER_TASK);
    SplitCheck check = {split, what, keys, workers_open(), allocate((size_t)tasks, sizeof(Strings)), 0, 0, 0};
    bool ok = check.workers && check.faults && team_try("check images", tasks, check_part, &check);
    report_progress(what, (size_t)split->size, (size_t)split->size);
    if (check.turned > 0)
        warn("the labels of %d images, such as %s, have the width and the height the other way round, so their boxes "
             "are "
             "probably wrong. A photograph is rotated by its EXIF tag, which some labelling tools ignore. If yours "
             "did, remove those tags",
             check.turned, split_path(split, check.turned_example).text);
    for (int task = 0; check.faults && task < tasks; task++) {
        ok = ok && strings_add_all(faults, &check.faults[task]);
        strings_free(&check.faults[task]);
    }
    free(check.faults);
    workers_close(check.workers);
    return ok;
}

static bool validates_on_training_images(const Data *data) {
    return data->train && data->valid && data->valid->catalog == data->train->catalog && !data->valid->members;
}

static bool check_images(const Data *data, Strings *faults) {
    const Split *valid = validates_on_training_images(data) ? NULL : data->valid;
    size_t training = data->train ? (size_t)data->train->size : 0, count = training + (valid ? (size_t)valid->size : 0);
    ImageKey *keys = allocate(count, sizeof *keys);
    bool ok = keys && check_split(data->train, "checking training images", keys, faults) &&
              check_split(valid, "checking validation images", keys + training, faults);
    if (ok)
        warn_of_duplicates(keys, count, data->train);
    free(keys);
    return ok;
}

bool data_check(const char *path, const DataRequest *request, Data **data, Strings *faults) {
    int before = faults->count;
    *data = data_open_leniently(path, request, faults);
    if (!*data || !check_images(*data, faults)) {
        (void)strings_add(faults, error_message()); // If this fails too, the error says that memory ran out.
        return false;
    }
    return faults->count == before || fail("%s: faults in the data: %d", path, faults->count - before);
}
