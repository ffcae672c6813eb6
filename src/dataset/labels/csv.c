// Tables with a row for each image or each box: image,label; a column of 0 and 1 for each class, as in Roboflow's
// _classes.csv; and TensorFlow's filename,width,height,class,xmin,ymin,xmax,ymax.
#include "base/csv.h"
#include "dataset/labels/labels.h"
#include "dataset/words.h"
#include "image/read.h"

#include <ctype.h>
#include <string.h>

// clang-format off
typedef enum { IMAGE, IMAGE_ID, CLASS, KIND, CLASS_ID, XMIN, YMIN, XMAX, YMAX, WIDTH, HEIGHT, SIDE, IS_VALID, FOREIGN, ROLES } Role;
// clang-format on
// Headings count without their case and delimiters. A kind or an id serves only where the better column is absent.
static const char *const HEADINGS[ROLES] = {
    "image filename file path imagepath filepath img imgpath imagename imgname imagefile images filepaths photo",
    "imageid id name idcode imgid", "label labels class classes classname labelname",
    "category species breed diagnosis dx choice tags", "classid labelid categoryid target", "xmin x1 left",
    "ymin y1 top", "xmax x2 right", "ymax y2 bottom", "width imagewidth", "height imageheight", "split set subset",
    "isvalid",
    // Boxes in another form, and predictions.
    "x bbox box boxes xcenter centerx cx bboxx confidence trueclass"};
enum { MOST_TITLE_LINES = 10 };

typedef struct {
    Labels *labels;
    char delimiter;
    int heading_line, count;
    int columns[ROLES]; // -1 where absent
    bool is_known, has_no_heading, has_odd_side;
    Strings headings;
} Table;

static bool has_role(const Table *table, int column) {
    for (Role role = 0; role < ROLES; role++)
        if (table->columns[role] == column)
            return true;
    return !strings_at(&table->headings, column)[0];
}

static void find_roles(Table *table, const Strings *fields) {
    memset(table->columns, -1, sizeof table->columns);
    for (int column = fields->count - 1; column >= 0; column--) {
        char word[32];
        size_t length = 0;
        for (const char *at = strings_at(fields, column); *at && length < sizeof word; at++)
            length += (word[length] = *at, isalnum((unsigned char)*at) != 0);
        for (Role role = 0; role < ROLES; role++)
            table->columns[role] = is_listed(HEADINGS[role], word, length) ? column : table->columns[role];
    }
    static const Role better[] = {IMAGE, KIND, CLASS};
    for (int i = 0; i < COUNT_OF(better); i++)
        if (table->columns[better[i]] < 0)
            table->columns[better[i]] = table->columns[better[i] + 1];
}

// 0 or 1, and otherwise -1.
static int bit_in(const Strings *fields, int column) {
    int64_t bit;
    return column < fields->count && parse_integer(strings_at(fields, column), &bit) && bit >> 1 == 0 ? (int)bit : -1;
}

static bool is_one_hot(const Table *table, const Strings *fields) {
    int classes = 0;
    for (int column = 0; column < table->count; column++) {
        if (!has_role(table, column) && bit_in(fields, column) < 0)
            return false;
        classes += !has_role(table, column);
    }
    return classes >= 2;
}

// It stops the reading, by failing, as soon as it knows.
static bool look_at_row(void *context, const Strings *fields, int line) {
    Table *table = context;
    const int *columns = table->columns;
    if (table->heading_line) {
        table->is_known = is_one_hot(table, fields);
        return false;
    }
    table->has_no_heading = fields->count == 2 && has_image_extension(strings_at(fields, 0));
    find_roles(table, fields);
    if (table->has_no_heading)
        table->columns[IMAGE] = 0, table->columns[CLASS] = 1;
    if (columns[IMAGE] < 0 || fields->count < 2)
        return line < MOST_TITLE_LINES;
    table->heading_line = line;
    table->count = fields->count;
    int corners = (columns[XMIN] >= 0) + (columns[YMIN] >= 0) + (columns[XMAX] >= 0) + (columns[YMAX] >= 0);
    if (columns[FOREIGN] >= 0 || corners % 4 != 0)
        return false;
    table->is_known = columns[CLASS] >= 0;
    return strings_add_all(&table->headings, fields) && !table->is_known;
}

// Its headings are to be freed.
static Table find_table(const FileStart *start) {
    Table table = {0};
    for (const char *delimiter = ",;\t|"; *delimiter && start->text[0] && !table.heading_line; delimiter++) {
        FILE *stream = fmemopen((void *)start->text, strlen(start->text), "r");
        table.delimiter = *delimiter;
        if (stream) {
            (void)read_csv(stream, start->path, *delimiter, look_at_row, &table);
            fclose(stream);
        }
    }
    return table;
}

