// A run's record, <base>.run.json: how it was started, which files are its own, and all that its report shows.
// docs/formats.md has the keys.
#pragma once

#include "base/files.h"
#include "base/json.h"
#include "base/string_list.h"
#include "model/network.h"

#define RECORD_EXTENSION ".run.json"

enum { MOST_FOLDS = 100 };

// The flags that a run remembers. Plain data, so that ranks can share it.
typedef struct {
    double epochs;
    int folds, patience;
    char set[4096]; // a line for each KEY=VALUE
} RunFlags;

// To be deleted; NULL if there is none.
cJSON *record_load(const char *prefix);

bool record_describe(cJSON *record, const Network *network, const RunFlags *flags, const Strings *names);
// Leaves out a flag whose key the user has changed in the cfg since. With `only_input`, it gives only the keys that say
// how an image is read.
RunFlags record_flags(const cJSON *record, const Network *network, bool only_input);

// A file is listed by what follows the base in its name.
bool record_lists(const cJSON *record, const char *suffix);
void record_add_file(cJSON *record, const char *suffix);
