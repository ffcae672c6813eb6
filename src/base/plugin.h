#ifndef BASE_PLUGIN_H
#define BASE_PLUGIN_H

#include <stdbool.h>

// Loads trainer-<name>.so from beside the program, or from lib/trainer/ of its installation, and returns its one
// symbol. It is never looked for in the working directory, and never unloaded.
const void *plugin_load(const char *name, const char *symbol);
// Whether it is there, without loading it. If not, the error says so.
bool plugin_exists(const char *name);

#endif
