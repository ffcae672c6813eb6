#include "base/map.h"

#include "base/memory.h"

#include <stdlib.h>
#include <string.h>

static size_t place_of(const Map *map, uint64_t key) {
    size_t place = hash_number(0, key) & (map->capacity - 1);
    while (map->values[place] && map->keys[place] != key)
        place = (place + 1) & (map->capacity - 1);
    return place;
}

int map_get(const Map *map, uint64_t key) {
    return map->capacity ? map->values[place_of(map, key)] - 1 : -1;
}

static void store(Map *map, uint64_t key, int value) {
    size_t place = place_of(map, key);
    map->count += !map->values[place];
    map->keys[place] = key;
    map->values[place] = value + 1;
}

bool map_put(Map *map, uint64_t key, int value) {
    if (4 * map->count >= 3 * map->capacity) {
        size_t capacity = map->capacity ? 2 * map->capacity : 16;
        Map larger = {allocate(capacity, sizeof(uint64_t)), allocate(capacity, sizeof(int)), 0, capacity};
        if (!larger.keys || !larger.values) {
            map_free(&larger);
            return false;
        }
        for (size_t i = 0; i < map->capacity; i++)
            if (map->values[i])
                store(&larger, map->keys[i], map->values[i] - 1);
        Map smaller = *map;
        *map = larger;
        map_free(&smaller);
    }
    store(map, key, value);
    return true;
}

void map_free(Map *map) {
    free(map->keys);
    free(map->values);
    *map = (Map){0};
}

uint64_t hash_number(uint64_t hash, uint64_t number) {
    hash = (hash * 0x9E3779B97F4A7C15ULL + 1) ^ number;
    hash = (hash ^ hash >> 32) * 0xD6E8FEB86659FD93ULL;
    return hash ^ hash >> 29;
}

uint64_t hash_bytes(uint64_t hash, const char *bytes, size_t size) {
    for (size_t done = 0; done < size; done += sizeof(uint64_t)) {
        uint64_t word = 0;
        memcpy(&word, bytes + done, size - done < sizeof word ? size - done : sizeof word);
        hash = hash_number(hash, word);
    }
    return hash_number(hash, size);
}

uint64_t hash_text(uint64_t hash, const char *text) {
    return hash_bytes(hash, text, strlen(text));
}
