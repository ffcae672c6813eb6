#ifndef BASE_PLUGIN_H
#define BASE_PLUGIN_H

// Loads trainer-<name>.so from beside the program, or from lib/trainer/ of its installation, and returns its one
// symbol. It is never looked for in the working directory, and never unloaded.
const void *plugin_load(const char *name, const char *symbol);

#endif
