#include "base/memory.h"

#include "base/error.h"
#include "base/text.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { CACHE_LINE = 64, HUGE_PAGE = 2 << 20 };

static void *checked(void *memory, double bytes) {
    if (!memory)
        error_set("out of memory: could not get %s more; ask for more memory, or raise subdivisions",
                  format_bytes(bytes).text);
    return memory;
}

void *allocate(size_t count, size_t size) {
    return checked(calloc(MAX(count, 1), size), (double)count * (double)size);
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
