// Lists folders. Images are known here by their extensions, so that a million of them cost no call to stat().
#pragma once

#include "base/files.h"
#include "base/string_list.h"

bool has_image_extension(const char *name);
bool holds_images(const char *folder); // at any depth
// Each adds to a list, sorted and without hidden files. The caller frees the list even after a failure.
bool list_folder(const char *folder, Strings *names);
bool list_images(const char *folder, Strings *paths);        // those below it too
bool list_images_within(const char *folder, Strings *paths); // the same, relative to the folder
