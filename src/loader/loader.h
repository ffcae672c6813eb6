// Turns a split into batches, on the team. Everything about a training sample is a function of the seed, its number in
// the run, the options and the data; never of the thread count, the cache, or what was loaded before.
#pragma once

#include "dataset/index.h"
#include "loader/needs.h"
#include "loader/options.h"

#include <stdatomic.h>

// Samples first_sample to first_sample + count - 1 of the run. Sample s belongs to epoch s / split_size().
typedef struct {
    uint64_t first_sample;
    int count, width, height;
    uint8_t *pixels; // dense HWC, an image after another
    Truth *truths;   // max_truths for each image
    int *truth_counts;
    // The next call's `count` samples start here, and the kernel is asked to read their files ahead. 0 for none.
    uint64_t next_sample;
} TrainingBatch;

typedef struct Loader Loader;

// The split must outlive the loader. For inference only `input` is used. The team may be resized between calls.
Loader *loader_open(const Split *split, const LoaderOptions *options);
void loader_close(Loader *loader);
LoaderUsage loader_usage(const Loader *loader);

// Frees what the workers keep from one image to the next, so that another loader can have that memory.
void loader_rest(Loader *loader);
// Images that have all gone away are waited for, but not past `deadline` on clock_seconds() or once `*stop` is true.
void loader_limit_waiting(Loader *loader, const atomic_bool *stop, double deadline);

// For the plan. The first adds its tables to `*bytes`, and raises `needs` to what its decoders need.
// The second decodes a few images, to estimate a cache for the whole split.
bool loader_measure(const Split *split, const LoaderOptions *options, bool training, size_t *bytes,
                    DecodingNeeds *needs);
size_t loader_thread_bytes(const LoaderOptions *options); // beside the decoder
size_t loader_full_cache_bytes(const Split *split, const LoaderOptions *options);

// A broken image is named once and another stands in for it. Past 1% of a large split that is an error.
bool load_training(Loader *loader, const TrainingBatch *batch);
// Images first to first + count - 1 of the split, as dense fp32 HWC, resized by fit_image(). A broken image is
// named once and has a size of 0: leave it out of the score.
bool load_inference(Loader *loader, int first, int count, float *pixels, ImageSize *sizes);

// One image at its own size, which lasts until the next call. A broken one has a size of 0.
bool load_whole(Loader *loader, int index, Image *image);

// Fills a batch with random pixels and labels, for timing a network without data. `number` chooses which.
void load_random(const TrainingBatch *batch, const LoaderOptions *options, int classes, bool detector, int number);

// For each of a classifier's classes, up to the last that has images: how often balance=1 uses each image. Free it.
int *copies_for_balance(const Split *split);

// Where `position` goes in the shuffle of `count` things that `key` picks. It needs no table.
int shuffled(uint64_t key, int position, int count);
