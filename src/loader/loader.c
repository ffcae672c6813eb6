#include "loader/loader.h"

#include "base/clock.h"
#include "base/memory.h"
#include "base/team.h"
#include "loader/augment.h"

#include <stdlib.h>
#include <string.h>

enum { IDX_PIXELS_PER_TASK = 8192, SIZE_PROBES = 8, SHUFFLE_ROUNDS = 8, TILES_PER_IMAGE = 4, MOST_COPIES = 20 };

struct Loader {
    LoaderOptions options;
    DecodeTarget target; // for training
    Store store;
    Worker *workers;
    int workers_used;
    int *repeated, repeated_count; // The images that an epoch has again, to balance the classes.
};

static bool is_detector(const Split *split) {
    return split->index->detector;
}

static bool list_repeats(Loader *loader, const Split *split) {
    int *copies = copies_for_balance(split), count;
    loader->repeated = copies ? allocate((size_t)split->size, sizeof(int)) : NULL;
    for (int i = 0; loader->repeated && i < split->size; i++)
        for (int left = copies[split_truths(split, i, &count)->label]; left > 1; left--)
            loader->repeated[loader->repeated_count++] = i;
    free(copies);
    return loader->repeated != NULL;
}

// The copies of a class are never more than an average class has images, so all repeats are fewer than the images.
int *copies_for_balance(const Split *split) {
    int classes = 0, present = 0, count;
    for (int i = 0; i < split->size; i++)
        classes = MAX(classes, split_truths(split, i, &count)->label + 1);
    int *copies = allocate((size_t)classes, sizeof *copies);
    for (int i = 0; copies && i < split->size; i++)
        present += copies[split_truths(split, i, &count)->label]++ == 0;
    for (int i = 0; copies && i < classes; i++)
        copies[i] = copies[i] ? MIN(MAX(split->size / MAX(present, 1) / copies[i], 1), MOST_COPIES) : 1;
    return copies;
}

Loader *loader_open(const Split *split, const LoaderOptions *options) {
    int channels = options->input.channels;
    if (channels != 1 && channels != 3) {
        error_set("images have 1 or 3 channels, but the network takes %d; set channels=1 or channels=3", channels);
        return NULL;
    }
    Loader *loader = allocate(1, sizeof *loader);
    if (!loader)
        return NULL;
    loader->options = *options;
    loader->workers = workers_open();
    loader->target = training_target(options, is_detector(split));
    if (loader->workers && store_open(&loader->store, split, channels, options->cache_bytes) &&
        (!options->augmentation.balance || list_repeats(loader, split)))
        return loader;
    loader_close(loader);
    return NULL;
}

void loader_close(Loader *loader) {
    if (!loader)
        return;
    store_close(&loader->store);
    workers_close(loader->workers);
    free(loader->repeated);
    free(loader);
}

typedef struct Job Job;
typedef bool ImageLoader(const Job *job, Worker *worker, int position);

struct Job {
    Loader *loader;
    ImageLoader *load;
    int count, per_task;
    // Training.
    const TrainingBatch *batch;
    const PixelKernels *kernels;
    // Inference.
    int first;
    float *pixels;
    ImageSize *sizes;
};

// What a task's time leaves after reading and decoding is augmenting. So an image in memory costs no look at the clock.
static bool run_task(void *context, int task, int worker_index) {
    const Job *job = context;
    Worker *worker = &job->loader->workers[worker_index];
    LoaderUsage *usage = &worker->usage;
    double start = clock_seconds() - usage->read_seconds - usage->decode_seconds;
    bool ok = true;
    for (int i = task * job->per_task; ok && i < MIN((task + 1) * job->per_task, job->count); i++)
        ok = job->load(job, worker, i);
    decoder_release(&worker->decoder);
    worker->held.image.pixels = NULL;
    usage->augment_seconds += clock_seconds() - usage->read_seconds - usage->decode_seconds - start;
    return ok;
}

