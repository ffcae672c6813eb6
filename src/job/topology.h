// Cores apart from hyperthreads. Two hyperthreads of one core share its multipliers, so they train little faster than
// one does.
#pragma once

// Of the CPUs that this process may run on.
typedef struct {
    int cpus, cores;
} Topology;

// `root` is "", or for tests a folder that stands for the file system's root. A CPU that it does not describe is a
// core.
Topology read_topology(const char *root);

// Under OMP_PROC_BIND, libgomp pins the main thread to one place at load, and a program executed from it would
// inherit that as its whole mask. This gives the calling thread every place again.
void unpin_thread(void);

enum { CPU_NAME_BYTES = 128 };

// It leaves `name` as it is where Linux gives none.
void read_cpu_name(char name[CPU_NAME_BYTES]);
