#include "data/layout.h"

#include "base/config.h"
#include "base/memory.h"
#include "base/text.h"
#include "data/coco.h"
#include "data/data_yaml.h"
#include "data/folder.h"
#include "data/label_files.h"
#include "data/labels.h"
#include "data/names.h"
#include "data/split_names.h"
#include "data/written_path.h"

#include <glob.h>
#include <string.h>
#include <strings.h>

static void read_path(Section *section, const char *key, bool needed, const Layout *layout, Path *path) {
    const char *text = section_text(section, key, "");
    Path name;
    if (!read_written_path(text, &name))
        section_fault(section, key, "%s", error_message());
    else if (text[0] && locate(name.text, (const char *[]){layout->home.text}, 1, path) == NOWHERE && needed)
        section_fault(section, key, "cannot find \"%s\", the path of %s%s%s", name.text, key,
                      why_no_path(text) ? ": " : "; ",
                      why_no_path(text) ? why_no_path(text)
                                        : "make it absolute, or relative to the working directory or to this file");
}

// Release 0.1.0 took every backslash for a slash, and made any folder. A run that it left there goes on there.
static bool read_backup(Section *section, const char *file, DataSettings *settings) {
    const char *text = section_text(section, "backup", "");
    Path meant, released, pattern;
    if (!text[0])
        return true;
    if (!read_written_path(text, &meant) || !path_format(&released, "%s", text))
        return false;
    for (char *at = released.text; (at = strchr(at, '\\'));)
        *at = '/';
    glob_t runs;
    bool doubtful = why_no_path(text) || strcmp(meant.text, released.text) != 0;
    if (doubtful && path_format(&pattern, "%s/*.checkpoint", released.text) &&
        glob(pattern.text, 0, NULL, &runs) == 0) {
        globfree(&runs);
        section_warn(
            section, "backup",
            "an earlier run is in the folder \"%s\" here, so that is used, although backup seems to mean another",
            released.text);
        meant = released;
    } else if (why_no_path(text)) {
        append_text(settings->backup_fault, sizeof settings->backup_fault, "%.150s:%d: backup cannot be \"%.150s\": %s",
                    file, section_line(section, "backup"), text, why_no_path(text));
    }
    return (settings->backup = copy_string(meant.text)) != NULL;
}

static bool read_description(const char *path, const DataRequest *request, Layout *layout);

// The data set's own description says where its parts are.
static bool follow_description(Section *section, const DataRequest *request, Layout *layout) {
    Path described;
    int classes = section_int(section, "classes", 0, 1, MAX_CLASSES);
    read_path(section, "from", true, layout, &described);
    if (!path_exists(described.text))
        return true;
    bool ok = read_description(described.text, request, layout);
    layout->classes = classes ? classes : layout->classes;
    layout->described = described;
    return ok;
}

static void read_parts(Section *section, const DataRequest *request, Layout *layout) {
    Path home = layout->home;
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
}

