// Opens a data set: finds its parts, settles its classes, and labels its splits.
#include "data/data.h"

#include "base/memory.h"
#include "base/text.h"
#include "data/classes.h"
#include "data/coco.h"
#include "data/label_files.h"
#include "data/names.h"
#include "data/split_names.h"
#include "data/validation.h"

#include <stdlib.h>
#include <string.h>

enum { SHOWN_FAULTS = 10, SHOWN_NAMES = 10 };

typedef struct {
    const char *path;
    const DataRequest *request;
    Layout *layout; // the data's
    Strings labels; // what a classifier's paths are matched with, where that is not the data's `names`
    bool classes_are_folders;
    int *known_places; // the run's number for each of the data's classes, or NULL where they keep their own
    Data *data;
    Strings *faults;
} Opening;

static bool open_split(const Opening *opening, bool training, Split **split) {
    const Layout *layout = opening->layout;
    const char *source = training ? layout->train.text : layout->valid.text;
    const Strings *more = training ? &layout->more_train : &layout->more_valid;
    if (*split)
        return true;
    if (is_json_name(source) && !opening->request->detector)
        return fail("%s: a COCO file has boxes, and this network is a classifier; use a detector", source);
    Catalog *catalog =
        is_json_name(source) ? coco_open(source, opening->faults) : catalog_open(source, layout->home.text);
    if (!(*split = split_open(catalog, true)))
        return false;
    catalog->range = opening->request->range;
    catalog->as_released = opening->request->as_released;
    if (training && layout->hold_out && opening->request->train)
        warn_if_pooled(catalog, opening->request->detector);
    for (int i = 0; i < more->count; i++)
        if (!catalog_extend(catalog, strings_at(more, i)))
            return false;
    (*split)->size = catalog->size;
    return true;
}

static bool has_own_valid(const Layout *layout) {
    return layout->valid.text[0] && (strcmp(layout->train.text, layout->valid.text) != 0 ||
                                     layout->more_train.count + layout->more_valid.count > 0);
}

static bool read_boxes(const Opening *opening, Catalog *catalog, int classes) {
    return catalog->truth_starts ||
           label_from_files(catalog, &(Labels){classes, .keypoints = opening->layout->keypoints}, opening->faults);
}

// COCO's classes keep their order, and those of Pascal VOC are sorted. Both splits count, whichever is wanted, so that
// the classes are the same for every command.
static bool find_names_in_labels(const Opening *opening) {
    const Layout *layout = opening->layout;
    Data *data = opening->data;
    if (!path_exists(layout->train.text) || !open_split(opening, true, &data->train))
        return !opening->request->train; // Scoring needs no training images.
    Catalog *catalog = data->train->catalog;
    const LabelFormat *format = catalog->truth_starts ? NULL : find_label_format(catalog);
    if (!format || !format->name)
        return strings_add_all(&data->names, &catalog->label_names);
    Strings all = {0};
    bool ok = read_boxes(opening, catalog, MAX_CLASSES) && strings_add_all(&all, &catalog->label_names) &&
              (!has_own_valid(layout) ||
               (open_split(opening, false, &data->valid) && read_boxes(opening, data->valid->catalog, MAX_CLASSES) &&
                strings_add_all(&all, &data->valid->catalog->label_names))) &&
              distinct_names(&all, &data->names, NULL);
    strings_free(&all);
    return ok;
}

static bool find_names(Opening *opening) {
    Layout *layout = opening->layout;
    Data *data = opening->data;
    if (layout->own_names.count > 0)
        return strings_add_all(&data->names, &layout->own_names);
    if (!layout->names.text[0])
        layout->names = layout->labels;
    else if (layout->labels.text[0] && !read_names(layout->labels.text, &opening->labels))
        return false;
    if (layout->names.text[0]) {
        if (!read_names(layout->names.text, &data->names))
            return false;
        return opening->labels.count == 0 || opening->labels.count == data->names.count ||
               fail("%s: %s has %d names, but %s has %d; give both a line for each class", opening->path,
                    layout->names.text, data->names.count, layout->labels.text, opening->labels.count);
    }
    if (opening->request->detector)
        return !layout->train.text[0] || find_names_in_labels(opening);
    opening->classes_are_folders = is_folder(layout->train.text);
    return !opening->classes_are_folders ||
           (open_split(opening, true, &data->train) && classes_from_folders(data->train->catalog, &data->names));
}

