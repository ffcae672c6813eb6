// What this process was granted: by its scheduler, its affinity mask and its cgroups.
#ifndef BASE_BUDGET_H
#define BASE_BUDGET_H

#include <stdbool.h>
#include <stddef.h>

typedef struct {
    int threads;      // the default for --threads
    char source[128]; // what set it, such as "PBS (NCPUS)" or "the affinity mask"
    int allocation;   // Using more cores than this earns a warning. OMP_NUM_THREADS may make `threads` smaller.
    int host_cores;   // The scheduler's and the cgroup's limit on this host, which a node's MPI ranks share.

    const char *scheduler; // "PBS", "Torque", "Slurm", "SGE" or "LSF"; NULL outside a job
    bool gpu_granted;      // The job's environment shows that it was given a GPU.

    size_t memory; // bytes: the smallest limit that binds, at most the machine's memory
    char memory_source[128];
    bool memory_unknown; // A job whose limit cannot be learnt, as under PBS without cgroups: take no more than needed.
} Grant;

// Read once, on the first call, which must come before anything changes the environment or starts a thread.
const Grant *grant(void);
// What grant() reads, afresh. `process_folder` is "/proc/self", or an imitation of it.
Grant read_grant(const char *process_folder);

// Under OMP_PROC_BIND, libgomp pins the main thread to one place at load, and a program executed from it would
// inherit that as its whole mask. This gives the calling thread every place again.
void unpin_thread(void);

// Seconds until the scheduler ends this job, or infinity where there is no limit or it cannot be learnt. It may run
// the scheduler's own command, so ask once.
double grant_seconds_left(void);

size_t peak_resident_bytes(void);

#endif
