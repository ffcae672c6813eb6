// Turns the records of each image into its truths, as their tool meant them.
#include "base/team.h"
#include "dataset/scan/scan.h"

static const double ROUNDING = 1.5e-4; // what rounding to four places can put outside the image

#define record_of(scan, claim) (&labels_of(scan, (claim)->file)->records[(claim)->record])

bool add_truth(Scan *scan, Truth truth) {
    Index *index = scan->index;
    if (!RESERVE(index->truths, scan->truth_capacity, index->truth_count + 1))
        return false;
    index->truths[index->truth_count++] = truth;
    return true;
}

// `*label` is -1 after a fault, whose error is set.
static bool class_of(Scan *scan, int file, const Mark *mark, int *label) {
    int own = scan->folders[scan->files[file].folder].names, stated = scan->description->classes;
    const Strings *names = own < 0 ? NULL : &scan->lists[own].names;
    const char *name =
        format_of(scan, file)->is_numbered ? NULL : strings_at(&labels_of(scan, file)->names.list, mark->label);
    int64_t number = mark->label;
    // A table may give the numbers of a list's classes.
    if (name && !(names && format_of(scan, file) == &CSV_FORMAT && find_name(&scan->classes, name, strlen(name)) < 0 &&
                  parse_integer(name, &number) && number >= 0))
        return (*label = name_place(&scan->classes, name)) >= 0;
    int count = names ? names->count : stated ? stated : scan->request->classes ? scan->request->classes : MAX_CLASSES;
    scan->has_class_zero |= number == 0;
    scan->has_class_past_end |= number == count;
    *label = number < count ? (int)number : -1;
    if (*label < 0)
        error_set("there is no class %lld; with %d classes, use a whole number from 0 to %d", (long long)number, count,
                  count - 1);
    if (*label < 0 || !names ||
        (number < scan->fixed_classes &&
         strcmp(strings_at(names, *label), strings_at(&scan->classes.list, *label)) == 0))
        return true;
    return (*label = name_place(&scan->classes, strings_at(names, *label))) >= 0;
}

// Returns how much was cut off the ends.
static double clip_to_image(double *centre, double *size) {
    double low = *centre - *size / 2, high = *centre + *size / 2, excess = fmax(-low, high - 1);
    if (excess > 0) {
        *centre = (fmax(low, 0) + fmin(high, 1)) / 2;
        *size = fmin(high, 1) - fmax(low, 0);
    }
    return excess;
}

// How a record's boxes lie on the upright image.
typedef struct {
    double size[2];
    int orientation; // that is still to be applied
} Frame;

// A tool that ignored the EXIF rotation states the size of the stored pixels. An image that cannot be read is reported
// when it is loaded, unless its size is needed here.
static bool find_frame(const Scan *scan, const Claim *claim, const float stated[2], Frame *frame) {
    bool sideways = is_sideways(claim->orientation);
    const double upright[] = {claim->size[sideways], claim->size[!sideways]};
    *frame = (Frame){{stated[0], stated[1]}, 1};
    if (!(stated[0] > 0 && stated[1] > 0))
        *frame = (Frame){{upright[0], upright[1]}, 1};
    if (frame->size[0] == 0)
        return fail("the labels do not give the size of %s, and it cannot be read", image_path(scan, claim->image));
    double own = frame->size[0] - frame->size[1], real = upright[0] - upright[1];
    if (own * real < 0 && sideways)
        frame->orientation = claim->orientation;
    return own * real >= 0 || sideways ||
           fabs(frame->size[0] * upright[0] / (frame->size[1] * upright[1]) - 1) > 0.01 ||
           fabs(own) < 0.1 * frame->size[0] ||
           fail(
               "the labels are for an image of %gx%g, but %s is %gx%g, so it was turned after it was labelled; turn it "
               "back, or correct the width and the height here",
               frame->size[0], frame->size[1], image_path(scan, claim->image), upright[0], upright[1]);
}

static double place_box(const Mark *mark, const Frame *frame, Box *box) {
    double own[4];
    bool turns = is_sideways(frame->orientation);
    for (int i = 0; i < 4; i++)
        own[i ^ turns] = mark->box[i] / frame->size[i % 2];
    own[turns] = starts_at_right(frame->orientation) ? 1 - own[turns] : own[turns];
    own[!turns] = starts_at_bottom(frame->orientation) ? 1 - own[!turns] : own[!turns];
    double excess = fmax(clip_to_image(&own[0], &own[2]), clip_to_image(&own[1], &own[3]));
    *box = (Box){(float)own[0], (float)own[1], (float)own[2], (float)own[3]};
    return excess;
}

