// cuDNN opens its engines and its heuristics by their bare names, so it would take those of any other cuDNN 9 in
// LD_LIBRARY_PATH. Once ours are loaded, those names mean them. They cannot be linked instead: each version has other
// parts, and some need the driver, whose absence would then hide behind an error of the loader.
#include "backends/cuda/device.h"

#include <dlfcn.h>
#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>

// A part that does not load is left for cuDNN to report, if it needs it.
void load_cudnn_parts(void) {
    Dl_info cudnn;
    const char *name = dladdr((void *)cudnnCreate, &cudnn) ? strrchr(cudnn.dli_fname, '/') : NULL;
    if (!name)
        return;
    char pattern[PATH_MAX + 64];
    glob_t parts;
    (void)snprintf(pattern, sizeof pattern, "%.*s/libcudnn_{engines_*,heuristic}.so.9", (int)(name - cudnn.dli_fname),
                   cudnn.dli_fname);
    if (glob(pattern, GLOB_BRACE, NULL, &parts) != 0)
        return;
    for (size_t i = 0; i < parts.gl_pathc; i++)
        (void)dlopen(parts.gl_pathv[i], RTLD_LAZY | RTLD_LOCAL);
    globfree(&parts);
}
