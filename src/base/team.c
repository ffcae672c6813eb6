#include "base/team.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/threads.h"

#include <omp.h>
#include <stdatomic.h>
#include <stdio.h>

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

static int size = 1;
static unsigned phase;
static TaskObserver *task_observer;

void team_resize(int threads) {
    size = threads;
    omp_set_dynamic(0);
    omp_set_max_active_levels(1);
    omp_set_num_threads(1); // An OpenMP build of OpenBLAS sizes its own teams from this.
}

int team_size(void) {
    return size;
}

bool team_start(bool try_first) {
    static _Thread_local int started = 1; // libgomp keeps a pool for each thread that calls it.
    if (size == 1 || size == started)
        return true;
    if (try_first && size > started && !can_start_threads(size - started))
        return fail("cannot start %d threads: %s; lower --threads, or raise the limit (ulimit -u, -v or -d)", size,
                    error_message());
#pragma omp parallel num_threads(size)
    __asm__ volatile(""); // The compiler would drop an empty region.
    started = size;
    return true;
}

void team_observe(TaskObserver *observer) {
    task_observer = observer;
}

// Denormals cost a hundred cycles each on some CPUs. Every worker must treat them alike, or results would depend on
// who ran a task; and the caller's mode is put back, since the main thread is the application's.
#if defined(__x86_64__)
static unsigned long swap_float_mode(unsigned long mode) {
    unsigned long previous = _mm_getcsr();
    _mm_setcsr((unsigned)mode);
    return previous;
}
static const unsigned long FLUSH_DENORMALS = 0x9FC0; // The default MXCSR, with flush-to-zero and denormals-are-zero.
#elif defined(__aarch64__)
static unsigned long swap_float_mode(unsigned long mode) {
    unsigned long previous;
    __asm__ volatile("mrs %0, fpcr\n\tmsr fpcr, %1" : "=&r"(previous) : "r"(mode));
    return previous;
}
static const unsigned long FLUSH_DENORMALS = 1UL << 24;
#else
static unsigned long swap_float_mode(unsigned long mode) {
    return mode;
}
static const unsigned long FLUSH_DENORMALS = 0;
#endif

typedef struct {
    const char *name;
    int count;
    Task *task;
    void *context;
    atomic_int next;
} Job;

static void work(Job *job, int worker) {
    unsigned long mode = swap_float_mode(FLUSH_DENORMALS);
    for (int task; (task = atomic_fetch_add_explicit(&job->next, 1, memory_order_relaxed)) < job->count;) {
        double start = task_observer ? clock_seconds() : 0;
        job->task(job->context, task, worker);
        if (task_observer)
            task_observer(job->name, phase, worker, start, clock_seconds());
    }
    swap_float_mode(mode);
}

void team_run(const char *name, int count, Task *task, void *context) {
    Job job = {name, count, task, context, 0};
    phase++;
    if (size == 1 || count <= 1) {
        work(&job, 0);
        return;
    }
    // Always the whole team: libgomp ends the surplus threads of a smaller one, and would start them again.
#pragma omp parallel num_threads(size)
    work(&job, omp_get_thread_num());
}

typedef struct {
    FallibleTask *task;
    void *context;
    atomic_int first_failure;
    char message[ERROR_CAPACITY];
} Attempt;

static void attempt_task(void *context, int task, int worker) {
    Attempt *attempt = context;
    if (task > attempt->first_failure || attempt->task(attempt->context, task, worker))
        return;
#pragma omp critical(team_failure)
    if (task < attempt->first_failure) {
        attempt->first_failure = task;
        snprintf(attempt->message, sizeof attempt->message, "%s", error_message());
    }
}

bool team_try(const char *name, int count, FallibleTask *task, void *context) {
    Attempt attempt = {.task = task, .context = context, .first_failure = count};
    team_run(name, count, attempt_task, &attempt);
    return attempt.first_failure == count || fail("%s", attempt.message);
}
