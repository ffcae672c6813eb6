// The CPU behind the back-end table: its memory, and the calls of its kernels.
#include "backends/cpu/cpu.h"

#include "backends/cpu/blas.h"
#include "backends/cpu/kernels.h"
#include "base/lines.h"

#include <stdlib.h>
#include <string.h>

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
    Offsets offsets[]; // for each node, and then the totals
};

static bool read_model_name(void *context, char *line, int number) {
    (void)number;
    DeviceInfo *info = context;
    char *colon = strchr(line, ':');
    if (!colon || strncmp(line, "model name", strlen("model name")) != 0)
        return true;
    snprintf(info->name, sizeof info->name, "%s", trim(colon + 1));
    return false; // The rest describes the other cores.
}

static Device *open_device(const DeviceRequest *request, DeviceInfo *info) {
    if (request->precision == PRECISION_MIXED)
        warn("--precision mixed is for GPUs; the CPU computes in fp32");
    Device *device = blas_load() ? allocate(1, sizeof *device) : NULL;
    if (!device)
        return NULL;
    device->kernels = ISA_CHOOSE(cpu_kernels);
    device->narrow_kernels = ISA_TABLE(cpu_kernels, isa_current() == ISA_AVX512 ? ISA_AVX2 : isa_current());
    *info = (DeviceInfo){.name = "CPU", .device_count = 1, .rules = {ELEMENT_F32, 1, true}};
    (void)read_lines("/proc/cpuinfo", read_model_name, info);
    snprintf(info->libraries, sizeof info->libraries, "%s kernels, %s", isa_name(isa_current()), blas_description());
    return device;
}

static void close_device(Device *device) {
    for (int i = 0; i < STATE_COUNT; i++)
        free(device->states[i]);
    for (int i = 0; i < REGION_COUNT; i++)
        free(device->regions[i].memory);
    free(device);
}

static bool hold_state(Device *device, State state, size_t count) {
    device->last_program = NULL;
    free(device->states[state]);
    device->states[state] = allocate_aligned((count + SLACK_FLOATS) * sizeof(float));
    return device->states[state] != NULL;
}

static bool write_state(Device *device, State state, size_t offset, size_t count, const float *values) {
    if (state == STATE_PARAMETERS)
        device->last_program = NULL;
    memcpy(device->states[state] + offset, values, count * sizeof *values);
    return true;
}

static bool read_state(Device *device, State state, size_t offset, size_t count, float *values) {
    memcpy(values, device->states[state] + offset, count * sizeof *values);
    return true;
}

static Map map_of(const Device *device, const Tensor *tensor) {
    float *data = device && tensor->n ? (float *)device->regions[ARENA].memory + tensor->offset / sizeof(float) : NULL;
    return (Map){data, tensor->n, tensor->h, tensor->w, tensor->c, (size_t)tensor->stride};
}

static LayerArrays arrays_of(float *state, const Parameters *at) {
    if (!state)
        return (LayerArrays){0};
    return (LayerArrays){state + at->weights, state + at->biases, state + at->scales, state + at->means,
                         state + at->variances};
}

static size_t start_of(const Program *program, ArenaPart part) {
    const Workspace *workspace = &program->workspace;
    const size_t floats[] = {[TENSORS] = program->plan->arena_bytes / sizeof(float) + SLACK_FLOATS,
                             [KEPT] = program->offsets[program->plan->node_count].kept,
                             [LASTING_STACK] = workspace->lasting.most,
                             [SHARED_STACK] = workspace->shared.most,
                             [SCRATCH_STACK] = workspace->scratch.most * (size_t)team_size()};
    size_t start = 0;
    for (ArenaPart earlier = 0; earlier < part; earlier++)
        start += floats[earlier];
    return start;
}

static float *arena_part(const Device *device, const Program *program, ArenaPart part) {
    return (float *)device->regions[ARENA].memory + start_of(program, part);
}

static Call call_of(Device *device, Program *program, int index) {
    const Node *node = &program->plan->nodes[index];
    Workspace *workspace = &program->workspace;
    const Device *memory = workspace->measuring ? NULL : device;
    return (Call){.node = node,
                  .plan = program->plan,
                  .pass = &device->pass,
                  .batch = &device->batch,
                  .workspace = workspace,
                  .arena = memory ? (const float *)memory->regions[ARENA].memory : NULL,
                  .in = {map_of(memory, &node->in[0].value), map_of(memory, &node->in[1].value)},
                  .in_delta = {map_of(memory, &node->in[0].delta), map_of(memory, &node->in[1].delta)},
                  .raw = map_of(memory, &node->raw),
                  .out = map_of(memory, &node->out.value),
                  .out_delta = map_of(memory, &node->out.delta),
                  .parameters = arrays_of(device->states[STATE_PARAMETERS], &node->parameters),
                  .deltas = arrays_of(device->states[STATE_DELTAS], &node->parameters),
                  .kept = memory ? arena_part(device, program, KEPT) + program->offsets[index].kept : NULL,
                  .weights_ready = memory && !node->has_backward && index < device->ready_nodes,
                  .loss = &device->loss};
}

