#include "data/labels.h"

#include "base/lines.h"

#include <errno.h>
#include <string.h>
#include <strings.h>

enum { BOX_FIELDS = 5, LEAST_POLYGON_FIELDS = 7 };
static const double LEAST_PIXELS = 2; // A value this large is not a fraction that strayed outside the image.

static int count_words(const char *line) {
    int count = 0;
    for (; *(line += strspn(line, " \t;,")); line += strcspn(line, " \t;"))
        count++;
    return count;
}

// What the fields of a row come to.
typedef struct {
    int count;
    double values[BOX_FIELDS];
    double least[2], most[2];                  // of a polygon's x and y
    const char *first, *no_number, *in_pixels; // fields; the last two are the first such ones among those that count
    int no_number_at, in_pixels_at;
} Row;

static void add_field(Row *row, const char *field) {
    int index = row->count++, axis = (index + 1) % 2;
    double value = 0;
    if (!parse_number(field, &value) && !row->no_number)
        row->no_number = field, row->no_number_at = index;
    if (index > 0 && fabs(value) >= LEAST_PIXELS && !row->in_pixels)
        row->in_pixels = field, row->in_pixels_at = index;
    if (index < BOX_FIELDS)
        row->values[index] = value;
    if (index == 0)
        row->first = field;
    row->least[axis] = index <= 2 ? value : fmin(row->least[axis], value);
    row->most[axis] = index <= 2 ? value : fmax(row->most[axis], value);
}

// Commas part the fields only where nothing else does, so that in "0 0,5 0,5 0,2 0,2" they are decimal commas.
static Row split_fields(char *line) {
    bool spaced = count_words(line) >= BOX_FIELDS || !strchr(line, ',');
    Row row = {0}, filled = row; // The second leaves out empty fields at the end.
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
        add_field(&row, field);
        filled = field[0] ? row : filled;
    }
    return filled;
}

static bool is_polygon(const Labels *labels, const Row *row) {
    return row->count >= LEAST_POLYGON_FIELDS && !labels->keypoints;
}

static bool parse_row(Labels *labels, char *line, Row *row) {
    bool commas = strchr(line, ',') && !strchr(line, '.') && count_words(line) < BOX_FIELDS;
    const char *hint = strchr(line, ',') && !strchr(line, '.') ? "; if these are decimal commas, write points" : "";
    *row = split_fields(line);
    double *values = row->values;
    int used = is_polygon(labels, row) ? row->count : BOX_FIELDS;
    if (row->count < BOX_FIELDS || (is_polygon(labels, row) && (commas || row->count % 2 == 0)))
        return fail("expected the 5 fields \"class x y width height\", or a class and the x and y of each point of a "
                    "polygon, but found %d%s",
                    row->count, hint);
    if (row->no_number && row->no_number_at < used)
        return fail("\"%.40s\" is not a finite number; a row is \"class x y width height\"", row->no_number);
    labels->has_class_zero |= values[0] == 0;
    labels->has_class_past_end |= values[0] == labels->classes;
    if (values[0] < 0 || values[0] >= labels->classes || values[0] != floor(values[0]))
        return fail("there is no class %.40s; with %d classes, use a whole number from 0 to %d", row->first,
                    labels->classes, labels->classes - 1);
    if (row->in_pixels && row->in_pixels_at < used)
        return fail("%.40s looks like pixels; divide by the image's width and height%s", row->in_pixels, hint);
    for (int axis = 0; is_polygon(labels, row) && axis < 2; axis++) {
        values[1 + axis] = (row->least[axis] + row->most[axis]) / 2;
        values[3 + axis] = row->most[axis] - row->least[axis];
    }
    if (values[3] < 0 || values[4] < 0)
        return fail("the box has a negative size; give its centre, then its width and height");
    return true;
}

typedef struct {
    Labels *labels;
    const char *name;
    int rows, faults;
    bool starved;
} LabelReader;

static bool add_row(const LabelReader *reader, Row *row, int line) {
    Labels *labels = reader->labels;
    if (is_polygon(labels, row) && !labels_remark(labels, REMARK_POLYGON, reader->name, line))
        return false;
    if (row->count == BOX_FIELDS + 1 && !labels_remark(labels, REMARK_SIX_COLUMNS, reader->name, line))
        return false;
    return labels_add(labels, (int)row->values[0], row->values + 1, reader->name, line);
}

static bool read_row(void *context, char *line, int number) {
    LabelReader *reader = context;
    line[strcspn(line, "#")] = '\0';
    if (count_words(line) == 0)
        return true;
    if (++reader->rows > MAX_IMAGE_BOXES)
        return fail("there are more than the limit of %d boxes in one image", MAX_IMAGE_BOXES);
    Row row;
    if (parse_row(reader->labels, line, &row))
        reader->starved = !add_row(reader, &row, number);
    else if (++reader->faults == MAX_FILE_FAULTS)
        return fail("%s (after %d faults, the rest of the file was not read)", error_message(), MAX_FILE_FAULTS);
    else
        reader->starved = !strings_format(&reader->labels->faults, "%s:%d: %s", reader->name, number, error_message());
    return !reader->starved;
}

const char *last_image_folder(const char *path) {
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

bool labels_read(Labels *labels, FILE *stream, const char *name, const char *image) {
    LabelReader reader = {.labels = labels, .name = name};
    Path hidden, both;
    if (hides_another(image, name, &hidden) &&
        path_format(&both, "%s, which is read in place of %s", name, hidden.text) &&
        !labels_remark(labels, REMARK_DOUBLED, both.text, 0))
        return false;
    return read_stream_lines(stream, name, read_row, &reader) ||
           (!reader.starved && strings_add(&labels->faults, error_message()));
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