// The work on one file's records of one image.
typedef struct {
    Scan *scan;
    const Claim *first, *end;
    bool counts; // It is not just compared with another file's, so what is noticed is said.
    Map seen;    // its truths
    size_t boxes, tiny_boxes;
} Reading;

static bool notice(const Reading *reading, Remark kind, int line) {
    return !reading->counts || remark(reading->scan, kind, file_path(reading->scan, reading->first->file), line);
}

static bool add_line_fault(const Reading *reading, int line) {
    Scan *scan = reading->scan;
    const char *path = file_path(scan, reading->first->file);
    if (!is_wanted(scan, scan->images[reading->first->image].statement.sides))
        return notice(reading, REMARK_UNWANTED_FAULT, line);
    return strings_format(scan->faults, "%s:%d: %s", path, line, error_message());
}

static bool add_mark_truth(Reading *reading, const Mark *mark, const Frame *frame) {
    static const Remark remarks[] = {REMARK_COUNT, REMARK_POLYGON, REMARK_SIX_COLUMNS, REMARK_DIFFICULT, REMARK_CROWD};
    Scan *scan = reading->scan;
    Truth truth = {.weight = mark->kind == MARK_DIFFICULT ? WEIGHT_DIFFICULT
                             : mark->kind == MARK_CROWD   ? WEIGHT_CROWD
                                                          : 1};
    double excess = mark->kind < MARK_NO_AREA ? place_box(mark, frame, &truth.box) : 0;
    if (mark->kind == MARK_NO_AREA)
        return notice(reading, REMARK_DROPPED, mark->line);
    if (!class_of(scan, reading->first->file, mark, &truth.label))
        return false;
    if (truth.label < 0)
        return add_line_fault(reading, mark->line);
    if (mark->kind != MARK_CLASS && !(truth.box.w > 0 && truth.box.h > 0))
        return notice(reading, REMARK_DROPPED, mark->line);
    uint64_t key = hash_bytes(0, (const char *)&truth, sizeof truth);
    if (map_get(&reading->seen, key) >= 0)
        return notice(reading, REMARK_REPEATED, mark->line);
    if (mark->kind != MARK_CLASS && !format_of(scan, reading->first->file)->is_numbered) {
        reading->boxes++;
        reading->tiny_boxes += fmax(mark->box[0] + mark->box[2] / 2, mark->box[1] + mark->box[3] / 2) <= 1.01;
    }
    return map_put(&reading->seen, key, 0) && add_truth(scan, truth) &&
           (excess <= ROUNDING || notice(reading, REMARK_CLIPPED, mark->line)) &&
           (mark->kind == MARK_BOX || mark->kind == MARK_CLASS || notice(reading, remarks[mark->kind], mark->line));
}

// Adds either the objects or the regions. A detector takes only boxes, and a classifier only classes.
static bool add_truths(Reading *reading, bool regions) {
    Scan *scan = reading->scan;
    bool detector = scan->index->detector, ok = true;
    for (const Claim *claim = reading->first; ok && claim < reading->end; claim++) {
        const Record *record = record_of(scan, claim);
        Frame frame = {{1, 1}, 1};
        if (detector && record->marks > 0 && !format_of(scan, claim->file)->is_numbered &&
            !find_frame(scan, reading->first, record->size, &frame))
            return regions || add_line_fault(reading, record->line);
        ok =
            regions || frame.orientation == 1 || claim > reading->first || notice(reading, REMARK_TURNED, record->line);
        for (int i = 0; ok && i < record->marks; i++) {
            const Mark *mark = &labels_of(scan, claim->file)->marks[record->first_mark + (size_t)i];
            if ((mark->kind == MARK_CLASS) != detector &&
                regions == (mark->kind == MARK_DIFFICULT || mark->kind == MARK_CROWD))
                ok = add_mark_truth(reading, mark, &frame);
        }
    }
    return ok;
}

static bool has_names(const Scan *scan, int file) {
    return !format_of(scan, file)->is_numbered || scan->folders[scan->files[file].folder].names >= 0;
}