static bool read_data_file(const char *path, const DataRequest *request, Layout *layout, DataSettings *settings) {
    Config *config = config_read(path, false);
    if (!config)
        return false;
    Section *section = config_section(config, 0);
    layout->home = path_folder(path);
    bool described = section_text(section, "from", "")[0] && !section_has(section, "train");
    if (!described)
        read_parts(section, request, layout);
    settings->top = section_int(section, "top", 0, 1, MAX_CLASSES);
    settings->save_last = section_int(section, "savelast", 0, 1, INT32_MAX);
    settings->save_weights = section_int(section, "saveweights", 0, 1, INT32_MAX);
    bool ok = (!described || follow_description(section, request, layout)) && read_backup(section, path, settings);
    // Darknet's own files have these, for commands that write results for a contest's server.
    ignore_keys(section, (const char *const[]){"eval", "results", NULL});
    config_warn_unknown(config);
    ok = ok && config_ok(config);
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

// Sorting puts a plain IDX file before its gzipped copy, and the first one wins.
static bool find_files(const char *folder, bool detector, Layout *layout, Path *yaml) {
    Strings names = {0};
    bool ok = list_folder(folder, &names);
    for (int i = 0; ok && i < names.count; i++) {
        const char *name = strings_at(&names, i);
        Path *part = NULL;
        if (strcasecmp(path_extension(name), ".names") == 0 || strcasecmp(name, "classes.txt") == 0)
            part = &layout->names;
        else if (strcasecmp(path_extension(name), ".data") == 0)
            part = &layout->unread;
        else if (is_yaml_name(name) && strncasecmp(name, "data", strlen("data")) == 0)
            part = yaml;
        else if (!detector && strstr(name, "images") && strstr(name, "idx"))
            part =
                strstr(name, "t10k") || strstr(name, "test") || strstr(name, "val") ? &layout->valid : &layout->train;
        if (part && !part->text[0])
            ok = path_format(part, "%s/%s", folder, name);
    }
    strings_free(&names);
    return ok;
}

// Labelling tools leave their names among the images or the label files.
static void find_own_names(const char *folder, Path *names) {
    static const char *const files[] = {"classes.txt", "_darknet.labels", "labels/classes.txt", "images/classes.txt"};
    Path labels;
    for (int i = 0; i < COUNT_OF(files); i++)
        if (path_format(names, "%s/%s", folder, files[i]) && path_exists(names->text))
            return;
    FILE *stream = path_format(&labels, "%s/classes.jpg", folder) ? open_label_file(labels.text, names) : NULL;
    if (stream)
        fclose(stream);
    else
        names->text[0] = '\0';
}

// Folders that were labelled one at a time may each count their classes from 0.
static void find_names_in_subfolders(const char *folder, Path *names) {
    Strings entries = {0}, first = {0};
    bool agree = list_folder(folder, &entries);
    for (int i = 0; agree && i < entries.count; i++) {
        Path path;
        Strings own = {0};
        if (!path_format(&path, "%s/%s/classes.txt", folder, strings_at(&entries, i)) || !path_exists(path.text))
            continue;
        if (!names->text[0])
            *names = path, agree = read_names(path.text, &first);
        else if (!(agree = read_names(path.text, &own) && own.text_size == first.text_size &&
                           (!own.text || !first.text || memcmp(own.text, first.text, own.text_size) == 0)))
            warn("%s and %s name different classes, so neither is used, and one number may stand for several classes. "
                 "Put all the names in one classes.txt in %s, and number the boxes by it",
                 names->text, path.text, folder);
        strings_free(&own);
    }
    if (!agree)
        names->text[0] = '\0';
    strings_free(&entries);
    strings_free(&first);
}

static void find_detectors_names(const char *folder, Layout *layout) {
    if (!layout->names.text[0])
        find_own_names(folder, &layout->names);
    if (layout->names.text[0])
        return;
    find_own_names(layout->train.text, &layout->names);
    if (layout->valid.text[0])
        find_own_names(layout->valid.text, layout->names.text[0] ? &layout->valid_names : &layout->names);
    if (!layout->names.text[0] && is_folder(layout->train.text))
        find_names_in_subfolders(layout->train.text, &layout->names);
}

static bool has_label_files(const char *images) {
    Catalog *catalog = catalog_open(images, images);
    bool found = catalog && find_label_format(catalog);
    catalog_close(catalog);
    return found;
}

static Path images_folder(const char *folder, bool detector) {
    Path images;
    if (!detector || !find_folder(folder, (const char *[]){"images", "Images", "JPEGImages"}, 3, &images))
        (void)path_format(&images, "%s", folder);
    return images;
}

static void find_images(const char *folder, bool detector, Layout *layout) {
    Path images = images_folder(folder, detector);
    Layout coco = {0};
    if (detector && find_coco_files(folder, &coco) && !has_label_files(images.text)) {
        layout->train = coco.train;
        layout->valid = coco.valid;
        memcpy(layout->choice, coco.choice, sizeof coco.choice);
    } else if (!(detector && find_voc_lists(folder, layout)) && !find_split_folders(images.text, detector, layout)) {
        layout->train = images;
    }
    if (detector)
        find_detectors_names(folder, layout);
}

static void find_released_images(const char *folder, bool detector, Layout *layout) {
    Path images = images_folder(folder, detector), labels;
    if (!find_released_split_folders(images.text, detector, layout))
        layout->train = images;
    if (detector && !layout->names.text[0] && path_format(&labels, "%s/labels/classes.txt", folder) &&
        path_exists(labels.text))
        layout->names = labels;
}

// One that was copied from another machine may still give the names, while the folders show the rest.
static bool follow_found_yaml(const char *yaml, const DataRequest *request, Layout *layout) {
    Path names = layout->names;
    if (read_data_yaml(yaml, true, layout))
        return true;
    if (request->train || request->valid)
        warn("%s. So the names of the folders are used to find the training and validation images", error_message());
    strings_free(&layout->more_train);
    strings_free(&layout->more_valid);
    layout->train.text[0] = layout->valid.text[0] = '\0';
    if (strcmp(layout->names.text, yaml) != 0) {
        strings_free(&layout->own_names);
        layout->names = names;
    }
    return false;
}

static bool read_folder(const char *folder, const DataRequest *request, Layout *layout) {
    Path yaml = {""};
    if (!find_files(folder, request->detector, layout, &yaml))
        return false;
    if (layout->valid.text[0] && !layout->train.text[0])
        return !request->train || fail("%s: there are no training images; add train-images-idx3-ubyte", folder);
    if (!layout->train.text[0] && request->as_released)
        find_released_images(folder, request->detector, layout);
    else if (!layout->train.text[0] && !(yaml.text[0] && follow_found_yaml(yaml.text, request, layout)))
        find_images(folder, request->detector, layout);
    if (!layout->valid.text[0] && layout->unread.text[0] && request->train)
        warn("%s is not read, so the seed chooses the validation images; to use its split, give it as --data",
             layout->unread.text);
    return true;
}

static bool read_description(const char *path, const DataRequest *request, Layout *layout) {
    Path folder;
    if (!path_without_end_slashes(&folder, is_folder(path) ? path : path_folder(path).text))
        return false;
    layout->home = folder;
    bool ok = is_folder(path)      ? read_folder(folder.text, request, layout)
              : is_yaml_name(path) ? read_data_yaml(path, request->train || request->valid, layout)
                                   : path_format(&layout->train, "%s", path);
    layout->hold_out = !layout->valid.text[0];
    if (!request->detector && layout->more_train.count + layout->more_valid.count > 0)
        return fail("%s: a classifier takes one folder for each split; join the folders", path);
    bool needs_reading = layout->own_names.count + layout->more_train.count + layout->more_valid.count > 0 ||
                         layout->valid_names.text[0] || layout->keypoints;
    return ok && path_format(&layout->described, "%s", needs_reading ? path : "");
}

bool layout_find(const char *path, const DataRequest *request, Layout *layout, DataSettings *settings) {
    memset(layout, 0, sizeof *layout);
    if (!path_exists(path) && why_no_path(path))
        return fail("%s: cannot find this data: %s", path, why_no_path(path));
    if (is_folder(path) || is_yaml_name(path) || is_json_name(path))
        return read_description(path, request, layout);
    return is_idx_file(path) ? fail("%s: this is one IDX file; give the folder that holds it", path)
                             : read_data_file(path, request, layout, settings);
}

void layout_free(Layout *layout) {
    strings_free(&layout->more_train);
    strings_free(&layout->more_valid);
    strings_free(&layout->own_names);
}

bool data_beside(const char *cfg, Path *path) {
    return path_format(path, "%.*s.data", (int)(path_extension(cfg) - cfg), cfg) &&
           (path_exists(path->text) ||
            fail("%s: there is no data for this cfg; name a folder or a .data file with --data, or create %s", cfg,
                 path->text));
}
