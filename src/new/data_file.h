// Writes a .data file for a data set that was opened from anywhere.
#pragma once

#include "dataset/data.h"

// Its text, to be freed. Its paths start in `folder`, where the file will be, so that the project can be moved.
char *data_file_text(const Data *data, const char *folder);
// A path as a value in a .cfg or .data file, in quotes where it needs them. It refuses one that no such file can hold.
bool path_as_value(const char *path, Path *value);
