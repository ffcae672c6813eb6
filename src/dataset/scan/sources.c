// Follows descriptions to their folders, lists and IDX files, and finds the files of class names.
#include "base/lines.h"
#include "dataset/scan/scan.h"

enum { MAX_LISTED_PATH = 2048, SEVERAL_PLACES = 4 };

bool add_entry(Scan *scan, Entry entry) {
    Index *index = scan->index;
    if (index->size == MAX_STRINGS)
        return fail("%s: there are more than the limit of %d images", scan->path, MAX_STRINGS);
    if (!RESERVE(index->entries, scan->entry_capacity, (size_t)index->size + 1))
        return false;
    index->entries[index->size++] = entry;
    return true;
}

typedef struct {
    Scan *scan;
    Description *description;
    Side side;
    Places places;
    Map folder_places; // For each folder that the list writes: the one place that has it, or SEVERAL_PLACES.
    bool any_exists;
} ListReader;

// Most folders exist in one place only, which spares a network disk a search for each image.
static bool locate_listed(ListReader *reader, const char *name, Path *path) {
    const Places *places = &reader->places;
    Path folder = path_folder(name);
    uint64_t key = hash_text(0, folder.text);
    int place = map_get(&reader->folder_places, key);
    if (name[0] == '/' || (reader->description->is_yaml && strncmp(name, "./", 2) == 0))
        place = 0;
    for (int i = 0, found = 0, known = place >= 0; !known && i < places->count; i++) {
        if (path_join(path, places->folders[i].text, folder.text) && is_folder(path->text))
            place = found++ ? SEVERAL_PLACES : i;
        if (!map_put(&reader->folder_places, key, found ? place : SEVERAL_PLACES))
            return false;
    }
    bool ok = place >= 0 && place != SEVERAL_PLACES ? path_join(path, places->folders[place].text, name)
                                                    : locate(name, places, path, &place);
    reader->description->uses_home |= place > 0 && same_file(places->folders[place].text, ".");
    return ok;
}

static bool add_listed(void *context, char *line, int number) {
    ListReader *reader = context;
    Scan *scan = reader->scan;
    if (strlen(line) > MAX_LISTED_PATH)
        return fail("the path is longer than the limit of %d bytes; put one path on each line", MAX_LISTED_PATH);
    Path name, path;
    if (!read_written_path(unquote(line), &name) || !locate_listed(reader, name.text, &path))
        return false;
    reader->any_exists = reader->any_exists || path_exists(path.text);
    int folder = add_folder(scan, path_folder(path.text).text, -1);
    int image = folder < 0 ? -1 : add_image(scan, folder, path.text);
    if (image < 0)
        return false;
    scan->images[image].is_listed = true;
    scan->images[image].is_nearby = false;
    state_side(scan, &scan->images[image].statement, (Statement){1 << reader->side, BY_USER, -1});
    const char *own = image_path(scan, image), *last = path_name(own);
    const char *slash = last > own ? memrchr(own, '/', (size_t)(last - 1 - own)) : NULL;
    return add_entry(scan, (Entry){.image = image,
                                   .list = scan->index->lists.count - 1,
                                   .line = number,
                                   .root = (uint16_t)(slash ? slash + 1 - own : 0),
                                   .side = reader->side});
}

static bool add_list(Scan *scan, Description *description, const char *path, Side side) {
    ListReader reader = {scan, description, side == SIDE_NONE ? SIDE_TRAIN : side, .any_exists = false};
    int first = scan->index->size;
    bool ok = add_place(&reader.places, path_folder(path).text) && strings_add(&scan->index->lists, path);
    for (int i = 0; ok && i < description->places.count; i++)
        ok = add_place(&reader.places, description->places.folders[i].text);
    ok = ok && read_lines(path, add_listed, &reader);
    map_free(&reader.folder_places);
    scan->format = "lists";
    if (!ok || reader.any_exists || side == SIDE_TEST)
        return ok;
    if (scan->index->size == first)
        return fail("%s: the list is empty; put the path of one image on each line", path);
    const Entry *entry = &scan->index->entries[first];
    const char *name = image_path(scan, entry->image), *why = why_no_image_path(name);
    return fail("%s:%d: cannot find \"%.300s\", nor any other of its images%s%s", path, entry->line, name,
                why ? ": " : "; ", why ? why : "give one path on each line, absolute or relative to this list");
}

