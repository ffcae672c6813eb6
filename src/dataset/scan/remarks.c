// Accounts for every file, and says what the scan noticed, once for each kind.
#include "dataset/scan/scan.h"

static const struct {
    void (*say)(const char *format, ...);
    const char *text;
} REMARKS[REMARK_COUNT] = {
    [REMARK_UNUSED_FILE] = {warn, "files that are not used, because they are no images or labels that trainer reads"},
    [REMARK_ORPHAN] = {warn, "label files that are not used, because no image has their name"},
    [REMARK_ABSENT] = {warn, "images that a file names, and that cannot be found"},
    [REMARK_UNLABELLED] = {warn, "images that are not used, because they have no label"},
    [REMARK_NO_SIDE] = {warn, "images that are not used, because they are outside the training and validation images"},
    [REMARK_BACKGROUND] = {warn, "images that have no label file, and count as background"},
    [REMARK_TWO_SIDES] = {warn,
                          "images that are named for both training and validation, so the scores will be too high"},
    [REMARK_UNWANTED_FAULT] = {warn, "faults in the labels of images that are not needed now"},
    [REMARK_NESTED] = {warn, "subfolders that several classes have. The folders above them are the classes; if these "
                             "are, merge the folders of each name. Such subfolders"},
    [REMARK_MASKS] = {note, "folders of masks beside images/, which are not used"},
    [REMARK_CLIPPED] = {warn, "boxes clipped because they reach outside their image"},
    [REMARK_DROPPED] = {warn, "boxes dropped because they have no area inside their image"},
    [REMARK_REPEATED] = {note, "repeated labels, which count once"},
    [REMARK_TURNED] = {note, "images whose boxes were turned, because the labelling tool ignored their EXIF rotation"},
    [REMARK_POLYGON] = {note, "polygons that became their bounding boxes"},
    [REMARK_SIX_COLUMNS] = {warn,
                            "rows of six columns are ambiguous. They are read as \"class x y width height\", and the "
                            "last column is dropped. If the second column is a confidence, the boxes are wrong, so "
                            "remove that column. Such rows"},
    [REMARK_DIFFICULT] = {note, "regions that are no objects, because they are marked as difficult"},
    [REMARK_CROWD] = {note, "regions that are no objects, because they mark a crowd"},
};

bool remark(Scan *scan, Remark kind, const char *file, int line) {
    Strings *place = &scan->first_places[kind];
    return scan->remarks[kind]++ > 0 || (line ? strings_format(place, "%s:%d", file, line) : strings_add(place, file));
}

void report_remarks(const Scan *scan) {
    for (Remark kind = 0; kind < REMARK_COUNT; kind++)
        if (scan->remarks[kind] > 0)
            REMARKS[kind].say("%s: %s: %zu, the first at %s", scan->path, REMARKS[kind].text, scan->remarks[kind],
                              strings_at(&scan->first_places[kind], 0));
}

// What tools leave beside data, and what trainer itself writes.
static bool is_debris(const char *path) {
    const char *name = path_name(path), *extension = path_extension(name);
    return has_extension(path, ".db .ini .md .cache .py .ipynb .sh .zip .tar .gz .rar .7z .pdf .html .pbtxt .log .cfg "
                               ".weights .safetensors .onnx .pt .pth .checkpoint .previous .lock .split .run .old") ||
           is_listed("readme license licence copying credits attribution citation notes metadata "
                     "labelmap eval",
                     name, strcspn(name, ".")) ||
           strncasecmp(name, "readme", strlen("readme")) == 0 || strstr(name, ".report.json") ||
           strstr(name, ".run.json") || strstr(path, ".folds/") || strcasestr(path, "ImageSets/") ||
           strcmp(name, "labels.txt") == 0 || strstr(name, "captions_") || strstr(name, "person_keypoints_") ||
           !extension[0];
}

// Whether a file that gave no image its labels was meant to.
static bool is_label_file(const Scan *scan, int file) {
    const FoundFile *found = &scan->files[file];
    const char *path = file_path(scan, file), *name = path_name(path);
    Words words = words_of(name, (size_t)(path_extension(name) - name), 0);
    if (found->read.format == &LIST_FORMAT)
        return false;
    return found->read.looks_like_labels || scan->folders[found->folder].in_labels ||
           (found->image >= 0 && scan->index->detector) || has_extension(path, ".mat .tfrecord .record") ||
           ((words.of_labels || words.side != SIDE_NONE || strstr(name, "classes")) &&
            has_extension(path, ".xml .json .csv .tsv .xlsx .xls .ods .parquet"));
}

static bool add_file_faults(Scan *scan, int file) {
    const FoundFile *found = &scan->files[file];
    uint8_t sides = found->image >= 0 ? scan->images[found->image].statement.sides : found->statement.sides;
    Side by_folder = scan->folders[found->folder].side;
    if (!is_wanted(scan, sides || by_folder == SIDE_NONE ? sides : 1 << by_folder))
        return remark(scan, REMARK_UNWANTED_FAULT, file_path(scan, file), 0);
    bool ok = true;
    for (int i = found->read.first_fault; ok && i < found->read.end_fault; i++)
        ok = strings_add(scan->faults, strings_at(&labels_of(scan, file)->faults, i));
    return ok;
}

// Labels that are left over must not be lost while their images count as background, or take a folder for their class.
static bool report_leftover(Scan *scan, int file, bool *is_first) {
    const FoundFile *found = &scan->files[file];
    const char *path = file_path(scan, file);
    bool is_known = found->read.format && (found->read.has_boxes || found->read.format != &YOLO_FORMAT);
    if (!is_label_file(scan, file))
        return remark(scan, is_known && found->read.format != &LIST_FORMAT ? REMARK_ORPHAN : REMARK_UNUSED_FILE, path,
                      0);
    bool matters = scan->by_paths      ? !scan->is_closed
                   : found->image >= 0 ? scan->images[found->image].file < 0
                                       : (!is_known && scan->remarks[REMARK_BACKGROUND] > 0) || scan->claim_count == 0;
    if (!matters || !*is_first || !is_wanted(scan, 0))
        return remark(scan, is_known && found->image < 0 ? REMARK_ORPHAN : REMARK_UNUSED_FILE, path, 0);
    *is_first = false;
    if (is_known && found->image < 0)
        return strings_format(scan->faults,
                              "%s: these labels belong to no image here, such as %s; give each label file "
                              "the name of its image, or move the labels out of the data's folder",
                              path, image_path(scan, 0));
    return strings_format(
        scan->faults,
        "%s: this looks like labels, but not in a format that trainer reads. Export them "
        "as YOLO, Pascal VOC, COCO, LabelMe or CVAT, or as CSV with the heading \"image,label\" or "
        "\"filename,class,xmin,ymin,xmax,ymax\". If they are no labels, move them out of the data's folder",
        path);
}

bool report_files(Scan *scan) {
    bool ok = true, is_first = true;
    for (int file = 0; ok && file < scan->file_paths.count; file++) {
        const FoundFile *found = &scan->files[file];
        const LabelFormat *format = found->read.format;
        bool has_faults = found->read.end_fault > found->read.first_fault;
        bool is_needed =
            found->is_used || (format ? !format->is_sidecar && (format != &LIST_FORMAT || found->statement.sides)
                                      : found->image >= 0 && scan->index->detector);
        if (has_faults && is_needed)
            ok = add_file_faults(scan, file);
        else if (!found->is_used && (!found->is_nearby || found->image >= 0) && !found->read.is_debris &&
                 !is_debris(file_path(scan, file)))
            ok = report_leftover(scan, file, &is_first);
    }
    return ok;
}
