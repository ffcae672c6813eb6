// How work is cut into tasks.
#pragma once

#include "base/error.h"
#include "base/memory.h"

// Enough to keep 32 to 64 workers busy. Never derived from the thread count: sums are cut where tasks are.
enum { TASK_TARGET = 128, NODE_CORES = 32 };

// Items cut into blocks of one size, but for the last.
typedef struct {
    int total, size, count;
} Blocks;

typedef struct {
    int first, end, count;
} Range;

// Blocks of at most about `most` items, as even as `multiple` allows.
static inline Blocks blocks_of(int total, int most, int multiple) {
    int size = (int)round_up((size_t)divide_up(MAX(total, 1), divide_up(MAX(total, 1), most)), (size_t)multiple);
    return (Blocks){total, size, divide_up(total, size)};
}

// Up to `tasks` blocks, but none so small that starting it costs more than doing it. More than a node has cores come in
// whole rounds: a few more would leave the other cores idle for a round.
static inline Blocks blocks_for_tasks(int total, int tasks, int least, int multiple) {
    int count = MIN(MAX(tasks, 1), divide_up(MAX(total, 1), MAX(least, 1)));
    if (count > NODE_CORES)
        count = MIN(tasks, (count + NODE_CORES / 3) / NODE_CORES * NODE_CORES);
    return blocks_of(total, divide_up(MAX(total, 1), count), multiple);
}

// As few whole rounds as keep the blocks near `most` or below it.
static inline Blocks blocks_for_rounds(int total, int most, int least) {
    return blocks_for_tasks(total, NODE_CORES * divide_up(total, most * NODE_CORES), least, 1);
}

static inline Range block_at(Blocks blocks, int index) {
    int first = index * blocks.size, count = MIN(blocks.size, blocks.total - first);
    return (Range){first, first + count, count};
}
