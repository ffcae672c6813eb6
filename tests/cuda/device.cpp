// Doubles of the CUDA runtime: the GPU and its memory.
#include "cuda/doubles.h"

#include <map>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <string>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

namespace {

// It ends at a page that always faults, which catches overruns.
struct Allocation {
    size_t bytes;
    char *mapping;
    size_t mapped;
};

std::map<const char *, Allocation> device_memory;
std::map<const char *, size_t> pinned_memory;
size_t used_bytes;
thread_local int chosen_card;

struct Counts : std::map<std::string, long> {
    ~Counts() {
        const char *path = getenv("EMULATED_COUNTS");
        // Ranks that end together share the path, so each renames a whole file into place.
        std::string own = path ? path + std::to_string(getpid()) : "";
        FILE *file = path ? fopen(own.c_str(), "w") : nullptr;
        if (!file)
            return;
        for (const auto &[kind, count] : *this)
            fprintf(file, "%s\"%s\": %ld, ", kind == begin()->first ? "{" : "", kind.c_str(), count);
        fprintf(file, "%s\"leaks\": %zu}\n", empty() ? "{" : "", device_memory.size() + pinned_memory.size());
        fclose(file);
        rename(own.c_str(), path);
    }
} counts;

size_t card_bytes() {
    return (size_t)setting("EMULATED_MIB", 16384) << 20;
}

size_t page_bytes() {
    return (size_t)sysconf(_SC_PAGESIZE);
}

void begin_allocating() {
    REQUIRE(!is_capturing(), "memory was allocated or freed while a graph was being recorded");
    count_call("allocations");
}

} // namespace

void misuse(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    fputs("CUDA misuse: ", stderr);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
    _exit(70); // A test framework would catch abort() and go on with a broken GPU.
}

long setting(const char *name, long otherwise) {
    const char *text = getenv(name);
    return text ? strtol(text, nullptr, 10) : otherwise;
}

bool runs_descending() {
    static const char *order = getenv("EMULATED_ORDER");
    static const bool descending = order && strcmp(order, "descending") == 0;
    return descending;
}

void count_call(const char *kind) {
    counts[kind]++;
}

void allow_device_access(bool allowed) {
    for (const auto &[start, allocation] : device_memory)
        REQUIRE(mprotect(allocation.mapping, allocation.mapped, allowed ? PROT_READ | PROT_WRITE : PROT_NONE) == 0,
                "mprotect failed");
}

void require_device_memory(const void *start, size_t bytes, const char *what) {
    auto after = device_memory.upper_bound((const char *)start);
    REQUIRE(after != device_memory.begin() &&
                (const char *)start + bytes <= std::prev(after)->first + std::prev(after)->second.bytes,
            "%s (%zu bytes) is not within an allocation on the device", what, bytes);
}

bool is_pinned(const void *start, size_t bytes) {
    auto after = pinned_memory.upper_bound((const char *)start);
    return after != pinned_memory.begin() &&
           (const char *)start + bytes <= std::prev(after)->first + std::prev(after)->second;
}

cudaError_t cudaDriverGetVersion(int *version) {
    *version = (int)setting("EMULATED_DRIVER", CUDART_VERSION);
    return cudaSuccess;
}

// Like the real one, it leaves the count unwritten when it fails.
cudaError_t cudaGetDeviceCount(int *count) {
    if (setting("EMULATED_DRIVER", CUDART_VERSION) / 1000 < CUDART_VERSION / 1000)
        return cudaErrorInsufficientDriver;
    struct rlimit address_space;
    if (getrlimit(RLIMIT_AS, &address_space) == 0 && address_space.rlim_cur < (rlim_t)64 << 30)
        return cudaErrorMemoryAllocation;
    if (setting("EMULATED_CARDS", 1) == 0)
        return cudaErrorNoDevice;
    *count = (int)setting("EMULATED_CARDS", 1);
    return cudaSuccess;
}

// Few processors make short grids, so that small tensors still exercise the loops that stride over a grid.
cudaError_t cudaGetDeviceProperties(cudaDeviceProp *gpu, int index) {
    const char *text = getenv("EMULATED_CARD");
    char *end;
    *gpu = cudaDeviceProp{};
    gpu->major = (int)strtol(text ? text : "9.0 Emulated GPU", &end, 10);
    gpu->minor = (int)strtol(end + 1, &end, 10);
    snprintf(gpu->name, sizeof gpu->name, "%s", end + 1);
    gpu->multiProcessorCount = 1;
    gpu->uuid.bytes[0] = (char)(1 + index);
    return cudaSuccess;
}

cudaError_t cudaSetDevice(int index) {
    if (index < 0 || index >= setting("EMULATED_CARDS", 1))
        return cudaErrorInvalidDevice;
    chosen_card = index;
    return cudaSuccess;
}

int current_card() {
    return chosen_card;
}

cudaError_t cudaDeviceGetPCIBusId(char *bus, int capacity, int) {
    return snprintf(bus, capacity, "0000:3B:00.0") < capacity ? cudaSuccess : cudaErrorInvalidValue;
}

cudaError_t cudaMemGetInfo(size_t *available, size_t *total) {
    *total = card_bytes();
    *available = *total - used_bytes;
    return card_status();
}

// New memory holds NaN, in fp16 and fp32 alike.
cudaError_t cudaMalloc(void **pointer, size_t bytes) {
    begin_allocating();
    if (used_bytes + bytes > card_bytes())
        return cudaErrorMemoryAllocation;
    size_t page = page_bytes(), mapped = (bytes + page - 1) / page * page;
    char *mapping = (char *)mmap(nullptr, mapped + page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    REQUIRE(mapping != MAP_FAILED, "mmap failed");
    char *start = mapping + (mapped - bytes) / 256 * 256;
    memset(start, 0xFF, bytes < 32 << 20 ? bytes : 0); // The larger ones are workspaces, which are hardly touched.
    REQUIRE(mprotect(mapping, mapped + page, PROT_NONE) == 0, "mprotect failed");
    device_memory[start] = Allocation{bytes, mapping, mapped};
    used_bytes += bytes;
    *pointer = start;
    return card_status();
}

cudaError_t cudaFree(void *pointer) {
    if (!pointer)
        return card_status();
    begin_allocating();
    finish_all_work();
    auto found = device_memory.find((const char *)pointer);
    REQUIRE(found != device_memory.end(), "cudaFree of what cudaMalloc did not give");
    REQUIRE(munmap(found->second.mapping, found->second.mapped + page_bytes()) == 0, "munmap failed");
    used_bytes -= found->second.bytes;
    device_memory.erase(found);
    return card_status();
}

cudaError_t cudaHostAlloc(void **pointer, size_t bytes, unsigned) {
    begin_allocating();
    *pointer = memset(new char[bytes], 0xFF, bytes);
    pinned_memory[(const char *)*pointer] = bytes;
    return card_status();
}

cudaError_t cudaFreeHost(void *pointer) {
    if (!pointer)
        return card_status();
    begin_allocating();
    finish_all_work();
    REQUIRE(pinned_memory.erase((const char *)pointer), "cudaFreeHost of what cudaHostAlloc did not give");
    delete[](char *) pointer;
    return card_status();
}
