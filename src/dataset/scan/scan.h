// The private header of the scan, which turns a description into an index. scan.c gives the steps in order.
#pragma once

#include "base/memory.h"
#include "dataset/description.h"
#include "dataset/labels/labels.h"
#include "dataset/words.h"
#include "image/read.h"

#include <stdlib.h>
#include <string.h>

// Who gave an image its side. A later one outranks an earlier one.
typedef enum __attribute__((packed)) { BY_FOLDER, BY_TRAINVAL, BY_FILE, BY_DESCRIPTION, BY_USER } Authority;

typedef struct {
    uint8_t sides; // a bit for each; 0 for no statement
    Authority authority;
    int file; // the description, or -1
} Statement;

typedef struct {
    uint64_t identity, key; // of its absolute path; and see words.h
    int parent;             // -1 for a source, and for a folder that a list names
    int root;               // where the part of its path below the source starts
    int split;              // and where the name of its split's folder starts, if it has a `side`
    int last_image;         // of those directly in it, or -1
    int names;              // the list that its label files count in, or -1
    Statement statement;
    Side side;
    bool is_searched; // Its name may give a side.
    bool in_images, in_labels, holds_images, has_subfolders, has_sidecars, has_table;
    bool has_labels;                       // It has label files that are used.
    uint8_t sides_below, bare_sides_below; // that its subfolders' names give, with SIDE_NONE for a plain name
} Folder;

typedef struct {
    int folder, previous; // the image before it in that folder
    int file;             // whose labels it has, or -1
    int order;            // in a list or a table, from 1; or 0
    size_t first_truth;
    int objects, regions;
    Statement statement;
    bool is_nearby; // It is part of the data only if a label file names it.
    bool is_listed; // A list that the user named has made its entries.
    bool is_labelled;
} FoundImage;

typedef struct {
    int folder;
    int image, rival; // of the same name, or -1. A rival fits as well.
    LabelsOfFile read;
    Statement statement;
    bool is_nearby;        // It is part of the data only if it has an image.
    bool is_used, is_deep; // The second has its image in a subfolder.
} FoundFile;

// A record that has found its image.
typedef struct {
    int image, file, record, order;
    int size[2], orientation; // of the stored pixels, where the boxes need them
} Claim;

typedef struct {
    Strings names;
    uint64_t key;             // of the folder that it holds for
    int file;                 // or -1
    bool is_stated, is_taken; // by a description; and into the classes
} NameList;

typedef enum {
    REMARK_UNUSED_FILE,
    REMARK_ORPHAN,
    REMARK_ABSENT,
    REMARK_UNLABELLED,
    REMARK_NO_SIDE,
    REMARK_BACKGROUND,
    REMARK_TWO_SIDES,
    REMARK_UNWANTED_FAULT,
    REMARK_NESTED,
    REMARK_MASKS,
    REMARK_CLIPPED,
    REMARK_DROPPED,
    REMARK_REPEATED,
    REMARK_TURNED,
    REMARK_POLYGON,
    REMARK_SIX_COLUMNS,
    REMARK_DIFFICULT,
    REMARK_CROWD,
    REMARK_COUNT
} Remark;

enum { FILES_PER_TASK = 64 };

typedef struct {
    const char *path;
    const DataRequest *request;
    Description *description;
    Index *index; // Its paths are those of `images`.
    Strings *faults;
    Path working_folder;

    Strings folder_paths, file_paths;
    Folder *folders;
    FoundImage *images;
    FoundFile *files;
    Map folder_places, image_places, file_places, visits; // by identity
    Labels *parts;                                        // one for each FILES_PER_TASK files
    Claim *claims;
    NameList *lists;
    size_t claim_count, list_count, part_count;
    size_t folder_capacity, image_capacity, file_capacity, claim_capacity, list_capacity, entry_capacity,
        truth_capacity;
    int ordered; // images that have an order

    bool by_paths; // No file labels the images, so their paths give their classes.
    Side scored;   // the side that validates: val, or else test
    bool has_own_split;
    int rivals[2]; // two descriptions that disagree on a side, each plus 1
    NameSet classes;
    int fixed_classes; // These come from lists, in their order. The others are sorted.
    bool is_closed;    // There may be no others.
    bool has_class_zero, has_class_past_end;
    Decoder *decoders; // one for each worker
    const char *format;
    bool has_format;  // of label files
    char choice[512]; // which folders or files were taken for what
    size_t remarks[REMARK_COUNT];
    Strings first_places[REMARK_COUNT];
} Scan;

#define folder_path(scan, folder) strings_at(&(scan)->folder_paths, folder)
#define file_path(scan, file) strings_at(&(scan)->file_paths, file)
#define image_path(scan, image) strings_at(&(scan)->index->paths, image)
#define image_count(scan) ((scan)->index->paths.count)
#define labels_of(scan, file) (&(scan)->parts[(file) / FILES_PER_TASK])
#define format_of(scan, file) ((scan)->files[file].read.format)
#define has_side(sides, side) (((sides) >> (side)) & 1)

// walk.c. The functions that add a thing give the place of one that is there already, and -1 for a failure.
int add_folder(Scan *scan, const char *path, int parent);
int add_image(Scan *scan, int folder, const char *path);
int add_file(Scan *scan, int folder, const char *path);
int find_path(const Scan *scan, const Map *places, const char *path);
int keys_of(const Scan *scan, const char *folder, uint64_t keys[MOST_KEYS]);
bool walk_source(Scan *scan, const char *path, Side side);
bool walk_images(Scan *scan, const char *folder);
bool walk_labels_near(Scan *scan, const char *folder, bool with_own_files);
bool walk_images_near(Scan *scan, const char *label_file);

// sources.c
bool add_sources(Scan *scan, Description *description);
bool add_entry(Scan *scan, Entry entry);
bool read_descriptions(Scan *scan);
bool find_name_lists(Scan *scan);

// join.c
bool join_labels(Scan *scan);

// sides.c
void state_side(Scan *scan, Statement *statement, Statement more);
void state_sides_of_files(Scan *scan);
void find_folder_sides(Scan *scan);
void choose_sides(Scan *scan);
bool is_wanted(const Scan *scan, uint8_t sides); // whether faults on these sides count
void describe_side(Scan *scan, const char *path, Side side);

// truths.c and path_classes.c
bool label_from_records(Scan *scan);
bool label_from_paths(Scan *scan);
bool label_from_idx(Scan *scan);
bool add_truth(Scan *scan, Truth truth);

// classes.c
bool start_classes(Scan *scan); // from the lists of names, and from what the label files declare
bool number_data_classes(Scan *scan, Strings *names, int *count);

// remarks.c. The first is false only when memory runs out.
bool remark(Scan *scan, Remark kind, const char *file, int line);
bool report_files(Scan *scan);
void report_remarks(const Scan *scan);

// scan.c. The scan starts as zeros, but for its first members. Faults that leave an index go to `faults`.
bool scan_data(Scan *scan, Strings *names, int *classes);
size_t scan_bytes(const Scan *scan);
void scan_free(Scan *scan);