static bool run_job(Job *job) {
    const InputShape *input = &job->loader->options.input;
    bool tiny = job->loader->store.split->idx != NULL;
    job->per_task = tiny ? MAX(1, IDX_PIXELS_PER_TASK / input->width / input->height) : 1;
    job->per_task = job->batch && input->tiling.count ? TILES_PER_IMAGE : job->per_task;
    job->loader->workers_used = MAX(job->loader->workers_used, team_size());
    return team_try("load", divide_up(job->count, job->per_task), run_task, job);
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

// Begins sample `number` of the run, and chooses its images: the epoch's next one, and any partners at random.
static int choose_images(const Loader *loader, uint64_t number, Sample *sample, int *images) {
    uint64_t seed = loader->options.seed, size = (uint64_t)loader->store.split->size;
    sample->random = random_stream(seed, RANDOM_AUGMENT, number);
    int parts = sample_begin(sample);
    number /= loader->options.input.tiling.count ? TILES_PER_IMAGE : 1; // so that one decoding serves several
    uint64_t round = size + (uint64_t)loader->repeated_count;
    images[0] = shuffled(random_stream(seed, RANDOM_ORDER, number / round).key, (int)(number % round), (int)round);
    images[0] = images[0] < (int)size ? images[0] : loader->repeated[images[0] - (int)size];
    for (int part = 1; part < parts; part++)
        images[part] = (int)random_below(&sample->random, size);
    return parts;
}

// For tiles, an image is shrunk to the scale at which the network sees it. `spread` gets its size in tiles.
static DecodeTarget target_for(DecodeTarget target, const InputShape *input, const Split *split, int index,
                               Decoder *decoder, float spread[2]) {
    StoredImage stored;
    if (!input->tiling.count)
        return target;
    spread[0] = spread[1] = 1;
    if (!read_image_header(decoder, split_path(split, index).text, &target, &stored))
        return target;
    bool is_turned = is_sideways(stored.orientation);
    spread[0] = (float)(is_turned ? stored.image.height : stored.image.width) / (float)input->tiling.width;
    spread[1] = (float)(is_turned ? stored.image.width : stored.image.height) / (float)input->tiling.height;
    target.least_width = (int)ceilf(MIN(spread[0] * (float)input->width, MAX_IMAGE_SIDE));
    target.least_height = (int)ceilf(MIN(spread[1] * (float)input->height, MAX_IMAGE_SIDE));
    target.fit = FIT_STRETCH;
    return target;
}

// The next tile may be of the same image, so that stays with the worker until another is fetched.
static Fetch fetch_for(Loader *loader, Sample *sample, int index, DecodeTarget target, Image *image) {
    Worker *worker = sample->worker;
    const InputShape *input = &loader->options.input;
    Fetch fetch = FETCH_DONE;
    if (!input->tiling.count || !worker->held.image.pixels || worker->held.index != index) {
        decoder_release(&worker->decoder);
        target = target_for(target, input, loader->store.split, index, &worker->decoder, worker->held.spread);
        fetch = store_fetch(&loader->store, worker, index, target, &worker->held.image);
        worker->held.index = fetch == FETCH_DONE ? index : -1;
    }
    *image = worker->held.image;
    memcpy(sample->spread, worker->held.spread, sizeof sample->spread);
    return fetch;
}

// A broken image gives way to the first readable one from a random place on. The store ends the search with a failure
// once too many are broken.
static bool add_image(Loader *loader, Sample *sample, int index) {
    Store *store = &loader->store;
    DecodeTarget target = loader->target;
    // The border needs the mean of the whole image, and the filter changes its size.
    target.find_window =
        sample->detector || sample->augmentation->whole_image || target.antialias ? NULL : sample_window;
    target.context = sample;
    int size = store->split->size;
    Image image;
    Fetch fetch = fetch_for(loader, sample, index, target, &image);
    if (fetch == FETCH_BROKEN)
        index = (int)random_below(&sample->random, (uint64_t)size);
    while (fetch == FETCH_BROKEN) {
        index = (index + 1) % size;
        fetch = fetch_for(loader, sample, index, target, &image);
    }
    int count;
    const Truth *truths = split_truths(store->split, index, &count);
    return fetch == FETCH_DONE && sample_add(sample, &image, truths, count, split_entry(store->split, index)->regions);
}

static bool load_sample(const Job *job, Worker *worker, int position) {
    Loader *loader = job->loader;
    const TrainingBatch *batch = job->batch;
    Sample sample = {
        .augmentation = &loader->options.augmentation,
        .kernels = job->kernels,
        .detector = is_detector(loader->store.split),
        .worker = worker,
        .canvas = {batch->width, batch->height, loader->options.input.channels, NULL},
        .truths = batch->truths + (size_t)position * (size_t)loader->options.max_truths,
        .max_truths = loader->options.max_truths,
    };
    sample.canvas.pixels = batch->pixels + (size_t)position * image_bytes(&sample.canvas);
    int images[MAX_MIXED_LABELS];
    if (batch->next_sample > 0 && store_reads_ahead(&loader->store)) {
        Sample next = sample;
        int parts = choose_images(loader, batch->next_sample + (uint64_t)position, &next, images);
        for (int part = 0; part < parts; part++)
            store_read_ahead(&loader->store, worker, images[part]);
    }
    int parts = choose_images(loader, batch->first_sample + (uint64_t)position, &sample, images);
    if (!sample.detector && parts > sample.max_truths)
        return fail("a sample of %d mixed images does not fit in %d rows of labels", parts, sample.max_truths);
    while (sample.part < parts)
        if (!add_image(loader, &sample, images[sample.part]))
            return false;
    batch->truth_counts[position] = sample.truth_count;
    return sample_finish(&sample);
}

bool load_training(Loader *loader, const TrainingBatch *batch) {
    return run_job(&(Job){loader, load_sample, batch->count, .batch = batch, .kernels = ISA_CHOOSE(pixel_kernels)});
}

void load_random(const TrainingBatch *batch, const LoaderOptions *options, int classes, bool detector, int number) {
    Random random = random_stream(options->seed, RANDOM_SYNTHETIC, (uint64_t)number);
    size_t bytes = (size_t)batch->count * batch->height * batch->width * options->input.channels;
    for (size_t i = 0; i < bytes; i += sizeof(uint64_t))
        memcpy(batch->pixels + i, &(uint64_t){random_bits(&random)}, MIN(sizeof(uint64_t), bytes - i));
    for (int image = 0; image < batch->count; image++) {
        batch->truth_counts[image] = detector ? MIN(8, options->max_truths) : 1; // about as many as COCO has
        for (int i = 0; i < batch->truth_counts[image]; i++) {
            Truth *truth = &batch->truths[(size_t)image * options->max_truths + i];
            *truth = (Truth){.label = (int)random_below(&random, (uint64_t)classes), .weight = 1};
            float *sides[] = {&truth->box.x, &truth->box.y, &truth->box.w, &truth->box.h};
            for (int j = 0; j < COUNT_OF(sides); j++)
                *sides[j] = j < 2 ? random_uniform(&random, 0.2f, 0.8f) : random_uniform(&random, 0.05f, 0.4f);
        }
    }
}

static bool load_fitted(const Job *job, Worker *worker, int position) {
    Store *store = &job->loader->store;
    const InputShape *input = &job->loader->options.input;
    size_t floats = image_bytes(&(Image){input->width, input->height, input->channels, NULL});
    float *pixels = job->pixels + (size_t)position * floats;
    int index = job->first + position;
    if (store_reads_ahead(store) && index + job->count < store->split->size)
        store_read_ahead(store, worker, index + job->count);
    Image image;
    Fetch fetch = store_fetch(store, worker, index, inference_target(input), &image);
    if (fetch == FETCH_DONE && !fit_image(&worker->decoder, &image, input, pixels))
        fetch = FETCH_FAILED;
    decoder_release(&worker->decoder);
    if (fetch != FETCH_DONE)
        memset(pixels, 0, floats * sizeof *pixels);
    job->sizes[position] = fetch == FETCH_DONE ? (ImageSize){image.width, image.height} : (ImageSize){0, 0};
    return fetch != FETCH_FAILED;
}

bool load_inference(Loader *loader, int first, int count, float *pixels, ImageSize *sizes) {
    return run_job(&(Job){loader, load_fitted, count, .first = first, .pixels = pixels, .sizes = sizes});
}

bool load_whole(Loader *loader, int index, Image *image) {
    loader->workers_used = MAX(loader->workers_used, 1);
    decoder_release(&loader->workers->decoder);
    Fetch fetch = store_fetch(&loader->store, loader->workers, index, inference_target(&loader->options.input), image);
    *image = fetch == FETCH_DONE ? *image : (Image){0};
    return fetch != FETCH_FAILED;
}

LoaderUsage loader_usage(const Loader *loader) {
    LoaderUsage sum = {.cache_bytes = loader->store.cache_bytes, .skipped = (uint64_t)loader->store.broken_count};
    for (int i = 0; i < loader->workers_used; i++) {
        const LoaderUsage *usage = &loader->workers[i].usage;
        sum.read_seconds += usage->read_seconds;
        sum.decode_seconds += usage->decode_seconds;
        sum.augment_seconds += usage->augment_seconds;
        sum.images_read += usage->images_read;
        sum.bytes_read += usage->bytes_read;
        sum.cache_hits += usage->cache_hits;
    }
    return sum;
}

void loader_rest(Loader *loader) {
    for (int i = 0; i < loader->workers_used; i++)
        decoder_free(&loader->workers[i].decoder);
}

void loader_limit_waiting(Loader *loader, const atomic_bool *stop, double deadline) {
    loader->store.patience = (Patience){stop, deadline};
}

bool loader_measure(const Split *split, const LoaderOptions *options, bool training, size_t *bytes,
                    DecodingNeeds *needs) {
    DecodeTarget target = training ? training_target(options, is_detector(split)) : inference_target(&options->input);
    *bytes +=
        (size_t)split->size * (sizeof(Image *) + sizeof(atomic_uchar) + options->augmentation.balance * sizeof(int)) +
        MAX_THREADS * sizeof(Worker);
    return measure_decoding(split, &target, needs);
}

size_t loader_thread_bytes(const LoaderOptions *options) {
    size_t canvas = image_bytes(&(Image){options->input.width, options->input.height, options->input.channels, NULL});
    return canvas + 2 * (size_t)options->input.width * (size_t)options->input.channels * sizeof(float);
}

// A broken image is passed over here, and named when it is loaded.
size_t loader_full_cache_bytes(const Split *split, const LoaderOptions *options) {
    if (split_in_memory(split, options->input.channels))
        return 0;
    DecodeTarget target = training_target(options, is_detector(split));
    Worker worker = {0};
    size_t total = 0, count = 0;
    for (int i = 0; i < split->size; i += divide_up(split->size, SIZE_PROBES)) {
        Image image;
        DecodeTarget own = target_for(target, &options->input, split, i, &worker.decoder, worker.held.spread);
        if (read_split_image(split, &worker, i, &own, &image)) {
            total += cache_cost(&image);
            count++;
        }
        decoder_free(&worker.decoder);
    }
    return count ? total / count * (size_t)split->size : 0;
}
