// The names of classes. Each function adds to a list, which the caller frees even after a failure.
#pragma once

#include "base/files.h"
#include "base/string_list.h"

enum { MAX_CLASSES = 1000000 };

bool read_names(const char *path, Strings *names);     // one name on each line
bool add_class_name(Strings *names, const char *name); // within the limits
// Fills `distinct` in the order of their bytes, and `places` with each name's place there, unless that is NULL.
bool distinct_names(const Strings *names, Strings *distinct, int *places);
// Those that training wrote beside a weights file. It adds none if there is no such file.
bool read_names_beside(const char *weights, const char *cfg, int classes, Strings *names);
// For each of `names`, its place among `known`, or -1.
bool match_names(const Strings *names, const Strings *known, int *places);
// Names the classes that the list lacks by their numbers.
bool number_classes(Strings *names, int classes);
// Looks for the file with this extension of the run that wrote the weights. With a cfg it also tries that one's name.
bool find_beside(const char *weights, const char *cfg, const char *extension, Path *path);
FileWriter write_names; // of a Strings, so that read_names() gives them back