static bool add_idx(Scan *scan, const char *path, Side side) {
    side = side == SIDE_NONE ? SIDE_TRAIN : side;
    if (scan->index->idx[side])
        return fail("%s: IDX files cannot be joined; name only one", path);
    if (scan->request->task == TASK_DETECTOR)
        return fail("%s: IDX files have no boxes; give a detector images with label files", path);
    const Idx *idx = scan->index->idx[side] = idx_open(path);
    return idx && (idx->header_bytes > 8 || fail("%s: this IDX file holds labels; name the file of images", path));
}

// Sorting puts a plain IDX file before its gzipped copy, and the first one wins.
static bool add_found_idx(Scan *scan) {
    for (int file = 0; scan->request->task != TASK_DETECTOR && file < scan->file_paths.count; file++) {
        const Folder *folder = &scan->folders[scan->files[file].folder];
        const char *name = path_name(file_path(scan, file));
        if (!folder->is_searched || (folder->parent >= 0 && image_count(scan) > 0) || !strstr(name, "idx"))
            continue;
        Side side = strstr(name, "t10k") || strstr(name, "test") || strstr(name, "val") ? SIDE_VAL : SIDE_TRAIN;
        if (strstr(name, "images") && !scan->index->idx[side] && !add_idx(scan, file_path(scan, file), side))
            return false;
    }
    return true;
}

static bool add_label_file(Scan *scan, const char *path, Side side) {
    int folder = walk_images_near(scan, path) ? add_folder(scan, path_folder(path).text, -1) : -1;
    int file = folder < 0 ? -1 : add_file(scan, folder, path);
    if (file < 0)
        return false;
    scan->files[file].is_nearby = false;
    state_side(scan, &scan->files[file].statement, (Statement){side == SIDE_NONE ? 0 : 1 << side, BY_USER, -1});
    return true;
}

static bool add_source(Scan *scan, Description *description, const char *path, Side side) {
    Path *source = &scan->index->sources[side % SIDE_NONE];
    if (!source->text[0] && !path_format(source, "%s", path))
        return false;
    bool has_boxes = scan->request->task != TASK_CLASSIFIER, is_voc = strcasestr(path, "ImageSets/Main/") != NULL;
    int first = scan->folder_paths.count;
    if (is_folder(path))
        return walk_source(scan, path, side) && (!has_boxes || walk_labels_near(scan, path, false));
    if (is_idx_file(path))
        return add_idx(scan, path, side);
    if (has_extension(path, ".json .xml .csv .tsv"))
        return add_label_file(scan, path, side);
    bool ok = is_voc ? add_label_file(scan, path, side) : add_list(scan, description, path, side);
    for (int folder = is_voc ? first : 0, end = scan->folder_paths.count; ok && has_boxes && folder < end; folder++)
        ok = scan->folders[folder].last_image < 0 || walk_labels_near(scan, folder_path(scan, folder), true);
    return ok;
}

// The training images of a large set are not listed just to score the others.
bool add_sources(Scan *scan, Description *description) {
    const DataRequest *request = scan->request;
    bool named = description->names.count > 0, has_valid = description->sources[SIDE_VAL].count > 0;
    for (int side = 0; side <= SIDE_NONE; side++) {
        bool wanted = side == SIDE_VAL    ? request->valid || (request->train && description->hold_out) || !named
                      : side == SIDE_TEST ? request->valid
                                          : request->train || request->scored == SCORE_TRAIN || !named ||
                                                (request->valid && !has_valid);
        for (int i = 0; wanted && i < description->sources[side].count; i++)
            if (!add_source(scan, description, strings_at(&description->sources[side], i), (Side)side))
                return false;
    }
    return add_found_idx(scan);
}

