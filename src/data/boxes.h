// The boxes that any of a detector's label formats gives, with what was noticed while reading them.
#pragma once

#include "backends/math/truth.h"
#include "base/string_list.h"
#include "data/image.h"

enum { MAX_IMAGE_BOXES = 100000, MAX_FILE_FAULTS = 100 };

typedef enum {
    REMARK_MISSING,
    REMARK_DOUBLED,
    REMARK_CLIPPED,
    REMARK_DROPPED,
    REMARK_POLYGON,
    REMARK_SIX_COLUMNS,
    REMARK_DIFFICULT,
    REMARK_CROWD,
    REMARK_TINY,
    REMARK_COUNT
} Remark;

// What one or more files held. Start from zeros and `classes`.
typedef struct {
    int classes;
    bool keypoints; // They follow each box, and are left out.
    Truth *truths;
    size_t count, capacity;
    Strings names; // one for each box, if the format names its classes
    Strings faults;
    size_t remarks[REMARK_COUNT];
    Strings first_places[REMARK_COUNT];
    Aspect aspect; // of the last image, as its labels give it
    bool has_class_zero, has_class_past_end;
} Labels;

// These two are false only when memory runs out. `line` is 0 for a whole file.
bool labels_remark(Labels *labels, Remark remark, const char *file, int line);
// `box` is the centre and the size, as fractions. It is clipped to the image, or dropped if nothing is left.
bool labels_add(Labels *labels, int label, double box[4], const char *file, int line);
// Adds the remarks and the faults of `part`, but not its boxes.
bool labels_gather(Labels *total, const Labels *part);
void labels_report(const Labels *labels, const char *source, int images);
void labels_free(Labels *labels);
