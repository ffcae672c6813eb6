// A training split with its loader, and room for a batch.
#ifndef SUPPORT_BATCHES_H
#define SUPPORT_BATCHES_H

#include "support/images.h"

#include "dataset/data.h"
#include "loader/loader.h"

enum { FEED_SAMPLES = 240, FEED_TRUTHS = 8 };

typedef struct {
    Data *data;
    Loader *loader;
    LoaderOptions options;
    uint8_t *pixels;
    size_t sample_bytes;
    Truth truths[FEED_SAMPLES * FEED_TRUTHS];
    int truth_counts[FEED_SAMPLES];
} Feed;

// Three channels and no augmentation.
LoaderOptions plain_options(int width, int height);
// All the images of `source` are for training.
Feed *feed_open(const char *source, bool detector, const LoaderOptions *options);
void feed_close(Feed *feed);
// Each sample goes to the place of its own number.
bool feed_load(Feed *feed, int first, int count);
Image feed_image(const Feed *feed, int sample);
const Truth *feed_truths(const Feed *feed, int sample);

#endif
