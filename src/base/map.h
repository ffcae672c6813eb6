// A hash table from 64-bit hashes to numbers, and the hashes for it. Things with equal hashes count as the same.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// An empty one is all zeros.
typedef struct {
    uint64_t *keys;
    int *values; // each plus 1, so that 0 is a free place
    size_t count, capacity;
} Map;

int map_get(const Map *map, uint64_t key);       // -1 if it is absent
bool map_put(Map *map, uint64_t key, int value); // The value is not negative, and replaces an earlier one.
void map_free(Map *map);                         // leaves it empty

// Each goes on from an earlier hash, or from 0. Files record these, so they must never change.
uint64_t hash_number(uint64_t hash, uint64_t number);
uint64_t hash_bytes(uint64_t hash, const char *bytes, size_t size);
uint64_t hash_text(uint64_t hash, const char *text);