static const char *text_in(const Table *table, const Strings *fields, Role role) {
    int column = table->columns[role];
    return column >= 0 && column < fields->count ? strings_at(fields, column) : "";
}

static double number_in(const Table *table, const Strings *fields, Role role) {
    double value;
    return parse_decimal((char *)text_in(table, fields, role), &value) ? value : NAN;
}

static bool add_marks(const Table *table, const Strings *fields, int line) {
    const char *name = text_in(table, fields, CLASS);
    Mark mark = {.line = line, .kind = MARK_CLASS};
    for (int column = 0; table->columns[CLASS] < 0 && column < table->count; column++) {
        const char *heading = strings_at(&table->headings, column);
        if (!has_role(table, column) && bit_in(fields, column) < 0)
            return fail("the column \"%s\" needs 0 or 1", heading);
        if (!has_role(table, column) && bit_in(fields, column) && strcmp(heading, "Unlabeled") != 0 &&
            !add_mark(table->labels, heading, mark))
            return false;
    }
    if (table->columns[XMIN] < 0)
        return !name[0] || strcmp(name, "NaN") == 0 || add_mark(table->labels, name, mark);
    Bounds bounds = NO_BOUNDS;
    add_point(&bounds, number_in(table, fields, XMIN), number_in(table, fields, YMIN));
    add_point(&bounds, number_in(table, fields, XMAX), number_in(table, fields, YMAX));
    bool is_background = true;
    for (Role role = XMIN; role <= YMAX; role++)
        is_background &= !text_in(table, fields, role)[0];
    return is_background || add_mark(table->labels, name, mark_of(bounds, MARK_BOX, line));
}

static Side side_in(const Table *table, const Strings *fields) {
    const char *side = text_in(table, fields, SIDE), *flag = text_in(table, fields, IS_VALID);
    if (flag[0])
        return is_listed("true 1", flag, strlen(flag)) ? SIDE_VAL : SIDE_TRAIN;
    return strcasecmp(side, "dev") == 0 ? SIDE_VAL : words_of(side, strlen(side), 0).side;
}

static bool read_row(void *context, const Strings *fields, int line) {
    Table *table = context;
    Labels *labels = table->labels;
    const char *image = text_in(table, fields, IMAGE), *side = text_in(table, fields, SIDE);
    int filled = fields->count;
    while (filled > 0 && !strings_at(fields, filled - 1)[0])
        filled--;
    // Files that were joined repeat the heading.
    if (line < table->heading_line || filled == 0 || strings_at(fields, 0)[0] == '#' ||
        (!table->has_no_heading && strcmp(image, strings_at(&table->headings, table->columns[IMAGE])) == 0))
        return true;
    if (filled > table->count)
        return fail("the row has %d fields, and the heading has %d; give an image one label, and put a name that has a "
                    "'%c' in double quotes",
                    filled, table->count, table->delimiter) ||
               add_fault(labels, line);
    if (!image[0])
        return fail("the row names no image; add its name, or remove the row") || add_fault(labels, line);
    double width = number_in(table, fields, WIDTH), height = number_in(table, fields, HEIGHT);
    bool is_size_of_box = width == number_in(table, fields, XMAX) - number_in(table, fields, XMIN) &&
                          height == number_in(table, fields, YMAX) - number_in(table, fields, YMIN);
    if (!add_record(labels, image, line, is_size_of_box ? NAN : width, is_size_of_box ? NAN : height))
        return false;
    Side own = labels->records[labels->record_count - 1].side = side_in(table, fields);
    if (own == SIDE_NONE && side[0] && !table->has_odd_side)
        warn("%s:%d: \"%s\" is not a side, so it is ignored; write train, val or test", labels->path, line, side);
    table->has_odd_side |= own == SIDE_NONE && side[0];
    return add_marks(table, fields, line) || add_fault(labels, line);
}

static bool claims_csv(const FileStart *start) {
    Table table = find_table(start);
    strings_free(&table.headings);
    return table.is_known;
}

static bool read_table(Labels *labels, FILE *stream, const FileStart *start) {
    Table table = find_table(start);
    table.labels = labels;
    labels->has_boxes = table.is_known && table.columns[XMIN] >= 0;
    bool ok = table.is_known ? read_csv(stream, start->path, table.delimiter, read_row, &table)
                             : fail("%s:1: cannot tell what the columns are; start the file with the heading "
                                    "\"image,label\", or with \"filename,class,xmin,ymin,xmax,ymax\"",
                                    start->path);
    strings_free(&table.headings);
    return ok;
}

const LabelFormat CSV_FORMAT = {"CSV", ".csv .tsv", claims_csv, read_table, .is_sidecar = false};
