// The label formats. Each is a row of a table: it claims files, and gives records. A record has what one file says of
// one image. Readers see no image and no other file.
#pragma once

#include "base/json_stream.h"
#include "base/text.h"
#include "dataset/index.h"
#include "dataset/names.h"

enum { MAX_IMAGE_BOXES = 100000, MAX_BOXES = 100000000, MAX_FILE_FAULTS = 100 };

typedef enum __attribute__((packed)) {
    MARK_BOX,
    MARK_POLYGON,     // its bounding box
    MARK_SIX_COLUMNS, // a box with an unknown number after it
    MARK_DIFFICULT,
    MARK_CROWD,
    MARK_NO_AREA, // a point or a line
    MARK_CLASS    // of the whole image
} MarkKind;

typedef struct {
    double box[4]; // the centre and the size
    int label;     // among the names, unless the format has numbers
    int line;
    MarkKind kind;
} Mark;

typedef struct {
    size_t first_mark;
    int marks, line;
    int image;     // among the written paths, or -1
    float size[2]; // of the image, or zeros
    Side side;
} Record;

// What some files gave. It starts as zeros.
typedef struct {
    const char *path; // of the file that is being read
    bool keypoints;   // They follow each box of a YOLO file.
    bool has_boxes;   // That file is one of boxes, even if none could be read.
    int file_faults;
    Record *records;
    Mark *marks;
    size_t record_count, record_capacity, mark_count, mark_capacity;
    Strings images, faults;
    Strings declared; // the classes that a file lists, in its own order
    NameSet names;
} Labels;

// What a format sees of a file before it claims it.
typedef struct {
    const char *path;
    const char *text; // its start, without zeros and a byte order mark
    bool is_whole;
    bool has_image; // of the same name
} FileStart;

typedef struct {
    const char *name, *extensions;
    bool (*claims)(const FileStart *start);
    // The error names the file and the line. Faults that leave the rest readable go to add_fault().
    bool (*read)(Labels *labels, FILE *stream, const FileStart *start);
    bool is_sidecar;  // A file is of one image, and has its name.
    bool is_numbered; // Its classes are numbers, and its boxes are fractions of the image. Otherwise they are pixels.
} LabelFormat;

extern const LabelFormat YOLO_FORMAT, VOC_FORMAT, LABELME_FORMAT, COCO_FORMAT, CVAT_FORMAT, CSV_FORMAT, LIST_FORMAT;

typedef struct {
    const LabelFormat *format; // NULL if none claims the file
    bool has_boxes;
    bool looks_like_labels, is_debris; // Its content suggests that, whether or not it was claimed.
    int first_record, end_record, first_fault, end_fault, first_declared, end_declared;
} LabelsOfFile;

// A file that the user `named` is read by the format of its extension, even if that would not claim it. It fails only
// when memory runs out.
bool read_label_file(Labels *labels, const char *path, bool has_image, bool named, LabelsOfFile *result);
void labels_free(Labels *labels);
// The label file that training would read for this image, or else the place for a new one.
bool label_file_to_write(const char *image, Path *path);

// For the readers. Marks belong to the last record. `image` is NULL or a path as the file has it.
bool add_record(Labels *labels, const char *image, int line, double width, double height);
bool add_mark(Labels *labels, const char *name, Mark mark); // `name` is NULL for a number
bool add_fault(Labels *labels, int line);                   // Keeps the last error, and fails after too many.

// The bounds of some points. Start from NO_BOUNDS.
typedef struct {
    double least[2], most[2];
} Bounds;
#define NO_BOUNDS ((Bounds){{INFINITY, INFINITY}, {-INFINITY, -INFINITY}})

void add_point(Bounds *bounds, double x, double y);
Mark mark_of(Bounds bounds, MarkKind kind, int line);
// Gives the upright box around a rectangle, or around an ellipse, that is turned about its centre.
void rotate_mark(Mark *mark, double degrees, bool is_ellipse);
double json_figure(const cJSON *value); // Some tools write numbers as strings. NaN for anything else.

// XML, through expat. `place` names the open elements in lower case, as in "/annotation/object".
typedef bool XmlStart(void *context, const char *place, const char **attributes, int line);
typedef bool XmlEnd(void *context, const char *place, char *text);
bool read_xml(FILE *stream, const char *path, XmlStart *start, XmlEnd *end, void *context);
