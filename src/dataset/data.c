#include "dataset/data.h"

#include "dataset/scan/scan.h"

enum { SHOWN_FAULTS = 10 };

static bool build_index(Data *data, Strings *faults) {
    const DataRequest *request = &data->request;
    Description *source = &data->source;
    Scan *scan = allocate(1, sizeof *scan);
    if (!scan)
        return false;
    *scan = (Scan){data->path.text, request, source, &data->index, faults, .scored = SIDE_VAL};
    data->index.range = request->range;
    start_metering();
    bool ok = description_read(data->path.text, request, ".", source) && scan_data(scan, &data->names, &data->classes);
    if (!end_metering()) { // Files that could not be read for that reason have no fault.
        strings_free(faults);
        ok = false;
    }
    if (ok && (request->train || request->valid)) {
        report_remarks(scan);
        if (scan->choice[0])
            note("splits    %s", scan->choice);
    }
    data->index.holds_out = source->hold_out && source->sources[SIDE_VAL].count == 0;
    for (int i = 0; i < data->index.size; i++)
        data->index.holds_out &= data->index.entries[i].side != SIDE_VAL;
    data->format = scan->format;
    data->was_mended = scan->remarks[REMARK_REPEATED] + scan->remarks[REMARK_TURNED] > 0;
    data->opening_bytes = scan_bytes(scan) + 2 * index_bytes(&data->index);
    scan_free(scan);
    free(scan);
    return ok;
}

static bool report_faults(const Strings *faults, bool has_index) {
    char text[ERROR_CAPACITY] = "";
    for (int i = 0; i < MIN(faults->count, SHOWN_FAULTS); i++)
        append_text(text, sizeof text, "%s%s", i ? "\n" : "", strings_at(faults, i));
    if (faults->count > SHOWN_FAULTS)
        append_text(text, sizeof text, "\nand %d more faults, which `trainer check` lists",
                    faults->count - SHOWN_FAULTS);
    error_set("%s%s%s", text, has_index ? "" : "\n", has_index ? "" : error_message());
    return has_index && lasting_failure();
}

Data *data_index(const char *path, const DataRequest *request, Strings *faults) {
    Data *data = allocate(1, sizeof *data);
    Strings own = {0};
    if (data)
        data->request = *request;
    bool ok = data && path_format(&data->path, "%s", path) && build_index(data, faults ? faults : &own) &&
              (data->sides = allocate((size_t)data->index.size, sizeof(Side)));
    if (own.count > 0)
        ok = report_faults(&own, ok);
    strings_free(&own);
    if (!ok)
        data_close(data);
    return ok ? data : NULL;
}

// Entries may share their truths, so those are not changed in place.
bool data_renumber(Data *data, const int *places, const Strings *names) {
    Index *index = &data->index;
    Strings copy = {0};
    Truth *truths = strings_add_all(&copy, names) ? allocate(index->truth_count, sizeof *truths) : NULL;
    for (Entry *entry = index->entries; truths && entry < index->entries + index->size; entry++) {
        const Truth *own = index->truths + entry->first_truth;
        int kept = 0, objects = 0;
        for (int i = 0; i < entry->objects + entry->regions; i++)
            if (places[own[i].label] >= 0) {
                truths[entry->first_truth + (size_t)kept++] = (Truth){places[own[i].label], own[i].weight, own[i].box};
                objects += i < entry->objects;
            }
        entry->side = objects > 0 || index->detector ? entry->side : SIDE_NONE;
        entry->objects = objects;
        entry->regions = kept - objects;
    }
    strings_free(truths ? &data->names : &copy);
    if (!truths)
        return false;
    free(index->truths);
    index->truths = truths;
    data->names = copy;
    data->classes = copy.count;
    return true;
}

bool data_choose_sides(Data *data, SplitRules rules) {
    const SplitRecord none = {0};
    rules.path = data->path.text;
    rules.scored = data->request.scored;
    rules.known = rules.known ? rules.known : &none;
    if (!data->request.train && !data->request.valid)
        return memset(data->sides, SIDE_NONE, (size_t)data->index.size);
    bool ok = make_split(&data->index, data->classes, &rules, data->sides, &data->record, &data->trained_on);
    data->opening_bytes =
        MAX(data->opening_bytes, index_bytes(&data->index) +
                                     3 * (data->record.pictures.count + rules.known->pictures.count) * sizeof(Picture) +
                                     2 * strings_bytes(&rules.known->pictures.paths));
    return ok;
}

