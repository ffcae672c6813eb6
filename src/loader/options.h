// What a loader is told, and what it measures.
#pragma once

#include "image/fit.h"

// The cfg's keys. Start from NO_AUGMENTATION: the factors are off at 1, the rest at 0.
typedef struct {
    bool flip, flip_vertical, mixup, cutmix, mosaic;
    float hue, saturation, exposure;
    int blur;           // 1 blurs a detector's background; more is the width of the kernel
    int gaussian_noise; // its standard deviation, in levels of 255
    // Classifiers. With neither crop given there is no zoom, and the image covers the network.
    int min_crop, max_crop;
    float aspect, angle;
    bool whole_image; // It is stretched over the network, and nothing is cut off. The crops and `aspect` do not apply.
    float shrink;     // Each of its sides then becomes up to this share shorter.
    bool balance;     // The images of rare classes come several times in an epoch.
    // Detectors.
    float jitter, resize;
    float min_visible; // A box that keeps less than this share of its area is dropped.
    bool letter_box;
} Augmentation;

#define NO_AUGMENTATION ((Augmentation){.saturation = 1, .exposure = 1, .aspect = 1, .resize = 1})

typedef struct {
    InputShape input; // with random=1, the largest size that a batch will have
    Augmentation augmentation;
    uint64_t seed;
    int max_truths; // the rows for each image: a detector's `max`, or a classifier's MAX_MIXED_LABELS (1 if unmixed)
    size_t cache_bytes;
} LoaderOptions;

// Sums since loader_open(). Seconds are summed over the workers.
typedef struct {
    double read_seconds, decode_seconds, augment_seconds;
    uint64_t images_read, bytes_read, cache_hits, cache_bytes;
    uint64_t skipped; // distinct images that could not be read
} LoaderUsage;
