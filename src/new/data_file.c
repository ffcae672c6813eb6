#include "new/data_file.h"

#include "base/text.h"

#include <string.h>

bool path_as_value(const char *path, Path *value) {
    if (strpbrk(path, "\"\\\r\n"))
        return fail(
            "%s: a path in a .cfg or .data file cannot hold a double quote, a backslash or a line break; rename it",
            path);
    const char *quote = strpbrk(path, "#;' \t") || strstr(path, "//") ? "\"" : "";
    return path_format(value, "%s%s%s", quote, path, quote);
}

static bool write_path(FILE *stream, const char *key, const char *path, const char *folder) {
    Path relative, plain, value;
    if (!path_from(&relative, folder, path) ||
        !path_format(&plain, "%s%s", relative.text[0] == '~' ? "./" : "", relative.text) ||
        !path_as_value(plain.text, &value))
        return false;
    fprintf(stream, "%s = %s\n", key, value.text);
    return true;
}

typedef struct {
    const Data *data;
    const char *folder;
} DataFile;

static bool write_keys(FILE *stream, const void *context) {
    const Data *data = ((const DataFile *)context)->data;
    const char *folder = ((const DataFile *)context)->folder;
    const DataSettings *settings = &data->source.settings;
    fprintf(stream,
            "classes = %d\n# The paths below start in this file's folder, wherever you run trainer.\n"
            "relative_paths = 1\n# This folder or file says which images and classes there are.\n",
            data->classes);
    if (!write_path(stream, "from", data->path.text, folder))
        return false;
    if (data->source.uses_home) {
        fputs("# Its own paths may start here.\n", stream);
        if (!write_path(stream, "home", data->source.home.text[0] ? data->source.home.text : ".", folder))
            return false;
    }
    if (data->index.holds_out)
        fputs("# A tenth of the images is kept for validation. To choose them yourself, add valid = PATH.\nhold_out = "
              "1\n",
              stream);
    Path backup;
    const char *stated = settings->backup_fault[0] ? NULL : settings->backup;
    if (!path_as_value(stated && !settings->is_relative ? stated : "backup", &backup))
        return false;
    fprintf(stream, "# The folder for the weights and the report.\nbackup = %s\n", backup.text);
    return true;
}

char *data_file_text(const Data *data, const char *folder) {
    return text_written_by(write_keys, &(DataFile){data, folder});
}
