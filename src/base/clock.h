#pragma once

#include <time.h>

static inline double read_clock(clockid_t clock) {
    struct timespec now = {0, 0};
    (void)clock_gettime(clock, &now); // It fails only for a clock that Linux lacks.
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

// Wall time that never jumps.
static inline double clock_seconds(void) {
    return read_clock(CLOCK_MONOTONIC);
}

// User and system time of all threads: what a scheduler counts.
static inline double process_cpu_seconds(void) {
    return read_clock(CLOCK_PROCESS_CPUTIME_ID);
}
