#include "backends/cpu/blas.h"

#include "base/error.h"
#include "base/isa.h"
#include "base/library.h"
#include "base/memory.h"
#include "base/team.h"

#include <cblas.h>
#include <dlfcn.h>
#include <semaphore.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { BUFFER_BYTES = 129 << 20 };                   // the address space that OpenBLAS takes for each caller
enum { PACKING_BYTES = 2 << 20, PAGE_BYTES = 4096 }; // Our products use no more of it.
enum { BUILD_SERIAL, BUILD_PTHREAD, BUILD_OPENMP };

static void *library;
static __typeof__(cblas_sgemm) *sgemm;
static char description[160];
static int most_callers, callers;
static size_t spare_address_bytes = SIZE_MAX; // for buffers after the first
static sem_t turns;                           // one for each of `callers`

// Only writable memory counts against ulimit -d.
static bool address_space_has(size_t bytes, bool writable) {
    void *probe = mmap(NULL, bytes, writable ? PROT_READ | PROT_WRITE : PROT_NONE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    return probe != MAP_FAILED && munmap(probe, bytes) == 0;
}

static bool too_little_address_space(void) {
    return fail(
        "the limit on address space (ulimit -v or -d, or a job's vmem) leaves no room for OpenBLAS, which would "
        "hang; raise it by 512 MiB, or ask for mem instead of vmem");
}

// Kernels to match our own. Left to itself, an OpenBLAS older than the CPU falls back to SSE.
static const char *core_type(void) {
    if (isa_current() == ISA_PORTABLE || isa_current() == ISA_NEON)
        return isa_supported(ISA_AVX2) ? "Nehalem" : NULL;
    return isa_current() == ISA_AVX512 ? "SkylakeX" : "Haswell";
}

#define BLAS_FUNCTION(name) ((__typeof__(name) *)dlsym(library, #name))

static bool is_threaded(void) {
    return library && BLAS_FUNCTION(openblas_get_parallel) && BLAS_FUNCTION(openblas_get_parallel)() != BUILD_SERIAL;
}

// On the Red Hat family the plain name is the serial build, and the threaded ones have names of their own.
static const char *open_best_build(void) {
    static const char *const threaded[] = {"libopenblasp.so.0", "libopenblaso.so.0"};
    static char cause[512];
    library = open_shared_library("libopenblas.so.0");
    snprintf(cause, sizeof cause, "%s", library ? "" : dlerror());
    for (int i = 0; i < COUNT_OF(threaded) && !is_threaded(); i++) {
        void *other = open_shared_library(threaded[i]);
        if (other && library)
            dlclose(library);
        library = other ? other : library;
    }
    return cause;
}

// OpenBLAS reads the environment once, as it loads. Afterwards the user's values are put back.
static bool open_library(void) {
    const char *names[] = {"OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "OPENBLAS_CORETYPE"};
    const char *values[] = {"1", "1", getenv("OPENBLAS_CORETYPE") ? NULL : core_type()};
    char *previous[COUNT_OF(names)] = {0};
    bool ok = true;
    for (int i = 0; i < COUNT_OF(names); i++) {
        const char *value = getenv(names[i]);
        previous[i] = value ? copy_string(value) : NULL;
        ok &= (!value || previous[i]) && (!values[i] || setenv(names[i], values[i], 1) == 0);
    }
    const char *cause = ok ? open_best_build() : "";
    for (int i = 0; i < COUNT_OF(names); i++) {
        ok &= (previous[i] ? setenv(names[i], previous[i], 1) : unsetenv(names[i])) == 0;
        free(previous[i]);
    }
    return (library && ok) ||
           fail("cannot load OpenBLAS: %s; install it with `make setup`, or load its module. Its package is "
                "libopenblas0-pthread on Debian, and openblas-threads on the Red Hat family",
                cause[0] ? cause : "out of memory");
}

bool blas_load(void) {
    if (sgemm)
        return true;
    if (!address_space_has(2 * (size_t)BUFFER_BYTES, false))
        return too_little_address_space();
    team_resize(team_size()); // for its hold on OpenMP's defaults
    if (!open_library())
        return false;
    if (!BLAS_FUNCTION(cblas_sgemm) || !BLAS_FUNCTION(openblas_set_num_threads) ||
        !BLAS_FUNCTION(openblas_get_config) || !BLAS_FUNCTION(openblas_get_parallel) ||
        !BLAS_FUNCTION(openblas_get_corename) || sem_init(&turns, 0, 0) != 0)
        return fail("libopenblas.so.0 has no CBLAS interface; install a complete OpenBLAS with `make setup`");
    BLAS_FUNCTION(openblas_set_num_threads)(1);
    const char *config = BLAS_FUNCTION(openblas_get_config)(), *limit = strstr(config, "MAX_THREADS=");
    int build = BLAS_FUNCTION(openblas_get_parallel)();
    // The serial build has no locks, and the others crash past their limit.
    most_callers = build == BUILD_SERIAL || !limit ? 1 : (int)strtol(limit + strlen("MAX_THREADS="), NULL, 10);
    const char *version = config + strcspn(config, "0123456789");
    snprintf(description, sizeof description, "OpenBLAS %.*s (%s build, %s kernels)", (int)strcspn(version, " "),
             version,
             build == BUILD_SERIAL   ? "serial"
             : build == BUILD_OPENMP ? "OpenMP"
                                     : "pthread",
             BLAS_FUNCTION(openblas_get_corename)());
    sgemm = BLAS_FUNCTION(cblas_sgemm);
    return true;
}

const char *blas_description(void) {
    return description;
}

// OpenBLAS's kernels prefetch past what they have packed, and on a page that was never touched each such prefetch is a
// walk of the page tables, which can halve their speed. Reading maps the shared page of zeros, and takes no memory.
static void touch_buffer(const volatile char *buffer) {
    for (size_t at = 0; buffer && at < PACKING_BYTES; at += PAGE_BYTES)
        (void)buffer[at];
}

// Under a limit on address space OpenBLAS retries for ever when it cannot map a buffer. It keeps those that it has had,
// so they are mapped now, while there is room. Returns for how many callers.
static int map_buffers(int wanted) {
    void *(*take)(int) = (void *(*)(int))dlsym(library, "blas_memory_alloc");
    void (*give_back)(void *) = (void (*)(void *))dlsym(library, "blas_memory_free");
    if (!take || !give_back)
        return wanted;
    void *buffers[MAX_THREADS];
    int count = 0;
    for (; count < wanted && (count < callers || address_space_has(BUFFER_BYTES, true)); count++)
        touch_buffer(buffers[count] = take(0));
    for (int i = 0; i < count; i++)
        give_back(buffers[i]);
    return count;
}

size_t blas_address_bytes(size_t spare) {
    spare_address_bytes = spare;
    return callers > 0 ? 0 : BUFFER_BYTES;
}

bool blas_expect_callers(int workers) {
    static bool warned;
    if (most_callers == 1 && workers > 1 && !warned) {
        warn("this OpenBLAS is the serial build, which only one thread can call at a time; its pthread build is faster "
             "(Debian: libopenblas0-pthread; the Red Hat family: openblas-threads)");
        warned = true;
    }
    int wanted =
        (int)MIN((size_t)MIN(workers, most_callers), MAX((size_t)callers, 1) + spare_address_bytes / BUFFER_BYTES);
    spare_address_bytes -= (size_t)MAX(wanted - MAX(callers, 1), 0) * BUFFER_BYTES;
    for (int possible = callers < wanted ? map_buffers(wanted) : callers; callers < possible; callers++)
        sem_post(&turns);
    return callers > 0 || too_little_address_space();
}

void blas_multiply(const Product *product) {
    while (sem_wait(&turns) != 0) // A signal ends the wait early.
        continue;
    sgemm(CblasRowMajor, product->transpose_a ? CblasTrans : CblasNoTrans,
          product->transpose_b ? CblasTrans : CblasNoTrans, product->m, product->n, product->k, 1, product->a,
          (int)product->a_stride, product->b, (int)product->b_stride, product->add ? 1 : 0, product->c,
          (int)product->c_stride);
    sem_post(&turns);
}