// It takes the names.
static bool add_name_list(Scan *scan, Strings *names, uint64_t key, int file, bool is_stated) {
    if (!RESERVE(scan->lists, scan->list_capacity, scan->list_count + 1))
        return false;
    scan->lists[scan->list_count++] = (NameList){*names, key, file, is_stated, false};
    *names = (Strings){0};
    return true;
}

static void state_sources(Scan *scan, const Description *description, int file) {
    for (int side = 0; side < SIDE_NONE; side++)
        for (int i = 0; i < description->sources[side].count; i++) {
            const char *path = strings_at(&description->sources[side], i);
            int folder = find_path(scan, &scan->folder_places, path), list = find_path(scan, &scan->file_places, path);
            Statement statement = {1 << side, BY_DESCRIPTION, file};
            if (folder >= 0 || list >= 0) {
                state_side(scan, list >= 0 ? &scan->files[list].statement : &scan->folders[folder].statement,
                           statement);
                describe_side(scan, path, side);
            } else {
                warn("%s names %s, which is outside %s, and is not used; to use it, give that file as --data",
                     file_path(scan, file), path, scan->path);
            }
        }
}

// One from another machine may still give the names, while the folders show the rest.
static bool take_description(Scan *scan, int file, Description *description) {
    Path path;
    if (!path_format(&path, "%s", file_path(scan, file)))
        return false;
    DataRequest request = {.train = true, .valid = true};
    bool whole = description_read(path.text, &request, scan->description->home.text, description);
    bool is_meant = description->names.count > 0 || strncasecmp(path_name(path.text), "data", strlen("data")) == 0;
    if (!whole && (is_meant || description->sources[SIDE_TRAIN].count > 0) &&
        (scan->request->train || scan->request->valid))
        warn("%s. So the names of the folders and lists decide which images are for validation", error_message());
    scan->files[file].is_used = true;
    if (description->sources[SIDE_NONE].count > 0) // A project's own file only leads here.
        return true;
    scan->description->keypoints |= description->keypoints;
    scan->description->uses_home |= whole && description->uses_home;
    int names_file = find_path(scan, &scan->file_places, description->names_file.text);
    if (names_file >= 0)
        scan->files[names_file].is_used = true;
    bool leads_away = whole && image_count(scan) == 0;
    if (leads_away && !add_sources(scan, description))
        return false;
    if (whole && !leads_away)
        state_sources(scan, description, file);
    uint64_t key = leads_away ? 0 : scan->folders[scan->files[file].folder].key;
    return description->names.count == 0 || add_name_list(scan, &description->names, key, file, true);
}

bool read_descriptions(Scan *scan) {
    bool ok = true;
    for (int file = 0, count = scan->file_paths.count; ok && file < count; file++) {
        if (!scan->folders[scan->files[file].folder].is_searched ||
            !has_extension(file_path(scan, file), ".data .yaml .yml"))
            continue;
        Description *description = allocate(1, sizeof *description);
        ok = description && take_description(scan, file, description);
        if (description)
            description_free(description);
        free(description);
    }
    return ok;
}

// Labelling tools leave their names among the images or the label files. A list that the user named holds for all.
bool find_name_lists(Scan *scan) {
    const Description *description = scan->description;
    Strings names = {0};
    bool ok = true;
    scan->is_closed = description->names.count > 0;
    for (int file = 0; ok && file < scan->file_paths.count; file++) {
        FoundFile *found = &scan->files[file];
        const char *path = file_path(scan, file), *name = path_name(path);
        if (found->is_used || (found->is_nearby && description->sources[SIDE_NONE].count == 0) ||
            !(has_extension(path, ".names") || is_listed("classes.txt _darknet.labels", name, strlen(name))))
            continue;
        found->is_used = true;
        ok = scan->is_closed ||
             (read_names(path, &names) && add_name_list(scan, &names, scan->folders[found->folder].key, file, false));
    }
    ok = ok && (!scan->is_closed ||
                (strings_add_all(&names, &description->names) && add_name_list(scan, &names, 0, -1, true)));
    strings_free(&names);
    return ok;
}
