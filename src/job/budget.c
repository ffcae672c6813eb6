#include "job/budget.h"

#include "base/lines.h"
#include "base/team.h"
#include "job/cgroup.h"
#include "job/scheduler.h"

#include <math.h>
#include <omp.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

// A fraction of a core is rounded down, since a team that outruns its quota is stopped as a whole.
static int whole_cores(double cores) {
    return (int)fmax(1, fmin(floor(cores), MAX_THREADS));
}

static void describe(char *text, size_t capacity, const char *source, const char *detail) {
    snprintf(text, capacity, detail ? "%s (%s)" : "%s", source, detail);
}

// Of equal limits the first stays, so the callers' order is the order of credit.
static void limit_threads(Budget *granted, double cores, const char *source, const char *detail) {
    if (!isfinite(cores) || whole_cores(cores) >= granted->threads)
        return;
    granted->threads = whole_cores(cores);
    describe(granted->source, sizeof granted->source, source, detail);
}

static void limit_memory(Budget *granted, double bytes, const char *source, const char *detail) {
    if (bytes >= (double)granted->memory)
        return;
    granted->memory = (size_t)bytes;
    granted->memory_unknown = false;
    describe(granted->memory_source, sizeof granted->memory_source, source, detail);
}

static double resource_limit(int resource) {
    struct rlimit limit;
    return getrlimit(resource, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY ? (double)limit.rlim_cur : INFINITY;
}

Budget read_grant(const char *process_folder) {
    BatchJob job = read_batch_job();
    CgroupLimits cgroup = read_cgroup_limits(process_folder);
    Budget granted = {.threads = MAX_THREADS + 1,
                      .scheduler = job.scheduler,
                      .gpu_granted = job.has_gpu,
                      .memory = (size_t)sysconf(_SC_PHYS_PAGES) * (size_t)sysconf(_SC_PAGESIZE),
                      .memory_source = "the machine's memory",
                      .memory_unknown = job.scheduler != NULL};

    limit_threads(&granted, job.cores.value, job.scheduler, job.cores.variable);
    limit_threads(&granted, cgroup.cores.value, "the cgroup quota", cgroup.cores.file);
    // OpenMP's count, unlike the kernel's, is that of the mask before OMP_PROC_BIND pinned this thread.
    limit_threads(&granted, omp_get_num_procs(), "the affinity mask", NULL);
    granted.allocation = granted.threads;
    granted.host_cores =
        whole_cores(fmin(fmin(job.host_cores.value, cgroup.cores.value), (double)sysconf(_SC_NPROCESSORS_ONLN)));
    if (!job.scheduler) // Inside a job it is the submitter's, or the site's default of 1.
        limit_threads(&granted, read_count_variable("OMP_NUM_THREADS").value, "OMP_NUM_THREADS", NULL);

    limit_memory(&granted, job.bytes.value, job.scheduler, job.bytes.variable);
    limit_memory(&granted, cgroup.bytes.value, "the cgroup limit", cgroup.bytes.file);
    limit_memory(&granted, resource_limit(RLIMIT_AS), "ulimit -v", NULL);
    limit_memory(&granted, resource_limit(RLIMIT_DATA), "ulimit -d", NULL);
    return granted;
}

const Budget *grant(void) {
    static Budget granted;
    if (granted.threads == 0)
        granted = read_grant("/proc/self");
    return &granted;
}

Budget budget_with_flags(const Budget *granted, int threads, size_t memory, int local_ranks) {
    Budget budget = *granted;
    if (threads > 0) {
        budget.threads = threads;
        describe(budget.source, sizeof budget.source, "--threads", NULL);
    }
    if (!strstr(granted->memory_source, "ulimit")) // A ulimit is each process's own, and other limits are the node's.
        budget.memory /= (size_t)local_ranks;
    bool flag_binds = memory > 0 && memory / (size_t)local_ranks <= budget.memory;
    if (flag_binds)
        budget.memory = memory / (size_t)local_ranks;
    budget.memory_unknown &= memory == 0;
    snprintf(budget.memory_source, sizeof budget.memory_source, "%s%.160s",
             local_ranks > 1 && budget.memory < granted->memory ? "a rank's share of " : "",
             flag_binds ? "--mem" : granted->memory_source);
    return budget;
}

typedef struct {
    double size, data, anonymous, peak;
} MemoryStatus;

static bool read_status_line(void *context, char *line, int number) {
    (void)number;
    MemoryStatus *status = context;
    const char *key = strsep(&line, ":");
    double *field = strcmp(key, "VmSize") == 0    ? &status->size
                    : strcmp(key, "VmData") == 0  ? &status->data
                    : strcmp(key, "RssAnon") == 0 ? &status->anonymous
                    : strcmp(key, "VmHWM") == 0   ? &status->peak
                                                  : NULL;
    if (field && line)
        *field = 1024 * (double)strtoull(line, NULL, 10);
    return true;
}

// Zeros where there is no /proc.
static MemoryStatus memory_status(void) {
    MemoryStatus status = {0};
    (void)read_lines("/proc/self/status", read_status_line, &status);
    return status;
}

// Not getrusage(), whose peak survives exec and so may be that of a large parent.
size_t peak_resident_bytes(void) {
    return (size_t)memory_status().peak;
}

double address_space_for_use(void) {
    double size = resource_limit(RLIMIT_AS), data = resource_limit(RLIMIT_DATA);
    if (isinf(size) && isinf(data))
        return INFINITY;
    MemoryStatus status = memory_status();
    return fmin(size - status.size, data - status.data) + status.anonymous;
}

// "0.52 0.58 0.59 RUNNING/ALL 1234"
static bool read_thread_count(void *count, char *line, int number) {
    (void)number;
    const char *slash = strchr(line, '/');
    if (slash)
        *(double *)count = (double)strtol(slash + 1, NULL, 10);
    return true;
}

bool threads_may_be_refused(int count) {
    enum { MANY_THREADS = 1024 };
    double on_machine = INFINITY; // No user and no group has more threads than the whole machine.
    (void)read_lines("/proc/loadavg", read_thread_count, &on_machine);
    double limit = fmin(resource_limit(RLIMIT_NPROC), read_cgroup_limits("/proc/self").tasks.value);
    return count > MANY_THREADS || on_machine + count >= limit || isfinite(address_space_for_use());
}

double cpu_seconds_limit(void) {
    return resource_limit(RLIMIT_CPU);
}
