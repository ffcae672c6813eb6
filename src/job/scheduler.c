#include "job/scheduler.h"

#include "base/clock.h"
#include "base/lines.h"
#include "base/process.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/utsname.h>

static const JobLimit NO_LIMIT = {INFINITY, NULL};
static const double MEBIBYTE = 1024.0 * 1024.0;
static const double QUERY_SECONDS = 10; // A busy server must not hold up training for long.

static const char *variable_text(const char *variable) {
    const char *text = getenv(variable);
    return text ? text : "";
}

static bool is_set(const char *variable) {
    return variable_text(variable)[0] != '\0';
}

JobLimit read_count_variable(const char *variable) {
    char *end;
    long count = strtol(variable_text(variable), &end, 10);
    return count > 0 && strchr(",( ", *end) ? (JobLimit){(double)count, variable} : NO_LIMIT;
}

static JobLimit first_known(JobLimit first, JobLimit second) {
    return isfinite(first.value) ? first : second;
}

typedef struct {
    double here, first;
} HostSlots;

// Schedulers and the kernel differ on whether a host's name includes its domain.
static void count_host(HostSlots *slots, const char *host, const char *count_text) {
    struct utsname system;
    int64_t count;
    if (!count_text || !parse_integer(count_text, &count) || count < 1 || uname(&system) != 0)
        return;
    size_t length = strcspn(host, ".");
    if (length == strcspn(system.nodename, ".") && strncasecmp(host, system.nodename, length) == 0)
        slots->here += (double)count;
    if (slots->first == 0)
        slots->first = (double)count;
}

// A host may go by another name in the list. A job's script runs on the first.
static JobLimit slots_here(HostSlots slots, const char *variable) {
    return slots.first > 0 ? (JobLimit){slots.here > 0 ? slots.here : slots.first, variable} : NO_LIMIT;
}

static bool count_host_line(void *context, char *line, int number) {
    (void)number;
    char *position;
    const char *host = strtok_r(line, " \t", &position);
    count_host(context, host, strtok_r(NULL, " \t", &position));
    return true;
}

static JobLimit sge_cores(void) {
    HostSlots slots = {0, 0};
    if (!read_lines(variable_text("PE_HOSTFILE"), count_host_line, &slots)) // Only parallel jobs have one.
        return read_count_variable("NSLOTS");
    return first_known(slots_here(slots, "PE_HOSTFILE"), read_count_variable("NSLOTS"));
}

static JobLimit lsf_cores(void) {
    HostSlots slots = {0, 0};
    char *pairs = strdup(variable_text("LSB_MCPU_HOSTS")), *position;
    for (char *host = pairs ? strtok_r(pairs, " ", &position) : NULL; host; host = strtok_r(NULL, " ", &position))
        count_host(&slots, host, strtok_r(NULL, " ", &position));
    free(pairs);
    JobLimit granted = first_known(slots_here(slots, "LSB_MCPU_HOSTS"), read_count_variable("LSB_DJOB_NUMPROC"));
    // With affinity[core(N)], each slot has N cores.
    JobLimit bound = {is_set("LSB_BIND_CPU_LIST"), "LSB_BIND_CPU_LIST"};
    for (const char *at = variable_text("LSB_BIND_CPU_LIST"); (at = strchr(at, ',')); at++)
        bound.value++;
    return bound.value > granted.value ? bound : granted;
}

static BatchJob slurm_job(void) {
    JobLimit host =
        first_known(read_count_variable("SLURM_CPUS_ON_NODE"), read_count_variable("SLURM_JOB_CPUS_PER_NODE"));
    JobLimit task = read_count_variable("SLURM_CPUS_PER_TASK"), per_cpu = read_count_variable("SLURM_MEM_PER_CPU");
    host = first_known(host, task);
    per_cpu.value *= host.value;
    JobLimit bytes = first_known(read_count_variable("SLURM_MEM_PER_NODE"), per_cpu);
    bytes.value *= MEBIBYTE;
    bool has_gpu = is_set("SLURM_JOB_GPUS") || is_set("SLURM_STEP_GPUS") ||
                   isfinite(read_count_variable("SLURM_GPUS_ON_NODE").value);
    return (BatchJob){"Slurm", task.value <= host.value ? task : host, host, bytes, has_gpu};
}

static bool gpu_is_named(void) {
    const char *devices = variable_text("CUDA_VISIBLE_DEVICES"); // "", "-1" and "NoDevFiles" all mean none.
    struct stat list;
    return isdigit((unsigned char)devices[0]) || strncmp(devices, "GPU-", 4) == 0 || strncmp(devices, "MIG-", 4) == 0 ||
           (stat(variable_text("PBS_GPUFILE"), &list) == 0 && list.st_size > 0) || is_set("SGE_HGR_gpu");
}

static BatchJob job_with_cores(const char *scheduler, JobLimit cores) {
    return (BatchJob){scheduler, cores, cores, NO_LIMIT, gpu_is_named()};
}

