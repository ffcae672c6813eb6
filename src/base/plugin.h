// Optional parts of trainer, which need libraries that a machine may not have.
#pragma once

#include <stdbool.h>
#include <stddef.h>

// A plug-in links nothing of ours, so it is given these.
typedef struct {
    void (*set_error)(const char *format, ...);
    void (*warn)(const char *format, ...);
    double (*clock)(void);
} Host;

extern const Host PLUGIN_HOST;

// Loads trainer-<name>.so from beside the program, or from lib/trainer/ of its installation, and never from the working
// directory. Returns its one symbol, a table that starts with an int version. A plug-in is never unloaded.
const void *plugin_load(const char *name, const char *symbol, int version);
// Whether it is there, without loading it. If not, the error says so.
bool plugin_exists(const char *name);
// Copies the text that follows `mark` in the plug-in's file, without loading it.
bool plugin_marked_text(const char *name, const char *mark, char *text, size_t capacity);
// Then come the version of CUDA, the minor version of cuDNN 9, and the oldest architecture that there is code for.
#define CUDA_BUILD_MARK "trainer's CUDA build:"
