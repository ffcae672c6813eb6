// The CPU behind the back-end table: its memory, and its passes.
#include "backends/cpu/cpu.h"

#include "backends/cpu/blas.h"
#include "backends/cpu/parts.h"
#include "job/topology.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static Device *open_device(const DeviceRequest *request, DeviceInfo *info) {
    if (request->precision == PRECISION_MIXED)
        warn("--precision mixed is for GPUs; the CPU computes in fp32");
    Device *device = blas_load() ? allocate(1, sizeof *device) : NULL;
    if (!device)
        return NULL;
    device->kernels = ISA_CHOOSE(cpu_kernels);
    device->narrow_kernels = ISA_TABLE(cpu_kernels, isa_current() == ISA_AVX512 ? ISA_AVX2 : isa_current());
    bool parts = device->kernels != &cpu_kernels_portable; // OpenBLAS rounds an image by its place in the batch.
    *info = (DeviceInfo){.name = "CPU", .device_count = 1, .rules = {ELEMENT_F32, 1, true, parts}};
    read_cpu_name(info->name);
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

static bool supports(Op op) {
    return cpu_kernels_portable.find(op) != NULL;
}

static bool forward(Device *device, Program *program, int node) {
    if (node >= program->plan->parts.nodes)
        run_kernel(device, program, (Turn){.workspace = &program->workspace}, node, false);
    else if (node == 0)
        run_parts(device, program);
    if (node == device->ready_nodes)
        device->ready_nodes++;
    return true;
}

static bool backward(Device *device, Program *program, int node) {
    run_kernel(device, program, (Turn){.workspace = &program->workspace}, node, true);
    return true;
}

static Program *measure(Device *device, const Plan *plan) {
    Program *program = allocate(1, sizeof *program + (size_t)(plan->node_count + 1) * sizeof(Offsets));
    if (!program)
        return NULL;
    program->plan = plan;
    program->workspace.measuring = true;
    for (int i = 0; i < plan->node_count; i++) {
        run_kernel(device, program, (Turn){.workspace = &program->workspace}, i, false);
        if (i < plan->parts.nodes)
            program->part_shared = program->workspace.shared.most;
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
        [ARENA] = arena_floats_before(program, ARENA_END) * sizeof(float),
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
    Map map = cpu_map(device->regions[ARENA].memory, tensor);
    team_run("clear", row_blocks(&map).count, clear_rows, &map);
    return true;
}

static bool end_pass(Device *device, Program *program) {
    (void)device;
    run_queue(&program->workspace);
    return true;
}

static bool collect(Device *device, StepReport *report) {
    report->loss = device->uncollected[device->collected++ % 2];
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
    .hold_state = cpu_hold_state,
    .write_state = cpu_write_state,
    .read_state = cpu_read_state,
    .footprint = footprint,
    .address_bytes = address_bytes,
    .prepare = prepare,
    .release = release,
    .borrow_batch = borrow_batch,
    .begin_pass = begin_pass,
    .nodes = &(const NodeCalls){supports, forward, clear, backward},
    .end_pass = end_pass,
    .update = cpu_update,
    .collect = collect,
    .read_tensor = cpu_read_tensor,
    .write_tensor = cpu_write_tensor,
    .wait = wait_for_device,
    .usage = usage,
};