static const Kernels *kernels_for(const Device *device, const Node *node) {
    return MAX(node->in[0].value.c, node->out.value.c) <= MOST_NARROW_CHANNELS ? device->narrow_kernels
                                                                               : device->kernels;
}

static void run_kernel(Device *device, Program *program, int index, bool backward) {
    Call call = call_of(device, program, index), producer, consumer;
    if (index > 0 && call.node[-1].feeds_next)
        producer = call_of(device, program, index - 1), call.producer = &producer;
    if (call.node->feeds_next)
        consumer = call_of(device, program, index + 1), call.consumer = &consumer;
    release_shared(&program->workspace);
    const OpKernels *kernels = kernels_for(device, call.node)->find(call.node->operation.op);
    (backward ? kernels->backward : kernels->forward)(&call);
    // Backward may first clear a delta whose memory the last epilogue still reads.
    if ((device->pass.stepwise && !program->workspace.measuring) || index == program->plan->node_count - 1)
        run_queue(&program->workspace);
}

static bool supports(Op op) {
    return cpu_kernels_portable.find(op) != NULL;
}

static bool forward(Device *device, Program *program, int node) {
    program->workspace.lasting.used = program->offsets[node].lasting;
    run_kernel(device, program, node, false);
    if (!program->workspace.measuring && node == device->ready_nodes)
        device->ready_nodes++;
    return true;
}

static bool backward(Device *device, Program *program, int node) {
    run_kernel(device, program, node, true);
    return true;
}

static Program *measure(Device *device, const Plan *plan) {
    Program *program = allocate(1, sizeof *program + (size_t)(plan->node_count + 1) * sizeof(Offsets));
    if (!program)
        return NULL;
    program->plan = plan;
    program->workspace.measuring = true;
    for (int i = 0; i < plan->node_count; i++) {
        forward(device, program, i);
        program->offsets[i + 1] =
            (Offsets){program->offsets[i].kept + kept_floats(&plan->nodes[i]), program->workspace.lasting.used};
    }
    for (int i = plan->node_count - 1; i >= 0; i--)
        if (plan->nodes[i].has_backward)
            backward(device, program, i);
    program->workspace.measuring = false;
    return program;
}

static size_t need_of(const Program *program, int region) {
    const Plan *plan = program->plan;
    size_t images = (size_t)plan->batch, values = images * plan->height * plan->width * plan->channels;
    const size_t bytes[] = {
        [ARENA] = start_of(program, ARENA_END) * sizeof(float),
        [PIXELS] = plan->training ? values : values * sizeof(float),
        [TRUTHS] = images * plan->max_truths * sizeof(Truth),
        [TRUTH_COUNTS] = images * sizeof(int),
    };
    return bytes[region];
}

static size_t footprint(Device *device, const Plan *plans, int count) {
    size_t most[REGION_COUNT] = {0}, bytes = 0;
    for (const Plan *plan = plans; plan < plans + count; plan++) {
        Program *program = measure(device, plan);
        if (!program)
            return plan->arena_bytes; // Preparing will report the lack of memory.
        for (int i = 0; i < REGION_COUNT; i++)
            most[i] = MAX(most[i], need_of(program, i));
        free(program);
    }
    for (int i = 0; i < REGION_COUNT; i++)
        bytes += most[i];
    return bytes;
}

static bool grow(Region *region, size_t bytes) {
    if (region->memory && bytes <= region->bytes)
        return true;
    free(region->memory);
    *region = (Region){allocate_aligned(bytes), bytes};
    return region->memory != NULL;
}

static bool calls_blas(const Device *device, const Plan *plan) {
    bool connected = false;
    for (int i = 0; i < plan->node_count; i++)
        connected |= plan->training && plan->nodes[i].operation.op == OP_CONNECTED;
    return connected || device->kernels == &cpu_kernels_portable;
}

static size_t address_bytes(Device *device, const Plan *plan, size_t spare) {
    return calls_blas(device, plan) ? blas_address_bytes(spare) : 0;
}

// After prepare() this allocates only if the team has grown since.
static bool make_room(Device *device, const Program *program) {
    if (need_of(program, ARENA) > device->regions[ARENA].bytes)
        device->last_program = NULL;
    for (int i = 0; i < REGION_COUNT; i++)
        if (!grow(&device->regions[i], need_of(program, i)))
            return false;
    return !calls_blas(device, program->plan) || blas_expect_callers(team_size());
}

static Program *prepare(Device *device, const Plan *plan) {
    device->last_program = NULL;
    Program *program = measure(device, plan);
    if (program && make_room(device, program))
        return program;
    free(program);
    return NULL;
}

static void release(Device *device, Program *program) {
    (void)device;
    free(program);
}

