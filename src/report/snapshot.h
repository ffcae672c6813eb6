// All that reporting knows of a run. It gets copies and read-only pointers, so it cannot change what is trained.
#pragma once

#include "base/json.h"
#include "runtime/memory_plan.h"
#include "trainer.h"

// What stays the same during one job of a run.
typedef struct {
    const Engine *engine;
    const Budget *budget;
    const Data *data;
    const MemoryPlan *memory;
    const char *prefix; // of the run's files: <folder>/<base>
    const char *schedule, *trace;
    const char *weights; // that it started from, or NULL
    const Augmentation *augmentation;
    uint64_t seed;
    int batch, max_batches;
    double epoch_samples;
    double walltime, deadline; // the job's seconds, and its end on clock_seconds(); infinity without a limit
    bool is_fold;
    // The report puts its figures into the run's record. The run saves that, and with `and_page` also shows it.
    cJSON *record;
    bool (*save)(void *files, bool and_page);
    void *files;
    Path history; // where that goes
} RunFacts;

// Where the run stands.
typedef struct {
    int64_t step, best_step;
    uint64_t seen;
    double loss, average_loss, rate, best_score;
    double seconds; // of training, over all its jobs
    bool complete;
    LoaderUsage loader;
} Snapshot;

// How one job has gone so far. Of `run`, only the speed, the split, the ranks and the two words are set.
typedef struct {
    TrainerRun run;
    char verdict[1024], learning_verdict[512];
} JobSummary;
