// What a batch scheduler's environment says about the job that this process is in.
#pragma once

#include <stdbool.h>

typedef struct {
    double value; // infinity where the job does not say
    const char *variable;
} JobLimit;

typedef struct {
    const char *scheduler; // NULL outside a job
    JobLimit cores;        // for this process
    JobLimit host_cores;   // for all the job's processes on this host
    JobLimit bytes;
    bool has_gpu;
} BatchJob;

BatchJob read_batch_job(void);
// Until the scheduler ends this job, or infinity where there is no limit, or NaN where it cannot be learnt. It may
// run the scheduler's own command, so ask once.
double batch_job_seconds_left(void);
// How many processes the environment says that mpirun or srun has started.
int ranks_launched(void);

// The whole number from 1 up that starts the variable, as in "8", "4,2" or "72(x2),36"; or else infinity.
JobLimit read_count_variable(const char *variable);