static bool borrow_batch(Device *device, Program *program, Batch *batch) {
    if (!make_room(device, program))
        return false;
    *batch = device->batch = (Batch){device->regions[PIXELS].memory, device->regions[PIXELS].memory,
                                     device->regions[TRUTHS].memory, device->regions[TRUTH_COUNTS].memory};
    return true;
}

static bool begin_pass(Device *device, Program *program, const Pass *pass, bool *replayed) {
    *replayed = false;
    device->pass = *pass;
    program->workspace.queued_count = 0; // An interrupted pass may have left jobs.
    if (device->last_program != program)
        device->last_program = program, device->ready_nodes = 0;
    if (program->plan->training && !pass->accumulate)
        device->loss = 0;
    program->workspace.lasting.start = arena_part(device, program, LASTING_STACK);
    program->workspace.shared.start = arena_part(device, program, SHARED_STACK);
    program->workspace.scratch.start = arena_part(device, program, SCRATCH_STACK);
    return true;
}

static void clear_rows(void *context, int task, int worker) {
    (void)worker;
    const Map *map = context;
    Range pixels = pixels_of_rows(map, block_at(row_blocks(map), task));
    for (int i = pixels.first; i < pixels.end; i++)
        memset(pixel(map, i), 0, (size_t)map->c * sizeof(float));
}

static bool clear(Device *device, const Tensor *tensor) {
    Map map = map_of(device, tensor);
    team_run("clear", row_blocks(&map).count, clear_rows, &map);
    return true;
}

static bool end_pass(Device *device, Program *program) {
    (void)device;
    run_queue(&program->workspace);
    return true;
}

enum { UPDATE_TASK_FLOATS = 1 << 14 };

typedef struct {
    UpdateCall call;
    const Kernels *kernels;
    const Plan *plan;
} UpdateJob;

// A task takes a stretch of the state, whichever segments that holds.
static void update_stretch(void *context, int task, int worker) {
    (void)worker;
    const UpdateJob *job = context;
    size_t first = job->plan->segments[0].offset + (size_t)task * UPDATE_TASK_FLOATS, end = first + UPDATE_TASK_FLOATS;
    for (int i = 0; i < job->plan->segment_count && job->plan->segments[i].offset < end; i++) {
        Segment part = job->plan->segments[i];
        size_t part_end = MIN(part.offset + part.count, end);
        part.offset = MAX(part.offset, first);
        part.count = part_end - part.offset;
        if (part_end > part.offset)
            job->kernels->update(&job->call, &part);
    }
}

static bool update(Device *device, Program *program, const Update *settings) {
    const Plan *plan = program->plan;
    UpdateJob job = {.call.update = settings, .kernels = device->kernels, .plan = plan};
    if (device->last_program != program) // Its own lasting memory is for layers that it does not update.
        device->last_program = NULL;
    memcpy(job.call.states, device->states, sizeof device->states);
    if (plan->segment_count > 0) {
        const Segment *last = &plan->segments[plan->segment_count - 1];
        size_t floats = last->offset + last->count - plan->segments[0].offset;
        team_run("update", (int)(round_up(floats, UPDATE_TASK_FLOATS) / UPDATE_TASK_FLOATS), update_stretch, &job);
    }
    device->uncollected[device->updates++ % 2] = device->loss;
    return true;
}

static bool collect(Device *device, StepReport *report) {
    report->loss = device->uncollected[device->collected++ % 2];
    return true;
}

static bool read_tensor(Device *device, const Tensor *tensor, float *values) {
    Map map = map_of(device, tensor);
    for (int i = 0; i < pixel_count(&map); i++)
        memcpy(values + (size_t)i * map.c, pixel(&map, i), (size_t)map.c * sizeof *values);
    return true;
}

static bool write_tensor(Device *device, const Tensor *tensor, const float *values) {
    Map map = map_of(device, tensor);
    for (int i = 0; i < pixel_count(&map); i++)
        memcpy(pixel(&map, i), values + (size_t)i * map.c, (size_t)map.c * sizeof *values);
    return true;
}

static bool wait_for_device(Device *device) {
    (void)device;
    return true;
}

static void usage(Device *device, DeviceUsage *result) {
    (void)device;
    *result = (DeviceUsage){.utilisation = NAN};
}

const Backend cpu_backend = {
    .version = BACKEND_VERSION,
    .open = open_device,
    .close = close_device,
    .hold_state = hold_state,
    .write_state = write_state,
    .read_state = read_state,
    .footprint = footprint,
    .address_bytes = address_bytes,
    .prepare = prepare,
    .release = release,
    .borrow_batch = borrow_batch,
    .begin_pass = begin_pass,
    .nodes = &(const NodeCalls){supports, forward, clear, backward},
    .end_pass = end_pass,
    .update = update,
    .collect = collect,
    .read_tensor = read_tensor,
    .write_tensor = write_tensor,
    .wait = wait_for_device,
    .usage = usage,
};
