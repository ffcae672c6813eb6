#include "report/filing.h"

#include "base/checksum.h"
#include "base/text.h"
#include "base/write.h"
#include "dataset/names.h"
#include "image/read.h"
#include "image/video.h"
#include "report/pictures.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { KEY_STEM, KEY_SAVED_NAME, KEY_CLASS_LIST }; // the kinds of key in `taken`
static const char SAVE_FIX[] = "choose another folder with --save";

// How much of `path` is the folder, with its slash; 0 if the path is not in it. "a" is in "a".
static size_t length_within(const char *path, const char *folder) {
    size_t length = strcmp(folder, "/") == 0 ? 0 : strlen(folder);
    return strncmp(path, folder, length) == 0 && (!path[length] || path[length] == '/') ? length + 1 : 0;
}

// A picture from one folder could replace an input of its name in another, and a later call would take the results
// for inputs.
static bool is_apart(const char *flag, const char *folder, const char *input, bool fills_folder) {
    Path own, source;
    bool has_subfolders = is_folder(input);
    if (!folder[0] || !realpath(has_subfolders ? input : path_folder(input).text, source.text))
        return true;
    Path existing = path_with_suffix(folder, "");
    while (!realpath(existing.text, own.text) && strcmp(existing.text, path_folder(existing.text).text) != 0)
        existing = path_folder(existing.text);
    return !(has_subfolders ? length_within(own.text, source.text) : fills_folder && same_file(folder, source.text)) ||
           fail("--%s %s could overwrite the images in %s, or mix with them; choose a folder outside it", flag, folder,
                has_subfolders ? input : path_folder(input).text);
}

static bool widen_root(Filing *filing, const char *input) {
    Path folder;
    if (!path_join(&folder, filing->working_folder.text, is_folder(input) ? input : path_folder(input).text))
        return false;
    if (!filing->root.text[0])
        filing->root = folder;
    while (!length_within(folder.text, filing->root.text))
        filing->root = path_folder(filing->root.text);
    return true;
}

bool filing_start(Filing *filing, FilingFolders folders, const TrainerInput *inputs, int count, bool detector) {
    *filing = (Filing){.aside_folder = detector ? "nothing" : "unsure"};
    if (folders.labels && !detector)
        return fail("--labels writes boxes, and this model is a classifier; --sort puts images into class folders");
    if (!path_format(&filing->save, "%s", folders.save ? folders.save : "") ||
        !path_format(&filing->sort, "%s", folders.sort ? folders.sort : "") ||
        !path_format(&filing->labels, "%s", folders.labels ? folders.labels : ""))
        return false;
    if (folders.labels && !getcwd(filing->working_folder.text, PATH_MAX))
        return fail("cannot find the working directory: %s", strerror(errno));
    for (const TrainerInput *input = inputs; input < inputs + count; input++) {
        if ((folders.sort || folders.labels) && (input->bytes || is_video(input->path)))
            return fail("%s: --%s needs image files; save each picture as a file first", input->path,
                        folders.sort ? "sort" : "labels");
        if (!input->bytes && !(is_apart("save", filing->save.text, input->path, true) &&
                               is_apart("sort", filing->sort.text, input->path, false) &&
                               (!folders.labels || widen_root(filing, input->path))))
            return false;
    }
    return true;
}

static bool numbered(Path *path, const char *folder, const char *file, int number, const char *extension) {
    return number == 1 ? path_format(path, "%s/%s%s", folder, path_stem(file).text, extension)
                       : path_format(path, "%s/%s-%d%s", folder, path_stem(file).text, number, extension);
}

bool sign_input(Filing *filing, const TrainerInput *input) {
    filing->source = (Signature){input->size, input->bytes ? checksum_add(0, input->bytes, input->size) : 0};
    return input->bytes || read_signature(input->path, &filing->source);
}

// Inputs of one name, in this call or an earlier one, are told apart by a number.
bool choose_saved_path(Filing *filing, const TrainerInput *input, const char *extension) {
    uint64_t stem = hash_text(KEY_STEM, path_stem(input->path).text);
    int number = MAX(map_get(&filing->taken, stem), 0);
    Path *labels = &filing->saved_labels;
    do {
        if (!numbered(labels, filing->save.text, input->path, ++number, ".txt") ||
            !numbered(&filing->saved, filing->save.text, input->path, number, extension))
            return false;
    } while (map_get(&filing->taken, hash_text(KEY_SAVED_NAME, labels->text)) >= 0 ||
             (input->bytes ? path_exists(filing->saved.text) : has_other_source(filing->saved.text, filing->source)) ||
             has_other_source(labels->text, filing->source));
    if (number > 1 && !input->bytes)
        note("%s is saved as %s, since an earlier input has its name", input->path, filing->saved.text);
    return map_put(&filing->taken, stem, number) &&
           map_put(&filing->taken, hash_text(KEY_SAVED_NAME, labels->text), 0) &&
           claim_file(filing->saved.text, SAVE_FIX);
}

static bool write_labels(const Filing *filing, const TrainerPrediction *prediction, const char *path) {
    return write_prediction_labels(prediction, path) && note_source(path, filing->source);
}

static bool save(Filing *filing, const TrainerInput *input, TrainerPrediction *prediction) {
    const char *extension = path_extension(prediction->file), *labels = filing->saved_labels.text;
    prediction->saved = filing->saved.text;
    return choose_saved_path(filing, input, has_jpeg_extension(input->path) ? extension : ".png") &&
           (!prediction->detector || may_replace(labels, SAVE_FIX)) &&
           write_prediction_picture(prediction, filing->saved.text) &&
           note_source(filing->saved.text, filing->source) &&
           (!prediction->detector || write_labels(filing, prediction, labels));
}