static bool are_numbers(const Strings *names) {
    int64_t number;
    for (int i = 0; i < names->count; i++)
        if (!parse_integer(strings_at(names, i), &number) || number != i)
            return false;
    return true;
}

// Where no image is scored, a file of names only says what to show, and may well be a translation.
static bool match_known_names(Opening *opening) {
    const Strings *known = opening->request->known_names, *names = &opening->data->names;
    if (!known || known->count == 0 || names->count == 0 ||
        (!opening->classes_are_folders && (!opening->request->valid || are_numbers(known))))
        return true;
    int *places = opening->known_places = allocate((size_t)names->count, sizeof *places);
    if (!places || !match_names(names, known, places))
        return false;
    for (int i = 0; i < names->count; i++) {
        if (places[i] >= 0)
            continue;
        char list[512] = "";
        for (int j = 0; j < MIN(known->count, SHOWN_NAMES); j++)
            append_text(list, sizeof list, "%s%s", j ? ", " : "", strings_at(known, j));
        return fail("%s: the weights were not trained on a class \"%s\". Their classes are %s%s. Give it the name that "
                    "it had in training, or remove it",
                    opening->layout->names.text[0] ? opening->layout->names.text : opening->layout->train.text,
                    strings_at(names, i), list, known->count > SHOWN_NAMES ? " and more" : "");
    }
    return true;
}

static void renumber(Catalog *catalog, const int *places, int count) {
    size_t truths = catalog->truth_starts ? catalog->truth_starts[catalog->size] : (size_t)catalog->size;
    for (Truth *truth = catalog->truths; truth < catalog->truths + truths; truth++)
        truth->label = truth->label < count ? places[truth->label] : 0;
}

static bool take_known_names(const Opening *opening) {
    Data *data = opening->data;
    if (!opening->known_places)
        return true;
    if (data->valid)
        renumber(data->valid->catalog, opening->known_places, data->names.count);
    strings_free(&data->names);
    data->classes = opening->request->known_names->count;
    return strings_add_all(&data->names, opening->request->known_names);
}

// Leaves 0 where only the labels can tell.
static bool settle_class_count(Opening *opening) {
    const Layout *layout = opening->layout;
    int network = opening->known_places ? 0 : opening->request->classes, stated = layout->classes,
        named = opening->data->names.count;
    int classes = opening->data->classes = named ? named : stated ? stated : network;
    if ((!network || network == classes) && (!stated || stated == classes))
        return true;
    char counts[PATH_MAX + 256] = "";
    if (network)
        append_text(counts, sizeof counts, ", the network has %d %s", network,
                    opening->request->detector ? "classes" : "outputs");
    if (stated)
        append_text(counts, sizeof counts, ", this file has classes=%d", stated);
    if (named)
        append_text(counts, sizeof counts, ", %s has %d %s",
                    layout->names.text[0] ? layout->names.text : layout->train.text, named,
                    opening->classes_are_folders ? "class folders" : "names");
    const char *place = opening->request->classes_place ? opening->request->classes_place : "";
    return strings_format(opening->faults, "%s: the counts of classes disagree:%s; make them equal%s%s", opening->path,
                          counts + 1, place[0] ? ". The network's count is set by " : "", place);
}

