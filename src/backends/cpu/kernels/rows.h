// The walk over rows that all plain layers share.
#pragma once

#include "backends/cpu/kernels/vector.h"

typedef void RowKernel(const Call *call, int image, int y);

typedef struct {
    Call call; // a copy, since the job may outlast its node
    RowKernel *kernel;
    int height;
    Blocks rows;
} RowJob;

static inline void row_task(void *context, int task, int worker) {
    (void)worker;
    const RowJob *job = context;
    Range rows = block_at(job->rows, task);
    for (int row = rows.first; row < rows.end; row++)
        job->kernel(&job->call, row / job->height, row % job->height);
}

static inline RowJob row_job(const Call *call, const Map *map, bool whole_images, RowKernel *kernel) {
    Blocks rows = row_blocks(map);
    return (RowJob){*call, kernel, map->h, whole_images ? blocks_of(rows.total, rows.size, map->h) : rows};
}

// Runs a kernel on every row of a map. With `whole_images`, one task takes all the rows of an image, in order.
static inline void for_each_row(const Call *call, const char *name, const Map *map, bool whole_images,
                                RowKernel *kernel) {
    RowJob job = row_job(call, map, whole_images, kernel);
    launch(call->workspace, name, job.rows.count, row_task, &job);
}

// The same in forward, left in the queue so that the next layer's weights are prepared beside it.
static inline void queue_rows(const Call *call, const char *name, const Map *map, bool whole_images,
                              RowKernel *kernel) {
    RowJob job = row_job(call, map, whole_images, kernel);
    job.call.producer = job.call.consumer = NULL;
    run_urgent_jobs(call->workspace);
    ENQUEUE(call->workspace, FIRST_STAGE, name, job.rows.count, row_task, &job);
}
