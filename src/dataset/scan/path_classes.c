// Gives a classifier's images the classes that their paths name, or that an IDX file of labels has.
#include "dataset/scan/scan.h"

#include <ctype.h>

enum { NO_CLASS = -1 };

typedef struct {
    const NameSet *names;
    size_t longest;
    size_t shared[SIDE_NONE]; // the bytes at the start that all paths of a side have in common
} Matcher;

typedef struct {
    int label, rival; // The rival is another class that matches as well.
} Match;

static bool is_letter(char c) {
    return isalpha((unsigned char)c) || (unsigned char)c >= 0x80;
}

static bool is_word(char c) {
    return is_letter(c) || isdigit((unsigned char)c);
}

// The longest class that stands between delimiters. With `numbered`, digits may follow its last letter: "cat12".
static Match match_file_name(const Matcher *matcher, const char *path, bool numbered) {
    const char *name = path_name(path), *stop = path_extension(path);
    Match match = {NO_CLASS, NO_CLASS};
    size_t best = 1;
    for (const char *start = name; start < stop; start++) {
        if (start > name && is_word(start[-1]))
            continue;
        for (size_t length = best; length <= MIN(matcher->longest, (size_t)(stop - start)); length++) {
            bool ends =
                !is_word(start[length]) || (numbered && is_letter(start[length - 1]) && !is_letter(start[length]));
            int label = ends ? find_name(matcher->names, start, length) : NO_CLASS;
            if (label == NO_CLASS)
                continue;
            if (length > best || match.label == NO_CLASS)
                match = (Match){label, NO_CLASS};
            else if (label != match.label)
                match.rival = label;
            best = length;
        }
    }
    return match;
}

// The innermost folder that is a class. A `telling` one is the image's own or one that not all the images share, and is
// not "train", which is both a common class and the commonest name of a split.
static int match_folder(const Matcher *matcher, const char *path, size_t shared, bool telling) {
    const char *own_end = strrchr(path, '/');
    for (const char *end = own_end; end;) {
        const char *slash = memrchr(path, '/', (size_t)(end - path)), *start = slash ? slash + 1 : path;
        if (telling && end != own_end && end < path + shared)
            break;
        int label = find_name(matcher->names, start, (size_t)(end - start));
        if (label != NO_CLASS && !(telling && strncmp(start, "train/", 6) == 0))
            return label;
        end = slash;
    }
    return NO_CLASS;
}

// A folder outranks the file name, because the files in a class's folder are often numbered: "1/10.png" is a 1.
static Match match_path(const Matcher *matcher, const char *path, size_t shared) {
    Match match = {match_folder(matcher, path, shared, true), NO_CLASS};
    if (match.label == NO_CLASS)
        match = match_file_name(matcher, path, false);
    if (match.label == NO_CLASS)
        match = match_file_name(matcher, path, true);
    if (match.label == NO_CLASS)
        match.label = match_folder(matcher, path, shared, false);
    return match;
}

// The part of an image's path where its class folder is: below its split's folder, or else just above that.
static const char *class_part(const Scan *scan, int image) {
    const Folder *folder = &scan->folders[scan->images[image].folder];
    const char *path = image_path(scan, image), *top = path + folder->root;
    if (scan->images[image].is_listed || folder->side == SIDE_NONE)
        return scan->images[image].is_listed ? path_name(path) : top;
    const char *split = path + folder->split, *below = strchr(split, '/') + 1;
    if (strchr(below, '/') || split == top)
        return below;
    const char *above = memrchr(top, '/', (size_t)(split - 1 - top));
    return above ? above + 1 : top;
}

static size_t common_length(const char *first, size_t length, const char *other) {
    size_t same = 0;
    while (same < length && first[same] == other[same])
        same++;
    return same;
}

// The folders that only wrap all the training images, as that of an unpacked archive does.
static int count_wrappers(const Scan *scan, Side side) {
    const char *first = NULL;
    size_t length = 0;
    int depth = INT_MAX, count = 0;
    for (int i = 0; i < scan->folder_paths.count; i++) {
        int image = scan->folders[i].last_image, own = 0;
        const char *part =
            image >= 0 && has_side(scan->images[image].statement.sides, side) ? class_part(scan, image) : "";
        if (!strchr(part, '/'))
            continue;
        length = first ? common_length(first, length, part) : strlen(part);
        first = first ? first : part;
        for (; *part; part++)
            own += *part == '/';
        bool is_class_first = path_name(folder_path(scan, i)) == folder_path(scan, i) + scan->folders[i].split;
        depth = MIN(depth, is_class_first ? 1 : own);
    }
    for (size_t i = 0; i < length; i++)
        count += first[i] == '/';
    return MAX(MIN(count, depth - 1), 0);
}

