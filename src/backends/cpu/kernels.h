// What the CPU device hands to its kernels. They are built once for each instruction set, behind one table.
#pragma once

#include "backends/backend.h"
#include "backends/cpu/blocks.h"
#include "backends/cpu/workspace.h"
#include "base/isa.h"

// A tensor in memory. An absent one has n == 0 and no data, so a kernel that uses it crashes at once.
typedef struct {
    float *data;
    int n, h, w, c;
    size_t stride;
} Map;

static inline int pixel_count(const Map *map) {
    return map->n * map->h * map->w;
}

static inline float *pixel(const Map *map, int index) {
    return map->data + (size_t)index * map->stride;
}

static inline float *pixel_at(const Map *map, int image, int y, int x) {
    return pixel(map, (image * map->h + y) * map->w + x);
}

static inline Range all_channels(const Map *map) {
    return (Range){0, map->c, map->c};
}

static inline Range pixels_of_rows(const Map *map, Range rows) {
    return (Range){rows.first * map->w, rows.end * map->w, rows.count * map->w};
}

static inline Range pixels_of_row(const Map *map, int row) {
    return pixels_of_rows(map, (Range){row, row + 1, 1});
}

// Whole rows of a map, counted through all its images, for a pass that is bound by memory.
static inline Blocks row_blocks(const Map *map) {
    bool small = (int64_t)pixel_count(map) * map->c <= 32768; // Waking the team would take longer than the work.
    return blocks_for_tasks(map->n * map->h, small ? 1 : TASK_TARGET, 8192 / (map->w * map->c), 1);
}

typedef struct {
    float *weights, *biases, *scales, *means, *variances;
} LayerArrays;

// One node in one pass.
typedef struct Call {
    const Node *node;
    const Plan *plan;
    const Pass *pass;
    const Batch *batch;
    int first_image; // in the batch, of the maps' image 0; only a part's is not 0
    Workspace *workspace;
    const float *arena; // for the tensors of other nodes
    Map in[2], in_delta[2], raw, out, out_delta;
    LayerArrays parameters, deltas;
    float *kept;                            // kept_floats() that last from the node's forward to its backward
    double *loss;                           // Heads add to it.
    const struct Call *producer, *consumer; // its neighbours, where Node.feeds_next joins them
    bool weights_ready; // Forward has already put the weights and the gains in the form that it needs.
    bool finishes;      // `raw` is `out`, and the epilogue follows the products while they are in cache.
    // See kernels/expansion.h. In a stepwise pass, whose caller may read any output, each layer computes its own.
    const struct Call *expanded; // the producer, whose products this layer computes
    bool only_prepares;          // That producer does no more.
} Call;

// Room for a layer's weights in another form. If the layer does not learn, that lasts until they are written again.
static inline float *take_for_weights(const Call *call, size_t floats) {
    Workspace *workspace = call->workspace;
    return take_from(workspace, call->node->has_backward ? &workspace->shared : &workspace->lasting, floats);
}

enum { KEPT_ARRAYS = 5 }; // of an epilogue, each with a number for every channel

static inline size_t kept_floats(const Node *node) {
    return KEPT_ARRAYS * (round_up((size_t)node->raw.c, 16) + SLACK_FLOATS);
}

typedef void NodeKernel(const Call *call);

typedef struct {
    float *states[STATE_COUNT];
    const Update *update;
} UpdateCall;

// Each file of kernels lists its ops, and ends the list with {0}. kernels/table.c names the lists.
typedef struct {
    Op op;
    NodeKernel *forward, *backward;
} OpKernels;

static inline void no_work(const Call *call) {
    (void)call;
}

typedef struct {
    const OpKernels *(*find)(Op op); // NULL if it lacks a kernel
    void (*update)(const UpdateCall *call, const Segment *segment);
} Kernels;

// So few channels fill one of AVX2's vectors. AVX-512's would be half empty, and straddle cache lines.
enum { MOST_NARROW_CHANNELS = 8 };

ISA_DECLARE(Kernels, cpu_kernels);
NodeKernel yolox_backward;
extern const OpKernels head_kernels[]; // The heads are scalar, and built once.