// Labels that have names of their own take the numbers of the data's classes.
static bool renumber_by_names(const Opening *opening, Catalog *catalog) {
    const Strings *own = &catalog->label_names;
    int *places = allocate((size_t)own->count, sizeof *places), unknown = -1;
    bool ok = places && match_names(own, &opening->data->names, places);
    for (size_t i = 0; ok && i < catalog->truth_starts[catalog->size]; i++) {
        int label = catalog->truths[i].label;
        unknown = places[label] < 0 ? label : unknown;
        catalog->truths[i].label = MAX(places[label], 0);
    }
    const Layout *layout = opening->layout;
    if (ok && unknown >= 0)
        ok = strings_format(opening->faults,
                            "%s: some boxes have the class \"%s\", which %s lacks; add it there, or correct the name",
                            catalog->source.text, strings_at(own, unknown),
                            layout->names.text[0] ? layout->names.text : layout->train.text);
    free(places);
    return ok;
}

static bool label_boxes(const Opening *opening, Catalog *catalog, int classes) {
    const Data *data = opening->data;
    const char *own_names = data->valid && catalog == data->valid->catalog ? opening->layout->valid_names.text : "";
    Strings own = {0};
    bool ok = (!own_names[0] || catalog->truth_starts || read_names(own_names, &own)) &&
              read_boxes(opening, catalog, own.count ? own.count : classes);
    if (ok && catalog->label_names.count == 0)
        ok = strings_add_all(&catalog->label_names, &own);
    strings_free(&own);
    if (ok && data->names.count == 0) // The training images, which would name the classes, are not here.
        ok = strings_add_all(&opening->data->names, &catalog->label_names);
    return ok && (catalog->label_names.count == 0 || renumber_by_names(opening, catalog));
}

static bool label(const Opening *opening, Catalog *catalog) {
    const Data *data = opening->data;
    int classes = data->classes ? data->classes : MAX_CLASSES;
    if (opening->request->detector && catalog->idx)
        return fail("%s: IDX files have no boxes; give a detector images with label files", catalog->source.text);
    if (opening->request->detector)
        return label_boxes(opening, catalog, classes);
    if (catalog->idx)
        return label_from_idx(catalog, classes, opening->faults);
    if (data->names.count == 0)
        return fail("%s: a classifier's images are labelled by the class names in their paths; add labels = a file "
                    "with one name on each line",
                    opening->path);
    return label_from_paths(catalog, opening->labels.count ? &opening->labels : &data->names,
                            opening->classes_are_folders, opening->faults);
}

static int classes_in_labels(const Split *split) {
    int classes = 1;
    for (int i = 0, count; split && i < split->size; i++) {
        const Truth *truths = split_truths(split, i, &count);
        for (int j = 0; j < count; j++)
            classes = MAX(classes, truths[j].label + 1);
    }
    return classes;
}

static bool open_splits(Opening *opening) {
    const Layout *layout = opening->layout;
    const DataRequest *request = opening->request;
    Data *data = opening->data;
    if (request->train || (request->valid && layout->hold_out)) {
        if (!open_split(opening, true, &data->train) || !label(opening, data->train->catalog))
            return false;
    } else {
        split_close(data->train); // It was listed only for its classes.
        data->train = NULL;
    }
    if (request->valid && layout->valid.text[0]) {
        bool same = data->train && !has_own_valid(layout);
        if (same && request->train)
            warn("%s is named for both training and validation, so the scores will be too high; name other images for "
                 "validation",
                 layout->train.text);
        if (same ? !(data->valid = split_open(data->train->catalog, false))
                 : !open_split(opening, false, &data->valid) || !label(opening, data->valid->catalog))
            return false;
    }
    if (data->classes == 0 && (data->train || data->valid))
        data->classes = MAX(classes_in_labels(data->train), classes_in_labels(data->valid));
    bool unstated = request->train && !request->detector && data->names.count == 0 && layout->classes == 0;
    if (unstated && classes_in_labels(data->train) < data->classes)
        warn("%s: the network has %d outputs, but the labels go only up to %d", layout->train.text, data->classes,
             classes_in_labels(data->train) - 1);
    if (data->train && layout->hold_out &&
        !choose_validation(data->train, data->classes, request, opening->path, &data->valid))
        return false;
    return request->train || !request->valid || data->valid ||
           fail("%s: there are too few images to keep some for validation; add a val/ folder, or pass --all",
                opening->path);
}

