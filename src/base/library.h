// A library that only one file format needs. It is opened when that format is first met, so a machine without it loses
// only that format.
#pragma once

#include <stdbool.h>

// With a list such as `#define CALLS(X) X(first) X(second)`, these give the members of a struct and the names.
#define LIBRARY_MEMBER(name) __typeof__(name) *name; // NOLINT(bugprone-macro-parentheses): it is a declaration
#define LIBRARY_NAME(name) #name,

typedef struct {
    const char *format, *need;  // "TIFF", and "libtiff (Debian: libtiff-dev; Red Hat: libtiff-devel)"
    const char *const *files;   // to try in turn; the list ends with NULL
    const char *const *symbols; // the same
    void *table;                // gets a function for each symbol
    void (*start)(void);        // called once, or NULL
    bool loaded;
} Library;

void *open_shared_library(const char *name); // as dlopen()
bool library_load(Library *library);         // from any thread
// For a build that did not find the library's header.
bool library_is_absent(const char *format, const char *need);
