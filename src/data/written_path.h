// Paths as people write them in lists and .data files: on Windows, or as they would for a shell.
#pragma once

#include "base/files.h"

// A backslash becomes a slash, unless it protects a character as in a shell. A leading ~ becomes the home folder.
bool read_written_path(const char *text, Path *path);
// Why the text cannot be a path on this machine, with the fix; or NULL.
const char *why_no_path(const char *text);
const char *why_no_image_path(const char *text);

enum { NOWHERE = -1, IN_EXPORT = -2 };
// Looks in the working directory, then in each folder. Returns the place, counted from 0; or IN_EXPORT for a path that
// was found without its leading data/, as CVAT's are; or NOWHERE with `path` as `name`.
int locate(const char *name, const char *const *folders, int count, Path *path);
