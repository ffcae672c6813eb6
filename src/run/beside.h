// Finds the files of the run that wrote some weights.
#pragma once

#include "base/files.h"
#include "base/json.h"
#include "base/string_list.h"

// Looks for the file with this extension. With a cfg it also tries that one's name.
bool find_beside(const char *weights, const char *cfg, const char *extension, Path *path);
// The class names. It adds none if there is no such file.
bool read_names_beside(const char *weights, const char *cfg, int classes, Strings *names);
// What the names of the run's files start with. False if neither its record nor its checkpoint is there.
bool find_run(const char *weights, Path *prefix);
bool has_checkpoint(const char *prefix);
// Of the run's newest checkpoint that has one; to be deleted.
cJSON *read_run_header(const char *prefix);
// The seed and the fingerprint of the training images. False if there is no checkpoint.
bool read_run_identity(const char *prefix, uint64_t *seed, uint64_t *fingerprint);
