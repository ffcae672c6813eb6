// The card's utilisation and memory, from NVML. It comes with the driver, and some toolkits lack its header.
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
struct Monitor {
    void *library, *card;
    int (*shutdown)(void);
    int (*utilisation)(void *card, NvmlUtilisation *rates);
    int (*memory)(void *card, NvmlMemory *memory);
};

static bool connect_monitor(struct Monitor *monitor, int index) {
    int (*initialise)(void) = dlsym(monitor->library, "nvmlInit_v2");
    int (*find)(const char *, void **) = dlsym(monitor->library, "nvmlDeviceGetHandleByPciBusId_v2");
    if (!initialise || !find || initialise() != 0)
        return false;
    monitor->shutdown = dlsym(monitor->library, "nvmlShutdown");
    monitor->utilisation = dlsym(monitor->library, "nvmlDeviceGetUtilizationRates");
    monitor->memory = dlsym(monitor->library, "nvmlDeviceGetMemoryInfo");
    char bus[32]; // NVML numbers the cards differently from CUDA.
    return monitor->utilisation && monitor->memory && cudaDeviceGetPCIBusId(bus, sizeof bus, index) == cudaSuccess &&
           find(bus, &monitor->card) == 0;
}

struct Monitor *open_monitor(int index) {
    struct Monitor *monitor = calloc(1, sizeof *monitor);
    if (!monitor)
        return NULL;
    monitor->library = dlopen("libnvidia-ml.so.1", RTLD_NOW | RTLD_LOCAL);
    if (monitor->library && connect_monitor(monitor, index))
        return monitor;
    close_monitor(monitor);
    return NULL;
}

void close_monitor(struct Monitor *monitor) {
    if (monitor && monitor->shutdown)
        (void)monitor->shutdown();
    if (monitor && monitor->library)
        (void)dlclose(monitor->library);
    free(monitor);
}

// On a MIG slice NVML gives neither figure, but CUDA knows the slice's memory.
void read_usage(Device *device, DeviceUsage *usage) {
    const struct Monitor *monitor = device->monitor;
    NvmlUtilisation rates;
    NvmlMemory memory;
    size_t available, total;
    *usage = (DeviceUsage){-1, 0};
    bool whole_card = monitor && monitor->utilisation(monitor->card, &rates) == 0;
    if (whole_card)
        usage->utilisation = (float)rates.gpu / 100;
    if (whole_card && monitor->memory(monitor->card, &memory) == 0)
        usage->memory_used = memory.used;
    else if (cudaMemGetInfo(&available, &total) == cudaSuccess)
        usage->memory_used = total - available;
}
