// Times training batches on one core, for loader.py. Prints microseconds of CPU time per image: in all, then reading,
// decoding and augmenting.
#include "loader/loader.h"
#include "dataset/data.h"

#include "base/clock.h"
#include "base/memory.h"
#include "base/text.h"

#include <stdlib.h>
#include <string.h>

enum { BATCH = 32 };

static bool time_batches(Loader *loader, TrainingBatch *batch, int warm_up, int images) {
    LoaderUsage before = {0};
    double start = 0;
    for (int done = -warm_up; done < images; done += BATCH) {
        if (done == 0) {
            before = loader_usage(loader);
            start = process_cpu_seconds();
        }
        batch->first_sample = batch->next_sample;
        batch->next_sample += BATCH;
        if (!load_training(loader, batch))
            return false;
    }
    double seconds = process_cpu_seconds() - start, scale = 1e6 / images;
    LoaderUsage after = loader_usage(loader);
    printf("%.2f %.2f %.2f %.2f\n", scale * seconds, scale * (after.read_seconds - before.read_seconds),
           scale * (after.decode_seconds - before.decode_seconds),
           scale * (after.augment_seconds - before.augment_seconds));
    return true;
}

static LoaderOptions options_for(const char *recipe) {
    bool tiny = strstr(recipe, "tiny");
    int side = tiny ? 28 : 224;
    LoaderOptions options = {
        {side, side, tiny ? 1 : 3, FIT_COVER, .antialias = false}, NO_AUGMENTATION, .max_truths = 1};
    options.augmentation.flip = true;
    if (strstr(recipe, "crop")) {
        options.augmentation.min_crop = side;
        options.augmentation.max_crop = 2 * side;
        options.augmentation.aspect = 0.75f;
    }
    if (strstr(recipe, "colour")) {
        options.augmentation.hue = 0.1f;
        options.augmentation.saturation = options.augmentation.exposure = 1.5f;
    }
    options.cache_bytes = strstr(recipe, "cached") ? 1 << 30 : 0;
    return options;
}

int main(int count, char **arguments) {
    int64_t images;
    if (count != 4 || !parse_integer(arguments[3], &images) || images < 1 || images > MAX_STRINGS) {
        fputs("usage: loader FOLDER RECIPE IMAGES, with a recipe of the words tiny, crop, colour and cached\n", stderr);
        return 2;
    }
    LoaderOptions options = options_for(arguments[2]);
    int side = options.input.width, truth_counts[BATCH];
    Truth truths[BATCH];
    TrainingBatch batch = {0, BATCH, side, side, allocate(BATCH, (size_t)side * side * 3), truths, truth_counts, 0};
    Data *data = batch.pixels ? data_open(arguments[1], &(DataRequest){.train = true}, 0) : NULL;
    Loader *loader = data ? loader_open(data->train, &options) : NULL;
    bool ok = loader && time_batches(loader, &batch, (int)round_up((size_t)split_size(data->train), BATCH),
                                     (int)round_up((size_t)images, BATCH));
    if (!ok)
        fprintf(stderr, "%s\n", error_message());
    loader_close(loader);
    data_close(data);
    free(batch.pixels);
    return !ok;
}
