#include "run/earlier.h"

#include "base/ledger.h"
#include "base/text.h"
#include "base/write.h"
#include "dataset/description.h"
#include "run/model_file.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>

// A job fills one folder, and takes another only for a second file of one name.
static bool place_aside(RunFiles *files, const char *path, Path *place) {
    bool is_free = files->aside.text[0] && is_folder(files->aside.text) &&
                   path_format(place, "%s/%s", files->aside.text, path_name(path)) && !path_exists(place->text);
    for (int number = 1; !is_free; number++) {
        if (!path_format(&files->aside, "%s.%d", files->prefix.text, number))
            return false;
        if (!(is_free = mkdir(files->aside.text, 0777) == 0) && errno != EEXIST)
            return cannot_write(files->aside.text);
    }
    return path_format(place, "%s/%s", files->aside.text, path_name(path));
}

bool move_aside(RunFiles *files, const char *path) {
    Path place;
    return !path_exists(path) || (place_aside(files, path, &place) && move_file(path, place.text));
}

static bool copy_aside(RunFiles *files, const char *path) {
    Path place;
    return place_aside(files, path, &place) && copy_file(path, place.text);
}

bool protect_file(RunFiles *files, const char *path) {
    struct stat status;
    if (stat(path, &status) != 0 || !S_ISREG(status.st_mode) || is_free_or_own(path)) // Writing refuses other kinds.
        return true;
    if (!copy_aside(files, path))
        return false;
    note("kept      a copy of %s in %s, since trainer has no record of writing just that", path, files->aside.text);
    return true;
}

typedef struct {
    RunFiles *files;
    Keeping keeping;
    bool takes_results; // These go first, so that no weights are ever left with another run's names.
} Keeper;

static bool is_among(const char *list, const char *suffix) {
    return is_listed(list, suffix, strlen(suffix));
}

static bool keep_entry(void *context, const char *path, int type) {
    (void)type;
    const Keeper *keeper = context;
    RunFiles *files = keeper->files;
    const char *base = path_name(files->prefix.text), *suffix = path_name(path) + strlen(base);
    if (strncmp(path_name(path), base, strlen(base)) != 0)
        return true;
    size_t digits = suffix[0] == '_' ? strspn(suffix + 1, "0123456789") : 0;
    bool is_step = digits > 0 && strcmp(suffix + 1 + digits, ".weights") == 0;
    bool is_in_record = record_lists(files->record, suffix), is_final = is_among("_final.weights", suffix);
    bool is_best =
        is_among("_best.weights", suffix) ||
        (is_among(MODEL_EXTENSION " " SPARING_INFIX MODEL_EXTENSION, suffix) && (is_in_record || is_free_or_own(path)));
    bool is_result = is_best || is_final || is_among("_last.weights .checkpoint .checkpoint.previous .folds", suffix) ||
                     (is_step && (!cJSON_HasObjectItem(files->record, "version") || is_free_or_own(path)));
    // A file of names may be the user's own, which the run found right and left alone.
    bool describes = is_among(".names", suffix) || (is_in_record && has_extension(path, ".names .split .json .csv"));
    bool moves = keeper->keeping == KEEP_RUN ? is_result || is_in_record
                                             : is_final || (is_best && keeper->keeping == KEEP_SCORED);
    if (is_result != keeper->takes_results || !(moves || is_best || describes))
        return true;
    // The same command must find its starting weights again.
    bool stays =
        (files->weights && same_file(files->weights, path)) || (files->keeps_history && is_among(".csv", suffix));
    return moves && !stays ? move_aside(files, path) : copy_aside(files, path);
}

bool keep_earlier(RunFiles *files, Keeping keeping) {
    Path folder = path_folder(files->prefix.text);
    files->aside.text[0] = '\0';
    if (!each_entry(folder.text, keep_entry, &(Keeper){files, keeping, true}))
        return false;
    if (!files->aside.text[0])
        return true;
    if (!each_entry(folder.text, keep_entry, &(Keeper){files, keeping, false}))
        return false;
    note("kept      the earlier %s in %s", keeping == KEEP_RUN ? "run" : "model", files->aside.text);
    return true;
}
