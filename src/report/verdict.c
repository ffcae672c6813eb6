#include "report/verdict.h"

#include "base/text.h"

#include <string.h>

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

void split_time(const Profile *profile, bool asynchronous, double parts[SPLIT_COUNT]) {
    const double *wall = profile->wall, *busy = profile->busy;
    double stepping = wall[ACTIVITY_LOAD] + wall[ACTIVITY_COMPUTE];
    memcpy(parts, wall, SPLIT_COUNT * sizeof *parts);
    if (asynchronous)
        parts[ACTIVITY_COMPUTE] = fmin(busy[ACTIVITY_COMPUTE], stepping);
    double gap = stepping - parts[ACTIVITY_COMPUTE], loading = fmin(gap, wall[ACTIVITY_LOAD]);
    for (int i = ACTIVITY_READ; i <= ACTIVITY_AUGMENT; i++)
        parts[i] = loading * share(busy[i], sum(busy, ACTIVITY_READ, ACTIVITY_AUGMENT));
    parts[ACTIVITY_UPLOAD] = fmin(gap - loading, busy[ACTIVITY_UPLOAD]);
    parts[ACTIVITY_OTHER] += fmax(gap - sum(parts, ACTIVITY_READ, ACTIVITY_UPLOAD), 0);
}

void describe_split(const double parts[SPLIT_COUNT], char *text, size_t capacity) {
    text[0] = '\0';
    for (int i = 0; i < SPLIT_COUNT; i++) {
        double percent = 100 * share(parts[i], sum(parts, 0, ACTIVITY_OTHER));
        if (percent >= 0.05)
            append_text(text, capacity, "%s%s %.*f%%", text[0] ? ", " : "", SPLIT_NAMES[i], percent < 9.95, percent);
    }
}

typedef struct {
    const char *word, *finding; // The finding ends where its share goes.
    double share;
    const char *whole, *advice;
} Cause;

static Cause blame_loading(Conditions conditions, const double *parts, double step) {
    const char *passing = conditions.cache_filling ? "This ends after the first epoch, when the cache is full" : NULL;
    double pixels = parts[ACTIVITY_DECODE] + parts[ACTIVITY_AUGMENT];
    if (parts[ACTIVITY_READ] > pixels)
        return (Cause){"storage", "Slow storage is the limit: waiting for files takes", parts[ACTIVITY_READ] / step,
                       "a step",
                       passing ? passing : "Copy the data to a local disk, or ask for enough memory to cache it"};
    if (parts[ACTIVITY_AUGMENT] > parts[ACTIVITY_DECODE])
        return (Cause){"decoding", "Augmenting is the limit: preparing images takes", pixels / step, "a step",
                       "Ask for more cores, or use less augmentation"};
    return (Cause){"decoding", "Decoding is the limit: preparing images takes", pixels / step, "a step",
                   passing ? passing
                           : "Shrink the images before training, or ask for more cores or enough memory to cache them"};
}

static Cause find_cause(const Profile *profile, Conditions conditions, const double *parts) {
    const double *wall = profile->wall;
    double step = fmax(wall[ACTIVITY_LOAD] + wall[ACTIVITY_COMPUTE] + wall[ACTIVITY_EXCHANGE], 1e-9);
    double computing = parts[ACTIVITY_COMPUTE] / step, stall = conditions.asynchronous ? GPU_STALL : CPU_STALL;
    double waiting = profile->kept_waiting, kept_waiting = share(waiting, waiting + profile->cpu);
    double idle = profile->sampled > 0 ? 1 - profile->in_tasks / profile->sampled : 0;
    if (conditions.asynchronous && computing >= 1 - GPU_STALL)
        return (Cause){"compute", "Computing is the limit, which is normal: the GPU works for", computing, "a step",
                       "More cores would not help. Use a faster GPU or a smaller network"};
    // This comes first, because it stretches every other figure. Threads that mostly sleep can wait for most of
    // their little time to no harm, hence the second test.
    if (kept_waiting > KEPT_WAITING &&
        waiting > KEPT_WAITING * step * (conditions.asynchronous ? 1 : conditions.threads)) {
        bool own_doing = conditions.threads > conditions.allocation;
        return (Cause){"contention",
                       own_doing ? "There are more threads than cores: they wait for a free core for"
                                 : "Other jobs are taking the cores: the threads wait for a free core for",
                       kept_waiting, "their time",
                       own_doing ? "Lower --threads"
                       : conditions.threads > 1
                           ? "Ask for cores of your own, or lower --threads to the number of free cores"
                           : "Ask for a core of your own"};
    }
    double loading = sum(parts, ACTIVITY_READ, ACTIVITY_AUGMENT) / step, exchanging = parts[ACTIVITY_EXCHANGE] / step;
    if (loading > stall && loading >= exchanging)
        return blame_loading(conditions, parts, step);
    if (exchanging > stall)
        return (Cause){"exchange", "The exchange is the limit: waiting for other ranks takes", exchanging, "a step",
                       "Raise batch, or use fewer ranks or a faster network"};
    if (parts[ACTIVITY_UPLOAD] / step > stall)
        return (Cause){"upload", "Uploading is the limit: the GPU waits for its batches for",
                       parts[ACTIVITY_UPLOAD] / step, "a step", "Use a smaller input, or a GPU on a faster bus"};
    if (conditions.asynchronous)
        return (Cause){"underused", "There is too little work for the GPU: it is idle for", 1 - computing, "a step",
                       "Raise batch, or lower subdivisions"};
    if (conditions.threads > 1 && idle > IDLE_TEAM)
        return (Cause){"underused", "There is too little work for the threads: they are idle for", idle, "a step",
                       "Raise batch, lower subdivisions, or ask for fewer cores: `trainer bench` says how many"};
    return (Cause){"compute", "Computing is the limit, which is normal: the network takes", computing, "a step",
                   "More cores or a GPU would be faster: `trainer bench` says by how much"};
}

const char *judge(const Profile *profile, Conditions conditions, char *text, size_t capacity) {
    double parts[SPLIT_COUNT];
    split_time(profile, conditions.asynchronous, parts);
    Cause cause = find_cause(profile, conditions, parts);
    snprintf(text, capacity, "%s %.0f%% of %s. %s.", cause.finding, 100 * cause.share, cause.whole, cause.advice);
    if (conditions.cfg && !conditions.asynchronous && strcmp(cause.word, "compute") == 0)
        append_text(
            text, capacity,
            " To time a cluster's GPU, run `trainer submit %s --bench --gpus 1`; `trainer bench --compare` puts "
            "two saved results side by side.",
            strlen(conditions.cfg) > 200 || strpbrk(conditions.cfg, " \t\n'\"`$&;|<>()*?\\") ? "CFG" : conditions.cfg);
    double wall = sum(parts, 0, ACTIVITY_OTHER);
    if (parts[ACTIVITY_VALIDATE] > CHORE * wall)
        append_text(text, capacity,
                    " Validating takes %.0f%% of the time: use --validate-every to validate less often.",
                    100 * parts[ACTIVITY_VALIDATE] / wall);
    if (parts[ACTIVITY_SAVE] > CHORE * wall && parts[ACTIVITY_SAVE] > 1)
        append_text(text, capacity, " Saving takes %.0f%% of the time: save less often, or put --out on a faster disk.",
                    100 * parts[ACTIVITY_SAVE] / wall);
    return cause.word;
}
