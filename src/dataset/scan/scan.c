// The steps from a description to an index.
#include "dataset/scan/scan.h"

#include <errno.h>
#include <unistd.h>

// Of two files for one image, the better placed comes first: then YOLO's, another sidecar, and a table.
static int by_image(const void *left, const void *right, void *context) {
    const Scan *scan = context;
    const Claim *claims[] = {left, right};
    int ranks[2];
    for (int i = 0; i < 2; i++)
        ranks[i] = 4 * scan->files[claims[i]->file].is_deep - format_of(scan, claims[i]->file)->is_numbered -
                   format_of(scan, claims[i]->file)->is_sidecar;
    const Claim *a = claims[0], *b = claims[1];
    return a->image != b->image   ? a->image - b->image
           : ranks[0] != ranks[1] ? ranks[0] - ranks[1]
           : a->file != b->file   ? a->file - b->file
                                  : a->record - b->record;
}

static bool has_classes(const Scan *scan, const Claim *claim) {
    const Labels *labels = labels_of(scan, claim->file);
    const Record *record = &labels->records[claim->record];
    for (int i = 0; i < record->marks; i++)
        if (labels->marks[record->first_mark + (size_t)i].kind == MARK_CLASS)
            return true;
    return false;
}

// The labels decide between a detector and a classifier, unless the network has.
static bool choose_task(Scan *scan) {
    int with_boxes = -1;
    bool with_classes = false;
    for (const Claim *claim = scan->claims; claim < scan->claims + scan->claim_count; claim++) {
        with_boxes = with_boxes < 0 && scan->files[claim->file].read.has_boxes ? claim->file : with_boxes;
        with_classes = with_classes || has_classes(scan, claim);
    }
    for (int file = 0; with_boxes < 0 && file < scan->file_paths.count; file++)
        if (scan->files[file].read.has_boxes && scan->files[file].read.end_fault > scan->files[file].read.first_fault &&
            !format_of(scan, file)->is_sidecar)
            with_boxes = file;
    DataTask task = scan->request->task;
    scan->index->detector = task == TASK_DETECTOR || (task == TASK_ANY && with_boxes >= 0);
    scan->by_paths = !scan->index->detector && !with_classes;
    return !scan->by_paths || with_boxes < 0 || scan->is_closed ||
           fail("%s has boxes, and this network is a classifier; use a detector. To take the classes from the images' "
                "paths instead, name them with labels = in a .data file",
                file_path(scan, with_boxes));
}

// Keeps the claims that suit the task, by image, and gives each image its file.
static void sort_claims(Scan *scan) {
    if (scan->claim_count > 0)
        qsort_r(scan->claims, scan->claim_count, sizeof *scan->claims, by_image, scan);
    size_t kept = 0;
    for (size_t i = 0; i < scan->claim_count; i++) {
        Claim claim = scan->claims[i];
        FoundImage *image = &scan->images[claim.image];
        FoundFile *file = &scan->files[claim.file];
        const LabelFormat *format = file->read.format;
        bool suits = scan->index->detector ? file->read.has_boxes || format->is_sidecar
                                           : !scan->by_paths && (has_classes(scan, &claim) || !format->is_sidecar);
        if (!suits || image->is_nearby || (image->file >= 0 && file->is_deep && !scan->files[image->file].is_deep)) {
            file->is_used = false;
            continue;
        }
        scan->claims[kept++] = claim;
        scan->folders[file->folder].has_labels = true;
        if (image->file >= 0)
            continue;
        image->file = claim.file;
        *(format->is_sidecar ? &scan->folders[image->folder].has_sidecars : &scan->folders[image->folder].has_table) =
            true;
        if (!format->is_sidecar && !image->order)
            image->order = scan->ordered + 1 + claim.order;
        scan->format = !scan->has_format || scan->format == format->name ? format->name : "several formats";
        scan->has_format = true;
    }
    scan->claim_count = kept;
}