// Nothing can tell 2024/cat/ from cat/night/, so the user is told which level was taken.
static bool add_folder_class(Scan *scan, int folder, const char *part, Map *subfolders) {
    const Folder *own = &scan->folders[folder];
    const char *below = strchr(part, '/') + 1;
    Path name;
    int label = path_format(&name, "%.*s", (int)(below - 1 - part), part) ? name_place(&scan->classes, name.text) : -1;
    if (label < 0)
        return fail("%s: %s", folder_path(scan, folder), error_message());
    size_t length = strcspn(below, "/");
    Words words = words_of(below, length, 0);
    uint64_t key = hash_bytes(0, below, length);
    if (!below[length] || own->in_images || words.side != SIDE_NONE || words.is_bare)
        return true;
    int first = map_get(subfolders, key);
    return first < 0 ? map_put(subfolders, key, label)
                     : first == label || remark(scan, REMARK_NESTED, folder_path(scan, folder), 0);
}

static bool add_folder_classes(Scan *scan, Side side) {
    int wrappers = count_wrappers(scan, side);
    Map subfolders = {0};
    bool ok = true;
    for (int i = 0; ok && i < scan->folder_paths.count; i++) {
        int image = scan->folders[i].last_image;
        const char *part =
            image >= 0 && has_side(scan->images[image].statement.sides, side) ? class_part(scan, image) : "";
        for (int skipped = 0; skipped < wrappers && strchr(part, '/'); skipped++)
            part = strchr(part, '/') + 1;
        ok = !strchr(part, '/') || add_folder_class(scan, i, part, &subfolders);
    }
    map_free(&subfolders);
    return ok;
}

// The first folder that is a class; in any case, if there is none in its own.
static int folder_class(const NameSet *names, const char *part) {
    for (const char *at = part, *slash; (slash = strchr(at, '/')); at = slash + 1)
        if (find_name(names, at, (size_t)(slash - at)) >= 0)
            return find_name(names, at, (size_t)(slash - at));
    size_t length = strcspn(part, "/");
    for (int i = 0; part[length] && i < names->list.count; i++)
        if (strlen(strings_at(&names->list, i)) == length &&
            strncasecmp(strings_at(&names->list, i), part, length) == 0)
            return i;
    return NO_CLASS;
}

static bool add_mismatch(Scan *scan, const Matcher *matcher, int image, Match match, const Entry *entry) {
    const Strings *names = &matcher->names->list;
    const char *path = image_path(scan, image), *part = class_part(scan, image);
    Path place;
    if (!(entry ? path_format(&place, "%s:%d", strings_at(&scan->index->lists, entry->list), entry->line)
                : path_format(&place, "%s", scan->path)))
        return false;
    if (match.rival != NO_CLASS)
        return strings_format(scan->faults,
                              "%s: \"%s\" names both \"%s\" and \"%s\"; rename it, or move it to its class's folder",
                              place.text, path, strings_at(names, match.label), strings_at(names, match.rival));
    if (scan->fixed_classes == 0 && strchr(part, '/'))
        return scan->images[image].previous >= 0 ||
               strings_format(scan->faults,
                              "%s: the training images have no class \"%.*s\"; add it there, or remove it here",
                              folder_path(scan, scan->images[image].folder), (int)strcspn(part, "/"), part);
    return strings_format(scan->faults,
                          "%s: \"%s\" names no class; put it in a folder named as its class, such as \"%s\"",
                          place.text, path, strings_at(names, 0));
}

static Side first_side(const FoundImage *image) {
    return image->statement.sides ? (Side)__builtin_ctz(image->statement.sides) : SIDE_TRAIN;
}

// A stray picture beside the class folders is left out. With a list of names, or in validation, it is a fault.
static bool label_image(Scan *scan, const Matcher *matcher, int index, const Entry *entry) {
    FoundImage *image = &scan->images[index];
    const char *part = class_part(scan, index), *path = image_path(scan, index);
    if (image->is_labelled || image->is_nearby || image->is_listed != (entry != NULL))
        return true;
    Match match = {folder_class(matcher->names, part), NO_CLASS};
    size_t skip = entry ? 0 : (size_t)scan->folders[image->folder].root, shared = matcher->shared[first_side(image)];
    if (match.label == NO_CLASS && scan->by_paths && (scan->fixed_classes > 0 || !strchr(part, '/')))
        match = match_path(matcher, path + skip, MAX(shared, skip) - skip);
    if (match.label == NO_CLASS || match.rival != NO_CLASS) {
        unsigned strict = scan->fixed_classes > 0 ? 1 << SIDE_TRAIN | 1 << SIDE_VAL : 1 << SIDE_VAL;
        size_t length = strcspn(part, "/");
        strict |=
            part[length] && !is_listed("unknown unlabeled unlabelled images", part, length) ? 1 << scan->scored : 0;
        return !scan->by_paths || !(image->statement.sides & strict) || !is_wanted(scan, image->statement.sides) ||
               add_mismatch(scan, matcher, index, match, entry);
    }
    image->first_truth = scan->index->truth_count;
    image->objects = image->is_labelled = true;
    return add_truth(scan, (Truth){.label = match.label, .weight = 1});
}

