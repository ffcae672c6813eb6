#include "base/plugin.h"

#include "base/clock.h"
#include "base/files.h"

#include <dlfcn.h>
#include <errno.h>
#include <link.h>
#include <stdlib.h>
#include <string.h>

const Host PLUGIN_HOST = {error_set, warn, clock_seconds};

static bool find_plugin(const char *name, Path *path) {
    static const char anchor;
    Dl_info info;
    struct link_map *ours = NULL; // It has a name if this code is in libtrainer.so, and none in the program.
    bool in_library = dladdr1(&anchor, &info, (void **)&ours, RTLD_DL_LINKMAP) && ours->l_name[0];
    Path program;
    if (!realpath(in_library ? ours->l_name : "/proc/self/exe", program.text))
        return fail("cannot find the program's own folder: %s", strerror(errno));
    Path folder = path_folder(program.text);
    if (path_format(path, "%s/trainer-%s.so", folder.text, name) && path_exists(path->text))
        return true;
    if (path_format(path, "%s/../lib/trainer/trainer-%s.so", folder.text, name) && path_exists(path->text))
        return true;
    return fail(
        "no plug-in: there is no trainer-%s.so beside the program; `make` builds it where it finds its libraries",
        name);
}

bool plugin_exists(const char *name) {
    Path path;
    return find_plugin(name, &path);
}

bool plugin_marked_text(const char *name, const char *mark, char *text, size_t capacity) {
    enum { MOST_PLUGIN_BYTES = 1 << 28 };
    Path path;
    size_t size;
    uint8_t *bytes = find_plugin(name, &path) ? read_file(path.text, MOST_PLUGIN_BYTES, &size) : NULL;
    if (!bytes)
        return false;
    const char *found = memmem(bytes, size, mark, strlen(mark));
    bool ok = found ? snprintf(text, capacity, "%s", found + strlen(mark)) >= 0
                    : fail("trainer-%s.so is from another version of trainer; run `make` again", name);
    free(bytes);
    return ok;
}

const void *plugin_load(const char *name, const char *symbol, int version) {
    Path path;
    if (!find_plugin(name, &path))
        return NULL;
    void *library = dlopen(path.text, RTLD_NOW | RTLD_LOCAL);
    const int *table = library ? dlsym(library, symbol) : NULL;
    if (!table)
        error_set("the plug-in does not load: %s; load the modules that it was built with, or run `make` again",
                  dlerror());
    else if (*table != version)
        error_set("trainer-%s.so is from another version of trainer; run `make` again", name);
    return table && *table == version ? table : NULL;
}
