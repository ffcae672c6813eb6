#include "runtime/devices.h"

#include "backends/cpu/cpu.h"
#include "base/text.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

enum { CUDA_ERROR_NO_DEVICE = 100, ANY_INDEX = -1 };

// The plug-in's libraries take over 200 MB as they load, which a run on a CPU node should not pay. So the driver is
// asked first; whatever else is wrong with it, the plug-in explains.
static bool may_have_nvidia_gpu(void) {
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

typedef struct {
    const char *name;
    const Backend *built_in;      // Otherwise it is in trainer-<name>.so, and its devices have numbers.
    bool (*may_be_present)(void); // "auto" asks this before it loads the plug-in.
} DeviceKind;

// "auto" takes the first that opens.
static const DeviceKind DEVICE_KINDS[] = {{"cuda", NULL, may_have_nvidia_gpu}, {"cpu", &cpu_backend, NULL}};

static const DeviceKind *find_kind(const char *name, int64_t *index) {
    size_t length = strcspn(name, ":");
    *index = ANY_INDEX;
    if (name[length] && !(parse_integer(name + length + 1, index) && *index >= 0 && *index < 1000))
        return NULL;
    for (const DeviceKind *kind = DEVICE_KINDS; kind < DEVICE_KINDS + COUNT_OF(DEVICE_KINDS); kind++)
        if (strlen(kind->name) == length && strncmp(kind->name, name, length) == 0)
            return kind->built_in && name[length] ? NULL : kind;
    return NULL;
}

bool is_device_name(const char *name) {
    return strcmp(name, "auto") == 0 || find_kind(name, &(int64_t){0});
}

// The driver reserves many times the machine's memory as address space, and calls a refusal "out of memory".
static bool blame_address_limit(void) {
    struct rlimit limit;
    const char *error = error_message();
    if (getrlimit(RLIMIT_AS, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY ||
        !(strstr(error, "memory") || strstr(error, "failed to map") || strstr(error, "ALLOC_FAILED")))
        return false;
    return fail("%s. The likely cause is the limit of %s on address space (ulimit -v, or a scheduler's vmem or pvmem): "
                "the GPU's driver reserves far more than it uses, so remove that limit",
                error, format_bytes((double)limit.rlim_cur).text);
}

static bool open_kind(Engine *engine, const DeviceKind *kind, const DeviceRequest *request) {
    engine->backend = kind->built_in ? kind->built_in : plugin_load(kind->name, BACKEND_SYMBOL, BACKEND_VERSION);
    engine->device = engine->backend ? engine->backend->open(request, &engine->info) : NULL;
    if (!engine->device)
        return !kind->built_in && blame_address_limit();
    append_text(engine->name, sizeof engine->name, "%s", kind->name);
    if (!kind->built_in)
        append_text(engine->name, sizeof engine->name, ":%d", request->index % engine->info.device_count);
    return true;
}

bool engine_open(Engine *engine, const char *name, Precision precision, int local_rank) {
    *engine = (Engine){0};
    int64_t index;
    const DeviceKind *kind = find_kind(name, &index);
    DeviceRequest request = {&PLUGIN_HOST, index == ANY_INDEX ? local_rank : (int)index, precision, index == ANY_INDEX};
    if (kind && !kind->built_in)
        return open_kind(engine, kind, &request) ||
               fail("cannot use %s: %s; --device cpu trains without it", name, error_message());
    for (kind = kind ? kind : DEVICE_KINDS; !kind->built_in; kind++) {
        if (plugin_exists(kind->name) && kind->may_be_present() && open_kind(engine, kind, &request))
            return true;
        snprintf(engine->fallback_reason, sizeof engine->fallback_reason, "%s", error_message());
    }
    return open_kind(engine, kind, &request);
}

void engine_close(Engine *engine) {
    if (engine->device)
        engine->backend->close(engine->device);
    *engine = (Engine){0};
}
