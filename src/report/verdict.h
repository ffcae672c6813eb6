// Splits a stretch of training into where its wall time went, and names what limited it. It measures nothing itself.
#ifndef REPORT_VERDICT_H
#define REPORT_VERDICT_H

#include <stdbool.h>
#include <stddef.h>

// All in seconds.
typedef enum {
    // The main thread's wall time. Beside a GPU, computing is queueing and waiting.
    FIGURE_LOAD,
    FIGURE_COMPUTE,
    FIGURE_EXCHANGE,
    FIGURE_VALIDATE,
    FIGURE_SAVE,
    FIGURE_OTHER,
    // Summed over the threads.
    FIGURE_READ,
    FIGURE_DECODE,
    FIGURE_AUGMENT,
    FIGURE_CPU,
    FIGURE_KEPT_WAITING, // ready to run, with no core to run on
    FIGURE_SAMPLED,      // the team's time in the steps whose tasks were timed,
    FIGURE_IN_TASKS,     // and the part of it that went into tasks
    // From a GPU's events.
    FIGURE_GPU_UPLOAD,
    FIGURE_GPU_COMPUTE,
    FIGURE_COUNT
} Figure;

typedef struct {
    double seconds[FIGURE_COUNT];
    int threads, allocation;
    bool gpu;
    bool cache_filling; // The cache will hold every image, and does not yet.
} Figures;

typedef enum {
    PART_READ,
    PART_DECODE,
    PART_AUGMENT,
    PART_UPLOAD,
    PART_COMPUTE,
    PART_EXCHANGE,
    PART_VALIDATE,
    PART_SAVE,
    PART_OTHER,
    PART_COUNT
} Part;

extern const char *const PART_NAMES[PART_COUNT];

// The parts add up to the wall time. Loading and uploads that a GPU's work hides cost nothing, and count as nothing.
void split_time(const Figures *figures, double parts[PART_COUNT]);
// Such as "augmenting 3%, computing 92%, validating 5%".
void describe_split(const double parts[PART_COUNT], char *text, size_t capacity);
// Returns the bottleneck as a word, and writes it as a sentence with its remedy.
const char *judge(const Figures *figures, char *text, size_t capacity);

#endif
