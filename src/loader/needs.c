#include "loader/needs.h"

#include "base/memory.h"
#include "base/team.h"
#include "image/read.h"

#include <stdlib.h>

enum { MOST_MEASURED = 20000, IMAGES_PER_TASK = 64 };

typedef struct {
    size_t bytes;
    int image;
} Need;

typedef struct {
    const Split *split;
    const DecodeTarget *target;
    int count;
    Need *needs;
} Measuring;

static void measure_part(void *context, int task, int worker) {
    (void)worker;
    const Measuring *work = context;
    Decoder decoder = {0};
    for (int i = task * IMAGES_PER_TASK; i < MIN((task + 1) * IMAGES_PER_TASK, work->count); i++) {
        int image = (int)((int64_t)i * work->split->size / work->count);
        (void)read_image_header(&decoder, split_path(work->split, image).text, work->target, &(StoredImage){0});
        work->needs[i] = (Need){decoder.need, image};
    }
    decoder_free(&decoder);
}

static int by_bytes(const void *left, const void *right) {
    const Need *a = left, *b = right;
    return (a->bytes > b->bytes) - (a->bytes < b->bytes);
}

static size_t idx_need(const Idx *idx) {
    Decoder decoder = {.file_size = idx->item_bytes, .measuring = true};
    (void)decoder_admit(&decoder, &(Image){idx->width, idx->height, 3, NULL}, 0);
    return decoder.need;
}

bool measure_decoding(const Split *split, const DecodeTarget *target, DecodingNeeds *needs) {
    const Idx *idx = split->idx;
    int count = idx ? 1 : MIN(split->size, MOST_MEASURED);
    Measuring work = {split, target, count, allocate((size_t)count, sizeof(Need))};
    if (!work.needs)
        return false;
    if (idx)
        work.needs[0].bytes = idx_need(idx);
    else
        team_run("measure images", divide_up(count, IMAGES_PER_TASK), measure_part, &work);
    qsort(work.needs, (size_t)count, sizeof(Need), by_bytes);
    needs->ordinary = MAX(needs->ordinary, work.needs[(count - 1) * 9 / 10].bytes);
    if (work.needs[count - 1].bytes > needs->largest) {
        needs->largest = work.needs[count - 1].bytes;
        needs->largest_path = split_path(split, work.needs[count - 1].image);
    }
    free(work.needs);
    return true;
}
