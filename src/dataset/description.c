// Reads darknet's .data files, and tells them from the other things that --data may name.
#include "dataset/description.h"

#include "base/config.h"
#include "base/memory.h"
#include "base/text.h"
#include "dataset/names.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_NESTED_FILES = 8 };

bool has_extension(const char *path, const char *list) {
    return is_listed(list, path_extension(path), strlen(path_extension(path)));
}

// False if the key is absent, or names nothing that exists. That is a fault if it is `needed`.
static bool read_path(Section *section, const char *key, bool needed, Description *description, Path *path) {
    const char *text = section_text(section, key, "");
    Path name;
    int place = NOWHERE;
    if (text[0] && !(read_written_path(text, &name) && locate(name.text, &description->places, path, &place))) {
        place = NOWHERE;
        if (needed)
            section_fault(section, key, "%s", error_message());
    } else if (text[0] && place == NOWHERE && needed) {
        section_fault(section, key, "cannot find \"%s\", the path of %s%s%s", name.text, key,
                      why_no_path(text) ? ": " : "; ",
                      why_no_path(text) ? why_no_path(text) : "make it absolute, or relative to this file");
    }
    description->uses_home |= place > 0;
    return place != NOWHERE;
}

static bool read_source(Section *section, const char *key, bool needed, Side side, Description *description) {
    Path path;
    if (!read_path(section, key, needed, description, &path))
        return true;
    strings_free(&description->sources[side]);
    return strings_add(&description->sources[side], path.text);
}

static bool read_class_names(Section *section, bool needs_images, Description *description) {
    Path names, labels;
    bool has_names = read_path(section, "names", true, description, &names);
    bool has_labels = read_path(section, "labels", needs_images || !has_names, description, &labels);
    if (!has_names && !has_labels)
        return true;
    strings_free(&description->names);
    description->names_file = has_names ? names : labels;
    if (!read_names(description->names_file.text, &description->names) ||
        (has_names && has_labels && !read_names(labels.text, &description->labels)))
        return false;
    if (description->labels.count > 0 && description->labels.count != description->names.count)
        section_fault(section, "labels", "%s has %d names, but %s has %d; give both a line for each class", names.text,
                      description->names.count, labels.text, description->labels.count);
    return true;
}

// Darknet's backup starts in the working directory, and may not exist yet, so only the file can say otherwise.
static bool read_settings(Section *section, const char *file, bool own_folder, DataSettings *settings) {
    settings->top = section_int(section, "top", settings->top, 1, MAX_CLASSES);
    settings->save_last = section_int(section, "savelast", settings->save_last, 1, INT32_MAX);
    settings->save_weights = section_int(section, "saveweights", settings->save_weights, 1, INT32_MAX);
    // Darknet's own files have these, for commands that write results for a contest's server.
    ignore_keys(section, (const char *const[]){"eval", "results", NULL});
    const char *text = section_text(section, "backup", "");
    Path written, backup;
    free(settings->backup);
    settings->backup = NULL;
    settings->is_relative = own_folder;
    settings->backup_fault[0] = '\0';
    if (why_no_path(text))
        append_text(settings->backup_fault, sizeof settings->backup_fault, "%.150s:%d: backup cannot be \"%.150s\": %s",
                    file, section_line(section, "backup"), text, why_no_path(text));
    return path_format(&settings->record, "%.*s.split", (int)(path_extension(file) - file), file) &&
           (!text[0] || (read_written_path(text, &written) &&
                         path_join(&backup, own_folder ? path_folder(file).text : ".", written.text) &&
                         (settings->backup = copy_string(backup.text))));
}

static bool read_any(const char *path, const DataRequest *request, const char *home, int depth,
                     Description *description);

static bool set_places(Description *description, const char *file, const char *home) {
    description->places.count = 0;
    return path_format(&description->home, "%s", home) && add_place(&description->places, path_folder(file).text) &&
           (!home[0] || add_place(&description->places, home));
}

