// The processes that a launcher started together. Until ranks_join(), and without a launcher, there is one, and every
// call here does nothing.
//
// All ranks make the same calls in the same order, and sleep in them. A rank that fails just unwinds to ranks_leave(),
// which makes the others' calls fail too.
#pragma once

#include "dist/plugins/tables.h"
#include "job/budget.h"

typedef struct {
    int index, count; // Rank 0 writes the files, and reports.
    int node, node_count;
    int local_index, local_count; // among this node's ranks
    Budget grant;
    char advice[256]; // about a launch that wastes cores or lacks them, or ""
    const MpiTable *mpi;
} Ranks;

const Ranks *ranks(void);
// grant(), with this rank's part of the cores.
const Budget *rank_grant(void);
static inline bool is_first_rank(void) {
    return ranks()->index == 0;
}

bool ranks_join(void);
// After ranks_meet(), or after a failure. Returns false if the others did not answer in time, and must be aborted.
bool ranks_leave(bool failed);

bool ranks_meet(void);
enum { MOST_SUMMED = 5 };
bool ranks_sum(double *values, int count);
bool ranks_any(bool *flag);
bool ranks_broadcast(void *bytes, size_t size, int root);
// Replaces the allocated array at `address`, which is the address of its pointer, with all ranks' arrays in turn.
bool ranks_gather(void *address, size_t *count, size_t item_size);
// Fails on a rank whose value is not rank 0's. `what` is a plural for the message.
bool ranks_match(uint64_t value, const char *what);

// Where this rank's part of `total` items starts, or with `after` where it ends.
static inline int rank_boundary(int total, bool after) {
    return (int)(((int64_t)total * (ranks()->index + after) + ranks()->count - 1) / ranks()->count);
}

// A step is `passes` rounds of `stride` images. This rank takes `count` of each round's, from `first`.
typedef struct {
    int passes, stride, first, count;
} Share;

// The fewest rounds in which no pass is larger than batch / subdivisions.
Share share_of_batch(int batch, int subdivisions);
