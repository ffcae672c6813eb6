// Turns what an earlier release left of a run into today's record. No other code knows how those releases read data.
#pragma once

#include "base/json.h"
#include "dataset/data.h"

// The split of the run whose files start with `prefix`, into an empty record. It stays empty if the run has none, or
// if an earlier release began it on other data. `data` has its index. No file is changed.
bool recall_split(const char *prefix, const Data *data, bool only_binding, SplitRecord *record);
// The record of that run, to be deleted. It is an empty object where there is no run, and NULL without memory.
cJSON *recall_record(const char *prefix);