// A copy that is there already counts as done. The copy keeps the photograph's date.
static bool copy_into(Filing *filing, const char *file, const char *name) {
    Path folder;
    Signature own = filing->source, other;
    struct stat status;
    if (!path_format(&folder, "%s/%s", filing->sort.text, name) || !make_folders(folder.text))
        return false;
    for (int number = 1;; number++) {
        if (!numbered(&filing->sorted, folder.text, file, number, path_extension(file)))
            return false;
        if (lstat(filing->sorted.text, &status) != 0)
            break;
        if ((uint64_t)status.st_size == own.size && read_signature(filing->sorted.text, &other) &&
            other.checksum == own.checksum)
            return true;
    }
    if (!copy_file(file, filing->sorted.text))
        return false;
    if (stat(file, &status) == 0) // Some file systems keep no dates, and the copy is whole either way.
        (void)utimensat(AT_FDCWD, filing->sorted.text, (struct timespec[]){status.st_atim, status.st_mtim}, 0);
    return true;
}

// A class's name is the user's text. It must not lead out of the folder, or pass for the one for images without a
// class.
static bool copy_into_class(Filing *filing, const TrainerPrediction *prediction, int label) {
    const char *text = prediction->names[label];
    char name[NAME_MAX];
    bool is_special = text[0] == '.' || is_listed(filing->aside_folder, text, strlen(text));
    snprintf(name, sizeof name, "%s%s", is_special || !text[0] ? "_" : "", text);
    for (char *slash = name; (slash = strchr(slash, '/'));)
        *slash = '_';
    return copy_into(filing, prediction->file, name);
}

static bool sort(Filing *filing, TrainerPrediction *prediction) {
    prediction->sorted = filing->sorted.text;
    if (prediction->detector ? prediction->detection_count == 0 : prediction->unsure) {
        filing->set_aside++;
        return copy_into(filing, prediction->file, filing->aside_folder);
    }
    bool ok = prediction->detector || copy_into_class(filing, prediction, likeliest(prediction));
    for (int i = prediction->detection_count - 1; ok && i >= 0; i--) { // `sorted` names the most confident.
        int label = prediction->detections[i].class_index, first = 0;
        while (prediction->detections[first].class_index != label)
            first++;
        ok = first < i || copy_into_class(filing, prediction, label);
    }
    return ok;
}

static bool write_class_names(FILE *stream, const void *context) {
    const TrainerPrediction *prediction = context;
    for (int i = 0; i < prediction->class_count; i++)
        fprintf(stream, "%s\n", prediction->names[i]);
    return true;
}

// Labels that are there already go by the list that is there. A labelling tool may have added to its end.
static bool list_classes(Filing *filing, const char *folder, const TrainerPrediction *prediction) {
    Path path;
    if (!path_join(&path, folder, "classes.txt"))
        return false;
    if (map_get(&filing->taken, hash_text(KEY_CLASS_LIST, path.text)) >= 0)
        return true;
    Strings names = {0};
    bool exists = path_exists(path.text);
    bool ok = exists ? read_names(path.text, &names)
                     : start_ledger(folder) && write_file(path.text, write_class_names, prediction);
    for (int i = 0; ok && exists && i < prediction->class_count; i++)
        ok = (i < names.count && strcmp(strings_at(&names, i), prediction->names[i]) == 0) ||
             fail("%s:%d: the model's class here is \"%s\", so its labels would mean something else; choose another "
                  "folder with --labels",
                  path.text, i + 1, prediction->names[i]);
    strings_free(&names);
    return ok && map_put(&filing->taken, hash_text(KEY_CLASS_LIST, path.text), 0);
}

static bool label(Filing *filing, TrainerPrediction *prediction) {
    Path own, folder, *path = &filing->labelled;
    if (!path_join(&own, filing->working_folder.text, prediction->file) ||
        !path_join(&folder, filing->labels.text,
                   path_folder(own.text + length_within(own.text, filing->root.text)).text) ||
        !numbered(path, folder.text, own.text, 1, ".txt") || !list_classes(filing, filing->labels.text, prediction) ||
        !list_classes(filing, folder.text, prediction))
        return false;
    if (strcmp(path_name(path->text), "classes.txt") == 0 || has_other_source(path->text, filing->source)) {
        warn(
            "%s gets no labels, because %s is for another image of that name; rename the image, or remove those labels",
            prediction->file, path->text);
        filing->labels_left_out++;
        return true;
    }
    bool is_free = is_free_or_own(path->text);
    filing->labels_kept += !is_free;
    prediction->labels = is_free ? path->text : NULL;
    return !is_free || (start_ledger(folder.text) && write_labels(filing, prediction, path->text));
}

bool file_prediction(Filing *filing, TrainerPrediction *prediction) {
    if (!filing->save.text[0] && !filing->sort.text[0] && !filing->labels.text[0])
        return true;
    TrainerInput input = {prediction->file, prediction->bytes, prediction->size};
    bool ok = sign_input(filing, &input) && (!filing->save.text[0] || save(filing, &input, prediction)) &&
              (!filing->sort.text[0] || sort(filing, prediction)) &&
              (!filing->labels.text[0] || label(filing, prediction));
    filing->images += ok;
    return ok;
}

bool filing_end(Filing *filing) {
    if (filing->sort.text[0] && filing->images > 0)
        note("sorted    %d into class folders in %s, and %d into %s/", filing->images - filing->set_aside,
             filing->sort.text, filing->set_aside, filing->aside_folder);
    if (filing->labels.text[0] && filing->images > 0)
        note("labels    %d written in %s; %d were yours, and have stayed as they are",
             filing->images - filing->labels_kept - filing->labels_left_out, filing->labels.text, filing->labels_kept);
    map_free(&filing->taken);
    return filing->labels_left_out == 0;
}
