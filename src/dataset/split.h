// The one function that makes a split, and the .split file that records it. docs/formats.md has the file's layout.
#pragma once

#include "dataset/copies.h"

#define RECORD_MARK "# trainer's record"

typedef struct {
    Pictures pictures;
    uint64_t seed;
    // The sides outrank the data's own. While the training images have the second fingerprint, the first stands for it.
    bool is_fixed;
    uint64_t fingerprints[2];
} SplitRecord;

typedef enum {
    RECORD_OWN,       // of this project or this run
    RECORD_RESTARTED, // of an earlier run in this one's place, which may have had other starting weights
    RECORD_OF_WEIGHTS // of the run that made the starting weights
} RecordRole;

typedef enum {
    RECORD_FAILED,
    RECORD_READ,
    RECORD_ABSENT
} RecordOutcome; // The last is also for a file of another kind.

// Reads a file into an empty record. With `only_binding`, it reads no pictures unless they change a user's own split.
RecordOutcome record_read(const char *path, bool only_binding, SplitRecord *record);
// Adds what `more` knows, and frees it. What was added first counts most.
bool record_merge(SplitRecord *record, SplitRecord *more, RecordRole role);
// Both, for the record beside a .data file.
bool merge_project(SplitRecord *record, const char *path, bool only_binding);
// Its first pictures are those of the index.
bool record_write(const char *path, const Index *index, const SplitRecord *record);

typedef struct {
    const SplitRecord *known;
    uint64_t seed;
    bool scores;     // The weights that `known` is of are to be scored, so no image gets a new side.
    bool scores_all; // Data without validation images is scored whole.
    const atomic_bool *stop;
    const char *path; // for messages
    Scored scored;
} SplitRules;

// Fills `sides`, which has one for each entry. The user's own split is kept, and otherwise each image that is not known
// goes with its copies, or by the seed. `record` gets pictures only if they had to be identified.
// `*trained` counts the validation images that the weights were trained on.
bool make_split(const Index *index, int classes, const SplitRules *rules, Side *sides, SplitRecord *record,
                int *trained);
