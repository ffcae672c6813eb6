// What the files of the CPU device share.
#pragma once

#include "backends/cpu/kernels.h"

typedef struct {
    void *memory;
    size_t bytes;
} Region;

enum { ARENA, PIXELS, TRUTHS, TRUTH_COUNTS, REGION_COUNT };
// The arena has all of these in turn, so that programs which share it need only as much as the largest of them.
typedef enum { TENSORS, KEPT, LASTING_STACK, SHARED_STACK, SCRATCH_STACK, ARENA_END } ArenaPart;

struct Device {
    const Kernels *kernels, *narrow_kernels;
    float *states[STATE_COUNT];
    Region regions[REGION_COUNT];
    Batch batch;
    Pass pass;
    const Program *last_program; // whose lasting memory is still good, for its first `ready_nodes`
    int ready_nodes;
    double loss;
    double uncollected[2]; // the losses of updates
    unsigned updates, collected;
};

typedef struct {
    size_t kept, lasting;
} Offsets;

struct Program {
    const Plan *plan;
    Workspace workspace;
    size_t part_shared; // What a part takes of the shared stack.
    Offsets offsets[];  // for each node, and then the totals
};

// Who runs a node, and on which images, if it is one of the plan's Parts.
typedef struct {
    Workspace *workspace;
    int first_image, worker;
} Turn;

// calls.c
size_t arena_floats_before(const Program *program, ArenaPart part);
float *arena_part(const Device *device, const Program *program, ArenaPart part);
Map cpu_map(float *arena, const Tensor *tensor); // without data if `arena` is NULL
void run_kernel(Device *device, const Program *program, Turn turn, int index, bool backward);

// update.c
bool cpu_update(Device *device, Program *program, const Update *settings);

// transfers.c
bool cpu_hold_state(Device *device, State state, size_t count);
bool cpu_write_state(Device *device, State state, size_t offset, size_t count, const float *values);
bool cpu_read_state(Device *device, State state, size_t offset, size_t count, float *values);
bool cpu_read_tensor(Device *device, const Tensor *tensor, float *values);
bool cpu_write_tensor(Device *device, const Tensor *tensor, const float *values);
