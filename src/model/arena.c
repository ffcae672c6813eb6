#include "model/arena.h"

#include "base/error.h"
#include "base/memory.h"

#include <stdlib.h>
#include <string.h>

static int larger_first(const void *left, const void *right, void *context) {
    const Allocation *allocations = context;
    int a = *(const int *)left, b = *(const int *)right;
    if (allocations[a].bytes != allocations[b].bytes)
        return allocations[a].bytes > allocations[b].bytes ? -1 : 1;
    return a - b;
}

// Largest first, each into the lowest gap that fits. order[0, placed) is kept sorted by offset.
bool arena_pack(Allocation *allocations, int count, size_t *arena_bytes) {
    int *order = allocate((size_t)count, sizeof *order);
    if (!order)
        return false;
    for (int i = 0; i < count; i++)
        order[i] = i;
    qsort_r(order, (size_t)count, sizeof *order, larger_first, allocations);
    *arena_bytes = 0;
    for (int placed = 0; placed < count && allocations[order[placed]].bytes > 0; placed++) {
        int index = order[placed], rank = 0;
        Allocation *next = &allocations[index];
        next->offset = 0;
        for (; rank < placed && allocations[order[rank]].offset < next->offset + next->bytes; rank++) {
            const Allocation *other = &allocations[order[rank]];
            if (other->first <= next->last && next->first <= other->last)
                next->offset = MAX(next->offset, other->offset + other->bytes);
        }
        while (rank > 0 && allocations[order[rank - 1]].offset > next->offset)
            rank--;
        memmove(&order[rank + 1], &order[rank], (size_t)(placed - rank) * sizeof *order);
        order[rank] = index;
        *arena_bytes = MAX(*arena_bytes, next->offset + next->bytes);
    }
    free(order);
    return true;
}
