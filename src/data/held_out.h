// A run's record of which images it trained on, and which it held out for validation. docs/formats.md has the layout.
#pragma once

#include "data/split.h"

// `held_out` is NULL for a run whose validation images came from elsewhere.
// `names_checksum` is that of the .names file, if trainer wrote it, and else 0.
bool record_write(const char *path, const Split *train, const Split *held_out, uint32_t names_checksum);
uint32_t recorded_names_checksum(const char *path);
#define RECORD_MARK "# trainer's record"

// What a record says of an image. One that was held out, and whose bytes have changed since, counts as trained on.
typedef enum { USE_NONE, USE_TRAINED, USE_HELD_OUT, USE_COUNT } ImageUse;

typedef struct {
    unsigned char *uses; // for each image of the split; to be freed
    int counts[USE_COUNT];
    int recorded_held_out;
} RecordedUses;

bool record_read(const char *path, const Split *split, RecordedUses *found);
