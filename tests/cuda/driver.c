// A double of the one call that `--device auto` makes to the driver before it loads the plug-in.
#include <stdlib.h>
#include <string.h>

enum { SUCCESS = 0, NO_DEVICE = 100 };

int cuInit(unsigned flags) {
    const char *gpus = getenv("EMULATED_CARDS");
    (void)flags;
    return gpus && strcmp(gpus, "0") == 0 ? NO_DEVICE : SUCCESS;
}
