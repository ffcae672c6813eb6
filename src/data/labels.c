#include "data/labels.h"

#include "base/lines.h"
#include "base/memory.h"
#include "base/team.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum { BOX_FIELDS = 5, MAX_FIELDS = 6, MAX_FILE_FAULTS = 100, IMAGES_PER_TASK = 64 };
static const double LEAST_PIXELS = 2;  // A value this large is not a fraction that strayed outside the image.
static const double ROUNDING = 1.5e-4; // what rounding to four places can put outside the image

static int count_words(const char *line) {
    int count = 0;
    for (; *(line += strspn(line, " \t;,")); line += strcspn(line, " \t;"))
        count++;
    return count;
}

// Commas part the fields only where nothing else does, so that in "0 0,5 0,5 0,2 0,2" they are decimal commas.
// Returns the count of all the fields, of which the first BOX_FIELDS are stored.
static int split_fields(char *line, char **fields) {
    bool spaced = count_words(line) >= BOX_FIELDS || !strchr(line, ',');
    int count = 0, filled = 0;
    for (char *field; (field = strsep(&line, spaced ? " \t;" : ","));) {
        size_t length = strlen(field);
        if (length > 0 && field[length - 1] == ',')
            field[length - 1] = '\0';
        field = unquote(trim(field));
        if (spaced && field[0] == '\0')
            continue;
        char *comma = strchr(field, ',');
        if (comma)
            *comma = '.';
        if (count < BOX_FIELDS)
            fields[count] = field;
        count++;
        filled = field[0] ? count : filled;
    }
    return filled;
}