// A missing sidecar means background. A table simply does not know the image, and pictures beside images/ are masks or
// results.
static bool find_backgrounds(Scan *scan) {
    unsigned sides = 0;
    bool only_in_images = true;
    for (const FoundImage *image = scan->images; image < scan->images + image_count(scan); image++)
        if (image->file >= 0 && format_of(scan, image->file)->is_sidecar) {
            sides |= image->statement.sides;
            only_in_images &= scan->folders[image->folder].in_images;
        }
    for (int i = 0; i < image_count(scan); i++) {
        FoundImage *image = &scan->images[i];
        const Folder *folder = &scan->folders[image->folder];
        if (image->file >= 0 || image->is_nearby || !(image->statement.sides & sides))
            continue;
        image->is_labelled =
            folder->has_sidecars || image->statement.authority > BY_FOLDER ||
            (!folder->has_table && folder->side != SIDE_TEST && (folder->in_images || !only_in_images));
        if (image->is_labelled && !remark(scan, REMARK_BACKGROUND, image_path(scan, i), 0))
            return false;
    }
    return true;
}

// Lists and tables keep their own order. The rest is in that of the walk.
static int by_order(const void *left, const void *right, void *context) {
    const FoundImage *images = context;
    const Entry *a = left, *b = right;
    int first = images[a->image].order, second = images[b->image].order;
    return first != second ? first - second : a->image != b->image ? a->image - b->image : a->side - b->side;
}

static bool add_image_entries(Scan *scan, int index) {
    const FoundImage *image = &scan->images[index];
    unsigned sides = image->statement.sides;
    const char *path = image_path(scan, index);
    if (image->is_nearby)
        return true;
    bool ok = (sides && image->is_labelled) || remark(scan, sides ? REMARK_UNLABELLED : REMARK_NO_SIDE, path, 0);
    if (ok && has_side(sides, SIDE_TRAIN) && has_side(sides, SIDE_VAL))
        ok = remark(scan, REMARK_TWO_SIDES, path, 0);
    for (int side = 0; ok && !image->is_listed && side <= SIDE_NONE; side++)
        if (side == SIDE_NONE ? !sides : has_side(sides, side))
            ok = add_entry(
                scan, (Entry){.image = index, .root = (uint16_t)scan->folders[image->folder].root, .side = (Side)side});
    return ok;
}

static bool make_entries(Scan *scan) {
    Index *index = scan->index;
    int listed = index->size, counts[SIDE_NONE] = {0}, labelled[SIDE_NONE] = {0}, examples[SIDE_NONE] = {0};
    for (int i = 0; i < image_count(scan); i++)
        if (!add_image_entries(scan, i))
            return false;
    if (index->size > listed)
        qsort_r(index->entries + listed, (size_t)(index->size - listed), sizeof(Entry), by_order, scan->images);
    for (Entry *entry = index->entries; entry < index->entries + index->size; entry++) {
        const FoundImage *image = &scan->images[entry->image];
        entry->first_truth = image->first_truth;
        entry->objects = image->objects;
        entry->regions = image->regions;
        if (entry->side == SIDE_NONE)
            continue;
        examples[entry->side] = counts[entry->side]++ ? examples[entry->side] : entry->image;
        labelled[entry->side] += image->is_labelled;
        entry->side = !image->is_labelled || (entry->side == SIDE_VAL && scan->scored != SIDE_VAL) ? SIDE_NONE
                      : entry->side == scan->scored                                                ? SIDE_VAL
                                                                                                   : entry->side;
    }
    if (index->tests_validate && labelled[SIDE_TEST] > 0)
        append_text(scan->choice, sizeof scan->choice, "; the test images also serve for validation");
    for (Side side = 0; side < SIDE_TEST && index->detector; side++)
        if (counts[side] > 0 && labelled[side] == 0 && is_wanted(scan, 1 << side) && scan->faults->count == 0 &&
            !strings_format(scan->faults,
                            "%s: none of its %d %s images has a label file; put a file of the same name "
                            "beside each image, such as %s, or in a labels/ folder with the same layout as images/",
                            scan->path, counts[side], side ? "validation" : "training",
                            image_path(scan, examples[side])))
            return false;
    return true;
}

