// The budget, from imitations of each scheduler's environment and of the kernel's cgroup files.
#include "base/files.h"
#include "base/process.h"
#include "base/text.h"
#include "job/budget.h"
#include "job/cgroup.h"
#include "job/other_gpus.h"
#include "job/scheduler.h"
#include "job/topology.h"

#include <ftw.h>
#include <math.h>
#include <omp.h>
#include <sched.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/utsname.h>
#include <time.h>
#include <unistd.h>
#include <utime.h>

#include <cmocka.h>

static const double MEBIBYTE = 1024.0 * 1024.0;
static Path root;
static struct utsname host;

// Replaces each @ by the test's folder and each ^ by this host's name.
static Path expand(const char *text) {
    Path result = {""};
    for (char *to = result.text; *text; text++)
        to = stpcpy(to, *text == '@' ? root.text : *text == '^' ? host.nodename : (char[]){*text, '\0'});
    return result;
}

static void put(const char *path, const char *content) {
    Path full = expand(path), text = expand(content);
    assert_true(make_folders(path_folder(full.text).text));
    FILE *stream = fopen(full.text, "w");
    assert_true(stream && fputs(text.text, stream) >= 0 && fclose(stream) == 0);
    assert_int_equal(chmod(full.text, 0700), 0);
}

// Takes "A=1;B=2", and leaves nothing else but cmocka's setting and a PATH of the test's folder.
static void set_environment(const char *settings) {
    const char *format = getenv("CMOCKA_MESSAGE_OUTPUT");
    Path kept = expand(format ? format : "STDOUT");
    assert_int_equal(clearenv(), 0);
    assert_int_equal(setenv("CMOCKA_MESSAGE_OUTPUT", kept.text, 1), 0);
    assert_int_equal(setenv("PATH", root.text, 1), 0);
    Path text = expand(settings);
    for (char *rest = text.text; rest && *rest;) {
        const char *name = strsep(&rest, "=");
        assert_int_equal(setenv(name, strsep(&rest, ";"), 1), 0);
    }
}

static int make_root(void **state) {
    (void)state;
    root = (Path){"/tmp/budget-XXXXXX"};
    return !mkdtemp(root.text) || uname(&host) != 0;
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *walk) {
    (void)status, (void)type, (void)walk;
    return remove(path);
}