static bool open_matcher(const Scan *scan, Matcher *matcher) {
    const Strings *names = &matcher->names->list;
    const char *first[SIDE_NONE] = {0};
    for (int i = 0; i < names->count; i++) {
        const char *name = strings_at(names, i);
        matcher->longest = MAX(matcher->longest, strlen(name));
        if (find_name(matcher->names, name, strlen(name)) != i)
            return fail("%s: its images cannot be labelled, because two classes are named \"%s\"; rename one",
                        scan->path, name);
    }
    for (int i = 0; i < image_count(scan); i++) {
        Side side = first_side(&scan->images[i]);
        const char *path = image_path(scan, i);
        matcher->shared[side] = first[side] ? common_length(first[side], matcher->shared[side], path) : strlen(path);
        first[side] = first[side] ? first[side] : path;
    }
    return true;
}

// After a table has labelled some images, only a folder that is named as one of its classes labels more.
bool label_from_paths(Scan *scan) {
    const Strings *labels = &scan->description->labels;
    NameSet searched = {0};
    bool ok = true;
    for (Side side = 0; ok && scan->by_paths && side < SIDE_NONE && scan->classes.list.count == 0; side++)
        ok = add_folder_classes(scan, side);
    if (ok && scan->classes.list.count == 0)
        return scan->index->size > 0 ? fail("%s: a classifier's images are labelled by the class names in their paths; "
                                            "add labels = a file with one name on each line",
                                            scan->path)
                                     : fail("%s: the images have no classes; put them in one folder for each class, or "
                                            "add a CSV file with the heading \"image,label\"",
                                            scan->path);
    for (int i = 0; ok && i < labels->count; i++)
        ok = add_to_set(&searched, strings_at(labels, i));
    Matcher matcher = {labels->count ? &searched : &scan->classes, .longest = 0};
    ok = ok && open_matcher(scan, &matcher);
    for (const Entry *entry = scan->index->entries; ok && entry < scan->index->entries + scan->index->size; entry++)
        ok = label_image(scan, &matcher, entry->image, entry);
    for (int i = 0; ok && i < image_count(scan); i++)
        ok = scan->folders[scan->images[i].folder].has_table || label_image(scan, &matcher, i, NULL);
    name_set_free(&searched);
    return ok;
}

static bool add_idx_entries(Scan *scan, const Idx *file, Side side) {
    Side role = scan->request->scored != SCORE_TRAIN || !scan->index->idx[SIDE_VAL] ? side
                : side == SIDE_TRAIN                                                ? SIDE_VAL
                                                                                    : SIDE_NONE;
    int stated = scan->fixed_classes ? scan->fixed_classes : scan->description->classes, highest = 0;
    int classes = stated ? stated : scan->request->classes ? scan->request->classes : MAX_CLASSES;
    uint8_t *labels = allocate((size_t)file->count, 1);
    bool ok = labels && idx_read(file, 0, file->count, labels);
    for (int i = 0; ok && i < file->count; i++) {
        highest = MAX(highest, labels[i]);
        ok = add_entry(scan, (Entry){scan->index->truth_count, 1, .image = i, .list = side, .side = role}) &&
             add_truth(scan, (Truth){.label = labels[i] < classes ? labels[i] : 0, .weight = 1});
    }
    free(labels);
    return ok && (highest < classes ||
                  strings_format(scan->faults,
                                 "%s: the labels go up to %d, but there are %d classes; give the network %d outputs",
                                 file->path.text, highest, classes, highest + 1));
}

bool label_from_idx(Scan *scan) {
    bool ok = true;
    for (Side side = 0; ok && side < SIDE_NONE; side++) {
        const Idx *images = scan->index->idx[side];
        Idx *file = images ? idx_open_labels(images) : NULL;
        ok = !images || (file && add_idx_entries(scan, file, side) &&
                         path_format(&scan->index->sources[side], "%s", images->path.text));
        idx_close(file);
    }
    return ok;
}
