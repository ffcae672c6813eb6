// Doubles of the CUDA runtime: streams, events, launches, copies and graphs.
#include "cuda/doubles.h"

#include "base/clock.h"

#include <deque>
#include <memory>
#include <set>
#include <string.h>
#include <vector>

typedef std::function<void()> Work;

struct CUgraph_st {
    std::vector<Work> work;
};

struct CUgraphExec_st {
    std::shared_ptr<std::vector<Work>> work; // Launches outlive their graph.
};

struct CUstream_st {
    std::deque<Work> work;
    uint64_t queued = 0, done = 0;
    bool computes = false;
    int card = current_card();
    cudaGraph_t capture = nullptr;
};

struct CUevent_st {
    bool sleeps;
    cudaStream_t stream;
    uint64_t position;
    std::shared_ptr<double> seconds;
};

namespace {

enum { MAX_GRAPHS_QUEUED = 4 }; // A host that runs far ahead ends up spinning in a full launch queue.

std::set<cudaStream_t> streams;
cudaError_t fault = cudaSuccess;
bool waits_sleep;
int depth, graphs_queued;
long graph_launches;

void run_until(cudaStream_t stream, uint64_t position) {
    if (stream->done >= position)
        return;
    if (depth++ == 0)
        allow_device_access(true);
    while (stream->done < position) {
        stream->work.front()();
        stream->work.pop_front();
        stream->done++;
    }
    if (--depth == 0)
        allow_device_access(false);
}

void begin_waiting() {
    REQUIRE(!is_capturing(), "the host waited while a graph was being recorded");
    REQUIRE(waits_sleep, "the host would spin: cudaDeviceScheduleBlockingSync is not set");
    REQUIRE(!is_stuck || !is_stuck(), "the host would sleep until the walltime, behind work that never ends");
    count_call("waits");
}

bool holds_code_for_card() {
    cudaDeviceProp gpu;
    return cudaGetDeviceProperties(&gpu, 0) == cudaSuccess &&
           gpu.major * 10 + gpu.minor >= (CUDART_VERSION >= 13000 ? 75 : 61);
}

} // namespace

std::function<bool()> is_stuck;

cudaError_t card_status() {
    return fault;
}

bool is_capturing() {
    for (cudaStream_t stream : streams)
        if (stream->capture)
            return true;
    return false;
}

void finish_all_work() {
    for (cudaStream_t stream : streams)
        run_until(stream, stream->queued);
}

cudaError_t queue_work(cudaStream_t stream, Work work) {
    REQUIRE(streams.count(stream), "work was queued on the default stream, which is not ordered with the others");
    REQUIRE(stream->card == current_card(), "work for GPU %d was queued while GPU %d is current", stream->card, current_card());
    if (fault != cudaSuccess)
        return fault;
    if (stream->capture) {
        stream->capture->work.push_back(std::move(work));
        return cudaSuccess;
    }
    stream->work.push_back(std::move(work));
    stream->queued++;
    if (runs_descending() && !stream->computes)
        run_until(stream, stream->queued);
    return cudaSuccess;
}

cudaError_t queue_kernel(const cudaLaunchConfig_t &config, size_t argument_bytes, Work thread) {
    dim3 grid = config.gridDim, block = config.blockDim;
    REQUIRE(grid.x >= 1 && grid.x <= INT32_MAX && grid.y >= 1 && grid.y <= 65535 && grid.z == 1,
            "a grid of %u x %u x %u blocks", grid.x, grid.y, grid.z);
    REQUIRE(block.x >= 1 && block.x <= 1024 && block.y * block.z == 1, "a block of %u threads", block.x);
    REQUIRE(argument_bytes <= 4096, "a kernel has %zu bytes of arguments", argument_bytes);
    if (!holds_code_for_card())
        return cudaErrorNoKernelImageForDevice;
    count_call("launches");
    if (config.stream)
        config.stream->computes = true;
    return queue_work(config.stream, [grid, block, thread] { run_grid(grid, (int)block.x, thread); });
}

cudaError_t cudaGetLastError() {
    return fault;
}

cudaError_t cudaSetDeviceFlags(unsigned flags) {
    waits_sleep = (flags & cudaDeviceScheduleMask) == cudaDeviceScheduleBlockingSync;
    return fault;
}

