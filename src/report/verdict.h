// Splits a profile's wall time by activity, and names what limited the speed. It measures nothing itself.
#pragma once

#include "report/profile.h"

typedef struct {
    int threads, allocation;
    bool asynchronous;  // The device works beside the host, and times its own work.
    bool cache_filling; // The cache will hold every image, and does not yet.
    const char *cfg;    // for a command in the advice, or NULL
} Conditions;

// The parts add up to the wall time. Loading and uploads that a GPU's work hides cost nothing, and count as nothing.
void split_time(const Profile *profile, bool asynchronous, double parts[SPLIT_COUNT]);
// Such as "augmenting 3%, computing 92%, validating 5%".
void describe_split(const double parts[SPLIT_COUNT], char *text, size_t capacity);
// Returns the bottleneck as a word, and writes it as a sentence with advice.
const char *judge(const Profile *profile, Conditions conditions, char *text, size_t capacity);
