#include "data/split_names.h"

#include "base/text.h"
#include "data/coco.h"
#include "data/folder.h"
#include "data/label_files.h"

#include <ctype.h>
#include <string.h>
#include <strings.h>

enum { MOST_JSON_FILES = 64 };

// Of two that could serve, the earlier is taken.
static const char *const WORDS[] = {"train", "training", "val", "valid", "validation", "test", "testing"};
enum { FIRST_VALID = 2, RELEASED_END = 6, WORD_COUNT = COUNT_OF(WORDS), NO_WORD = -1 };

static bool is_letter(char c) {
    return isalpha((unsigned char)c) || (unsigned char)c >= 0x80;
}

static bool is_word(const char *text, size_t length, const char *word) {
    static const char *const endings[] = {"", "set", "data", "images"};
    for (int i = 0; i < COUNT_OF(endings); i++)
        if (strlen(word) + strlen(endings[i]) == length && strncasecmp(text, word, strlen(word)) == 0 &&
            strncasecmp(text + strlen(word), endings[i], strlen(endings[i])) == 0)
            return true;
    return false;
}

// The first of the words that stands in the name, between digits or delimiters: train2017, seg_test and ValData, but
// not valley.
static int word_in(const char *name, size_t length) {
    for (size_t start = 0, end = 0; start < length; start = ++end) {
        while (end < length && is_letter(name[end]))
            end++;
        for (int word = 0; word < WORD_COUNT; word++)
            if (is_word(name + start, end - start, WORDS[word]))
                return word;
    }
    return NO_WORD;
}

static int word_of(const char *path) {
    return word_in(path_name(path), strlen(path_name(path)));
}

static bool is_bare(const char *path) {
    return word_of(path) != NO_WORD && strcasecmp(path_name(path), WORDS[word_of(path)]) == 0;
}

static bool list_subfolders(const char *folder, bool with_images, Strings *paths) {
    Strings names = {0};
    bool ok = list_folder(folder, &names);
    Path path;
    for (int i = 0; ok && i < names.count; i++)
        if (!has_image_extension(strings_at(&names, i)) && path_format(&path, "%s/%s", folder, strings_at(&names, i)) &&
            is_folder(path.text) && (!with_images || holds_images(path.text)))
            ok = strings_add(paths, path.text);
    strings_free(&names);
    return ok;
}

// With a NULL `other`, whether it has any subfolder.
static bool shares_subfolder(const char *folder, const char *other) {
    Strings paths = {0};
    Path path;
    bool found = false, listed = list_subfolders(folder, false, &paths);
    for (int i = 0; listed && !found && i < paths.count; i++)
        found =
            !other || (path_format(&path, "%s/%s", other, path_name(strings_at(&paths, i))) && is_folder(path.text));
    strings_free(&paths);
    return found;
}

static const char *find_bare(const Strings *folders, int first, int end) {
    for (int word = first; word < end; word++)
        for (int i = 0; i < folders->count; i++)
            if (word_of(strings_at(folders, i)) == word && is_bare(strings_at(folders, i)))
                return strings_at(folders, i);
    return NULL;
}

bool find_released_split_folders(const char *folder, bool detector, Layout *layout) {
    Strings folders = {0};
    bool listed = list_subfolders(folder, false, &folders);
    const char *train = listed ? find_bare(&folders, 0, 1) : NULL,
               *valid = find_bare(&folders, FIRST_VALID, RELEASED_END);
    bool found = train && (valid || detector || shares_subfolder(train, NULL)) &&
                 path_format(&layout->train, "%s", train) && path_format(&layout->valid, "%s", valid ? valid : "");
    strings_free(&folders);
    return found;
}

// The test images of a contest have no labels, and a classifier's test_tube/ is a class.
static bool can_validate(const char *folder, const char *train, bool detector, bool only_splits) {
    if (!detector)
        return shares_subfolder(train, NULL) ? is_bare(folder) || shares_subfolder(folder, train)
                                             : only_splits || (is_bare(folder) && is_bare(train));
    Catalog *catalog = word_of(folder) >= RELEASED_END - 1 ? catalog_open(folder, folder) : NULL;
    bool unlabelled = catalog && !find_label_format(catalog);
    catalog_close(catalog);
    return !unlabelled;
}

// A folder whose name is the bare word is taken alone. Otherwise a detector takes all that have the word.
static bool take_folders(const Strings *folders, bool detector, bool only_splits, bool validation, Layout *layout) {
    Path *first = validation ? &layout->valid : &layout->train;
    for (int word = validation ? FIRST_VALID : 0; word < (validation ? WORD_COUNT : FIRST_VALID) && !first->text[0];
         word++)
        for (int i = 0; i < folders->count; i++) {
            const char *path = strings_at(folders, i), *bare = find_bare(folders, word, word + 1);
            if (word_of(path) != word || (bare && bare != path) || (first->text[0] && !detector) ||
                (validation && !can_validate(path, layout->train.text, detector, only_splits)))
                continue;
            if (!(first->text[0] ? strings_add(validation ? &layout->more_valid : &layout->more_train, path)
                                 : path_format(first, "%s", path)))
                return false;
        }
    return true;
}

static bool is_among(const char *path, const Path *first, const Strings *more) {
    bool found = strcmp(path, first->text) == 0;
    for (int i = 0; i < more->count; i++)
        found |= strcmp(path, strings_at(more, i)) == 0;
    return found;
}

static void describe_choice(const Strings *paths, size_t skip, Layout *layout) {
    for (int i = 0; i < paths->count; i++) {
        const char *path = strings_at(paths, i);
        append_text(layout->choice, sizeof layout->choice, "%s%s is %s", i ? ", " : "", path + skip,
                    is_among(path, &layout->train, &layout->more_train)   ? "for training"
                    : is_among(path, &layout->valid, &layout->more_valid) ? "for validation"
                                                                          : "not used");
    }
}

