// Opens the device that the user asked for, and never another one silently.
#include "backends/cpu/cpu.h"
#include "base/plugin.h"
#include "base/text.h"
#include "dist/ranks.h"
#include "runtime/engine.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

enum { CUDA_ERROR_NO_DEVICE = 100 };
// As an index: a node's ranks take its cards in turn, which also suits a launcher that shows each only its own.
enum { OWN_CARD = -1 };

static bool open_backend(Engine *engine, const Backend *backend, int index, Precision precision) {
    engine->backend = backend;
    engine->info = (DeviceInfo){0};
    DeviceRequest request = {ranks()->host, index == OWN_CARD ? ranks()->local_index : index, precision,
                             index == OWN_CARD};
    engine->device = backend->open(&request, &engine->info);
    if (engine->device && engine->info.asynchronous)
        snprintf(engine->name, sizeof engine->name, "cuda:%d", request.index % engine->info.device_count);
    return engine->device != NULL;
}

static bool open_cuda(Engine *engine, int index, Precision precision) {
    const Backend *backend = plugin_load("cuda", BACKEND_SYMBOL);
    if (!backend)
        return false;
    if (backend->version != BACKEND_VERSION)
        return fail("trainer-cuda.so is from another version of trainer; run `make` again");
    return open_backend(engine, backend, index, precision);
}

// The plug-in's libraries take over 200 MB as they load, which a run on a CPU node should not pay. So the driver is
// asked first; whatever else is wrong with it, the plug-in explains.
static bool may_have_card(void) {
    void *driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
    int (*initialise)(unsigned flags) = driver ? (int (*)(unsigned))dlsym(driver, "cuInit") : NULL;
    if (!initialise)
        return fail("no NVIDIA driver is installed");
    if (initialise(0) != CUDA_ERROR_NO_DEVICE)
        return true;
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    return visible ? fail("no CUDA device is visible: CUDA_VISIBLE_DEVICES is \"%s\"", visible)
                   : fail("no CUDA device is visible");
}

// The card of "cuda" or "cuda:I".
static bool parse_card(const char *device, int64_t *index) {
    *index = OWN_CARD;
    return strcmp(device, "cuda") == 0 ||
           (strncmp(device, "cuda:", 5) == 0 && parse_integer(device + 5, index) && *index >= 0 && *index < 1000);
}

bool is_device_name(const char *device) {
    return strcmp(device, "auto") == 0 || strcmp(device, "cpu") == 0 || parse_card(device, &(int64_t){0});
}

bool engine_open(Engine *engine, const char *device, Precision precision) {
    *engine = (Engine){0};
    int64_t card;
    if (parse_card(device, &card))
        return open_cuda(engine, (int)card, precision) ||
               fail("cannot use %s: %s; --device cpu trains without it", device, error_message());
    if (strcmp(device, "auto") == 0) {
        if (plugin_exists("cuda") && may_have_card() && open_cuda(engine, OWN_CARD, precision))
            return true;
        snprintf(engine->fallback_reason, sizeof engine->fallback_reason, "%s", error_message());
    }
    snprintf(engine->name, sizeof engine->name, "cpu");
    return open_backend(engine, &cpu_backend, 0, precision);
}

void engine_close(Engine *engine) {
    if (engine->device)
        engine->backend->close(engine->device);
    *engine = (Engine){0};
}
