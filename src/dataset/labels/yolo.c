// Darknet's label files: a row of "class x y width height" for each box.
#include "base/lines.h"
#include "dataset/labels/labels.h"

#include <string.h>

enum { BOX_FIELDS = 5, LEAST_POLYGON_FIELDS = 7, KEYPOINT_FIELDS = 3 };
static const double LEAST_PIXELS = 2; // A value this large is not a fraction that strayed outside the image.

static int count_words(const char *line) {
    int count = 0;
    for (; *(line += strspn(line, " \t;,")); line += strcspn(line, " \t;"))
        count++;
    return count;
}

// What the fields of a row come to.
typedef struct {
    int count, numbers;
    double values[BOX_FIELDS], last[2];
    Bounds polygon;
    const char *no_number, *in_pixels; // the first such fields
    int no_number_at, in_pixels_at;
    bool is_no_pose;
} Row;

// A pose has a box, and then the x, the y and the visibility of each point. Those that are visible lie near the box.
static bool is_keypoint(const Row *row, double visibility) {
    const double *box = row->values + 1, *point = row->last;
    return visibility == 0 || visibility == 2 ||
           (visibility == 1 && fabs(point[0] - box[0]) <= box[2] && fabs(point[1] - box[1]) <= box[3]);
}

static void add_field(Row *row, char *field) {
    int index = row->count++;
    double value = 0;
    if (parse_decimal(field, &value))
        row->numbers++;
    else if (!row->no_number)
        row->no_number = field, row->no_number_at = index;
    if (index > 0 && fabs(value) >= LEAST_PIXELS && !row->in_pixels)
        row->in_pixels = field, row->in_pixels_at = index;
    if (index < BOX_FIELDS)
        row->values[index] = value;
    else if ((index - BOX_FIELDS) % KEYPOINT_FIELDS == KEYPOINT_FIELDS - 1)
        row->is_no_pose |= !is_keypoint(row, value);
    if (index > 0 && index % 2 == 0)
        add_point(&row->polygon, row->last[1], value);
    row->last[0] = row->last[1];
    row->last[1] = value;
}

// Commas part the fields only where nothing else does, so that in "0 0,5 0,5 0,2 0,2" they are decimal commas.
static Row split_fields(char *line) {
    bool spaced = count_words(line) >= BOX_FIELDS || !strchr(line, ',');
    Row row = {.polygon = NO_BOUNDS}, filled = row; // The second leaves out empty fields at the end.
    for (char *field; (field = strsep(&line, spaced ? " \t;" : ","));) {
        size_t length = strlen(field);
        if (length > 0 && field[length - 1] == ',')
            field[length - 1] = '\0';
        field = unquote(trim(field));
        if (spaced && field[0] == '\0')
            continue;
        add_field(&row, field);
        filled = field[0] ? row : filled;
    }
    return filled;
}

// A polygon can pass for a pose only by touching the image's edges, and then its "box" hardly ever fits the image.
static bool is_pose(const Row *row) {
    const double *box = row->values + 1;
    bool fits = fabs(box[0] - 0.5) + box[2] / 2 < 0.51 && fabs(box[1] - 0.5) + box[3] / 2 < 0.51;
    return !row->is_no_pose && (row->count - BOX_FIELDS) % KEYPOINT_FIELDS == 0 &&
           (row->count % 2 == 0 || row->in_pixels || (fits && box[2] > 0 && box[3] > 0));
}

static bool parse_row(Labels *labels, char *line, Mark *mark) {
    bool commas = strchr(line, ',') && !strchr(line, '.') && count_words(line) < BOX_FIELDS;
    const char *hint = strchr(line, ',') && !strchr(line, '.') ? "; if these are decimal commas, write points" : "";
    Row row = split_fields(line);
    const double *values = row.values;
    labels->has_boxes |= row.numbers >= BOX_FIELDS - 1 && 2 * row.numbers > row.count;
    bool polygon = row.count >= LEAST_POLYGON_FIELDS && !labels->keypoints && (commas || !is_pose(&row));
    int used = polygon ? row.count : BOX_FIELDS;
    if (row.count < BOX_FIELDS || (polygon && (commas || row.count % 2 == 0)))
        return fail("expected the 5 fields \"class x y width height\", or a class and the x and y of each point of a "
                    "polygon, but found %d%s",
                    row.count, hint);
    if (row.no_number && row.no_number_at < used)
        return fail("\"%.40s\" is not a finite number; a row is \"class x y width height\"", row.no_number);
    if (values[0] < 0 || values[0] >= MAX_CLASSES || values[0] != floor(values[0]))
        return fail("there is no class %g; use a whole number, counted from 0", values[0]);
    if (row.in_pixels && row.in_pixels_at < used)
        return fail("%.40s looks like pixels; divide by the image's width and height%s", row.in_pixels, hint);
    *mark = polygon ? mark_of(row.polygon, MARK_POLYGON, 0)
                    : (Mark){{values[1], values[2], values[3], values[4]},
                             .kind = row.count == BOX_FIELDS + 1 ? MARK_SIX_COLUMNS : MARK_BOX};
    mark->label = (int)values[0];
    return (mark->box[2] >= 0 && mark->box[3] >= 0) ||
           fail("the box has a negative size; give its centre, then its width and height");
}

static bool read_row(void *labels, char *line, int number) {
    Mark mark;
    line[strcspn(line, "#")] = '\0';
    if (count_words(line) == 0)
        return true;
    if (!parse_row(labels, line, &mark))
        return add_fault(labels, number);
    mark.line = number;
    return add_mark(labels, NULL, mark);
}

// Any text may be a row gone wrong, so it claims all. Only a file with rows of numbers `has_boxes`.
static bool claims_yolo(const FileStart *start) {
    (void)start;
    return true;
}

static bool read_yolo(Labels *labels, FILE *stream, const FileStart *start) {
    size_t digits = strspn(start->text, "0123456789., \t\r\n");
    labels->has_boxes = start->has_image && !start->text[digits] && count_words(start->text) >= BOX_FIELDS;
    return add_record(labels, NULL, 1, 0, 0) && read_stream_lines(stream, start->path, read_row, labels);
}

const LabelFormat YOLO_FORMAT = {"YOLO", ".txt", claims_yolo, read_yolo, .is_sidecar = true, .is_numbered = true};

// Darknet writes beside the image, except in the layouts of VOC and COCO.
bool label_file_to_write(const char *image, Path *path) {
    const char *stop = path_extension(image), *folder = NULL;
    for (const char *at = image, *slash; (slash = strchr(at, '/')); at = slash + 1)
        if (is_listed("images JPEGImages", at, (size_t)(slash - at)))
            folder = at;
    Path apart;
    if (!path_format(path, "%.*s.txt", (int)(stop - image), image) || !folder || path_exists(path->text))
        return path->text[0];
    const char *tail = strchr(folder, '/');
    if (!path_format(&apart, "%.*slabels%.*s.txt", (int)(folder - image), image, (int)(stop - tail), tail))
        return false;
    if (path_exists(apart.text) || strncmp(folder, "JPEGImages/", strlen("JPEGImages/")) == 0 ||
        is_listed("train2014 val2014 train2017 val2017", tail + 1, strcspn(tail + 1, "/")))
        *path = apart;
    return make_folders(path_folder(path->text).text);
}
