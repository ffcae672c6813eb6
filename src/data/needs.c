#include "data/needs.h"

#include "base/memory.h"
#include "base/team.h"
#include "data/decode.h"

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

// A header is nearly always at the start. A camera's comes after its thumbnail, and a TIFF's may come last.
static size_t need_of(Decoder *decoder, const char *path, const DecodeTarget *target) {
    static const size_t lengths[] = {4 << 10, 256 << 10, SIZE_MAX};
    decoder->need = 0;
    for (int i = 0; i < COUNT_OF(lengths) && decoder_read_start(decoder, path, lengths[i]); i++) {
        (void)decode_image(decoder, decoder->file.bytes, MIN(lengths[i], decoder->file_size), target, &(Image){0});
        if (decoder->need > 0 || lengths[i] >= decoder->file_size)
            break;
    }
    decoder_release(decoder);
    return decoder->need;
}

static void measure_part(void *context, int task, int worker) {
    (void)worker;
    const Measuring *work = context;
    Decoder decoder = {.measuring = true};
    for (int i = task * IMAGES_PER_TASK; i < MIN((task + 1) * IMAGES_PER_TASK, work->count); i++) {
        int image = (int)((int64_t)i * work->split->size / work->count);
        work->needs[i] = (Need){need_of(&decoder, split_path(work->split, image).text, work->target), image};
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
    const Idx *idx = split->catalog->idx;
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