static int remove_root(void **state) {
    (void)state;
    return nftw(root.text, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
}

static void each_scheduler_gives_this_hosts_cores(void **state) {
    (void)state;
    put("@/hosts", "other.example 12 all.q UNDEFINED\n^.example 3 all.q UNDEFINED\n^ 2 long.q UNDEFINED\n");
    put("@/slots", "^\n^\nother\n^\n");
    put("@/qstat", "#!/bin/sh\n[ $2 = ncpus ] && echo '    Resource_List.ncpus = 5'\n");
    static const struct {
        const char *environment, *scheduler, *variable;
        int cores, host_cores;
    } rows[] = {
        {"PBS_JOBID=1.s;NCPUS=8;OMP_NUM_THREADS=1", "PBS", "NCPUS", 8, 8},
        {"PBS_JOBID=1.s;PBS_NUM_PPN=6;PBS_NP=24;NCPUS=40", "Torque", "PBS_NUM_PPN", 6, 6},
        {"PBS_JOBID=1.s;PBS_NUM_PPN=1;PBS_NP=4;PBS_NODEFILE=@/slots", "Torque", "PBS_NODEFILE", 3, 3},
        {"PBS_JOBID=1.s;PBS_NUM_PPN=1;PBS_NP=4;PBS_NUM_NODES=1", "Torque", "PBS_NP", 4, 4},
        {"PBS_JOBID=ncpus;PBS_NUM_PPN=1;PBS_NP=1", "Torque", "qstat -f", 5, 5},
        {"PBS_JOBID=1.s;PBS_NUM_PPN=1;PBS_NP=4;PBS_NUM_NODES=4", "Torque", "PBS_NUM_PPN", 1, 1},
        {"SLURM_JOB_ID=1;SLURM_CPUS_PER_TASK=4;SLURM_CPUS_ON_NODE=8", "Slurm", "SLURM_CPUS_PER_TASK", 4, 8},
        {"SLURM_JOB_ID=1;SLURM_CPUS_PER_TASK=4", "Slurm", "SLURM_CPUS_PER_TASK", 4, 4},
        {"SLURM_JOB_ID=1;SLURM_CPUS_PER_TASK=16;SLURM_CPUS_ON_NODE=2", "Slurm", "SLURM_CPUS_ON_NODE", 2, 2},
        {"SLURM_JOB_ID=1;SLURM_CPUS_ON_NODE=2;PBS_JOBID=1;NCPUS=64", "Slurm", "SLURM_CPUS_ON_NODE", 2, 2},
        {"SLURM_JOB_ID=1;SLURM_JOB_CPUS_PER_NODE=72(x2),36", "Slurm", "SLURM_JOB_CPUS_PER_NODE", 72, 72},
        {"JOB_ID=1;NSLOTS=7", "SGE", "NSLOTS", 7, 7},
        {"JOB_ID=1;NSLOTS=17;PE_HOSTFILE=@/hosts", "SGE", "PE_HOSTFILE", 5, 5},
        {"LSB_JOBID=1;LSB_DJOB_NUMPROC=1;LSB_BIND_CPU_LIST=4,5,6", "LSF", "LSB_BIND_CPU_LIST", 3, 3},
        {"LSB_JOBID=1;LSB_DJOB_NUMPROC=9", "LSF", "LSB_DJOB_NUMPROC", 9, 9},
        {"LSB_JOBID=1;LSB_DJOB_NUMPROC=19;LSB_MCPU_HOSTS=other 16 ^ 3 ", "LSF", "LSB_MCPU_HOSTS", 3, 3},
        {"LSB_JOBID=1;LSB_DJOB_NUMPROC=19;LSB_MCPU_HOSTS=alias 16 other 3", "LSF", "LSB_MCPU_HOSTS", 16, 16},
    };
    for (int i = 0; i < COUNT_OF(rows); i++) {
        set_environment(rows[i].environment);
        BatchJob job = read_batch_job();
        assert_string_equal(job.scheduler, rows[i].scheduler);
        assert_string_equal(job.cores.variable, rows[i].variable);
        assert_true(job.cores.value == rows[i].cores && job.host_cores.value == rows[i].host_cores);
    }
}

static void stale_and_senseless_counts_are_ignored(void **state) {
    (void)state;
    static const char *const rows[] = {
        "NCPUS=1;PBS_NUM_PPN=1;SLURM_CPUS_PER_TASK=1;NSLOTS=1;LSB_DJOB_NUMPROC=1",
        "SLURM_JOB_ID=1;NCPUS=1;OMP_NUM_THREADS=1",
        "JOB_ID=build-17",
        "PBS_JOBID=;NCPUS=1",
        "PBS_JOBID=1;NCPUS=0",
        "PBS_JOBID=1;NCPUS=-1",
        "PBS_JOBID=1;NCPUS=1x",
        "OMP_NUM_THREADS=many",
        "OMP_NUM_THREADS=99999999999999999999",
    };
    for (int i = 0; i < COUNT_OF(rows); i++) {
        set_environment(rows[i]);
        Budget granted = read_grant(root.text);
        assert_int_equal(granted.threads, omp_get_num_procs());
        assert_string_equal(granted.source, "the affinity mask");
    }
}

static void the_smallest_limit_wins_and_is_named(void **state) {
    (void)state;
    int cores = omp_get_num_procs();
    if (cores < 2)
        skip();
    set_environment("PBS_JOBID=1;NCPUS=1");
    Budget granted = read_grant(root.text);
    assert_true(granted.threads == 1 && granted.allocation == 1 && granted.memory_unknown);
    assert_string_equal(granted.source, "PBS (NCPUS)");

    set_environment("OMP_NUM_THREADS=1,4");
    granted = read_grant(root.text);
    assert_true(granted.threads == 1 && granted.allocation == cores && !granted.scheduler && !granted.memory_unknown);
    assert_string_equal(granted.source, "OMP_NUM_THREADS");

    set_environment("PBS_JOBID=1;NCPUS=5000");
    assert_int_equal(read_grant(root.text).threads, cores);

    put("@/cgroup", "0::/\n");
    put("@/mountinfo", "30 24 0:26 / @/v2 rw - cgroup2 cgroup2 rw\n");
    put("@/v2/cpu.max", "50000 100000\n");
    put("@/v2/memory.max", "268435456\n");
    granted = read_grant(root.text);
    assert_true(granted.threads == 1 && granted.host_cores == 1 && !granted.memory_unknown);
    assert_string_equal(granted.source, "the cgroup quota (cpu.max)");
    assert_int_equal(granted.memory, 256 << 20);
    put("@/v2/cpu.max", "190000 100000\n");
    assert_int_equal(read_grant(root.text).threads, 1);
}

static void the_mask_binds(void **state) {
    (void)state;
    if (omp_get_num_places() > 0)
        skip();
    cpu_set_t all, one;
    assert_int_equal(sched_getaffinity(0, sizeof all, &all), 0);
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    assert_int_equal(sched_setaffinity(0, sizeof one, &one), 0);
    set_environment("SLURM_JOB_ID=1;SLURM_CPUS_ON_NODE=2");
    Budget granted = read_grant(root.text);
    assert_int_equal(sched_setaffinity(0, sizeof all, &all), 0);
    assert_int_equal(granted.threads, 1);
    assert_string_equal(granted.source, "the affinity mask");
}

// libgomp reads OMP_PROC_BIND at load, so this program runs itself: it prints the budget, then the unpinned mask.
static int print_cores(void) {
    int threads = read_grant("/nonexistent").threads;
    unpin_thread();
    cpu_set_t mask;
    return sched_getaffinity(0, sizeof mask, &mask) != 0 || printf("%d %d", threads, CPU_COUNT(&mask)) < 0;
}

static void binding_threads_does_not_shrink_the_budget(void **state) {
    (void)state;
    if (omp_get_num_places() > 0)
        skip();
    set_environment("OMP_PROC_BIND=true");
    ProgramResult result;
    assert_true(run_program((const char *[]){"/proc/self/exe", "print-cores", NULL}, 60, &result));
    char expected[32];
    snprintf(expected, sizeof expected, "%d %d", omp_get_num_procs(), omp_get_num_procs());
    assert_string_equal(result.output, expected);
}

static void slurm_gives_memory_and_jobs_show_their_gpus(void **state) {
    (void)state;
    set_environment("SLURM_JOB_ID=1;SLURM_MEM_PER_NODE=300");
    Budget granted = read_grant(root.text);
    assert_true(granted.memory == 300 << 20 && !granted.memory_unknown && !granted.gpu_granted);
    assert_string_equal(granted.memory_source, "Slurm (SLURM_MEM_PER_NODE)");
    set_environment("SLURM_JOB_ID=1;SLURM_MEM_PER_CPU=100;SLURM_CPUS_ON_NODE=3;SLURM_JOB_GPUS=0");
    granted = read_grant(root.text);
    assert_true(granted.memory == 300 << 20 && granted.gpu_granted);

    put("@/gpus", "node-gpu0\n");
    set_environment("PBS_JOBID=1;PBS_NUM_PPN=1;PBS_GPUFILE=@/gpus");
    assert_true(read_batch_job().has_gpu);
    set_environment("PBS_JOBID=1;CUDA_VISIBLE_DEVICES=GPU-8f2a");
    assert_true(read_batch_job().has_gpu);
    set_environment("PBS_JOBID=1;CUDA_VISIBLE_DEVICES=-1");
    assert_false(read_batch_job().has_gpu);
    set_environment("CUDA_VISIBLE_DEVICES=0");
    assert_false(read_batch_job().has_gpu);
}

static void version_2_ancestors_bind(void **state) {
    (void)state;
    put("@/cgroup", "0::/jobs/job:7/step\n");
    put("@/mountinfo", "22 1 8:1 / / rw - ext4 /dev/sda rw\n30 24 0:26 / @/a\\040b rw shared:4 - cgroup2 none rw\n");
    put("@/cpu.max", "1 100000\n"); // Above the mount, so no cgroup's.
    put("@/a b/jobs/cpu.max", "350000 100000\n");
    put("@/a b/jobs/job:7/cpu.max", "800000 100000\n");
    put("@/a b/jobs/job:7/memory.max", "2097152\n");
    put("@/a b/jobs/job:7/step/cpu.max", "max 100000\n");
    put("@/a b/jobs/job:7/step/memory.max", "max\n");
    CgroupLimits limits = read_cgroup_limits(root.text);
    assert_true(limits.cores.value == 3.5 && limits.bytes.value == 2 * MEBIBYTE);
    put("@/a b/memory.high", "1048576\n");
    assert_string_equal(read_cgroup_limits(root.text).bytes.file, "memory.high");
}

static void version_1_is_found_in_a_hybrid_container(void **state) {
    (void)state;
    put("@/cgroup", "5:cpuset:/other\n4:memory:/pods/a/job\n3:cpu,cpuacct:/pods/a/job\n0::/\n");
    put("@/mountinfo", "1 0 0:1 /pods/a @/cpu rw - cgroup cgroup rw,cpu,cpuacct\n"
                       "2 0 0:2 /pods/a @/memory rw - cgroup cgroup rw,memory\n"
                       "3 0 0:2 /pod @/wrong rw - cgroup cgroup rw,memory\n"
                       "4 0 0:3 / @/wrong rw - cgroup cgroup rw,cpuset\n"
                       "5 0 0:4 / @/unified rw - cgroup2 cgroup2 rw\n");
    put("@/cpu/job/cpu.cfs_quota_us", "-1\n");
    put("@/cpu/job/cpu.cfs_period_us", "100000\n");
    put("@/memory/memory.limit_in_bytes", "9223372036854771712\n");
    put("@/wrong/memory.limit_in_bytes", "1\n");
    put("@/wrongs/a/job/memory.limit_in_bytes", "1\n");
    set_environment("");
    assert_true(isinf(read_cgroup_limits(root.text).cores.value));
    assert_true(read_grant(root.text).memory > 1 << 20);

    put("@/cpu/cpu.cfs_quota_us", "150000\n");
    put("@/cpu/cpu.cfs_period_us", "50000\n");
    put("@/memory/job/memory.limit_in_bytes", "1048576\n");
    CgroupLimits limits = read_cgroup_limits(root.text);
    assert_true(limits.cores.value == 3 && limits.bytes.value == MEBIBYTE);
}

static void walltimes_are_parsed_strictly(void **state) {
    (void)state;
    double seconds;
    assert_true(parse_walltime("90", &seconds) && seconds == 90);
    assert_true(parse_walltime("4:05", &seconds) && seconds == 245);
    assert_true(parse_walltime("100:00:01", &seconds) && seconds == 360001);
    assert_true(parse_walltime("2-01:00:00", &seconds) && seconds == 176400);
    static const char *const wrong[] = {"",    "UNLIMITED", "1:",    ":1", "-1",
                                        "1-2", "1:2:3:4",   "1:2-3", "1h", "1-1:1:1:1"};
    for (int i = 0; i < COUNT_OF(wrong); i++)
        assert_false(parse_walltime(wrong[i], &seconds));
}

static void the_time_left_is_learnt_where_it_can_be(void **state) {
    (void)state;
    set_environment("PBS_WALLTIME=60;SLURM_JOB_END_TIME=1");
    assert_true(isinf(batch_job_seconds_left()));

    char settings[128];
    snprintf(settings, sizeof settings, "SLURM_JOB_ID=7;SLURM_JOB_END_TIME=%lld", (long long)time(NULL) + 600);
    set_environment(settings);
    assert_in_range(batch_job_seconds_left(), 570, 600);
    set_environment("SLURM_JOB_ID=7");
    assert_true(isnan(batch_job_seconds_left())); // There is no squeue.
    put("@/squeue", "#!/bin/sh\n[ \"$*\" = '-h -j 7 -o %L' ] && echo 1-00:00:05\n");
    assert_true(batch_job_seconds_left() == 86405);
    put("@/squeue", "#!/bin/sh\necho UNLIMITED\n");
    assert_true(isinf(batch_job_seconds_left()));

    set_environment("PBS_JOBID=7[1].s");
    put("@/qstat", "#!/bin/sh\necho '    resources_used.walltime = 00:10:00\n    Resource_List.walltime = 24:00:00'\n");
    assert_true(batch_job_seconds_left() == 85800);

    put("@/nodes", "^\n");
    assert_int_equal(utime(expand("@/nodes").text, &(struct utimbuf){0, time(NULL) - 1000}), 0);
    set_environment("PBS_JOBID=7.s;PBS_WALLTIME=3600;PBS_NODEFILE=@/nodes");
    assert_in_range(batch_job_seconds_left(), 2570, 2600);
}

static void a_program_that_hangs_is_ended(void **state) {
    (void)state;
    ProgramResult result;
    assert_false(run_program((const char *[]){"/bin/sleep", "100", NULL}, 0.05, &result));
    assert_non_null(strstr(error_message(), "no answer"));
    assert_true(run_program((const char *[]){"/bin/sh", "-c", "echo a; echo b >&2; exit 3", NULL}, 60, &result));
    assert_true(result.status == 3 && strcmp(result.output, "a\n") == 0 && strcmp(result.errors, "b\n") == 0);
}

static void resident_memory_is_measured(void **state) {
    (void)state;
    size_t before = peak_resident_bytes(), size = before + (64 << 20);
    char *pages = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    assert_ptr_not_equal(pages, MAP_FAILED); // NOLINT(performance-no-int-to-ptr): POSIX defines it so.
    memset(pages, 1, size);
    assert_int_equal(munmap(pages, size), 0);
    assert_in_range(peak_resident_bytes(), size, size * 3 / 2 + before);
}

#define IN_FOLDER(test) cmocka_unit_test_setup_teardown(test, make_root, remove_root)

static void intel_and_amd_gpus_are_named(void **state) {
    (void)state;
    static const char *const devices[][3] = {{"0x030000", "0x8086", "0x9a49"},
                                             {"0x020000", "0x8086", "0x15f3"},
                                             {"0x030200", "0x10de", "0x1db4"},
                                             {"0x038000", "0x1002", "0x740f"}};
    for (int i = 0; i < COUNT_OF(devices) * 3; i++) {
        char path[64];
        snprintf(path, sizeof path, "@/sys/bus/pci/devices/%d/%s", i / 3,
                 (const char *[]){"class", "vendor", "device"}[i % 3]);
        put(path, devices[i / 3][i % 3]);
    }
    put("@/usr/share/hwdata/pci.ids",
        "1001  Other\n\t9a49  Wrong\n8086  Intel\n# Note\n\t\t9a49 0001  Part\n\t9a49  Iris Xe\n");
    Strings names = {0};
    assert_true(list_other_gpus(root.text, &names) && names.count == 2);
    assert_string_equal(strings_at(&names, 0), "Intel Iris Xe (PCI 8086:9a49)");
    assert_string_equal(strings_at(&names, 1), "AMD GPU (PCI 1002:740f)");
    strings_free(&names);
}

static void hyperthreads_are_not_cores(void **state) {
    (void)state;
    Topology undescribed = read_topology(root.text);
    assert_true(undescribed.cpus >= 1 && undescribed.cores == undescribed.cpus);
    for (int cpu = 0; cpu < 1024; cpu++) {
        char path[96];
        snprintf(path, sizeof path, "@/sys/devices/system/cpu/cpu%d/topology/thread_siblings_list", cpu);
        put(path, "0-1023\n");
    }
    Topology one_core = read_topology(root.text);
    assert_true(one_core.cpus == undescribed.cpus && one_core.cores == 1);
}

int main(int argument_count, char **arguments) {
    if (argument_count == 2 && strcmp(arguments[1], "print-cores") == 0)
        return print_cores();
    const struct CMUnitTest tests[] = {
        IN_FOLDER(each_scheduler_gives_this_hosts_cores),
        IN_FOLDER(hyperthreads_are_not_cores),
        IN_FOLDER(stale_and_senseless_counts_are_ignored),
        IN_FOLDER(the_smallest_limit_wins_and_is_named),
        IN_FOLDER(the_mask_binds),
        IN_FOLDER(intel_and_amd_gpus_are_named),
        IN_FOLDER(binding_threads_does_not_shrink_the_budget),
        IN_FOLDER(slurm_gives_memory_and_jobs_show_their_gpus),
        IN_FOLDER(version_2_ancestors_bind),
        IN_FOLDER(version_1_is_found_in_a_hybrid_container),
        IN_FOLDER(the_time_left_is_learnt_where_it_can_be),
        cmocka_unit_test(walltimes_are_parsed_strictly),
        cmocka_unit_test(a_program_that_hangs_is_ended),
        cmocka_unit_test(resident_memory_is_measured),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
