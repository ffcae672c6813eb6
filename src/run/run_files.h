// A run's files, in its folder. Only the first rank locks the folder, and only it writes there.
#pragma once

#include "base/files.h"
#include "dataset/data.h"
#include "run/checkpoint.h"
#include "run/earlier.h"

bool run_files_name(RunFiles *files, const char *folder, const char *base, const char *weights);
#define run_file(files, suffix) path_with_suffix((files)->prefix.text, suffix)
bool starts_from(const RunFiles *files, const char *suffix); // whether `weights` is that file of the run
bool starts_from_result(const RunFiles *files);              // its best or final weights, or its model
bool run_files_lock(RunFiles *files);
void run_files_close(RunFiles *files);

// Reads the newest good checkpoint's state, and its path, which stays empty if there is none.
bool find_checkpoint(RunFiles *files, const Network *network, RunState *state, Path *path);
// Unless the run is `resumed`, this first moves the earlier one aside. It writes the names, the split and the record.
bool run_files_begin(RunFiles *files, const Data *data, const Network *network, const RunFlags *flags, bool resumed);
// Where the run may now write its file with this extension. That is the spare name if the user has the plain one.
bool place_file(RunFiles *files, const char *extension, Path *path);
bool save_record(RunFiles *files);
bool save_page(RunFiles *files); // which shows the record
// From the run's weights with this suffix.
bool save_model(RunFiles *files, const Network *network, const char *suffix);
// Removes what a finished run no longer needs.
bool run_files_finish(const RunFiles *files);
// Removes a fold's weights, once its answers are kept.
bool drop_fold(const RunFiles *files);
// If the folder has been removed, this makes it again and sets `*was_gone`.
bool run_files_mend(RunFiles *files, const Data *data, bool *was_gone);
bool save_weights(RunFiles *files, Engine *engine, const RunState *state, const char *suffix);
// Also writes _last.weights. Only a rank that `writes` may call it.
bool save_checkpoint(RunFiles *files, Engine *engine, const RunState *state);
// Whether the loss had exploded by the step after the newest checkpoint, whose weights are then past saving.
static inline bool checkpoint_is_spoilt(const RunFiles *files, const RunState *state) {
    return files->saved_step >= 0 && state->exploded_step > 0 && state->exploded_step <= files->saved_step + 1;
}
// Drops the newest checkpoint for the one before it, if there is one. The engine's arrays are overwritten.
bool retreat_checkpoint(RunFiles *files, Engine *engine);
