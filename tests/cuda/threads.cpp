// Runs a grid on the CPU, a block at a time. Threads run one after another, each up to its next barrier, so a missing
// barrier shows as a wrong result in one of the two orders.
#undef _FORTIFY_SOURCE // It forbids a jump to another stack.

#include "cuda/doubles.h"

#include <setjmp.h>
#include <ucontext.h>
#include <vector>

uint3 threadIdx, blockIdx;
dim3 blockDim, gridDim;

namespace {

enum { MAX_THREADS = 1024, STACK_BYTES = 32 << 10 };

// A fiber runs threads until one of them meets a barrier, so a kernel without barriers needs only one. Fibers are made
// once and then entered by jumps, since swapcontext() costs a system call.
struct Fiber {
    jmp_buf place;
    std::vector<char> stack;
    unsigned thread;
};

Fiber fibers[MAX_THREADS], *current;
jmp_buf scheduler;
const std::function<void()> *body;
unsigned started, finished;

__attribute__((noinline)) void park() {
    if (_setjmp(current->place) == 0)
        _longjmp(scheduler, 1);
}

void run_threads() {
    for (;; park())
        while (started < blockDim.x) {
            threadIdx.x = current->thread = runs_descending() ? blockDim.x - 1 - started : started;
            started++;
            (*body)();
            finished++;
        }
}

[[noreturn]] void create_current() {
    static ucontext_t context;
    current->stack.resize(STACK_BYTES);
    REQUIRE(getcontext(&context) == 0, "getcontext failed");
    context.uc_stack.ss_sp = current->stack.data();
    context.uc_stack.ss_size = current->stack.size();
    makecontext(&context, run_threads, 0);
    setcontext(&context);
    misuse("setcontext failed");
}

__attribute__((noinline)) void resume(Fiber *fiber) {
    current = fiber;
    threadIdx.x = fiber->thread;
    if (_setjmp(scheduler) != 0)
        return;
    if (current->stack.empty())
        create_current();
    _longjmp(current->place, 1);
}

void run_block() {
    int count = 0;
    for (started = finished = 0; started < blockDim.x; count++)
        resume(&fibers[count]);
    while (finished < blockDim.x) {
        REQUIRE(finished == 0, "only %u of a block's %u threads reached a barrier", blockDim.x - finished, blockDim.x);
        for (int i = 0; i < count; i++)
            resume(&fibers[i]);
    }
}

} // namespace

void __syncthreads() {
    park();
}

void run_grid(dim3 grid, int threads, const std::function<void()> &thread) {
    gridDim = grid;
    blockDim = dim3(threads);
    body = &thread;
    size_t blocks = (size_t)grid.x * grid.y;
    for (size_t i = 0; i < blocks; i++) {
        size_t block = runs_descending() ? blocks - 1 - i : i;
        blockIdx = uint3{(unsigned)(block % grid.x), (unsigned)(block / grid.x), 0};
        run_block();
    }
}
