// Packs buffers into one arena, letting those whose lives do not overlap share memory.
#pragma once

#include <stdbool.h>
#include <stddef.h>

typedef struct {
    size_t bytes;    // 0 for one that is never used
    int first, last; // the moments of its first and last use
    size_t offset;   // the result
    bool in_part;    // Each worker has its own; see Parts.
} Allocation;

bool arena_pack(Allocation *allocations, int count, size_t *arena_bytes);
