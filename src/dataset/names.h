// The names of classes. Each function adds to a list, which the caller frees even after a failure.
#pragma once

#include "base/files.h"
#include "base/map.h"
#include "base/string_list.h"

enum { MAX_CLASSES = 1000000 };

bool read_names(const char *path, Strings *names);     // one name on each line
bool add_class_name(Strings *names, const char *name); // within the limits
int *sorted_places(const Strings *names);              // in the order of their bytes; to be freed
// For each of `names`, its place among `known`, or -1.
bool match_names(const Strings *names, const Strings *known, int *places);
// Names the classes that the list lacks by their numbers.
bool number_classes(Strings *names, int classes);
FileWriter write_names; // of a Strings, so that read_names() gives them back

// Names that can be looked up. An empty set is all zeros.
typedef struct {
    Strings list;
    Map places;
} NameSet;

bool add_to_set(NameSet *set, const char *name);                    // also one that it has already
int find_name(const NameSet *set, const char *name, size_t length); // the first place, or -1
int name_place(NameSet *set, const char *name);                     // It adds a new name. -1 is a failure.
void name_set_free(NameSet *set);
