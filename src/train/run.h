// One call of trainer_train(). start.c sets it up, folder.c keeps its files, loop.c trains, and monitor.c watches.
#ifndef TRAIN_RUN_H
#define TRAIN_RUN_H

#include "eval/evaluate.h"
#include "train/checkpoint.h"
#include "train/step.h"

typedef struct Monitor Monitor;

typedef struct {
    Trainer *trainer;
    Data *data;
    Stepper stepper;
    Evaluator evaluator; // without a split if the run does not validate
    Monitor *monitor;
    RunState state; // as of the last update that was collected

    int64_t validate_every; // steps
    int64_t first_step;     // where this call began
    double deadline;        // on clock_seconds(), or infinity
    double walltime;        // the seconds that this call had
    const char *stop_cause; // once there is one

    int lock;                       // a descriptor, or -1
    bool resumed;                   // from a checkpoint
    bool keep_previous;             // The newest checkpoint is damaged, so the next must not push the good one out.
    int64_t saved_step;             // of the newest checkpoint, or -1
    double saved_at;                // when it was written
    double longest_save;            // seconds, measured or else estimated
    double started, seconds_before; // this call's first step, and the training time of earlier calls
} Run;

// start.c: opens the data, checks the memory and names the run's files. It writes nothing.
bool run_plan(Run *run, Trainer *trainer, bool enforce_memory);
// Takes the memory and the folder, and sets the weights and the state: first ones, or the checkpoint's.
bool run_start(Run *run);
void run_free(Run *run);
// Whether the schedule or the patience has ended.
bool run_is_complete(const Run *run);

// folder.c. The path is <folder>/<base><suffix>.
Path run_path(const Run *run, const char *suffix);
bool starts_from(const Run *run, const char *suffix); // whether WEIGHTS is that file of the run
bool folder_open(Run *run);
// Reads the newest good checkpoint's state, and its path, which stays empty if there is none.
bool folder_find_checkpoint(Run *run, RunState *state, Path *path);
// For a run that begins: drops any old checkpoints, sets old results aside, and writes the class names.
bool folder_begin(Run *run);
bool save_checkpoint(Run *run); // and _last.weights
bool save_run_weights(Run *run, const char *suffix);
void folder_close(Run *run);

#endif
