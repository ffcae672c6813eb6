#include "new/data_file.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

bool path_as_value(const char *path, Path *value) {
    if (strpbrk(path, "\"\\\r\n"))
        return fail(
            "%s: a path in a .cfg or .data file cannot hold a double quote, a backslash or a line break; rename it",
            path);
    const char *quote = strpbrk(path, "#;' \t") || strstr(path, "//") ? "\"" : "";
    return path_format(value, "%s%s%s", quote, path, quote);
}

static bool resolve(const char *path, Path *resolved) {
    return realpath(path, resolved->text) || fail("%s: cannot find its full path: %s", path, strerror(errno));
}

// The last name is kept even if it is a link, since label files and IDX labels are found by the names of their images.
static bool write_path(FILE *stream, const char *key, const Path *path, const char *folder) {
    Path parent, full, value;
    if (!path->text[0])
        return true;
    if (!resolve(path_folder(path->text).text, &parent) ||
        !path_format(&full, "%s/%s", parent.text[1] ? parent.text : "", path_name(path->text)))
        return false;
    size_t length = strlen(folder);
    bool below = strncmp(full.text, folder, length) == 0 && full.text[length] == '/';
    // A relative path is looked for in the working directory first, and a bare "train" or "." might well be found
    // there.
    if (!path_as_value(below && strchr(full.text + length + 1, '/') ? full.text + length + 1 : full.text, &value))
        return false;
    fprintf(stream, "%s = %s\n", key, value.text);
    return true;
}

typedef struct {
    const Data *data;
    const char *folder;
} DataFile;

static bool write_parts(FILE *stream, const Data *data, const char *folder) {
    const Layout *layout = &data->layout;
    if (!write_path(stream, "train", &layout->train, folder) || !write_path(stream, "valid", &layout->valid, folder) ||
        !write_path(stream, "names", &layout->names, folder))
        return false;
    if (strcmp(layout->labels.text, layout->names.text) != 0 && !write_path(stream, "labels", &layout->labels, folder))
        return false;
    if (layout->hold_out)
        fputs("# A tenth of the training images is kept for validation. To choose them yourself, add valid = "
              "PATH.\nhold_out = 1\n",
              stream);
    if (data->train->catalog->lines || (data->valid && data->valid->catalog->lines)) {
        fputs("# The paths in the lists may start here.\n", stream);
        if (!write_path(stream, "home", &layout->home, folder))
            return false;
    }
    return true;
}

static bool write_keys(FILE *stream, const void *context) {
    const Data *data = ((const DataFile *)context)->data;
    const char *folder = ((const DataFile *)context)->folder;
    const Layout *layout = &data->layout;
    const DataSettings *settings = &data->settings;
    fprintf(stream, "classes = %d\n", data->classes);
    if (layout->described.text[0])
        fputs("# This folder or file says which images and classes there are.\n", stream);
    if (!(layout->described.text[0] ? write_path(stream, "from", &layout->described, folder)
                                    : write_parts(stream, data, folder)))
        return false;
    if (settings->top)
        fprintf(stream, "top = %d\n", settings->top);
    Path backup;
    if (!path_as_value(settings->backup && !settings->backup_fault[0] ? settings->backup : "backup", &backup))
        return false;
    fprintf(stream, "# The folder for the weights and the report, relative to where you run trainer.\nbackup = %s\n",
            backup.text);
    return true;
}

char *data_file_text(const Data *data, const char *folder) {
    Path home;
    return resolve(folder, &home) ? text_written_by(write_keys, &(DataFile){data, home.text}) : NULL;
}
