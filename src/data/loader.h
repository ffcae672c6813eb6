// Turns a split into batches, on the team. Everything about a training sample is a function of the seed, its number in
// the run, the options and the data; never of the thread count, the cache, or what was loaded before.
#ifndef DATA_LOADER_H
#define DATA_LOADER_H

#include "data/data.h"

// Darknet's keys. Start from NO_AUGMENTATION: the factors are off at 1, the rest at 0.
typedef struct {
    bool flip, mixup, cutmix, mosaic;
    float hue, saturation, exposure;
    int blur;           // 1 blurs a detector's background; more is the width of the kernel
    int gaussian_noise; // its standard deviation, in levels of 255
    // Classifiers. With neither crop given there is no zoom, and the image covers the network.
    int min_crop, max_crop;
    float aspect, angle;
    // Detectors.
    float jitter, resize;
    bool letter_box;
} Augmentation;

#define NO_AUGMENTATION ((Augmentation){.saturation = 1, .exposure = 1, .aspect = 1, .resize = 1})

// Such as "flip, hue 0.1, mosaic", or "none". It leaves out the keys that this kind of network ignores.
void describe_augmentation(const Augmentation *augmentation, bool detector, char *text, size_t capacity);

// The network's input, and how an image is made to fit it for inference.
typedef enum { FIT_COVER, FIT_STRETCH, FIT_LETTERBOX } Fit; // classifiers cover

typedef struct {
    int width, height, channels; // 1 or 3 channels
    Fit fit;
} InputShape;

typedef struct {
    InputShape input; // with random=1, the largest size that a batch will have
    Augmentation augmentation;
    uint64_t seed;
    int max_truths; // the rows for each image: a detector's `max`, or a classifier's MAX_MIXED_LABELS (1 if unmixed)
    size_t cache_bytes;
} LoaderOptions;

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

typedef struct {
    int width, height; // of the image itself, upright; both 0 for one that could not be read
} ImageSize;

// Sums since loader_open(). Seconds are summed over the workers.
typedef struct {
    double read_seconds, decode_seconds, augment_seconds;
    uint64_t images_read, bytes_read, cache_hits, cache_bytes;
    uint64_t skipped; // distinct images that could not be read
} LoaderUsage;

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
// Images first to first + count - 1 of the split, as dense fp32 HWC, preprocessed as darknet does. A broken image is
// named once and has a size of 0: leave it out of the score.
bool load_inference(Loader *loader, int first, int count, float *pixels, ImageSize *sizes);
// The same for one file, which must be readable. It may be called from a task.
bool load_input(const char *path, const InputShape *input, float *pixels, ImageSize *size);

// Turns a box relative to the network's input into one relative to the image. Only a letterbox changes it.
Box box_on_image(Box box, const InputShape *input, ImageSize size);

#endif
