#include "base/memory.h"

#include "base/error.h"
#include "base/text.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { CACHE_LINE = 64, HUGE_PAGE = 2 << 20 };

enum { METER_STEP = 1 << 20, PROGRAM_BYTES = 20 << 20 };

static size_t memory_limit = SIZE_MAX;
static double resident_at_start; // 0 while nothing is metered
static atomic_size_t unmetered;
static atomic_bool was_refused;

static double resident_bytes(void) {
    char text[128] = "", *second;
    FILE *stream = fopen("/proc/self/statm", "re");
    if (stream && !fgets(text, sizeof text, stream))
        text[0] = '\0';
    if (stream)
        fclose(stream);
    return (second = strchr(text, ' ')) ? strtod(second, NULL) * (double)sysconf(_SC_PAGESIZE) : 0;
}

void set_memory_limit(size_t bytes) {
    memory_limit = bytes;
}

void start_metering(void) {
    resident_at_start = resident_bytes();
    was_refused = false;
}

static bool refuse(void) {
    was_refused = true;
    return fail("reading the data needs more than the %s of memory that there is; ask for more memory",
                format_bytes((double)memory_limit).text);
}

bool end_metering(void) {
    resident_at_start = 0;
    return !was_refused || refuse();
}

// Growing arrays have room for half as much again, which they fill without asking.
static bool has_room(double bytes) {
    if (resident_at_start > 0 && was_refused) // Small requests would go on, and together pass the limit.
        return refuse();
    if (resident_at_start == 0 || (bytes < METER_STEP && atomic_fetch_add(&unmetered, (size_t)bytes) < METER_STEP))
        return true;
    unmetered = 0;
    return PROGRAM_BYTES + 1.5 * (resident_bytes() - resident_at_start) + bytes <= (double)memory_limit || refuse();
}

static void *checked(void *memory, double bytes) {
    if (!memory)
        error_set("out of memory: could not get %s more; ask for more memory, or raise subdivisions",
                  format_bytes(bytes).text);
    return memory;
}

void *allocate(size_t count, size_t size) {
    double bytes = (double)count * (double)size;
    return has_room(bytes) ? checked(calloc(MAX(count, 1), size), bytes) : NULL;
}

void *allocate_aligned(size_t bytes) {
    size_t alignment = bytes >= HUGE_PAGE ? HUGE_PAGE : CACHE_LINE;
    bytes = MAX(bytes, 1);
    void *memory = NULL;
    if (posix_memalign(&memory, alignment, bytes) != 0)
        return checked(NULL, (double)bytes);
    if (alignment == HUGE_PAGE)
        (void)madvise(memory, bytes, MADV_HUGEPAGE); // Only advice: it saves TLB misses where the kernel takes it.
    return memset(memory, 0, bytes);
}

char *copy_string(const char *text) {
    return checked(strdup(text), (double)strlen(text));
}

bool grow_array(void *address, size_t *capacity, size_t needed, size_t item_size) {
    if (needed <= *capacity)
        return true;
    size_t larger = MAX(needed, *capacity + *capacity / 2 + 8);
    if (!has_room((double)(larger - *capacity) * (double)item_size))
        return false;
    void *items;
    memcpy(&items, address, sizeof items);
    items = checked(larger <= SIZE_MAX / item_size ? realloc(items, larger * item_size) : NULL,
                    (double)larger * (double)item_size);
    if (!items)
        return false;
    memcpy(address, &items, sizeof items);
    *capacity = larger;
    return true;
}
