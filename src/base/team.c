#include "base/team.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/threads.h"

#include <omp.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

static int size = 1;
static unsigned phase_count;
static _Thread_local bool follows_on, in_task;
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

// How many tasks of one worker's share have been started, for each work.
typedef struct {
    _Alignas(64) atomic_int taken[MOST_WORKS];
} Share;

typedef struct {
    const char *name;
    const Work *works;
    int work_count, workers;
    Share *shares;
} Phase;

static void work_on_share(const Phase *phase, int owner, int index, int worker) {
    const Work *work = &phase->works[index];
    int first = (int)((int64_t)work->count * owner / phase->workers);
    int count = (int)((int64_t)work->count * (owner + 1) / phase->workers) - first;
    atomic_int *taken = &phase->shares[owner].taken[index];
    // Looking first leaves the line of a finished share in every cache.
    for (int i, previous = -2; atomic_load_explicit(taken, memory_order_relaxed) < count &&
                               (i = atomic_fetch_add_explicit(taken, 1, memory_order_relaxed)) < count;
         previous = i) {
        follows_on = i == previous + 1 && !work->backwards;
        double start = task_observer ? clock_seconds() : 0;
        work->task(work->context, first + (work->backwards ? count - 1 - i : i), worker);
        if (task_observer)
            task_observer(phase->name, phase_count, worker, start, clock_seconds());
    }
}

static void work_on_phase(const Phase *phase, int worker) {
    unsigned long mode = swap_float_mode(FLUSH_DENORMALS);
    in_task = true;
    for (int step = 0; step < phase->workers; step++)
        for (int index = 0; index < phase->work_count; index++)
            work_on_share(phase, (worker + step) % phase->workers, index, worker);
    in_task = false;
    swap_float_mode(mode);
}

static void work_alone(const Work *work) {
    for (int i = 0; i < work->count; i++) {
        follows_on = i > 0;
        work->task(work->context, i, 0);
    }
}

void team_run_together(const char *name, const Work *works, int count) {
    if (in_task) {
        for (int i = 0; i < count; i++)
            work_alone(&works[i]);
        return;
    }
    int workers = count == 1 && works[0].count <= 1 ? 1 : size;
    Share shares[workers];
    memset(shares, 0, sizeof shares);
    Phase phase = {name, works, count, workers, shares};
    phase_count++;
    if (workers == 1) {
        work_on_phase(&phase, 0);
        return;
    }
    // Always the whole team: libgomp ends the surplus threads of a smaller one, and would start them again.
#pragma omp parallel num_threads(size)
    work_on_phase(&phase, omp_get_thread_num());
}

bool team_follows_on(void) {
    return follows_on;
}

void team_run(const char *name, int count, Task *task, void *context) {
    team_run_together(name, &(Work){task, context, count, false}, 1);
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

typedef struct {
    const char *name;
    int count, per_task;
    FallibleTask *task;
    void *context;
    atomic_int done;
} Items;

static bool try_items(void *context, int task, int worker) {
    Items *items = context;
    int first = task * items->per_task, count = MIN(items->per_task, items->count - first);
    for (int item = first; item < first + count; item++)
        if (!items->task(items->context, item, worker))
            return false;
    int done = atomic_fetch_add(&items->done, count) + count;
    if (worker == 0 && done < items->count) // One worker reports, so the count never runs backwards.
        report_progress(items->name, (size_t)done, (size_t)items->count);
    return true;
}

bool team_try_each(const char *name, int count, int per_task, FallibleTask *task, void *context) {
    Items items = {name, count, per_task, task, context, 0};
    bool ok = team_try(name, (count + per_task - 1) / per_task, try_items, &items);
    if (count > 0)
        report_progress(name, (size_t)count, (size_t)count);
    return ok;
}