cudaError_t cudaDeviceSynchronize() {
    begin_waiting();
    finish_all_work();
    return fault;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *stream, unsigned) {
    streams.insert(*stream = new CUstream_st);
    return fault;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
    REQUIRE(streams.erase(stream), "an unknown stream was destroyed");
    delete stream;
    return fault;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags) {
    *event = new CUevent_st{(flags & cudaEventBlockingSync) != 0, nullptr, 0, nullptr};
    return fault;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
    delete event;
    return fault;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
    REQUIRE(!is_capturing(), "an event inside a graph can be neither waited for nor timed");
    auto seconds = std::make_shared<double>(0);
    cudaError_t status = queue_work(stream, [seconds] { *seconds = clock_seconds(); });
    *event = CUevent_st{event->sleeps, stream, stream->queued, seconds};
    return status;
}

// An event that was never recorded counts as complete.
cudaError_t cudaEventSynchronize(cudaEvent_t event) {
    begin_waiting();
    REQUIRE(event->sleeps, "the host would spin: the event lacks cudaEventBlockingSync");
    if (event->stream)
        run_until(event->stream, event->position);
    return fault;
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
    REQUIRE(!is_capturing(), "the host asked for an event while a graph was being recorded");
    if (is_stuck && is_stuck()) {
        count_call("vain_queries");
        return cudaErrorNotReady;
    }
    if (event->stream)
        run_until(event->stream, event->position);
    return fault;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned) {
    return queue_work(stream, [other = event->stream, position = event->position] { run_until(other, position); });
}

cudaError_t cudaEventElapsedTime(float *milliseconds, cudaEvent_t first, cudaEvent_t last) {
    if (fault != cudaSuccess)
        return fault;
    if (!first->seconds || !last->seconds)
        return cudaErrorInvalidResourceHandle;
    if (*first->seconds == 0 || *last->seconds == 0)
        return cudaErrorNotReady;
    *milliseconds = (float)((*last->seconds - *first->seconds) * 1e3);
    return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void *start, int value, size_t bytes, cudaStream_t stream) {
    require_device_memory(start, bytes, "what cudaMemsetAsync sets");
    return queue_work(stream, [=] { memset(start, value, bytes); });
}

// Pinned memory is read or written when the copy runs; pageable memory before the call returns.
cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t bytes, cudaMemcpyKind kind, cudaStream_t stream) {
    bool up = kind == cudaMemcpyHostToDevice;
    REQUIRE(up || kind == cudaMemcpyDeviceToHost, "no double for this kind of copy");
    require_device_memory(up ? to : from, bytes, "a copy's device side");
    cudaError_t status = queue_work(stream, [=] { memcpy(to, from, bytes); });
    if (!is_pinned(up ? from : to, bytes)) {
        REQUIRE(stream->queued - stream->done <= 1, "the host would stay awake in a pageable copy behind queued work");
        count_call("pageable_copies");
        run_until(stream, stream->queued);
    }
    return status;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
    REQUIRE(!is_capturing() && mode == cudaStreamCaptureModeThreadLocal, "a capture was begun wrongly");
    if (fault == cudaSuccess)
        stream->capture = new CUgraph_st;
    return fault;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *graph) {
    REQUIRE(stream->capture, "no capture to end");
    *graph = stream->capture;
    stream->capture = nullptr;
    return fault;
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t *runnable, cudaGraph_t graph, unsigned long long) {
    count_call("graphs");
    *runnable = new CUgraphExec_st{std::make_shared<std::vector<Work>>(graph->work)};
    return fault;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
    delete graph;
    return fault;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t runnable) {
    delete runnable;
    return fault;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t runnable, cudaStream_t stream) {
    count_call("replays");
    REQUIRE(++graphs_queued <= MAX_GRAPHS_QUEUED, "the host ran %d graphs ahead of the GPU", graphs_queued);
    bool fails = ++graph_launches == setting("EMULATED_FAULT_AFTER", 0);
    return queue_work(stream, [work = runnable->work, fails] {
        for (const Work &item : *work)
            item();
        graphs_queued--;
        if (fails)
            fault = cudaErrorIllegalAddress;
    });
}
