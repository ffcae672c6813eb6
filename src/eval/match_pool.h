// Collects the matches of a whole split, in memory that grows with its true boxes and not with its detections.
//
// It keeps every truth, every right detection, and each class's most confident false ones. The other false ones, which
// lie where precision is under 6%, are only counted, in steps of about 1% of their confidence. The order in which
// matches are added never changes the result.
#pragma once

#include "dataset/index.h"
#include "eval/map.h"

typedef struct {
    Matches matches;
    int classes;
    float threshold; // No step straddles this confidence.
    int64_t *quotas; // of false detections to keep, for each class
    float *floors;   // A false detection at or below its class's is known to be past the quota.
    int64_t *counts; // for each class and step
} MatchPool;

size_t pool_bytes(const Split *split, int classes);
// Free it even after a failure.
bool pool_open(MatchPool *pool, const Split *split, int classes, const MapOptions *options);
void pool_free(MatchPool *pool);
void pool_add(MatchPool *pool, const Match *items, size_t count);
// Moves the counts into `matches`, as pooled records. Those can be added to another pool.
void pool_finish(MatchPool *pool);
