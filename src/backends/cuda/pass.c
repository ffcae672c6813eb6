// Queues passes and updates. The host runs at most SLOT_COUNT passes ahead, and sleeps on events, never in a launch.
#include "backends/cuda/device.h"

// A batch is one block, so that one copy uploads it: the pixels, then the truths, then their counts.
typedef struct {
    size_t truths, counts, bytes;
} BatchLayout;

static BatchLayout batch_layout(const Plan *plan) {
    size_t images = (size_t)plan->batch;
    size_t values = images * (size_t)plan->height * (size_t)plan->width * (size_t)plan->channels;
    if (!plan->training)
        return (BatchLayout){.bytes = values * sizeof(float)};
    BatchLayout layout = {.truths = round_up(values, TENSOR_ALIGNMENT)};
    layout.counts = layout.truths + images * (size_t)plan->max_truths * sizeof(Truth);
    layout.bytes = layout.counts + images * sizeof(int);
    return layout;
}

size_t batch_bytes(const Plan *plan) {
    return batch_layout(plan).bytes;
}

static BatchSlot *slot_of(Device *device, uint64_t pass) {
    return &device->slots[pass % SLOT_COUNT];
}

static bool seconds_between(cudaEvent_t first, cudaEvent_t last, double *seconds) {
    float milliseconds = 0;
    bool ok = CUDA(cudaEventElapsedTime(&milliseconds, first, last));
    *seconds = milliseconds / 1e3;
    return ok;
}

// Adds a finished pass's times to its update. An upload starts when it is queued, or when the one before it ends,
// which ties the GPU's clock to the host's afresh for each pass.
static bool report_pass(Device *device, BatchSlot *slot) {
    if (!slot->step)
        return true;
    StepReport *report = &slot->step->report;
    slot->step = NULL;
    double upload, lead, compute;
    if (!seconds_between(slot->marks[MARK_UPLOAD], slot->marks[MARK_UPLOADED], &upload) ||
        !seconds_between(slot->marks[MARK_UPLOAD], slot->marks[MARK_COMPUTE], &lead) ||
        !seconds_between(slot->marks[MARK_COMPUTE], slot->marks[MARK_COMPUTED], &compute))
        return false;
    double start = MAX(slot->queued_at, device->upload_end);
    device->upload_end = start + upload;
    if (report->upload_start == 0) {
        report->upload_start = start;
        report->compute_start = start + lead;
    }
    report->upload_seconds += upload;
    report->compute_seconds += compute;
    return true;
}

bool borrow_batch(Device *device, Program *program, Batch *batch) {
    BatchSlot *slot = slot_of(device, device->passes);
    if (!wait_for_event(device, slot->marks[MARK_COMPUTED]) || !report_pass(device, slot))
        return false;
    BatchLayout layout = batch_layout(program->plan);
    char *block = slot->pinned.data;
    if (program->plan->training)
        *batch = (Batch){(uint8_t *)block, NULL, (Truth *)(block + layout.truths), (int *)(block + layout.counts)};
    else
        *batch = (Batch){.floats = (float *)block};
    return true;
}

static bool note_next_node(void *next, int node, bool backward) {
    *(int *)next = backward ? node - 1 : node + 1;
    return true;
}

// Recording runs nothing, so where a library refuses it the caller can still queue the nodes one by one.
static bool record_graph(Device *device, Program *program) {
    if (!CUDA(cudaStreamBeginCapture(device->stream, cudaStreamCaptureModeThreadLocal)))
        return false;
    const Plan *plan = program->plan;
    int next = 0;
    bool queued = run_nodes(&node_calls, device, program, plan, note_next_node, &next) ||
                  fail("layer %d: %s", plan->nodes[MAX(MIN(next, plan->node_count - 1), 0)].layer, error_message());
    cudaGraph_t graph = NULL;
    cudaGraphExec_t runnable = NULL;
    cudaError_t ended = cudaStreamEndCapture(device->stream, &graph);
    bool ok =
        queued && cuda_succeeded(ended, "cudaStreamEndCapture") && CUDA(cudaGraphInstantiate(&runnable, graph, 0));
    if (graph)
        (void)cudaGraphDestroy(graph);
    program->graph = ok ? runnable : NULL;
    program->generation = device->generation;
    return ok;
}

