// Counter-based random numbers: each is a function of (seed, purpose, index, draw). No state is carried from one sample
// to the next, which makes results independent of the thread count, and resuming and sharding exact.
#pragma once

#include "backends/math/shared.h"

// Saved runs depend on these values: add to the end.
typedef enum {
    RANDOM_WEIGHTS,
    RANDOM_ORDER,
    RANDOM_SPLIT,
    RANDOM_AUGMENT,
    RANDOM_LAYER,
    RANDOM_INPUT_SIZE,
    RANDOM_SYNTHETIC,
    RANDOM_ANCHORS,
    RANDOM_CHANGES
} RandomPurpose;

typedef struct {
    uint64_t key, draws;
} Random;

// The value at `index` of the SplitMix64 sequence that starts from `key`. Also serves to derive keys from keys.
SHARED uint64_t random_at(uint64_t key, uint64_t index) {
    uint64_t z = key + (index + 1) * 0x9E3779B97F4A7C15ULL;
    z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9ULL;
    z = (z ^ (z >> 27)) * 0x94D049BB133111EBULL;
    return z ^ (z >> 31);
}

SHARED Random random_stream(uint64_t seed, RandomPurpose purpose, uint64_t index) {
    Random random = {random_at(random_at(random_at(seed, 0), (uint64_t)purpose), index), 0};
    return random;
}

SHARED uint64_t random_bits(Random *random) {
    return random_at(random->key, random->draws++);
}

// In [0, 1).
SHARED float unit_from_bits(uint64_t bits) {
    return (float)(int32_t)(bits >> 40) * (1.0f / 16777216.0f);
}

SHARED float random_uniform(Random *random, float low, float high) {
    return low + (high - low) * unit_from_bits(random_bits(random));
}

SHARED uint64_t random_below(Random *random, uint64_t bound) {
    return random_bits(random) % bound;
}

SHARED bool random_coin(Random *random) {
    return random_bits(random) >> 63;
}

// Darknet's R(s): between 1 and s, inverted half the time.
SHARED float random_scale(Random *random, float most) {
    float scale = random_uniform(random, 1, most);
    return random_coin(random) ? scale : 1 / scale;
}