// What follows "attribute = " in the answer of qstat -f, or NULL.
static const char *qstat_value(const char *listing, const char *attribute, char text[32]) {
    const char *line = strstr(listing, attribute);
    return line && sscanf(line + strlen(attribute), " = %31s", text) == 1 ? text : NULL;
}

static bool ask_qstat(ProgramResult *answer) {
    const char *command[] = {"qstat", "-f", variable_text("PBS_JOBID"), NULL};
    return run_program(command, QUERY_SECONDS, answer) && answer->status == 0;
}

static bool count_slot_line(void *slots, char *line, int number) {
    (void)number;
    count_host(slots, line, "1");
    return true;
}

// PBS_NUM_PPN is 1 unless the job asked with ppn=. With procs= the node file has a line for each core, and with ncpus=
// only the server knows.
static JobLimit torque_cores(void) {
    JobLimit cores = read_count_variable("PBS_NUM_PPN");
    HostSlots slots = {0, 0};
    ProgramResult answer;
    char text[32];
    int64_t count;
    if (cores.value > 1)
        return cores;
    if (read_lines(variable_text("PBS_NODEFILE"), count_slot_line, &slots) && slots.here > 1)
        return (JobLimit){slots.here, "PBS_NODEFILE"};
    if (read_count_variable("PBS_NUM_NODES").value == 1 && read_count_variable("PBS_NP").value > 1 && is_set("PBS_NP"))
        return first_known(read_count_variable("PBS_NP"), cores);
    bool known = ask_qstat(&answer) && qstat_value(answer.output, "Resource_List.ncpus", text) &&
                 parse_integer(text, &count) && count > 1;
    return known ? (JobLimit){(double)count, "qstat -f"} : cores;
}

// A count is believed only beside its scheduler's job id, since jobs inherit stale ones from the submitter's shell.
// Slurm comes first: some sites have it set PBS_JOBID too, for old scripts.
BatchJob read_batch_job(void) {
    if (is_set("SLURM_JOB_ID"))
        return slurm_job();
    if (is_set("PBS_JOBID") && is_set("PBS_NUM_PPN"))
        return job_with_cores("Torque", torque_cores());
    if (is_set("PBS_JOBID"))
        return job_with_cores("PBS", read_count_variable("NCPUS"));
    if (is_set("LSB_JOBID"))
        return job_with_cores("LSF", lsf_cores());
    if (is_set("JOB_ID") && is_set("NSLOTS"))
        return job_with_cores("SGE", sge_cores());
    return (BatchJob){NULL, NO_LIMIT, NO_LIMIT, NO_LIMIT, false};
}

static double slurm_seconds_left(void) {
    double end = read_count_variable("SLURM_JOB_END_TIME").value, left;
    if (isfinite(end))
        return end - read_clock(CLOCK_REALTIME);
    ProgramResult answer;
    const char *command[] = {"squeue", "-h", "-j", variable_text("SLURM_JOB_ID"), "-o", "%L", NULL};
    if (!run_program(command, QUERY_SECONDS, &answer) || answer.status != 0)
        return NAN;
    // The id of an array's last task is also the array's, which lists every task: the shortest time is safe.
    double least = INFINITY;
    for (char *rest = answer.output; rest;)
        if (parse_walltime(trim(strsep(&rest, "\n")), &left))
            least = fmin(least, left);
    return least;
}

static double qstat_seconds(const char *listing, const char *attribute, double otherwise) {
    char text[32];
    double seconds;
    return qstat_value(listing, attribute, text) && parse_walltime(text, &seconds) ? seconds : otherwise;
}

static double pbs_seconds_left(void) {
    double limit = read_count_variable("PBS_WALLTIME").value, used = 0;
    ProgramResult answer;
    if (!isfinite(limit)) {
        if (!ask_qstat(&answer))
            return NAN;
        limit = qstat_seconds(answer.output, "Resource_List.walltime", INFINITY);
        used = qstat_seconds(answer.output, "resources_used.walltime", 0);
    }
    // The server's figure is up to a poll old, and Torque's variable has none. The node file is as old as the job.
    struct stat nodes;
    double age = stat(variable_text("PBS_NODEFILE"), &nodes) == 0 ? difftime(time(NULL), nodes.st_mtime) : 0;
    return limit - fmax(used, age < limit ? age : 0);
}

double batch_job_seconds_left(void) {
    double left = is_set("SLURM_JOB_ID")       ? slurm_seconds_left()
                  : is_set("PBS_JOBID")        ? pbs_seconds_left()
                  : read_batch_job().scheduler ? NAN
                                               : INFINITY;
    return left < 0 ? 0 : left;
}

// mpirun's own count comes first, since its ranks inherit Slurm's. `srun --pty` runs one shell, whatever it counts.
int ranks_launched(void) {
    const char *const variables[] = {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"};
    for (int i = 0; i < COUNT_OF(variables) - (getenv("SLURM_PTY_PORT") != NULL); i++) {
        double count = read_count_variable(variables[i]).value;
        if (count <= INT32_MAX)
            return (int)count;
    }
    return 1;
}
