// A checkpoint's header as JSON. A reader passes over keys and arrays that it does not know, so the format can grow.
#pragma once

#include "base/json.h"
#include "run/run_state.h"

#include <stdio.h>

// In the file's order. The name of an array that no checkpoint holds is NULL.
extern const char *const CHECKPOINT_ARRAYS[STATE_COUNT];

cJSON *header_of(const Network *network, const RunState *state, const bool held[STATE_COUNT]);
// Reads the rest of a header of version 1, after the mark and the version, and gives it as one of today.
cJSON *header_from_version_1(FILE *stream);

bool header_fits(const cJSON *header, const Network *network);
bool header_state(const cJSON *header, const Network *network, RunState *state); // false for an impossible one
