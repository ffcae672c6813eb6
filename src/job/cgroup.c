#include "job/cgroup.h"

#include "base/files.h"
#include "base/lines.h"

#include <math.h>
#include <string.h>

typedef struct {
    const char *process_folder;
    const char *controllers; // of the hierarchy being followed; empty for version 2
    const char *group;
    CgroupLimits limits;
} Search;

static bool list_holds(const char *list, const char *name) {
    size_t length = strlen(name);
    for (const char *item = list; (item = strstr(item, name)); item++)
        if ((item == list || item[-1] == ',') && (item[length] == ',' || item[length] == '\0'))
            return true;
    return false;
}

static bool read_two_numbers(void *context, char *line, int number) {
    (void)number;
    double *values = context;
    for (int i = 0; i < 2 && line; i++)
        if (!parse_number(strsep(&line, " "), &values[i]) || values[i] <= 0) // "max" and -1 both mean no limit.
            values[i] = NAN;
    return true;
}

// NaN for a word or a file that is missing or sets no limit.
static double read_setting(const Path *folder, const char *file, int word) {
    double values[2] = {NAN, NAN};
    Path path;
    bool ok = path_format(&path, "%s/%s", folder->text, file) && read_lines(path.text, read_two_numbers, values);
    return ok ? values[word] : NAN;
}

static void tighten(CgroupLimit *limit, const Path *folder, const char *file, double divisor) {
    double value = read_setting(folder, file, 0) / divisor;
    if (value < limit->value)
        *limit = (CgroupLimit){value, file};
}

static void read_group(CgroupLimits *limits, const Path *folder) {
    tighten(&limits->cores, folder, "cpu.max", read_setting(folder, "cpu.max", 1));
    tighten(&limits->cores, folder, "cpu.cfs_quota_us", read_setting(folder, "cpu.cfs_period_us", 0));
    tighten(&limits->bytes, folder, "memory.max", 1);
    tighten(&limits->bytes, folder, "memory.high", 1);
    tighten(&limits->bytes, folder, "memory.limit_in_bytes", 1);
    tighten(&limits->tasks, folder, "pids.max", 1);
}

// The kernel writes a space in a mount's path as \040.
static char *unescape(char *path) {
    char *to = path;
    for (const char *from = path; *from; to++) {
        bool escaped = from[0] == '\\' && strspn(from + 1, "01234567") >= 3;
        *to = (char)(escaped ? (from[1] - '0') * 64 + (from[2] - '0') * 8 + (from[3] - '0') : from[0]);
        from += escaped ? 4 : 1;
    }
    *to = '\0';
    return path;
}

// A container mounts only part of a hierarchy, from `root` down.
static void read_groups_up_to_mount(Search *search, const char *root, const char *mount_point) {
    size_t shared = strcmp(root, "/") == 0 ? 0 : strlen(root);
    if (strncmp(search->group, root, shared) != 0 || !strchr("/", search->group[shared]))
        return;
    Path folder;
    if (!path_format(&folder, "%s%s", mount_point, search->group + shared))
        return;
    for (char *below = folder.text + strlen(mount_point), *slash;; *slash = '\0') {
        read_group(&search->limits, &folder);
        slash = strrchr(below, '/');
        if (!slash)
            return;
    }
}

// "36 27 0:32 ROOT MOUNT_POINT rw [tags...] - TYPE source OPTIONS"
static bool follow_mount(void *context, char *line, int number) {
    (void)number;
    Search *search = context;
    char *rest = strstr(line, " - "), *mount[5], *system[3];
    if (!rest)
        return true;
    *rest = '\0';
    rest += strlen(" - ");
    for (int i = 0; i < COUNT_OF(mount); i++)
        mount[i] = strsep(&line, " ");
    for (int i = 0; i < COUNT_OF(system); i++)
        system[i] = strsep(&rest, " ");
    if (!mount[4] || !system[2])
        return true;
    bool version_2 = search->controllers[0] == '\0';
    if (version_2 ? strcmp(system[0], "cgroup2") == 0
                  : strcmp(system[0], "cgroup") == 0 && list_holds(system[2], search->controllers))
        read_groups_up_to_mount(search, unescape(mount[3]), unescape(mount[4]));
    return true;
}

// "4:CONTROLLERS:GROUP"
static bool follow_hierarchy(void *context, char *line, int number) {
    (void)number;
    Search *search = context;
    strsep(&line, ":");
    search->controllers = strsep(&line, ":");
    search->group = line;
    if (!line || (search->controllers[0] && !list_holds(search->controllers, "cpu") &&
                  !list_holds(search->controllers, "memory") && !list_holds(search->controllers, "pids")))
        return true;
    Path mounts;
    return path_format(&mounts, "%s/mountinfo", search->process_folder) &&
           read_lines(mounts.text, follow_mount, search);
}

CgroupLimits read_cgroup_limits(const char *process_folder) {
    Search search = {.process_folder = process_folder,
                     .limits = {{INFINITY, NULL}, {INFINITY, NULL}, {INFINITY, NULL}}};
    Path groups;
    if (path_format(&groups, "%s/cgroup", process_folder))
        (void)read_lines(groups.text, follow_hierarchy, &search);
    return search.limits;
}
