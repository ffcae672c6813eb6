// One job of a training run. setup.c sets it up, and loop.c trains.
#pragma once

#include "eval/evaluate.h"
#include "report/reporter.h"
#include "run/run_files.h"
#include "train/step.h"

#include <stdatomic.h>

// What the user's flags come to. An interval of 0 means never.
typedef struct {
    char *folder;        // of the run's files
    const char *base;    // that their names start with
    const char *weights; // to start from, or NULL
    char *trace;         // or NULL
    bool fresh;          // Start at step 0, whatever the folder holds.
    bool lacks_start;    // The weights that the cfg names are gone, which a checkpoint does not need.
    bool refuses_trained_weights;
    bool replaces_finished_run; // Other starting weights begin a new run, once the earlier one has finished.
    double began, walltime;     // on clock_seconds(); and the seconds from then, or infinity
    double checkpoint_seconds;
    int checkpoint_steps, keep_steps, first_validation, patience;
    int64_t validation_steps;
    ScoreOptions score;
    const atomic_bool *stop_requested;
    RunFlags flags; // for the record
    bool is_fold, shows_layers;
} RunSettings;

typedef struct {
    RunSettings settings;
    Workload work;
    Stepper stepper;
    Evaluator evaluator; // all zeros if the run does not validate
    RunFiles files;
    RunFacts facts;
    Reporter *reporter;
    RunState state;        // as of the last step that was collected
    RunState saved;        // what the checkpoint that the run resumes from holds
    Path checkpoint;       // that one's path; empty for a run that begins
    int64_t first_step;    // where this job began
    bool scores_restarted; // The checkpoint's scores cannot be compared with this job's.

    // The loop's own.
    const char *stop_cause;        // once there is one
    double time_origin;            // when the run would have started, had it been one job
    double saved_at, longest_save; // when the newest checkpoint was written, and the seconds that one may take
    double cpu_limit;              // the CPU seconds at which the kernel kills the process
    bool diverged, save_failed;
    bool best_is_lost; // The folder was removed, so the next validation gives _best again.
    bool save_timed;   // Until then, `longest_save` is an estimate.
} Run;

// best.c. Both go by the last validation.
bool is_best(const Run *run);
void record_best(Run *run);
