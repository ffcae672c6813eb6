#include "data/layout.h"

#include "base/config.h"
#include "base/memory.h"
#include "data/catalog.h"
#include "data/folder.h"
#include "data/names.h"

#include <string.h>
#include <strings.h>

static void read_path(Section *section, const char *key, bool needed, const Layout *layout, Path *path) {
    Path name;
    if (!path_format(&name, "%s", section_text(section, key, ""))) {
        section_fault(section, key, "%s", error_message());
        return;
    }
    fix_slashes(name.text);
    if (name.text[0] && locate(name.text, (const char *[]){layout->home.text}, 1, path) < 0 && needed)
        section_fault(section, key,
                      "cannot find \"%s\"; make %s absolute, or relative to the working directory or to "
                      "this file",
                      name.text, key);
}

static bool read_data_file(const char *path, const DataRequest *request, Layout *layout, DataSettings *settings) {
    Config *config = config_read(path, false);
    if (!config)
        return false;
    Section *section = config_section(config, 0);
    Path home = layout->home = path_folder(path);
    read_path(section, "home", request->train || request->valid, layout, &home);
    layout->hold_out = section_flag(section, "hold_out", request->hold_out) && !section_text(section, "valid", "")[0];
    layout->classes = section_int(section, "classes", 0, 1, MAX_CLASSES);
    read_path(section, "train", request->train || (request->valid && layout->hold_out), layout, &layout->train);
    read_path(section, "valid", request->valid, layout, &layout->valid);
    read_path(section, "names", true, layout, &layout->names);
    read_path(section, "labels", request->train || request->valid || !layout->names.text[0], layout, &layout->labels);
    if (!path_exists(layout->labels.text))
        layout->labels.text[0] = '\0';
    layout->home = home;
    if ((request->train || (request->valid && layout->hold_out)) && !layout->train.text[0])
        section_fault(section, "train", "there are no training images; add train = a list, a folder or an IDX file");
    if (request->valid && !request->train && !layout->valid.text[0] && !layout->hold_out)
        section_fault(section, "valid", "there are no validation images; add valid = a list, a folder or an IDX file");
    settings->top = section_int(section, "top", 0, 1, MAX_CLASSES);
    settings->save_last = section_int(section, "savelast", 0, 1, INT32_MAX);
    settings->save_weights = section_int(section, "saveweights", 0, 1, INT32_MAX);
    const char *backup = section_text(section, "backup", "");
    settings->backup = backup[0] ? copy_string(backup) : NULL;
    if (settings->backup)
        fix_slashes(settings->backup);
    // Darknet's own files have these, for commands that write results for a contest's server.
    ignore_keys(section, (const char *const[]){"eval", "results", NULL});
    config_warn_unknown(config);
    bool ok = (settings->backup || !backup[0]) && config_ok(config);
    config_free(config);
    return ok;
}

// Sets `path` to the first of `names` below `folder` that is a folder.
static bool find_folder(const char *folder, const char *const *names, int count, Path *path) {
    for (int i = 0; i < count; i++)
        if (path_format(path, "%s/%s", folder, names[i]) && is_folder(path->text))
            return true;
    path->text[0] = '\0';
    return false;
}

static bool has_subfolder(const char *folder) {
    Strings names = {0};
    bool found = false, listed = list_folder(folder, &names);
    Path path;
    for (int i = 0; listed && !found && i < names.count; i++)
        found = find_folder(folder, (const char *[]){strings_at(&names, i)}, 1, &path);
    strings_free(&names);
    return found;
}

// The first of the names that is a folder, in any case: Train/ and Test/ must not pass for two classes.
static bool find_split_folder(const char *folder, const char *const *names, int count, Path *path) {
    Strings entries = {0};
    bool found = false, listed = list_folder(folder, &entries);
    for (int i = 0; listed && !found && i < count; i++)
        for (int j = 0; !found && j < entries.count; j++)
            found = strcasecmp(strings_at(&entries, j), names[i]) == 0 &&
                    find_folder(folder, (const char *[]){strings_at(&entries, j)}, 1, path);
    strings_free(&entries);
    return found;
}

static bool find_split_folders(const char *folder, bool detector, Layout *layout) {
    static const char *const valid[] = {"val", "valid", "validation", "test"};
    if (!find_split_folder(folder, (const char *[]){"train"}, 1, &layout->train))
        return false;
    // Beside bus/ and car/, a train/ that holds only images is a class.
    return find_split_folder(folder, valid, COUNT_OF(valid), &layout->valid) || detector ||
           has_subfolder(layout->train.text);
}

// Sorting puts a plain IDX file before its gzipped copy, and the first one wins.
static bool find_files(const char *folder, bool detector, Layout *layout) {
    Strings names = {0};
    bool ok = list_folder(folder, &names);
    for (int i = 0; ok && i < names.count; i++) {
        const char *name = strings_at(&names, i);
        Path *part = NULL;
        if (strcasecmp(path_extension(name), ".names") == 0 || strcasecmp(name, "classes.txt") == 0)
            part = &layout->names;
        else if (strcasecmp(path_extension(name), ".data") == 0)
            part = &layout->unread;
        else if (!detector && strstr(name, "images") && strstr(name, "idx"))
            part =
                strstr(name, "t10k") || strstr(name, "test") || strstr(name, "val") ? &layout->valid : &layout->train;
        if (part && !part->text[0])
            ok = path_format(part, "%s/%s", folder, name);
    }
    strings_free(&names);
    return ok;
}

static bool read_folder(const char *folder, const DataRequest *request, Layout *layout) {
    if (!find_files(folder, request->detector, layout))
        return false;
    if (layout->valid.text[0] && !layout->train.text[0])
        return !request->train || fail("%s: there are no training images; add train-images-idx3-ubyte", folder);
    if (!layout->train.text[0]) {
        Path images, labels;
        if (!request->detector || !find_folder(folder, (const char *[]){"images", "Images", "JPEGImages"}, 3, &images))
            images = layout->home;
        if (!find_split_folders(images.text, request->detector, layout))
            layout->train = images;
        // Labelling tools leave their classes.txt among the label files.
        if (request->detector && !layout->names.text[0] && path_format(&labels, "%s/labels/classes.txt", folder) &&
            path_exists(labels.text))
            layout->names = labels;
    }
    layout->hold_out = !layout->valid.text[0];
    if (layout->hold_out && layout->unread.text[0] && request->train)
        warn("%s is not read, so the seed chooses the validation images; to use its split, give it as --data",
             layout->unread.text);
    return true;
}

bool layout_find(const char *path, const DataRequest *request, Layout *layout, DataSettings *settings) {
    memset(layout, 0, sizeof *layout);
    if (!is_folder(path))
        return is_idx_file(path) ? fail("%s: this is one IDX file; give the folder that holds it", path)
                                 : read_data_file(path, request, layout, settings);
    return path_without_end_slashes(&layout->home, path) && read_folder(layout->home.text, request, layout);
}

bool data_beside(const char *cfg, Path *path) {
    return path_format(path, "%.*s.data", (int)(path_extension(cfg) - cfg), cfg) &&
           (path_exists(path->text) ||
            fail("%s: there is no data for this cfg; name a folder or a .data file with --data, or create %s", cfg,
                 path->text));
}
