// The GPU's utilisation and memory, from NVML. It comes with the driver, and some toolkits lack its header.
#include "backends/cuda/device.h"

#include <dlfcn.h>
#include <stdlib.h>

typedef struct {
    unsigned gpu, memory;
} NvmlUtilisation;

typedef struct {
    unsigned long long total, free, used;
} NvmlMemory;

// Each function returns 0 on success.
struct Nvml {
    void *library, *gpu;
    int (*shutdown)(void);
    int (*utilisation)(void *gpu, NvmlUtilisation *rates);
    int (*memory)(void *gpu, NvmlMemory *memory);
};

static bool connect_nvml(struct Nvml *nvml, int index) {
    int (*initialise)(void) = dlsym(nvml->library, "nvmlInit_v2");
    int (*find)(const char *, void **) = dlsym(nvml->library, "nvmlDeviceGetHandleByPciBusId_v2");
    if (!initialise || !find || initialise() != 0)
        return false;
    nvml->shutdown = dlsym(nvml->library, "nvmlShutdown");
    nvml->utilisation = dlsym(nvml->library, "nvmlDeviceGetUtilizationRates");
    nvml->memory = dlsym(nvml->library, "nvmlDeviceGetMemoryInfo");
    char bus[32]; // NVML numbers the GPUs differently from CUDA.
    return nvml->utilisation && nvml->memory && cudaDeviceGetPCIBusId(bus, sizeof bus, index) == cudaSuccess &&
           find(bus, &nvml->gpu) == 0;
}

struct Nvml *open_nvml(int index) {
    struct Nvml *nvml = calloc(1, sizeof *nvml);
    if (!nvml)
        return NULL;
    nvml->library = dlopen("libnvidia-ml.so.1", RTLD_NOW | RTLD_LOCAL);
    if (nvml->library && connect_nvml(nvml, index))
        return nvml;
    close_nvml(nvml);
    return NULL;
}

void close_nvml(struct Nvml *nvml) {
    if (nvml && nvml->shutdown)
        (void)nvml->shutdown();
    if (nvml && nvml->library)
        (void)dlclose(nvml->library);
    free(nvml);
}

// On a MIG slice NVML gives neither figure, but CUDA knows the slice's memory.
void read_usage(Device *device, DeviceUsage *usage) {
    const struct Nvml *nvml = device->nvml;
    NvmlUtilisation rates;
    NvmlMemory memory;
    size_t available, total;
    *usage = (DeviceUsage){NAN, 0};
    bool whole_gpu = nvml && nvml->utilisation(nvml->gpu, &rates) == 0;
    if (whole_gpu)
        usage->utilisation = (float)rates.gpu / 100;
    if (whole_gpu && nvml->memory(nvml->gpu, &memory) == 0)
        usage->memory_used = memory.used;
    else if (cudaMemGetInfo(&available, &total) == cudaSuccess)
        usage->memory_used = total - available;
}
