#include "data/classes.h"

#include "base/memory.h"

#include <stdlib.h>
#include <string.h>

enum { NO_CLASS = -1 };

typedef struct {
    const char *text;
    size_t length;
    int label;
} Name;

typedef struct {
    Name *names; // sorted
    size_t count, longest;
    size_t shared; // the bytes at the start that all paths have in common
} Matcher;

typedef struct {
    int label, rival; // The rival is another class that matches as well.
} Match;

static int compare_names(const void *first, const void *second) {
    const Name *a = first, *b = second;
    return a->length != b->length ? (a->length > b->length ? 1 : -1) : memcmp(a->text, b->text, a->length);
}

static int look_up(const Matcher *matcher, const char *text, size_t length) {
    const Name *name = bsearch(&(Name){text, length, 0}, matcher->names, matcher->count, sizeof *name, compare_names);
    return name ? name->label : NO_CLASS;
}

static bool is_letter(char c) {
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (unsigned char)c >= 0x80;
}

static bool is_word(char c) {
    return is_letter(c) || (c >= '0' && c <= '9');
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
            int label = ends ? look_up(matcher, start, length) : NO_CLASS;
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
static int match_folder(const Matcher *matcher, const char *path, bool telling) {
    const char *own_end = strrchr(path, '/');
    for (const char *end = own_end; end;) {
        const char *slash = memrchr(path, '/', (size_t)(end - path)), *start = slash ? slash + 1 : path;
        if (telling && end != own_end && end < path + matcher->shared)
            break;
        int label = look_up(matcher, start, (size_t)(end - start));
        if (label != NO_CLASS && !(telling && strncmp(start, "train/", 6) == 0))
            return label;
        end = slash;
    }
    return NO_CLASS;
}

// A folder outranks the file name, because the files in a class's folder are often numbered: "1/10.png" is a 1.
static Match match_path(const Matcher *matcher, const char *path) {
    Match match = {match_folder(matcher, path, true), NO_CLASS};
    if (match.label == NO_CLASS)
        match = match_file_name(matcher, path, false);
    if (match.label == NO_CLASS)
        match = match_file_name(matcher, path, true);
    if (match.label == NO_CLASS)
        match.label = match_folder(matcher, path, false);
    return match;
}

static bool matcher_open(Matcher *matcher, const Catalog *catalog, const Strings *classes) {
    *matcher = (Matcher){.names = allocate((size_t)classes->count, sizeof(Name)), .count = (size_t)classes->count};
    if (!matcher->names)
        return false;
    for (int i = 0; i < classes->count; i++) {
        matcher->names[i] = (Name){strings_at(classes, i), strlen(strings_at(classes, i)), i};
        matcher->longest = MAX(matcher->longest, matcher->names[i].length);
    }
    qsort(matcher->names, matcher->count, sizeof(Name), compare_names);
    for (size_t i = 1; i < matcher->count; i++)
        if (compare_names(&matcher->names[i - 1], &matcher->names[i]) == 0)
            return fail("%s: its images cannot be labelled, because two classes are named \"%s\"; rename one",
                        catalog->source.text, matcher->names[i].text);
    const char *first = strings_at(&catalog->paths, 0);
    matcher->shared = strlen(first);
    for (int i = 1; i < catalog->size; i++)
        while (strncmp(first, strings_at(&catalog->paths, i), matcher->shared) != 0)
            matcher->shared--;
    return true;
}

static bool add_mismatch(const Catalog *catalog, int image, Match match, const Strings *classes, Strings *faults) {
    const char *path = strings_at(&catalog->paths, image);
    char line[16] = "";
    if (catalog->lines)
        snprintf(line, sizeof line, ":%d", catalog->lines[image]);
    if (match.rival != NO_CLASS)
        return strings_format(
            faults, "%s%s: \"%s\" names both \"%s\" and \"%s\"; rename it, or move it to its class's folder",
            catalog->source.text, line, path, strings_at(classes, match.label), strings_at(classes, match.rival));
    return strings_format(faults, "%s%s: \"%s\" names no class; put it in a folder named as its class, such as \"%s\"",
                          catalog->source.text, line, path, strings_at(classes, 0));
}

static bool in_same_top_folder(const Catalog *catalog, int image) {
    const char *path = strings_at(&catalog->paths, image);
    return image > 0 && strncmp(path, strings_at(&catalog->paths, image - 1), strcspn(path, "/") + 1) == 0;
}

bool label_from_paths(Catalog *catalog, const Strings *classes, bool by_folder_only, Strings *faults) {
    Matcher matcher;
    bool ok = matcher_open(&matcher, catalog, classes);
    catalog->truths = ok ? allocate((size_t)catalog->size, sizeof(Truth)) : NULL;
    ok = catalog->truths != NULL;
    for (int i = 0; ok && i < catalog->size; i++) {
        const char *path = strings_at(&catalog->paths, i), *slash = catalog->lines ? NULL : strchr(path, '/');
        Match match = {slash ? look_up(&matcher, path, (size_t)(slash - path)) : NO_CLASS, NO_CLASS};
        if (match.label == NO_CLASS && slash && by_folder_only) {
            ok = in_same_top_folder(catalog, i) ||
                 strings_format(faults,
                                "%s: the training images have no class \"%.*s\"; add it there, or remove it here",
                                catalog->source.text, (int)(slash - path), path);
        } else if (match.label == NO_CLASS) {
            match = match_path(&matcher, path);
            if (match.label == NO_CLASS || match.rival != NO_CLASS)
                ok = add_mismatch(catalog, i, match, classes, faults);
        }
        catalog->truths[i] = (Truth){.label = MAX(match.label, 0), .weight = 1};
    }
    free(matcher.names);
    return ok;
}

bool classes_from_folders(const Catalog *catalog, Strings *classes) {
    for (int i = 0; i < catalog->size; i++) {
        const char *path = strings_at(&catalog->paths, i), *slash = strchr(path, '/');
        if (slash && strcspn(path, "\r\n") < (size_t)(slash - path))
            return fail("%s: the name of the class folder \"%.*s\" has a line break; rename it", catalog->source.text,
                        (int)(slash - path), path);
        if (slash && !in_same_top_folder(catalog, i) && !strings_format(classes, "%.*s", (int)(slash - path), path))
            return false;
    }
    return classes->count > 0 ||
           fail("%s: the images have no classes; put them in one folder for each class", catalog->source.text);
}

bool label_from_idx(Catalog *catalog, int classes, Strings *faults) {
    Idx *file = idx_open_labels(catalog->idx);
    uint8_t *labels = file ? allocate((size_t)catalog->size, 1) : NULL;
    catalog->truths = labels ? allocate((size_t)catalog->size, sizeof(Truth)) : NULL;
    bool ok = catalog->truths && idx_read(file, 0, catalog->size, labels);
    int highest = 0;
    for (int i = 0; ok && i < catalog->size; i++) {
        highest = MAX(highest, labels[i]);
        catalog->truths[i] = (Truth){.label = labels[i] < classes ? labels[i] : 0, .weight = 1};
    }
    if (ok && highest >= classes)
        ok = strings_format(faults, "%s: the labels go up to %d, but there are %d classes; give the network %d outputs",
                            file->path.text, highest, classes, highest + 1);
    free(labels);
    idx_close(file);
    return ok;
}