// A program's first pass is never recorded: the libraries load their kernels and allocate during it.
static bool replay(Device *device, Program *program, bool *replayed) {
    if (program->graph && program->generation != device->generation) {
        cudaGraphExec_t stale = program->graph;
        program->graph = NULL;
        if (!CUDA(cudaGraphExecDestroy(stale)))
            return false;
    }
    if (!program->graph && program->warm && !program->unrecordable && !record_graph(device, program)) {
        (void)cudaGetLastError();
        if (!wait_for_device(device)) // A fault of the GPU is not a refusal.
            return false;
        device->host->warn("steps are launched kernel by kernel, since recording a CUDA graph failed: %s",
                           error_message());
        program->unrecordable = true;
    }
    *replayed = program->graph != NULL;
    return !*replayed || CUDA(cudaGraphLaunch(program->graph, device->stream));
}

// Passes that no update followed are dropped, and their times with them.
static void restart_step(Device *device, Step *step) {
    step->report = (StepReport){0};
    for (int slot = 0; slot < SLOT_COUNT; slot++)
        if (device->slots[slot].step == step)
            device->slots[slot].step = NULL;
}

bool begin_pass(Device *device, Program *program, const Pass *pass, bool *replayed) {
    BatchSlot *slot = slot_of(device, device->passes);
    BatchLayout layout = batch_layout(program->plan);
    const char *block = slot->uploaded.data;
    PassInputs inputs = {*pass, block, (const Truth *)(block + layout.truths), (const int *)(block + layout.counts)};
    if (!program->plan->training)
        inputs.pass.accumulate = true; // Validation leaves an update's loss alone.
    else if (!pass->accumulate)
        restart_step(device, &device->steps[device->updates % STEP_COUNT]);
    *replayed = false;
    slot->queued_at = device->host->clock();
    return CUDA(cudaEventRecord(slot->marks[MARK_UPLOAD], device->upload_stream)) &&
           CUDA(cudaMemcpyAsync(slot->uploaded.data, slot->pinned.data, layout.bytes, cudaMemcpyHostToDevice,
                                device->upload_stream)) &&
           CUDA(cudaEventRecord(slot->marks[MARK_UPLOADED], device->upload_stream)) &&
           CUDA(cudaStreamWaitEvent(device->stream, slot->marks[MARK_UPLOADED], 0)) &&
           CUDA(cudaEventRecord(slot->marks[MARK_COMPUTE], device->stream)) && set_pass_inputs(device, &inputs) &&
           refresh_filters(device, program) && (pass->stepwise || replay(device, program, replayed));
}

bool end_pass(Device *device, Program *program) {
    BatchSlot *slot = slot_of(device, device->passes++);
    slot->step = program->plan->training ? &device->steps[device->updates % STEP_COUNT] : NULL;
    program->warm = true;
    return CUDA(cudaEventRecord(slot->marks[MARK_COMPUTED], device->stream));
}

// A wait takes the event as it stands, so one event serves every time.
static bool hand_over(Device *device, cudaStream_t from, cudaStream_t to) {
    return CUDA(cudaEventRecord(device->handover, from)) && CUDA(cudaStreamWaitEvent(to, device->handover, 0));
}

bool fork_stream(Device *device, float **deltas, void **stream) {
    *deltas = state_at(device, STATE_DELTAS, 0);
    *stream = device->exchange_stream;
    return hand_over(device, device->stream, device->exchange_stream);
}

bool join_stream(Device *device) {
    return hand_over(device, device->exchange_stream, device->stream);
}

bool queue_update(Device *device, Program *program, const Update *update) {
    if (device->updates - device->collected >= STEP_COUNT - 1)
        return fail("more than %d updates are outstanding", STEP_COUNT - 1);
    uint64_t index = device->updates++ % STEP_COUNT;
    Step *step = &device->steps[index];
    device->filters_owner = NULL;
    return CUDA(cudaEventRecord(step->began, device->stream)) && update_parameters(device, program, update) &&
           refresh_filters(device, program) &&
           CUDA(cudaMemcpyAsync(&device->losses[index], &device->control->loss, sizeof(double), cudaMemcpyDeviceToHost,
                                device->stream)) &&
           CUDA(cudaEventRecord(step->done, device->stream));
}

bool collect_update(Device *device, StepReport *report) {
    if (device->collected == device->updates)
        return fail("no update is outstanding");
    uint64_t index = device->collected++ % STEP_COUNT;
    Step *step = &device->steps[index];
    double seconds;
    if (!wait_for_event(device, step->done) || !seconds_between(step->began, step->done, &seconds))
        return false;
    for (uint64_t age = 0; age < SLOT_COUNT; age++) {
        BatchSlot *slot = slot_of(device, device->passes + age);
        if (slot->step == step && !report_pass(device, slot))
            return false;
    }
    *report = step->report;
    report->loss = device->losses[index];
    report->compute_seconds += seconds;
    return true;
}
