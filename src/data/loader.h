// Turns a split into batches, on the team. Everything about a training sample is a function of the seed, its number in
// the run, the options and the data; never of the thread count, the cache, or what was loaded before.
#pragma once

#include "data/options.h"
#include "data/split.h"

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

// For the plan; both decode a few images. The first is the most that `threads` workers need beside the cache, for
// images as large as the largest of those. The second estimates the cache that would hold the whole split.
size_t loader_working_bytes(const Split *split, const LoaderOptions *options, bool training, int threads);
size_t loader_full_cache_bytes(const Split *split, const LoaderOptions *options);

// A broken image is named once and another stands in for it. Past 1% of a large split that is an error.
bool load_training(Loader *loader, const TrainingBatch *batch);
// Images first to first + count - 1 of the split, as dense fp32 HWC, resized by fit_image(). A broken image is
// named once and has a size of 0: leave it out of the score.
bool load_inference(Loader *loader, int first, int count, float *pixels, ImageSize *sizes);

// Fills a batch with random pixels and labels, for timing a network without data. `number` chooses which.
void load_random(const TrainingBatch *batch, const LoaderOptions *options, int classes, bool detector, int number);
