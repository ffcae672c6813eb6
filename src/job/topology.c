#include "job/topology.h"

#include "base/files.h"
#include "base/lines.h"

#include <omp.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>

// Under OMP_PROC_BIND this thread's own mask is only one of OpenMP's places.
static cpu_set_t usable_cpus(void) {
    cpu_set_t mask;
    if (sched_getaffinity(0, sizeof mask, &mask) != 0) // past 1024 CPUs
        CPU_ZERO(&mask);
    for (int place = 0, cpus[CPU_SETSIZE]; place < omp_get_num_places(); place++) {
        int count = omp_get_place_num_procs(place);
        if (count > CPU_SETSIZE)
            continue;
        omp_get_place_proc_ids(place, cpus);
        for (int i = 0; i < count; i++)
            CPU_SET(cpus[i], &mask);
    }
    return mask;
}

static bool read_first_number(void *number, char *line, int line_number) {
    (void)line_number;
    *(long *)number = strtol(line, NULL, 10);
    return true;
}

// A core is known by the first of its CPUs.
Topology read_topology(const char *root) {
    cpu_set_t cpus = usable_cpus(), cores;
    CPU_ZERO(&cores);
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        Path path;
        long first = cpu;
        if (!CPU_ISSET(cpu, &cpus))
            continue;
        if (path_format(&path, "%s/sys/devices/system/cpu/cpu%d/topology/thread_siblings_list", root, cpu))
            (void)read_lines(path.text, read_first_number, &first);
        CPU_SET(first, &cores);
    }
    return (Topology){CPU_COUNT(&cpus), CPU_COUNT(&cores)};
}

void unpin_thread(void) {
    cpu_set_t mask = usable_cpus();
    if (omp_get_num_places() > 0)
        (void)sched_setaffinity(0, sizeof mask, &mask); // A refusal leaves a smaller budget, which is safe.
}

static bool read_model_name(void *name, char *line, int number) {
    (void)number;
    char *colon = strchr(line, ':');
    if (!colon || strncmp(line, "model name", strlen("model name")) != 0)
        return true;
    snprintf(name, CPU_NAME_BYTES, "%s", trim(colon + 1));
    return false; // The rest describes the other cores.
}

void read_cpu_name(char name[CPU_NAME_BYTES]) {
    (void)read_lines("/proc/cpuinfo", read_model_name, name);
}