static bool parse_row(Labels *labels, char *line, double *values) {
    char *fields[BOX_FIELDS];
    bool commas = strchr(line, ',') && !strchr(line, '.');
    int count = split_fields(line, fields);
    const char *hint = commas ? "; if these are decimal commas, write points" : "";
    if (count > MAX_FIELDS)
        return fail("%d fields look like a polygon; export boxes, as \"class x y width height\"%s", count, hint);
    if (count < BOX_FIELDS)
        return fail("expected the 5 fields \"class x y width height\", but found %d%s", count, hint);
    for (int i = 0; i < BOX_FIELDS; i++)
        if (!parse_number(fields[i], &values[i]))
            return fail("\"%.40s\" is not a finite number; a row is \"class x y width height\"", fields[i]);
    labels->has_class_zero |= values[0] == 0;
    labels->has_class_past_end |= values[0] == labels->classes;
    if (values[0] < 0 || values[0] >= labels->classes || values[0] != floor(values[0]))
        return fail("there is no class %.40s; with %d classes, use a whole number from 0 to %d", fields[0],
                    labels->classes, labels->classes - 1);
    for (int i = 1; i < BOX_FIELDS; i++)
        if (fabs(values[i]) >= LEAST_PIXELS)
            return fail("%.40s looks like pixels; divide by the image's width and height%s", fields[i], hint);
    if (values[3] < 0 || values[4] < 0)
        return fail("the box has a negative size; give its centre, then its width and height");
    return true;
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

typedef struct {
    Labels *labels;
    const char *name;
    int rows, faults;
    bool starved;
} LabelReader;

static bool add_box(Labels *labels, double *values, const char *name, int line) {
    double excess = fmax(clip_to_image(&values[1], &values[3]), clip_to_image(&values[2], &values[4]));
    Box box = {(float)values[1], (float)values[2], (float)values[3], (float)values[4]};
    if (box.w <= 0 || box.h <= 0)
        return labels->dropped++ > 0 || strings_format(&labels->first_dropped, "%s:%d", name, line);
    labels->clipped += excess > ROUNDING;
    if (!RESERVE(labels->truths, labels->capacity, labels->count + 1))
        return false;
    labels->truths[labels->count++] = (Truth){(int)values[0], 1, box};
    return true;
}

static bool read_row(void *context, char *line, int number) {
    LabelReader *reader = context;
    line[strcspn(line, "#")] = '\0';
    if (count_words(line) == 0)
        return true;
    if (++reader->rows > MAX_IMAGE_BOXES)
        return fail("there are more than the limit of %d boxes in one image", MAX_IMAGE_BOXES);
    double values[BOX_FIELDS];
    if (parse_row(reader->labels, line, values))
        reader->starved = !add_box(reader->labels, values, reader->name, number);
    else if (++reader->faults == MAX_FILE_FAULTS)
        return fail("%s (after %d faults, the rest of the file was not read)", error_message(), MAX_FILE_FAULTS);
    else
        reader->starved = !strings_format(&reader->labels->faults, "%s:%d: %s", reader->name, number, error_message());
    return !reader->starved;
}

bool labels_read(Labels *labels, FILE *stream, const char *name) {
    LabelReader reader = {.labels = labels, .name = name};
    return read_stream_lines(stream, name, read_row, &reader) ||
           (!reader.starved && strings_add(&labels->faults, error_message()));
}

void labels_free(Labels *labels) {
    free(labels->truths);
    strings_free(&labels->faults);
    strings_free(&labels->first_dropped);
    strings_free(&labels->first_doubled);
}

static const char *last_image_folder(const char *path) {
    const char *last = NULL;
    for (const char *at = path, *slash; (slash = strchr(at, '/')); at = slash + 1)
        if (strncasecmp(at, "images/", 7) == 0 || strncasecmp(at, "JPEGImages/", 11) == 0)
            last = at;
    return last;
}

FILE *open_label_file(const char *image, Path *path) {
    static const char *const extensions[] = {".txt", ".TXT"}, *const folders[] = {NULL, "labels", "Labels", "LABELS"};
    const char *stop = path_extension(image), *folder = last_image_folder(image);
    for (int i = 0; i < COUNT_OF(extensions); i++) {
        for (int j = 0; j < (folder ? COUNT_OF(folders) : 1); j++) {
            const char *head_end = j ? folder : stop, *tail = j ? strchr(folder, '/') : stop;
            if (!path_format(path, "%.*s%s%.*s%s", (int)(head_end - image), image, j ? folders[j] : "",
                             (int)(stop - tail), tail, extensions[i]))
                continue;
            FILE *stream = fopen(path->text, "rbe");
            if (stream || (errno != ENOENT && errno != ENOTDIR))
                return stream;
        }
    }
    errno = ENOENT;
    return NULL;
}

// A file beside the image hides one in a labels/ folder.
static bool hides_another(const char *image, const char *found, Path *other) {
    const char *folder = last_image_folder(image), *tail = folder ? strchr(folder, '/') : NULL;
    return folder && strncmp(found, image, (size_t)(tail - image)) == 0 &&
           path_format(other, "%.*slabels%.*s.txt", (int)(folder - image), image, (int)(path_extension(image) - tail),
                       tail) &&
           path_exists(other->text) && !same_file(found, other->text);
}

// Without one, darknet writes beside the image, except in the layouts of VOC and COCO.
bool label_file_to_write(const char *image, Path *path) {
    static const char *const layouts[] = {"/JPEGImages/", "/images/train2014/", "/images/val2014/",
                                          "/images/train2017/", "/images/val2017/"};
    FILE *existing = open_label_file(image, path);
    if (existing)
        return fclose(existing) == 0;
    Path stem;
    if (!path_format(&stem, "%s%.*s", image[0] == '/' ? "" : "./", (int)(path_extension(image) - image), image))
        return false;
    for (int i = 0; i < COUNT_OF(layouts); i++) {
        const char *folder = strstr(stem.text, layouts[i]);
        if (folder)
            return path_format(path, "%.*s/labels%s.txt", (int)(folder - stem.text), stem.text,
                               strchr(folder + 1, '/')) &&
                   make_folders(path_folder(path->text).text);
    }
    return path_format(path, "%s.txt", stem.text);
}

typedef struct {
    Catalog *catalog;
    Labels *parts; // one for each task
    atomic_size_t done;
} Reading;

// Leaves each image's count of boxes in truth_starts[image + 1].
static bool read_part(void *context, int task, int worker) {
    Reading *reading = context;
    Catalog *catalog = reading->catalog;
    Labels *part = &reading->parts[task];
    int first = task * IMAGES_PER_TASK, end = MIN(first + IMAGES_PER_TASK, catalog->size);
    for (int i = first; i < end; i++) {
        Path image = catalog_path(catalog, i), path;
        size_t before = part->count;
        FILE *stream = open_label_file(image.text, &path);
        bool ok = true;
        if (stream) {
            ok = labels_read(part, stream, path.text);
            fclose(stream);
            Path hidden;
            if (ok && hides_another(image.text, path.text, &hidden) && part->doubled++ == 0)
                ok = strings_format(&part->first_doubled, "%s is read, and %s is not", path.text, hidden.text);
        } else if (errno == ENOENT) {
            part->missing++;
        } else {
            ok = strings_format(&part->faults, "%s: cannot open: %s", path.text, strerror(errno));
        }
        if (!ok)
            return false;
        catalog->truth_starts[i + 1] = part->count - before;
    }
    size_t count = (size_t)(end - first), done = atomic_fetch_add(&reading->done, count) + count;
    if (worker == 0 && done < (size_t)catalog->size) // One worker reports, so the count never runs backwards.
        report_progress("reading labels", done, (size_t)catalog->size);
    return true;
}

static bool report_totals(const Catalog *catalog, const Labels *total, Strings *faults) {
    const char *source = catalog->source.text;
    if (total->missing == (size_t)catalog->size)
        return strings_format(
            faults,
            "%s: none of its %d images has a label file; put a .txt of the same name beside each image, "
            "such as %s, or in a labels/ folder with the same layout as images/",
            source, catalog->size, catalog_path(catalog, 0).text);
    if (total->missing > 0)
        warn("%s: %zu of %d images have no label file, and count as background", source, total->missing, catalog->size);
    if (total->doubled > 0)
        warn("%s: %zu images have two files of labels; remove the wrong ones. For example, %s", source, total->doubled,
             strings_at(&total->first_doubled, 0));
    if (total->clipped > 0)
        warn("%s: boxes clipped because they reach outside their image: %zu", source, total->clipped);
    if (total->dropped > 0)
        warn("%s: boxes dropped because they have no area inside their image: %zu, the first at %s", source,
             total->dropped, strings_at(&total->first_dropped, 0));
    return true;
}

static bool join_parts(Catalog *catalog, const Labels *parts, int count, Strings *faults) {
    for (int i = 0; i < catalog->size; i++)
        catalog->truth_starts[i + 1] += catalog->truth_starts[i];
    catalog->truths = allocate(catalog->truth_starts[catalog->size], sizeof(Truth));
    if (!catalog->truths)
        return false;
    Labels total = {0};
    for (const Labels *part = parts; part < parts + count; part++) {
        for (size_t i = 0; i < part->count; i++)
            catalog->truths[total.count++] = part->truths[i];
        total.clipped += part->clipped;
        total.first_dropped = total.dropped ? total.first_dropped : part->first_dropped;
        total.dropped += part->dropped;
        total.first_doubled = total.doubled ? total.first_doubled : part->first_doubled;
        total.doubled += part->doubled;
        total.missing += part->missing;
        total.has_class_zero |= part->has_class_zero;
        total.has_class_past_end |= part->has_class_past_end;
    }
    if (total.has_class_past_end && !total.has_class_zero &&
        !strings_format(faults,
                        "%s: class 0 never occurs, so the labels seem to count from 1; subtract 1 from each class",
                        catalog->source.text))
        return false;
    for (const Labels *part = parts; part < parts + count; part++)
        if (!strings_add_all(faults, &part->faults))
            return false;
    return report_totals(catalog, &total, faults);
}

bool label_from_files(Catalog *catalog, int classes, Strings *faults) {
    int tasks = divide_up(catalog->size, IMAGES_PER_TASK);
    Reading reading = {catalog, allocate((size_t)tasks, sizeof(Labels)), 0};
    if (!reading.parts)
        return false;
    for (int i = 0; i < tasks; i++)
        reading.parts[i].classes = classes;
    catalog->truth_starts = allocate((size_t)catalog->size + 1, sizeof(size_t));
    bool ok = catalog->truth_starts && team_try("read labels", tasks, read_part, &reading);
    report_progress("reading labels", (size_t)catalog->size, (size_t)catalog->size);
    ok = ok && join_parts(catalog, reading.parts, tasks, faults);
    for (int i = 0; i < tasks; i++)
        labels_free(&reading.parts[i]);
    free(reading.parts);
    return ok;
}
