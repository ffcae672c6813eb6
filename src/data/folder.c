#include "data/folder.h"

#include <dirent.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum { MAX_FOLDER_DEPTH = 32 };

bool has_image_extension(const char *name) {
    // Formats that cannot be decoded are listed too, so that the user hears of them.
    static const char *const extensions[] = {".jpg",  ".jpeg", ".jpe",  ".jfif", ".png", ".bmp", ".webp",
                                             ".heic", ".heif", ".avif", ".gif",  ".tif", ".tiff"};
    const char *extension = path_extension(name);
    for (int i = 0; i < COUNT_OF(extensions); i++)
        if (strcasecmp(extension, extensions[i]) == 0)
            return true;
    return false;
}

static int is_visible(const struct dirent *entry) {
    return entry->d_name[0] != '.' && strcmp(entry->d_name, "__MACOSX") != 0;
}

// Not alphasort(), whose order depends on the locale.
static int by_bytes(const struct dirent **a, const struct dirent **b) {
    return strcmp((*a)->d_name, (*b)->d_name);
}

typedef bool EntryHandler(void *context, const char *folder, const struct dirent *entry);

static bool each_entry(const char *folder, EntryHandler *handle, void *context) {
    struct dirent **entries;
    int count = scandir(folder, &entries, is_visible, by_bytes);
    if (count < 0)
        return fail("%s: cannot list the folder: %s; check the path", folder, strerror(errno));
    bool ok = true;
    for (int i = 0; i < count; i++) {
        ok = ok && handle(context, folder, entries[i]);
        free(entries[i]);
    }
    free(entries);
    return ok;
}

static bool add_entry(void *context, const char *folder, const struct dirent *entry) {
    (void)folder;
    return strings_add(context, entry->d_name);
}

bool list_folder(const char *folder, Strings *names) {
    return each_entry(folder, add_entry, names);
}

typedef struct {
    Strings *paths;
    size_t skip; // bytes to leave off the start of each path
    int depth;
    bool first_only;
} Walk;

static bool visit(void *context, const char *folder, const struct dirent *entry) {
    const Walk *walk = context;
    Path path;
    if (!path_format(&path, "%s/%s", folder, entry->d_name))
        return false;
    if (entry->d_type != DT_DIR && has_image_extension(entry->d_name))
        return strings_add(walk->paths, path.text + walk->skip) && !walk->first_only;
    if (entry->d_type == DT_REG || !is_folder(path.text))
        return true;
    if (walk->depth == MAX_FOLDER_DEPTH)
        return fail("%s: folders nest deeper than the limit of %d; remove the link that loops", path.text,
                    MAX_FOLDER_DEPTH);
    return each_entry(path.text, visit, &(Walk){walk->paths, walk->skip, walk->depth + 1, walk->first_only});
}

bool list_images_within(const char *folder, Strings *paths) {
    return each_entry(folder, visit, &(Walk){paths, strlen(folder) + 1, 0, false});
}

bool list_images(const char *folder, Strings *paths) {
    Path trimmed;
    return path_without_end_slashes(&trimmed, folder) && each_entry(trimmed.text, visit, &(Walk){paths, 0, 0, false});
}

bool holds_images(const char *folder) {
    Strings paths = {0};
    (void)each_entry(folder, visit, &(Walk){.paths = &paths, .first_only = true});
    bool found = paths.count > 0;
    strings_free(&paths);
    return found;
}
