// A double of the driver's NVML library, for the emulated GPU. Like NVML on some GPUs, it does not know the memory.
#include <stdbool.h>
#include <string.h>

enum { SUCCESS, UNINITIALISED, INVALID_ARGUMENT, NOT_SUPPORTED };

static bool initialised;

int nvmlInit_v2(void) {
    initialised = true;
    return SUCCESS;
}

int nvmlShutdown(void) {
    initialised = false;
    return SUCCESS;
}

int nvmlDeviceGetHandleByPciBusId_v2(const char *bus, void **gpu) {
    *gpu = &initialised;
    return !initialised ? UNINITIALISED : strcmp(bus, "0000:3B:00.0") == 0 ? SUCCESS : INVALID_ARGUMENT;
}

int nvmlDeviceGetUtilizationRates(const void *gpu, unsigned rates[2]) {
    rates[0] = 97;
    rates[1] = 40;
    return gpu == &initialised ? SUCCESS : INVALID_ARGUMENT;
}

int nvmlDeviceGetMemoryInfo(const void *gpu, const void *memory) {
    return gpu && memory ? NOT_SUPPORTED : INVALID_ARGUMENT;
}
