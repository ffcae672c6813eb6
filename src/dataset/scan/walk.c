// Lists the folders, the images and the other files, each once.
#include "dataset/scan/scan.h"

#include <dirent.h>
#include <unistd.h>

enum { MAX_FOLDER_DEPTH = 32 };

static uint64_t identity_of(const Scan *scan, const char *folder) {
    Path whole;
    return path_join(&whole, scan->working_folder.text, folder) ? hash_text(0, whole.text) : 0;
}

int find_path(const Scan *scan, const Map *places, const char *path) {
    if (places == &scan->folder_places)
        return map_get(places, identity_of(scan, path));
    return map_get(places, hash_text(identity_of(scan, path_folder(path).text), path_name(path)));
}

int keys_of(const Scan *scan, const char *folder, uint64_t keys[MOST_KEYS]) {
    Path whole;
    return folder_keys(path_join(&whole, scan->working_folder.text, folder) ? whole.text : "", keys);
}

int add_folder(Scan *scan, const char *path, int parent) {
    int place = find_path(scan, &scan->folder_places, path), count = scan->folder_paths.count;
    if (place >= 0)
        return place;
    if (!RESERVE(scan->folders, scan->folder_capacity, (size_t)count + 1) || !strings_add(&scan->folder_paths, path))
        return -1;
    uint64_t keys[MOST_KEYS];
    const char *name = path_name(path);
    const Folder *above = parent >= 0 ? &scan->folders[parent] : &(Folder){.root = (int)strlen(path) + 1};
    Words words = words_of(name, strlen(name), 0);
    int last = keys_of(scan, path, keys) - 1;
    scan->folders[count] = (Folder){
        .identity = identity_of(scan, path),
        .key = keys[last],
        .parent = parent,
        .root = above->root,
        .last_image = -1,
        .names = -1,
        .side = SIDE_NONE,
        .is_searched = above->is_searched,
        .in_images = above->in_images || (words.is_bare && strcasestr(name, "images")),
        .in_labels = above->in_labels || (words.is_bare && words.of_labels),
    };
    return map_put(&scan->folder_places, scan->folders[count].identity, count) ? count : -1;
}

int add_image(Scan *scan, int folder, const char *path) {
    Folder *own = &scan->folders[folder];
    uint64_t identity = hash_text(own->identity, path_name(path));
    int place = map_get(&scan->image_places, identity), count = image_count(scan);
    if (place >= 0)
        return place;
    if (!RESERVE(scan->images, scan->image_capacity, (size_t)count + 1) || !strings_add(&scan->index->paths, path) ||
        !map_put(&scan->image_places, identity, count))
        return -1;
    scan->images[count] = (FoundImage){folder, own->last_image, .file = -1, .is_nearby = true};
    own->last_image = count;
    for (int above = folder; above >= 0 && !scan->folders[above].holds_images; above = scan->folders[above].parent)
        scan->folders[above].holds_images = true;
    return count;
}

int add_file(Scan *scan, int folder, const char *path) {
    uint64_t identity = hash_text(scan->folders[folder].identity, path_name(path));
    int place = map_get(&scan->file_places, identity), count = scan->file_paths.count;
    if (place >= 0)
        return place;
    if (!RESERVE(scan->files, scan->file_capacity, (size_t)count + 1) || !strings_add(&scan->file_paths, path) ||
        !map_put(&scan->file_places, identity, count))
        return -1;
    scan->files[count] = (FoundFile){folder, -1, -1, .is_nearby = true};
    return count;
}

// A source takes everything. Near one, only images or only label files are taken, and not from every subfolder.
typedef struct {
    Scan *scan;
    bool takes_images, takes_files, is_source;
    Side side;        // of a source
    const char *stem; // of the label file whose images are looked for
    bool chooses;     // among the subfolders, by their names
    int folder, depth;
} Walk;

static bool is_chosen(const Walk *walk, const char *name) {
    Words words = words_of(name, strlen(name), 0);
    if (!walk->stem)
        return words.is_bare && words.of_labels;
    size_t own = strlen(name), whole = strlen(walk->stem);
    return (words.is_bare && (words.of_images || words.side != SIDE_NONE)) ||
           (own <= whole && strcmp(walk->stem + whole - own, name) == 0);
}

static bool walk_folder(Walk walk, const char *path);