static bool scan_idx(Scan *scan, Strings *names, int *classes) {
    strings_free(&scan->index->paths);
    scan->format = "IDX";
    scan->by_paths = true;
    for (int i = 0; i < scan->folder_paths.count; i++)
        scan->folders[i].holds_images = true, scan->folders[i].last_image = -1;
    return (scan->index->size == 0 || fail("%s: IDX files cannot be joined with lists of images", scan->path)) &&
           find_name_lists(scan) && start_classes(scan) && label_from_idx(scan) &&
           number_data_classes(scan, names, classes);
}

bool scan_data(Scan *scan, Strings *names, int *classes) {
    Index *index = scan->index;
    const DataRequest *request = scan->request;
    if (!getcwd(scan->working_folder.text, sizeof scan->working_folder.text))
        return fail("cannot find the working directory: %s", strerror(errno));
    scan->format = "folders";
    // C allows no arithmetic on a null pointer, not even for a walk over an empty array.
    if (!RESERVE(scan->images, scan->image_capacity, 1) || !RESERVE(scan->claims, scan->claim_capacity, 1) ||
        !RESERVE(index->entries, scan->entry_capacity, 1) || !RESERVE(index->truths, scan->truth_capacity, 1))
        return false;
    if (!add_sources(scan, scan->description) || !read_descriptions(scan))
        return false;
    if (index->idx[SIDE_TRAIN] || index->idx[SIDE_VAL])
        return scan_idx(scan, names, classes);
    if (!find_name_lists(scan))
        return false;
    find_folder_sides(scan);
    if (!join_labels(scan))
        return false;
    if (image_count(scan) == 0 && (request->train || request->valid))
        return fail("%s: the folder holds no images, such as JPEG or PNG files",
                    index->sources[!request->train && index->sources[1].text[0]].text);
    if (!choose_task(scan))
        return false;
    sort_claims(scan);
    find_folder_sides(scan); // again, since a class folder may have the name of a side
    choose_sides(scan);
    if (scan->rivals[0])
        return fail("%s and %s split the images differently; give one of them as --data",
                    file_path(scan, scan->rivals[0] - 1), file_path(scan, scan->rivals[1] - 1));
    if (!start_classes(scan) || !label_from_records(scan) || (index->detector && !find_backgrounds(scan)))
        return false;
    // Labels that were left over are the cause if the images have no classes.
    if (!report_files(scan) || (!index->detector && image_count(scan) > 0 && !label_from_paths(scan)))
        return false;
    return number_data_classes(scan, names, classes) && make_entries(scan);
}

size_t scan_bytes(const Scan *scan) {
    enum { JOINING_BYTES = 96, GROWTH = 2 }; // for each image or file; and of the arrays
    size_t bytes = scan->image_capacity * (sizeof(FoundImage) + JOINING_BYTES) + scan->claim_capacity * sizeof(Claim) +
                   scan->file_capacity * (sizeof(FoundFile) + JOINING_BYTES) + strings_bytes(&scan->file_paths) +
                   scan->folder_capacity * sizeof(Folder) + strings_bytes(&scan->folder_paths);
    for (const Labels *part = scan->parts; part && part < scan->parts + scan->part_count; part++)
        bytes += sizeof *part + part->record_capacity * sizeof(Record) + GROWTH * part->mark_capacity * sizeof(Mark) +
                 GROWTH * strings_bytes(&part->images);
    return bytes;
}

void scan_free(Scan *scan) {
    for (size_t i = 0; i < scan->part_count; i++)
        labels_free(&scan->parts[i]);
    for (size_t i = 0; i < scan->list_count; i++)
        strings_free(&scan->lists[i].names);
    for (Remark kind = 0; kind < REMARK_COUNT; kind++)
        strings_free(&scan->first_places[kind]);
    Map *maps[] = {&scan->folder_places, &scan->image_places, &scan->file_places, &scan->visits};
    for (int i = 0; i < COUNT_OF(maps); i++)
        map_free(maps[i]);
    void *arrays[] = {scan->folders, scan->images, scan->files, scan->parts, scan->claims, scan->lists};
    for (int i = 0; i < COUNT_OF(arrays); i++)
        free(arrays[i]);
    strings_free(&scan->folder_paths);
    strings_free(&scan->file_paths);
    name_set_free(&scan->classes);
}