// The first file gives an image its truths, and any other must agree.
static bool read_claims(Reading *reading) {
    Scan *scan = reading->scan;
    Index *index = scan->index;
    FoundImage *image = &scan->images[reading->first->image];
    int file = reading->first->file, line = record_of(scan, reading->end - 1)->line;
    size_t start = index->truth_count;
    reading->counts = file == image->file;
    bool ok = add_truths(reading, false);
    int objects = (int)(index->truth_count - start);
    ok = ok && add_truths(reading, true);
    map_free(&reading->seen);
    size_t count = index->truth_count - start;
    if (!ok)
        return false;
    if (reading->counts) {
        image->first_truth = start;
        image->objects = index->detector ? objects : MIN(objects, 1);
        image->regions = (int)count - objects;
        image->is_labelled = index->detector || objects > 0;
        if (objects <= (index->detector ? MAX_IMAGE_BOXES : 1))
            return true;
        if (index->detector)
            error_set("there are more than the limit of %d boxes in one image", MAX_IMAGE_BOXES);
        else
            error_set(
                "%s has several labels, \"%s\" and \"%s\". A classifier learns one class for each image; keep one",
                image_path(scan, reading->first->image), strings_at(&scan->classes.list, index->truths[start].label),
                strings_at(&scan->classes.list, index->truths[start + 1].label));
        return add_line_fault(reading, line);
    }
    index->truth_count = start;
    const Truth *first = index->truths + image->first_truth, *second = index->truths + start;
    bool named = has_names(scan, file) == has_names(scan, image->file);
    if (truths_agree(first, image->objects + image->regions, second, (int)count, named))
        return true;
    error_set("this and %s give %s different labels; remove the wrong one", file_path(scan, image->file),
              image_path(scan, reading->first->image));
    return add_line_fault(reading, line);
}

static const Claim *end_of_file(const Scan *scan, const Claim *first) {
    const Claim *end = first;
    while (end < scan->claims + scan->claim_count && end->image == first->image && end->file == first->file)
        end++;
    return end;
}

// Only the first claim of a file on an image gets its size.
static bool measure_image(void *context, int index, int worker) {
    const Scan *scan = context;
    Claim *claim = &scan->claims[index];
    StoredImage stored;
    if (!format_of(scan, claim->file)->is_numbered &&
        (index == 0 || claim[-1].image != claim->image || claim[-1].file != claim->file) &&
        read_image_header(&scan->decoders[worker], image_path(scan, claim->image), &(DecodeTarget){.channels = 1},
                          &stored)) {
        claim->size[0] = stored.image.width;
        claim->size[1] = stored.image.height;
        claim->orientation = stored.orientation;
    }
    return true;
}

static bool measure_images(Scan *scan) {
    scan->decoders = allocate((size_t)team_size(), sizeof *scan->decoders);
    bool ok = scan->decoders &&
              team_try_each("measuring images", (int)scan->claim_count, FILES_PER_TASK, measure_image, scan);
    for (int i = 0; scan->decoders && i < team_size(); i++)
        decoder_free(&scan->decoders[i]);
    free(scan->decoders);
    return ok;
}

bool label_from_records(Scan *scan) {
    const Claim *end = scan->claims + scan->claim_count;
    Reading reading = {.scan = scan};
    int files[2] = {-1, -1}; // one whose classes are only numbers, and one whose classes have names
    if (scan->index->detector && !measure_images(scan))
        return false;
    for (reading.first = scan->claims; reading.first < end; reading.first = reading.end) {
        const Claim *first = reading.first;
        reading.end = end_of_file(scan, first);
        if (!read_claims(&reading))
            return false;
        if (reading.counts && scan->images[first->image].objects > 0)
            files[has_names(scan, first->file)] = first->file;
    }
    if (files[0] >= 0 && files[1] >= 0)
        return fail("%s gives its classes by number, and %s by name, so they cannot be joined; put a classes.txt with "
                    "the numbers' names beside the first",
                    file_path(scan, files[0]), file_path(scan, files[1]));
    if (files[0] >= 0)
        name_set_free(&scan->classes), scan->fixed_classes = 0;
    if (reading.boxes > 0 && reading.tiny_boxes == reading.boxes && files[1] >= 0)
        return fail("%s: this format gives boxes in pixels, but they all look like fractions; multiply them by the "
                    "image's width and height",
                    file_path(scan, files[1]));
    return !scan->has_class_past_end || scan->has_class_zero || scan->faults->count == 0 ||
           strings_format(scan->faults,
                          "%s: class 0 never occurs, so the labels seem to count from 1; subtract 1 from each class",
                          scan->path);
}