static bool visit(void *context, const char *path, int type) {
    Walk *walk = context;
    Scan *scan = walk->scan;
    const char *name = path_name(path);
    bool is_image = has_image_extension(name);
    if (type == DT_DIR || (type != DT_REG && !is_image && is_folder(path))) {
        if (is_listed("__MACOSX __pycache__ @eaDir $RECYCLE.BIN", name, strlen(name)) ||
            (walk->chooses && !is_chosen(walk, name)))
            return true;
        if (walk->is_source && is_listed("mask masks", name, strlen(name)) &&
            is_folder(path_with_suffix(path_folder(path).text, "/images").text))
            return remark(scan, REMARK_MASKS, path, 0);
        Walk inner = *walk;
        inner.takes_files |= !walk->takes_images;
        inner.chooses = false;
        return inner.depth++ < MAX_FOLDER_DEPTH
                   ? walk_folder(inner, path)
                   : fail("%s: folders nest deeper than the limit of %d; remove the link that loops", path,
                          MAX_FOLDER_DEPTH);
    }
    if (!(is_image ? walk->takes_images : walk->takes_files))
        return true;
    int place = (is_image ? add_image : add_file)(scan, walk->folder, path);
    if (place >= 0 && walk->is_source)
        *(is_image ? &scan->images[place].is_nearby : &scan->files[place].is_nearby) = false;
    if (place >= 0 && is_image && walk->is_source && walk->side != SIDE_NONE)
        state_side(scan, &scan->images[place].statement, (Statement){1 << walk->side, BY_USER, -1});
    return place >= 0;
}

static bool walk_folder(Walk walk, const char *path) {
    Scan *scan = walk.scan;
    if ((walk.folder = add_folder(scan, path, walk.folder)) < 0)
        return false;
    uint64_t visit_key = hash_number(scan->folders[walk.folder].identity,
                                     (uint64_t)(walk.takes_images + 2 * walk.takes_files + 4 * walk.chooses));
    if (!walk.is_source && !walk.stem && map_get(&scan->visits, visit_key) >= 0)
        return true;
    scan->folders[walk.folder].is_searched |= walk.is_source && walk.side == SIDE_NONE && walk.depth == 0;
    // A folder that is merely near the data may well be closed to the user, or be a list's mistake.
    return map_put(&scan->visits, visit_key, 0) &&
           ((walk.chooses && access(path, R_OK) != 0) || each_entry(path, visit, &walk));
}

bool walk_source(Scan *scan, const char *path, Side side) {
    return walk_folder((Walk){scan, true, true, true, side, .folder = -1}, path);
}

// A folder of labels lies in the images' folder, beside it, or beside an images/ above it.
bool walk_labels_near(Scan *scan, const char *folder, bool with_own_files) {
    Walk walk = {scan, .takes_files = true, .chooses = true, .folder = -1};
    Path own, above, top = {""};
    if (!path_format(&own, "%s/", folder) || !path_join(&above, folder, ".."))
        return false;
    for (const char *at = own.text, *slash; (slash = strchr(at, '/')); at = slash + 1)
        if (is_listed("images JPEGImages", at, (size_t)(slash - at)))
            (void)path_format(&top, "%.*s.", (int)(at - own.text), own.text);
    *strrchr(own.text, '/') = '\0';
    if (with_own_files && !walk_folder(walk, own.text))
        return false;
    walk.takes_files = false;
    return walk_folder(walk, above.text) && (!top.text[0] || walk_folder(walk, path_folder(top.text).text));
}

// The images of annotations/instances_val2017.json are beside it, or beside its folder in val2017/ or images/.
bool walk_images_near(Scan *scan, const char *label_file) {
    Path own = path_folder(label_file), stem = path_stem(label_file), above;
    const char *sets = strcasestr(label_file, "ImageSets/"), *name = path_name(own.text);
    Walk walk = {scan, .takes_images = true, .stem = stem.text, .chooses = true, .folder = -1};
    int before = image_count(scan);
    return walk_folder(walk, own.text) && path_join(&above, own.text, sets ? "../.." : "..") &&
           ((image_count(scan) > before && !words_of(name, strlen(name), 0).of_labels) ||
            walk_folder(walk, above.text));
}

bool walk_images(Scan *scan, const char *folder) {
    return walk_folder((Walk){scan, .takes_images = true, .folder = -1}, folder);
}
