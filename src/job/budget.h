// The cores and memory that this process may use. Its scheduler, its affinity mask and its cgroups grant them.
#pragma once

#include <stdbool.h>
#include <stddef.h>

typedef struct {
    int threads;      // of the team
    char source[128]; // what set it, such as "PBS (NCPUS)" or "the affinity mask"
    int allocation;   // Using more cores than this gives a warning. OMP_NUM_THREADS may make `threads` smaller.
    int host_cores;   // The scheduler's and the cgroup's limit on this host, which a node's MPI ranks share.

    const char *scheduler; // "PBS", "Torque", "Slurm", "SGE" or "LSF"; NULL outside a job
    bool gpu_granted;      // The job's environment shows that it was given a GPU.

    size_t memory; // bytes: the smallest limit that binds, at most the machine's memory
    char memory_source[192];
    bool memory_unknown; // A job whose limit cannot be learnt, as under PBS without cgroups: take no more than needed.
} Budget;

// Read once, on the first call, which must come before anything changes the environment or starts a thread.
const Budget *grant(void);
// What grant() reads, afresh. `process_folder` is "/proc/self", or an imitation of it.
Budget read_grant(const char *process_folder);
// Applies --threads and --mem, where they are not 0, and divides the memory among the ranks of one node.
Budget budget_with_flags(const Budget *granted, int threads, size_t memory, int local_ranks);

size_t peak_resident_bytes(void);
// What ulimit -v and -d leave for memory that is really used, now or later. They also count what is mapped and never
// touched, such as threads' stacks. Infinity without such a limit.
double address_space_for_use(void);
// Whether a limit on processes or on address space is near enough to refuse this many more threads.
bool threads_may_be_refused(int count);
// Of this process, as ulimit -t and PBS's pcput set it; or infinity.
double cpu_seconds_limit(void);