// After a split of trainer's own, only copies or earlier sides can leave a class out.
static bool warn_of_missing_classes(const Data *data) {
    size_t classes = (size_t)data->classes;
    int64_t *counts = allocate(2 * classes, sizeof *counts);
    if (!counts)
        return false;
    split_count_classes(data->train, data->classes, counts);
    if (data->valid)
        split_count_classes(data->valid, data->classes, counts + classes);
    for (size_t i = 0, said = 0; i < classes && said < SHOWN_FAULTS; i++)
        if (counts[i] == 0 && counts[classes + i] > 0)
            said++, warn("%s: the class \"%s\" is only in validation images, so it cannot be learnt; add training "
                         "images of it",
                         data->path.text, strings_at(&data->names, (int)i));
        else if (counts[i] >= 5 && counts[classes + i] == 0 &&
                 (data->valid ? !data->index.detector : data->index.holds_out && data->train->size >= 5))
            said++, warn("%s: the class \"%s\" is not validated, because %s", data->path.text,
                         strings_at(&data->names, (int)i),
                         data->index.holds_out
                             ? "its images are copies of each other, or have been trained on; add new ones"
                             : "no validation image has it; add some");
    free(counts);
    return true;
}

bool data_take_sides(Data *data) {
    const DataRequest *request = &data->request;
    if ((request->train && !split_open(&data->index, data->sides, SIDE_TRAIN, &data->train)) ||
        (request->valid && !split_open(&data->index, data->sides, SIDE_VAL, &data->valid)))
        return false;
    if (request->train && !data->train)
        return fail("%s: there are no training images with labels; add some", data->path.text);
    if (request->valid && !request->train && !data->valid)
        return fail("%s: there are no images to score; %s", data->path.text,
                    request->scored == SCORE_TEST ? "add a test/ folder with labels, or give the test images as --data"
                    : request->scored == SCORE_TRAIN ? "the weights were trained on none of these"
                                                     : "add a val/ folder, or pass --all");
    char *text = data->description;
    size_t capacity = sizeof data->description;
    if (data->train)
        append_text(text, capacity, "%d training %s", data->train->size, data->valid ? "and " : "images in ");
    if (data->valid)
        append_text(text, capacity, "%d %s images in ", data->valid->size,
                    request->scored == SCORE_TEST    ? "test"
                    : request->scored == SCORE_TRAIN ? "training"
                                                     : "validation");
    append_text(text, capacity, "%d class%s (%s%s)", data->classes, data->classes == 1 ? "" : "es", data->format,
                data->index.holds_out && data->valid && data->train ? ", split by the seed" : "");
    if (!data->train)
        return true;
    if (!split_fingerprint(data->train, &data->fingerprint))
        return false;
    if (data->record.is_fixed && data->fingerprint == data->record.fingerprints[1])
        data->fingerprint = data->record.fingerprints[0];
    return !request->valid || warn_of_missing_classes(data);
}

Data *data_open(const char *path, const DataRequest *request, uint64_t seed) {
    Data *data = data_index(path, request, NULL);
    if (data && data_choose_sides(data, (SplitRules){.seed = seed}) && data_take_sides(data))
        return data;
    data_close(data);
    return NULL;
}

void data_close(Data *data) {
    if (!data)
        return;
    split_close(data->train);
    split_close(data->valid);
    pictures_free(&data->record.pictures);
    free(data->sides);
    strings_free(&data->names);
    index_free(&data->index);
    description_free(&data->source);
    free(data);
}

// A run identifies its images once, even if the split did not need that, and reads them back for its model file.
size_t data_bytes(const Data *data) {
    size_t entries = (size_t)data->index.size,
           pictures = MAX(data->record.pictures.capacity, data->train ? entries : 0);
    return sizeof *data + 2 * strings_bytes(&data->names) + index_bytes(&data->index) +
           entries * (sizeof(int) + sizeof(Side)) + (data->train ? 4 : 1) * pictures * sizeof(Picture) +
           strings_bytes(&data->record.pictures.paths);
}

bool data_write_record(const Data *data, const char *path, const atomic_bool *stop) {
    if (data->record.pictures.count > 0)
        return record_write(path, &data->index, &data->record);
    SplitRecord record = data->record;
    bool ok = identify(&data->index, data->sides, &(Pictures){0}, stop, &record.pictures);
    for (int i = 0; ok && i < data->index.size; i++)
        record.pictures.items[i].side = data->sides[i];
    ok = ok && record_write(path, &data->index, &record);
    pictures_free(&record.pictures);
    return ok;
}

bool list_images(const char *folder, Strings *paths) {
    Index index = {0};
    Scan scan = {.index = &index, .working_folder = {"."}};
    Path plain;
    bool ok = path_without_end_slashes(&plain, folder) && walk_images(&scan, plain.text);
    *paths = index.paths;
    scan_free(&scan);
    return ok;
}