// Beside bus/ and car/, a train/ that holds only images is a class, and so is train_station/.
static bool choose_folders(const Strings *folders, bool detector, Layout *layout) {
    bool only_splits = true;
    for (int i = 0; i < folders->count; i++)
        only_splits &= word_of(strings_at(folders, i)) != NO_WORD;
    const char *train = layout->train.text;
    return take_folders(folders, detector, only_splits, false, layout) && train[0] &&
           take_folders(folders, detector, only_splits, true, layout) &&
           (layout->valid.text[0] || ((is_bare(train) || only_splits) && (detector || shares_subfolder(train, NULL))));
}

bool find_split_folders(const char *folder, bool detector, Layout *layout) {
    Strings folders = {0};
    bool found = list_subfolders(folder, true, &folders) && choose_folders(&folders, detector, layout);
    if (found) {
        describe_choice(&folders, strlen(folder) + 1, layout);
    } else {
        layout->train.text[0] = '\0';
        strings_free(&layout->more_train);
    }
    strings_free(&folders);
    return found;
}

static bool add_coco_files(const char *folder, Strings *files) {
    Strings names = {0};
    bool ok = !is_folder(folder) || list_folder(folder, &names);
    Path path;
    for (int i = 0, tried = 0; ok && i < names.count && tried < MOST_JSON_FILES; i++) {
        const char *name = strings_at(&names, i);
        tried += is_json_name(name);
        bool has_no_boxes = strstr(name, "captions") || strstr(name, "image_info") || strstr(name, "panoptic") ||
                            strstr(name, "stuff_");
        if (!has_no_boxes && path_format(&path, "%s/%s", folder, name) && looks_like_coco(path.text))
            ok = strings_add(files, path.text);
    }
    strings_free(&names);
    return ok;
}

// The word is in the file's name, or in that of a folder above it.
static int word_of_file(const char *path, size_t skip) {
    return word_of(path) != NO_WORD ? word_of(path) : word_in(path + skip, strlen(path + skip));
}

bool find_coco_files(const char *folder, Layout *layout) {
    Strings folders = {0}, files = {0};
    size_t skip = strlen(folder) + 1;
    bool ok = add_coco_files(folder, &files) && list_subfolders(folder, false, &folders);
    for (int i = 0; ok && i < folders.count; i++)
        if (word_of(strings_at(&folders, i)) != NO_WORD ||
            strcasecmp(path_name(strings_at(&folders, i)), "annotations") == 0)
            ok = add_coco_files(strings_at(&folders, i), &files);
    for (int word = 0; word < WORD_COUNT; word++)
        for (int i = 0; ok && i < files.count; i++) {
            Path *part = word < FIRST_VALID ? &layout->train : &layout->valid;
            if (!part->text[0] && word_of_file(strings_at(&files, i), skip) == word)
                ok = path_format(part, "%s", strings_at(&files, i));
        }
    for (int i = 0; ok && i < files.count && !layout->train.text[0]; i++)
        if (files.count == 1 || word_of_file(strings_at(&files, i), skip) == NO_WORD)
            ok = path_format(&layout->train, "%s", strings_at(&files, i));
    if (!layout->train.text[0] || files.count == 1)
        layout->valid.text[0] = '\0';
    if (layout->train.text[0])
        describe_choice(&files, skip, layout);
    strings_free(&folders);
    strings_free(&files);
    return ok && layout->train.text[0];
}

static bool find_voc_list(const char *folder, const char *name, Path *path) {
    FILE *stream = path_format(path, "%s/ImageSets/Main/%s.txt", folder, name) ? open_ordinary_file(path->text) : NULL;
    bool found = stream && fgetc(stream) != EOF;
    if (stream)
        fclose(stream);
    if (!found)
        path->text[0] = '\0';
    return found;
}

// trainval.txt has the images of val.txt too.
bool find_voc_lists(const char *folder, Layout *layout) {
    bool apart = find_voc_list(folder, "train", &layout->train);
    if (!apart && !find_voc_list(folder, "trainval", &layout->train))
        return false;
    for (int word = apart ? FIRST_VALID : RELEASED_END - 1; word < WORD_COUNT && !layout->valid.text[0]; word++)
        find_voc_list(folder, WORDS[word], &layout->valid);
    append_text(layout->choice, sizeof layout->choice, "ImageSets/Main has %s for training, and %s for validation",
                path_name(layout->train.text), layout->valid.text[0] ? path_name(layout->valid.text) : "no list");
    return true;
}

// A classifier's first folder is the class.
void warn_if_pooled(const Catalog *training, bool detector) {
    const char *example = NULL;
    int count = 0;
    bool has_train = false;
    for (int i = 0; i < training->paths.count; i++) {
        const char *path = strings_at(&training->paths, i), *name = path_name(path);
        bool validates = false;
        for (const char *part = path + (detector ? 0 : strcspn(path, "/") + 1); part < name;
             part += strcspn(part, "/") + 1) {
            int word = word_in(part, strcspn(part, "/"));
            has_train |= word != NO_WORD && word < FIRST_VALID;
            validates |= word >= FIRST_VALID;
        }
        count += validates;
        example = validates && !example ? path : example;
    }
    if (example && count < training->size && (detector || has_train))
        warn("%s: %d images, such as %s, are in a folder whose name suggests validation, but they are mixed with the "
             "training images. To keep them apart, move them to train/ and valid/, or give a list of each in a .data "
             "file",
             training->source.text, count, example);
}
