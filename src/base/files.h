// Paths, folders and whole-file reads. Each function that can fail records an error that names the path.
#pragma once

#include "base/error.h"

#include <limits.h>
#include <stdint.h>
#include <stdio.h>

typedef struct {
    char text[PATH_MAX];
} Path;

bool path_format(Path *path, const char *format, ...) PRINTF_LIKE(2);
// `name` as seen from `folder`, without the parts that change nothing: ".", "//", and "a/.." unless a is a link.
bool path_join(Path *path, const char *folder, const char *name);
// The way from a folder to a path. An absolute path that shares only the root with it stays absolute.
bool path_from(Path *result, const char *folder, const char *path);
bool path_without_end_slashes(Path *path, const char *folder);
Path path_with_suffix(const char *path, const char *suffix); // for a path that is known to leave room
const char *path_name(const char *path);                     // "a/b.tar.gz" gives "b.tar.gz"
const char *path_extension(const char *path);                // ".gz", or the empty string at the path's end
Path path_folder(const char *path);                          // "a", or "." where there is no slash
Path path_stem(const char *path);                            // "b.tar"

bool path_exists(const char *path);
bool is_folder(const char *path);
bool same_file(const char *a, const char *b); // or folder
bool make_folders(const char *path);

// Gets each entry that is not hidden, in the order of their bytes. `type` is the d_type of readdir().
typedef bool EntryHandler(void *context, const char *path, int type);
bool each_entry(const char *folder, EntryHandler *handle, void *context);

FILE *open_to_read(const char *path);
// NULL, with no error, for anything but an ordinary file. A named pipe would hang its reader.
FILE *open_ordinary_file(const char *path);
// The file's bytes and a zero after them, to be freed. A file over `limit` bytes is refused unread.
uint8_t *read_file(const char *path, size_t limit, size_t *size);

bool cannot_write(const char *path); // the error for errno

// Stream errors stick, so a writer need not check each call: its caller does. It returns false for its own errors.
typedef bool FileWriter(FILE *stream, const void *context);
// What the writer would put in a file, to be freed.
char *text_written_by(FileWriter *writer, const void *context);
