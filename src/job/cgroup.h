// The limits of this process's control groups, version 1 and version 2.
#pragma once

typedef struct {
    double value;     // infinity where nothing sets one
    const char *file; // the name of the file that does
} CgroupLimit;

typedef struct {
    CgroupLimit cores, bytes, tasks;
} CgroupLimits;

// The tightest limits of the groups and their ancestors. `process_folder` is "/proc/self". What cannot be read sets
// no limit.
CgroupLimits read_cgroup_limits(const char *process_folder);
