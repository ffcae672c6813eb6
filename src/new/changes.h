// Finds out from the images which changes keep their labels, so that training may use those as augmentation.
//
// A small classifier is fitted to a sample, and then shown each image changed. previews.c takes the sample,
// features.c describes it, and changes.c judges.
#pragma once

#include "new/survey.h"
#include "new/transfer.h"

typedef enum { CHANGE_MIRROR, CHANGE_UPSIDE_DOWN, CHANGE_BRIGHTNESS, CHANGE_COLOUR, CHANGE_COUNT } Change;
#define COLOUR_FACTOR 1.3f // of the brightness and of the saturation, in the test and in training

// Says what it found. `run_pixels` is how many the network will be trained on, and limits the work.
bool test_changes(const Survey *survey, const Source *source, double run_pixels, uint64_t seed,
                  bool is_safe[CHANGE_COUNT]);

enum { PREVIEW_SIDE = 96 };

// A classifier's images, or a detector's objects. The class after a detector's last is its background.
typedef struct {
    int count, channels;
    int *labels;
    uint8_t *pixels;
} Previews;

static inline Image preview_at(const Previews *all, int index) {
    Image image = {PREVIEW_SIDE, PREVIEW_SIDE, all->channels, NULL};
    image.pixels = all->pixels + (size_t)index * image_bytes(&image);
    return image;
}

// Takes up to `most`, with equal numbers of each class. Free `labels` and `pixels`, even after a failure.
bool take_previews(const Data *data, int channels, int most, uint64_t seed, Previews *previews);

enum { FEATURES_OF_NETWORK, FEATURES_OF_EDGES, FEATURES_OF_COLOURS, FEATURE_KINDS };

// Each preview's features are a row. There is a table for each change, and a last one for the unchanged previews.
typedef struct {
    int starts[FEATURE_KINDS + 1]; // of each kind in a row, and then its length
    float *rows;                   // to be freed
} Features;

bool has_learnt_features(const Source *source);
bool find_features(const Previews *previews, const Source *source, Features *features);
