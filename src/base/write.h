// Writes files so that after any crash a path holds the old file or the new one, whole.
#pragma once

#include "base/files.h"

#include <sys/types.h>

// Writes beside `path`, syncs, then renames.
bool write_file(const char *path, FileWriter *writer, const void *context);
bool write_text_file(const char *path, const char *text);
bool copy_file(const char *from, const char *to);
bool copy_rest(FILE *to, const char *path, off_t start); // of a file, from this byte on
bool move_file(const char *from, const char *to);
