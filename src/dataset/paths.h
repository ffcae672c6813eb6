// Paths as people write them in lists and .data files: on Windows, or as they would for a shell.
#pragma once

#include "base/files.h"

// A backslash becomes a slash, unless it protects a character as in a shell. A leading ~ becomes the home folder.
bool read_written_path(const char *text, Path *path);
// Why the text cannot be a path on this machine, with the fix; or NULL.
const char *why_no_path(const char *text);
const char *why_no_image_path(const char *text);

// The folders where a relative path may start. The first is that of the file which names the path.
typedef struct {
    Path folders[4];
    int count;
} Places;

enum { NOWHERE = -1 };
bool add_place(Places *places, const char *folder); // unless it has that folder already
// The one rule for paths. It fails if the name could be two different files. `*place` is that of the one that exists,
// or NOWHERE, and then `path` is the name.
bool locate(const char *name, const Places *places, Path *path, int *place);
