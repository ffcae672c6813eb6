#include "report/verdict.h"

#include "base/text.h"

#include <math.h>

const char *const PART_NAMES[PART_COUNT] = {"reading",    "decoding",   "augmenting", "uploading", "computing",
                                            "exchanging", "validating", "saving",     "other"};

// The shares past which a cause is named. A GPU should hide its feeding altogether, so less is tolerated there.
static const double CPU_STALL = 1.0 / 3, GPU_STALL = 0.15, KEPT_WAITING = 0.15, IDLE_TEAM = 0.35, CHORE = 0.25;

static double share(double part, double whole) {
    return whole > 0 ? part / whole : 0;
}

static double sum(const double *values, int first, int last) {
    double total = 0;
    for (int i = first; i <= last; i++)
        total += values[i];
    return total;
}

void split_time(const Figures *figures, double parts[PART_COUNT]) {
    const double *seconds = figures->seconds;
    double stepping = seconds[FIGURE_LOAD] + seconds[FIGURE_COMPUTE];
    parts[PART_COMPUTE] = figures->gpu ? fmin(seconds[FIGURE_GPU_COMPUTE], stepping) : seconds[FIGURE_COMPUTE];
    double gap = stepping - parts[PART_COMPUTE], loading = fmin(gap, seconds[FIGURE_LOAD]);
    for (int i = 0; i <= PART_AUGMENT; i++)
        parts[PART_READ + i] = loading * share(seconds[FIGURE_READ + i], sum(seconds, FIGURE_READ, FIGURE_AUGMENT));
    parts[PART_UPLOAD] = fmin(gap - loading, seconds[FIGURE_GPU_UPLOAD]);
    parts[PART_EXCHANGE] = seconds[FIGURE_EXCHANGE];
    parts[PART_VALIDATE] = seconds[FIGURE_VALIDATE];
    parts[PART_SAVE] = seconds[FIGURE_SAVE];
    parts[PART_OTHER] = seconds[FIGURE_OTHER] + fmax(gap - sum(parts, PART_READ, PART_UPLOAD), 0);
}

void describe_split(const double parts[PART_COUNT], char *text, size_t capacity) {
    text[0] = '\0';
    for (int i = 0; i < PART_COUNT; i++) {
        double percent = 100 * share(parts[i], sum(parts, 0, PART_OTHER));
        if (percent >= 0.05)
            append_text(text, capacity, "%s%s %.*f%%", text[0] ? ", " : "", PART_NAMES[i], percent < 9.95, percent);
    }
}

typedef struct {
    const char *word, *finding; // The finding ends where its share goes.
    double share;
    const char *whole, *remedy;
} Cause;

static Cause blame_loading(const Figures *figures, const double *parts, double step) {
    const char *passing = figures->cache_filling ? "This ends after the first epoch, when the cache is full" : NULL;
    double pixels = parts[PART_DECODE] + parts[PART_AUGMENT];
    if (parts[PART_READ] > pixels)
        return (Cause){"storage", "Slow storage is the limit: waiting for files takes", parts[PART_READ] / step,
                       "a step",
                       passing ? passing : "Copy the data to a local disk, or ask for enough memory to cache it"};
    if (parts[PART_AUGMENT] > parts[PART_DECODE])
        return (Cause){"decoding", "Augmenting is the limit: preparing images takes", pixels / step, "a step",
                       "Ask for more cores, or use less augmentation"};
    return (Cause){"decoding", "Decoding is the limit: preparing images takes", pixels / step, "a step",
                   passing ? passing
                           : "Shrink the images beforehand, or ask for more cores, or for enough memory to cache them"};
}

static Cause find_cause(const Figures *figures, const double *parts) {
    const double *seconds = figures->seconds;
    double step = fmax(sum(seconds, FIGURE_LOAD, FIGURE_EXCHANGE), 1e-9), computing = parts[PART_COMPUTE] / step;
    double stall = figures->gpu ? GPU_STALL : CPU_STALL, waiting = seconds[FIGURE_KEPT_WAITING];
    double kept_waiting = share(waiting, waiting + seconds[FIGURE_CPU]);
    double idle = seconds[FIGURE_SAMPLED] > 0 ? 1 - seconds[FIGURE_IN_TASKS] / seconds[FIGURE_SAMPLED] : 0;
    if (figures->gpu && computing >= 1 - GPU_STALL)
        return (Cause){"compute", "Compute is the limit, as it should be: the GPU works for", computing, "a step",
                       "More cores would not help; a faster card or a smaller network would"};
    // This comes first, because it stretches every other figure. Threads that mostly sleep can wait for most of
    // their little time to no harm, hence the second test.
    if (kept_waiting > KEPT_WAITING && waiting > KEPT_WAITING * step * (figures->gpu ? 1 : figures->threads)) {
        bool own_doing = figures->threads > figures->allocation;
        return (Cause){"contention",
                       own_doing ? "There are more threads than cores: they are kept waiting for"
                                 : "Other jobs are taking the cores: the threads are kept waiting for",
                       kept_waiting, "the time that they could run",
                       own_doing              ? "Lower --threads"
                       : figures->threads > 1 ? "Ask for cores of your own, or lower --threads to those free"
                                              : "Ask for a core of your own"};
    }
    double loading = sum(parts, PART_READ, PART_AUGMENT) / step, exchanging = parts[PART_EXCHANGE] / step;
    if (loading > stall && loading >= exchanging)
        return blame_loading(figures, parts, step);
    if (exchanging > stall)
        return (Cause){"exchange", "The exchange is the limit: waiting for other ranks takes", exchanging, "a step",
                       "Raise batch, or use fewer ranks or a faster network"};
    if (parts[PART_UPLOAD] / step > stall)
        return (Cause){"upload", "Uploading is the limit: the GPU waits for its batches for", parts[PART_UPLOAD] / step,
                       "a step", "Use a smaller input, or a card on a faster bus"};
    if (figures->gpu)
        return (Cause){"underused", "There is too little work for the GPU: it idles for", 1 - computing, "a step",
                       "Raise batch, or lower subdivisions"};
    if (figures->threads > 1 && idle > IDLE_TEAM)
        return (Cause){"underused", "There is too little work for the threads: they idle for", idle, "a step",
                       "Raise batch, lower subdivisions, or ask for fewer cores: `trainer bench` says how many"};
    return (Cause){"compute", "Compute is the limit, as it should be: the network takes", computing, "a step",
                   "More cores or a GPU would be faster: `trainer bench` says by how much"};
}

const char *judge(const Figures *figures, char *text, size_t capacity) {
    double parts[PART_COUNT];
    split_time(figures, parts);
    Cause cause = find_cause(figures, parts);
    snprintf(text, capacity, "%s %.0f%% of %s. %s.", cause.finding, 100 * cause.share, cause.whole, cause.remedy);
    double wall = sum(parts, 0, PART_OTHER);
    if (parts[PART_VALIDATE] > CHORE * wall)
        append_text(text, capacity, " Validating takes %.0f%% of the time: --validate-every spaces it out.",
                    100 * parts[PART_VALIDATE] / wall);
    if (parts[PART_SAVE] > CHORE * wall && parts[PART_SAVE] > 1)
        append_text(text, capacity, " Saving takes %.0f%% of the time: save less often, or put --out on a faster disk.",
                    100 * parts[PART_SAVE] / wall);
    return cause.word;
}
