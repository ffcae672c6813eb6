// A run's place, and the numbered folders beside it, which keep what the run would otherwise replace.
#pragma once

#include "run/record.h"

#include <stdatomic.h>

typedef struct {
    Path prefix;         // <folder>/<base>
    const char *weights; // that the run starts from, or NULL
    const atomic_bool *stop_requested;
    bool writes;        // This rank has taken the folder.
    int lock;           // a descriptor
    bool keep_previous; // The next checkpoint must not push the previous one out.
    int64_t saved_step; // of the newest checkpoint, or -1
    cJSON *record;      // from the time that the folder is locked
    Path aside;         // the numbered folder that this job has made, if any
    bool is_fold;       // Its weights are not kept, so nothing needs to describe them.
    bool keeps_history; // It begins from partly trained weights, so the earlier rows lead up to its own.
} RunFiles;

typedef enum {
    KEEP_RUN,      // It starts again, so all its files move.
    KEEP_FINISHED, // It goes on, so the final weights move, and the best are copied with what describes them.
    KEEP_SCORED    // The same, but its scores start again, so the best move too.
} Keeping;

// It makes no folder for a run without weights.
bool keep_earlier(RunFiles *files, Keeping keeping);
// Before a file is replaced: copies it if it is not as trainer wrote it.
bool protect_file(RunFiles *files, const char *path);
bool move_aside(RunFiles *files, const char *path);
