// The walk over rows that all plain layers share.
#pragma once

#include "backends/cpu/kernels/vector.h"

typedef void RowKernel(const Call *call, int image, int y);

typedef struct {
    const Call *call;
    RowKernel *kernel;
    int height;
    Blocks rows;
} RowJob;

static inline void row_task(void *context, int task, int worker) {
    (void)worker;
    const RowJob *job = context;
    Range rows = block_at(job->rows, task);
    for (int row = rows.first; row < rows.end; row++)
        job->kernel(job->call, row / job->height, row % job->height);
}

// Runs a kernel on every row of a map. With `whole_images`, one task takes all the rows of an image, in order.
static inline void for_each_row(const Call *call, const char *name, const Map *map, bool whole_images,
                                RowKernel *kernel) {
    RowJob job = {call, kernel, map->h, row_blocks(map)};
    if (whole_images)
        job.rows = blocks_of(job.rows.total, job.rows.size, map->h);
    launch(call->workspace, name, job.rows.count, row_task, &job);
}