// NOLINTBEGIN(misc-no-recursion): `depth` limits how far `from` leads.
static bool read_keys(Section *section, const char *path, const DataRequest *request, const char *home, int depth,
                      Description *description) {
    bool own_folder = section_flag(section, "relative_paths", false), needs_images = request->train || request->valid;
    Path stated_home, from;
    if (!set_places(description, path, own_folder ? "" : home))
        return false;
    bool has_home = read_path(section, "home", needs_images, description, &stated_home);
    bool follows = section_has(section, "from") && !section_has(section, "train");
    DataRequest inner = *request;
    inner.hold_out = section_flag(section, "hold_out", request->hold_out);
    Places places = description->places;
    if (follows && read_path(section, "from", true, description, &from) &&
        !read_any(from.text, &inner,
                  has_home     ? stated_home.text
                  : own_folder ? ""
                               : home,
                  depth + 1, description))
        return false;
    Places of_lists = description->places;
    description->places = places;
    description->hold_out |= inner.hold_out;
    description->classes = section_int(section, "classes", description->classes, 1, MAX_CLASSES);
    bool has_valid = section_text(section, "valid", "")[0];
    bool needs_train =
        request->train || request->scored == SCORE_TRAIN || (request->valid && description->hold_out && !has_valid);
    if (!follows && needs_train && !section_text(section, "train", "")[0])
        section_fault(section, "train", "there are no training images; add train = a list, a folder or an IDX file");
    if (!follows && request->valid && !request->train && !has_valid && !description->hold_out &&
        request->scored == SCORE_VAL)
        section_fault(section, "valid", "there are no validation images; add valid = a list, a folder or an IDX file");
    // Without `valid`, validation folders inside the training folder still count.
    Side train_side = description->hold_out && !has_valid ? SIDE_NONE : SIDE_TRAIN;
    bool ok = read_source(section, "train", needs_train, train_side, description) &&
              read_source(section, "valid", request->valid, SIDE_VAL, description) &&
              read_source(section, "test", request->scored == SCORE_TEST, SIDE_TEST, description) &&
              read_class_names(section, needs_images, description) &&
              read_settings(section, path, own_folder, &description->settings);
    description->places = of_lists;
    return ok && (!has_home || follows || add_place(&description->places, stated_home.text));
}

static bool read_any(const char *path, const DataRequest *request, const char *home, int depth,
                     Description *description) {
    Path plain;
    if (!path_exists(path) && why_no_path(path))
        return fail("%s: cannot find this data: %s", path, why_no_path(path));
    if (is_folder(path) || has_extension(path, ".yaml .yml .json .xml .csv .tsv")) {
        description->hold_out = true;
        if (!path_without_end_slashes(&plain, path) || !set_places(description, path, home))
            return false;
        description->is_yaml = !is_folder(path) && has_extension(path, ".yaml .yml");
        if (description->is_yaml)
            return read_data_yaml(path, request, description);
        return (path_exists(path) || fail("%s: cannot find this data; check the path", path)) &&
               strings_add(&description->sources[SIDE_NONE], plain.text);
    }
    if (is_idx_file(path))
        return fail("%s: this is one IDX file; give the folder that holds it", path);
    if (depth == MOST_NESTED_FILES)
        return fail("%s: \"from\" leads back to this file; name the data itself there", path);
    Config *config = config_read(path, false);
    bool ok = config && read_keys(config_section(config, 0), path, request, home, depth, description);
    if (ok)
        config_warn_unknown(config);
    ok = ok && config_ok(config);
    config_free(config);
    return ok;
}

// NOLINTEND(misc-no-recursion)

bool description_read(const char *path, const DataRequest *request, const char *home, Description *description) {
    return read_any(path, request, home, 0, description);
}

void description_free(Description *description) {
    for (int side = 0; side <= SIDE_NONE; side++)
        strings_free(&description->sources[side]);
    strings_free(&description->names);
    strings_free(&description->labels);
    free(description->settings.backup);
}

bool data_beside(const char *cfg, Path *path) {
    return path_format(path, "%.*s.data", (int)(path_extension(cfg) - cfg), cfg) &&
           (path_exists(path->text) ||
            fail("%s: there is no data for this cfg; name a folder or a .data file with --data, or create %s", cfg,
                 path->text));
}
