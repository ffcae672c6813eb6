// Checked allocation. Each function records an error when it fails.
#pragma once

#include <stdbool.h>
#include <stddef.h>

// Zeroed, and never NULL for a count of 0. Release with free().
void *allocate(size_t count, size_t size) __attribute__((malloc));
// Zeroed and aligned for any vector; for large working memory. Release with free().
void *allocate_aligned(size_t bytes) __attribute__((malloc));
char *copy_string(const char *text) __attribute__((malloc));

// Makes room for `needed` items in the growing array at `address`, which is the address of its pointer. New items
// are not zeroed. On failure the array is unchanged.
bool grow_array(void *address, size_t *capacity, size_t needed, size_t item_size);
#define RESERVE(array, capacity, needed) grow_array(&(array), &(capacity), (needed), sizeof *(array))

// How much memory the reading of a data set needs cannot be planned. So while growth is metered, allocate() and
// grow_array() fail before the process passes the limit.
void set_memory_limit(size_t bytes);
void start_metering(void);
bool end_metering(void); // It fails if anything was refused.

static inline size_t round_up(size_t value, size_t multiple) {
    return (value + multiple - 1) / multiple * multiple;
}

static inline int divide_up(int value, int divisor) {
    return value / divisor + (value % divisor > 0);
}
