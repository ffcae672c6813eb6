// Opens a list, a folder or an IDX file as a catalog of images.
#include "data/catalog.h"

#include "base/lines.h"
#include "base/memory.h"
#include "data/folder.h"
#include "data/written_path.h"

#include <stdlib.h>
#include <string.h>

enum { LIST_PROBES = 32, MAX_LISTED_PATH = 2048 };

static int locate_entry(const Catalog *catalog, int image, Path *path) {
    Path folder = path_folder(catalog->source.text);
    return locate(strings_at(&catalog->paths, image), (const char *[]){folder.text, catalog->home.text}, 2, path);
}

Path catalog_path(const Catalog *catalog, int image) {
    Path path;
    // A path that is cut off at PATH_MAX names no file, and is reported when it is opened.
    if (catalog->idx) {
        (void)path_format(&path, "%s#%d", catalog->source.text, image);
    } else if (catalog->mixed) {
        locate_entry(catalog, image, &path);
    } else {
        const char *name = strings_at(&catalog->paths, image), *base = name[0] == '/' ? "" : catalog->base.text;
        (void)path_format(&path, "%s%s%s", base, base[0] ? "/" : "", name);
    }
    return path;
}

typedef struct {
    Catalog *catalog;
    size_t line_capacity;
} ListReader;

static bool add_listed(void *context, char *line, int number) {
    ListReader *reader = context;
    Catalog *catalog = reader->catalog;
    if (strlen(line) > MAX_LISTED_PATH)
        return fail("the path is longer than the limit of %d bytes; put one path on each line", MAX_LISTED_PATH);
    Path path;
    if (!read_written_path(unquote(line), &path) ||
        !RESERVE(catalog->lines, reader->line_capacity, (size_t)catalog->paths.count + 1))
        return false;
    catalog->lines[catalog->paths.count] = number;
    return strings_add(&catalog->paths, path.text);
}

// A few entries show where the list's paths start, which spares a network disk a search for each image.
static bool find_base(Catalog *catalog) {
    int size = catalog->paths.count, probes = MIN(size, LIST_PROBES), base = -1;
    bool any_found = false;
    for (int i = 0; i < probes; i++) {
        int image = (int)((int64_t)i * (size - 1) / MAX(probes - 1, 1));
        Path path;
        int place = locate_entry(catalog, image, &path);
        any_found |= place != NOWHERE;
        catalog->mixed |= place == IN_EXPORT;
        if (place < 0 || strings_at(&catalog->paths, image)[0] == '/')
            continue;
        catalog->mixed |= base >= 0 && place != base;
        base = place;
    }
    catalog->mixed |= base < 0;
    if (base > 0)
        catalog->base = base == 1 ? path_folder(catalog->source.text) : catalog->home;
    const char *first = strings_at(&catalog->paths, 0), *why = why_no_image_path(first);
    return any_found ||
           fail("%s:%d: cannot find \"%.300s\", nor the other images that were tried%s%s", catalog->source.text,
                catalog->lines[0], first, why ? ": " : "; ",
                why ? why
                    : "give one path on each line, absolute or relative to the working directory or to this list");
}

// A list in Pascal VOC's ImageSets/ names its images without their folder or extension.
static bool complete_voc_names(Catalog *catalog, const char *sets) {
    static const char *const extensions[] = {".jpg", ".png", ".jpeg", ".JPG",  ".PNG", ".JPEG",
                                             ".bmp", ".tif", ".tiff", ".webp", ".jpg"};
    Strings names = catalog->paths;
    catalog->paths = (Strings){0};
    bool ok = path_format(&catalog->base, "%.*sJPEGImages", (int)(sets - catalog->source.text), catalog->source.text);
    for (int i = 0; ok && i < names.count; i++) {
        const char *name = strings_at(&names, i), *extension = "";
        Path path;
        for (int j = 0; ok && j < COUNT_OF(extensions) &&
                        (ok = path_format(&path, "%s/%s%s", catalog->base.text, name, extension)) &&
                        !(has_image_extension(path.text) && path_exists(path.text));
             j++)
            extension = extensions[j];
        ok = ok && strings_format(&catalog->paths, "%s%s", name, extension);
    }
    strings_free(&names);
    return ok;
}

static bool read_source(Catalog *catalog) {
    const char *source = catalog->source.text;
    if (is_folder(source)) {
        catalog->base = catalog->source;
        catalog->format = "folders";
        return list_images_within(source, &catalog->paths) &&
               (catalog->paths.count > 0 || fail("%s: the folder holds no images, such as JPEG or PNG files", source));
    }
    if (is_idx_file(source)) {
        catalog->idx = idx_open(source);
        catalog->format = "IDX";
        return catalog->idx && (catalog->idx->header_bytes > 8 ||
                                fail("%s: this IDX file holds labels; name the file of images", source));
    }
    if (!read_lines(source, add_listed, &(ListReader){catalog, 0}))
        return false;
    if (catalog->paths.count == 0)
        return fail("%s: the list is empty; put the path of one image on each line", source);
    catalog->format = "lists";
    const char *sets = strstr(source, "ImageSets/");
    return sets && !has_image_extension(strings_at(&catalog->paths, 0)) ? complete_voc_names(catalog, sets)
                                                                        : find_base(catalog);
}

Catalog *catalog_open(const char *source, const char *home) {
    Catalog *catalog = allocate(1, sizeof *catalog);
    if (catalog && path_format(&catalog->source, "%s", source) && path_format(&catalog->home, "%s", home) &&
        read_source(catalog)) {
        catalog->size = catalog->idx ? catalog->idx->count : catalog->paths.count;
        return catalog;
    }
    catalog_close(catalog);
    return NULL;
}

bool catalog_extend(Catalog *catalog, const char *source) {
    Catalog *more = catalog_open(source, catalog->home.text);
    const Catalog *parts[] = {catalog, more};
    Strings paths = {0};
    bool ok = more && ((!more->idx && !catalog->idx) || fail("%s: IDX files cannot be joined; name only one", source));
    for (int part = 0; ok && part < COUNT_OF(parts); part++)
        for (int i = 0; ok && i < parts[part]->size; i++)
            ok = strings_add(&paths, catalog_path(parts[part], i).text);
    catalog_close(more);
    strings_free(&catalog->paths);
    free(catalog->lines);
    catalog->paths = paths;
    catalog->size = paths.count;
    catalog->lines = NULL;
    catalog->mixed = false;
    catalog->base.text[0] = '\0';
    return ok;
}

void catalog_close(Catalog *catalog) {
    if (!catalog)
        return;
    idx_close(catalog->idx);
    strings_free(&catalog->paths);
    strings_free(&catalog->label_names);
    free(catalog->lines);
    free(catalog->aspects);
    free(catalog->truths);
    free(catalog->truth_starts);
    free(catalog);
}
