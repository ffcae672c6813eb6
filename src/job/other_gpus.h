// The GPUs in this machine that trainer has no back end for.
#pragma once

#include "base/string_list.h"

// Adds the name of each Intel or AMD GPU. `root` is "", or for tests a folder that stands for the file system's root.
bool list_other_gpus(const char *root, Strings *names);
