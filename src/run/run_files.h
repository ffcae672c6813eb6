// A run's weights and checkpoints, in its folder. Only the first rank locks the folder, and only it writes there.
#pragma once

#include "base/files.h"
#include "dataset/data.h"
#include "run/checkpoint.h"

typedef struct {
    Path prefix;         // <folder>/<base>
    const char *weights; // that the run starts from, or NULL
    const atomic_bool *stop_requested;
    bool writes;        // This rank has taken the folder.
    int lock;           // a descriptor
    bool keep_previous; // The next checkpoint must not push the previous one out.
    int64_t saved_step; // of the newest checkpoint, or -1
} RunFiles;

bool run_files_name(RunFiles *files, const char *folder, const char *base, const char *weights);
#define run_file(files, suffix) path_with_suffix((files)->prefix.text, suffix)
bool starts_from(const RunFiles *files, const char *suffix); // whether `weights` is that file of the run
bool run_files_lock(RunFiles *files);
void run_files_close(RunFiles *files);

// Reads the newest good checkpoint's state, and its path, which stays empty if there is none.
bool find_checkpoint(RunFiles *files, const Network *network, RunState *state, Path *path);
// Writes the class names and the record of the split. Unless the run is `resumed`, it also drops old checkpoints and
// sets old results aside.
bool run_files_begin(const RunFiles *files, const Data *data, bool resumed);
// Renames the best weights so far, when the scores start again. It replaces no file.
bool keep_earlier_best(const RunFiles *files);
// If the folder has been removed, this makes it again and sets `*was_gone`.
bool run_files_mend(RunFiles *files, const Data *data, bool *was_gone);
bool save_weights(const RunFiles *files, Engine *engine, const RunState *state, const char *suffix);
// Also writes _last.weights. Only a rank that `writes` may call it.
bool save_checkpoint(RunFiles *files, Engine *engine, const RunState *state);
// Whether the loss had exploded by the step after the newest checkpoint, whose weights are then past saving.
static inline bool checkpoint_is_spoilt(const RunFiles *files, const RunState *state) {
    return files->saved_step >= 0 && state->exploded_step > 0 && state->exploded_step <= files->saved_step + 1;
}
// Drops the newest checkpoint for the one before it, if there is one. The engine's arrays are overwritten.
bool retreat_checkpoint(RunFiles *files, Engine *engine);