// Two splits may share a catalog, which then passes to the one that stays.
static void drop_unwanted_splits(Data *data, const DataRequest *request) {
    data->held_out = request->train && data->layout.hold_out ? data->valid : NULL;
    if (!request->valid) {
        if (!data->held_out)
            split_close(data->valid);
        data->valid = NULL;
    }
    if (!request->train && data->train && data->valid) {
        data->valid->owns_catalog = true;
        data->train->owns_catalog = false;
        split_close(data->train);
        data->train = NULL;
    }
}

static bool finish(const Opening *opening) {
    Data *data = opening->data;
    drop_unwanted_splits(data, opening->request);
    if (!take_known_names(opening) || !number_classes(&data->names, data->classes))
        return false;
    char *text = data->description;
    size_t capacity = sizeof data->description;
    if (data->train)
        append_text(text, capacity, "%d training %s", data->train->size, data->valid ? "and " : "images in ");
    if (data->valid)
        append_text(text, capacity, "%d validation images in ", data->valid->size);
    append_text(text, capacity, "%d class%s", data->classes, data->classes == 1 ? "" : "es");
    const Split *split = data->train ? data->train : data->valid;
    if (split)
        append_text(text, capacity, " (%s%s)", split->catalog->format,
                    opening->layout->hold_out && data->valid ? ", split by the seed" : "");
    if (split && data->layout.choice[0])
        note("splits    %s", data->layout.choice);
    return !data->train || split_fingerprint(data->train, &data->fingerprint);
}

Data *data_open_leniently(const char *path, const DataRequest *request, Strings *faults) {
    Opening opening = {.path = path, .request = request, .data = allocate(1, sizeof(Data)), .faults = faults};
    opening.layout = opening.data ? &opening.data->layout : NULL;
    bool ok = opening.data && layout_find(path, request, opening.layout, &opening.data->settings) &&
              find_names(&opening) && match_known_names(&opening) && settle_class_count(&opening) &&
              open_splits(&opening) && finish(&opening);
    strings_free(&opening.labels);
    free(opening.known_places);
    if (ok)
        return opening.data;
    data_close(opening.data);
    return NULL;
}

Data *data_open(const char *path, const DataRequest *request) {
    Strings faults = {0};
    Data *data = data_open_leniently(path, request, &faults);
    if (faults.count > 0) {
        char text[ERROR_CAPACITY] = "";
        for (int i = 0; i < MIN(faults.count, SHOWN_FAULTS); i++)
            append_text(text, sizeof text, "%s%s", i ? "\n" : "", strings_at(&faults, i));
        if (faults.count > SHOWN_FAULTS)
            append_text(text, sizeof text, "\nand %d more faults, which `trainer check` lists",
                        faults.count - SHOWN_FAULTS);
        error_set("%s%s%s", text, data ? "" : "\n", data ? "" : error_message());
        if (data)
            lasting_failure();
        data_close(data);
        data = NULL;
    }
    strings_free(&faults);
    return data;
}

void data_close(Data *data) {
    if (!data)
        return;
    split_close(data->train);
    split_close(data->valid ? data->valid : data->held_out);
    strings_free(&data->names);
    layout_free(&data->layout);
    free(data->settings.backup);
    free(data);
}

size_t data_bytes(const Data *data) {
    return data->names.text_size + split_bytes(data->train) + split_bytes(data->valid ? data->valid : data->held_out);
}

// Lists grow by half, and the labels are gathered in parts before they are joined. A record of the split is sorted.
size_t data_opening_bytes(const Data *data) {
    return 3 * data_bytes(data) + MAX(data->train ? data->train->catalog->passing_bytes : 0,
                                      data->valid ? data->valid->catalog->passing_bytes : 0);
}
