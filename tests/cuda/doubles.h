// What the test doubles share. They abort on anything that a real GPU would get wrong, or be slowed by, in silence.
//
// The environment stages the machine:
//   EMULATED_CARD="7.5 GeForce GTX 1660"  capability and name
//   EMULATED_DRIVER=12020                 the driver's CUDA version; 0 for none
//   EMULATED_CARDS=0                      how many are visible
//   EMULATED_MIB=500                      the GPU's memory
//   EMULATED_ORDER=descending             threads and blocks run last to first, and uploads run early instead of late
//   EMULATED_FAULT_AFTER=20               the GPU fails for good at this graph launch
//   EMULATED_NO_CAPTURE=1                 cuDNN refuses to be recorded
//   EMULATED_CUDNN_PARTS=1                cuDNN opens its other parts by name, as the real one does
//   EMULATED_COUNTS=FILE                  receives a count of each kind of call, as JSON
#ifndef TESTS_CUDA_DOUBLES_H
#define TESTS_CUDA_DOUBLES_H

#include "cuda/emulation.h"

#define REQUIRE(condition, ...) ((condition) ? (void)0 : misuse(__VA_ARGS__))
[[noreturn]] void misuse(const char *format, ...) __attribute__((format(printf, 1, 2)));

long setting(const char *name, long otherwise);
bool runs_descending();
void count_call(const char *kind);

// Work runs only when the host waits for it, so that a missing wait shows.
cudaError_t queue_work(cudaStream_t stream, std::function<void()> work);
bool is_capturing();
void run_grid(dim3 grid, int threads, const std::function<void()> &thread);

// Device memory faults when the host touches it, except while this lets queued work run.
void allow_device_access(bool allowed);
bool is_pinned(const void *start, size_t bytes);
void finish_all_work();
cudaError_t card_status();
int current_card(); // this thread's
// While this is set and true, queued work does not end, as behind a sum that the network has lost.
extern std::function<bool()> is_stuck;

#endif
