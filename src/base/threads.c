#include "base/threads.h"

#include "base/error.h"
#include "base/memory.h"

#include <ctype.h>
#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

typedef struct {
    pthread_t thread;
    long id;
} Trial;

static pthread_mutex_t gate = PTHREAD_MUTEX_INITIALIZER;

static void *wait_at_gate(void *trial) {
    ((Trial *)trial)->id = syscall(SYS_gettid);
    pthread_mutex_lock(&gate);
    pthread_mutex_unlock(&gate);
    return NULL;
}

// 0 for the system's default. Without a unit, OpenMP counts in KiB.
static size_t openmp_stack_bytes(void) {
    static const char units[] = "BKMG";
    const char *text = getenv("OMP_STACKSIZE") ? getenv("OMP_STACKSIZE") : getenv("GOMP_STACKSIZE");
    char *end;
    size_t number = strtoul(text ? text : "", &end, 10);
    end += strspn(end, " ");
    const char *unit = strchr(units, *end ? toupper((unsigned char)*end) : 'K');
    return unit ? number << 10 * (unit - units) : 0;
}

bool can_start_threads(int count) {
    Trial *trials = allocate((size_t)count, sizeof *trials);
    if (!trials)
        return false;
    pthread_attr_t attributes;
    int cause = pthread_attr_init(&attributes), made = 0;
    if (cause == 0) {
        (void)pthread_attr_setstacksize(&attributes,
                                        openmp_stack_bytes()); // A size that it refuses leaves the default.
        pthread_mutex_lock(&gate);
        while (made < count &&
               (cause = pthread_create(&trials[made].thread, &attributes, wait_at_gate, &trials[made])) == 0)
            made++;
        pthread_mutex_unlock(&gate);
        pthread_attr_destroy(&attributes);
    }
    for (int i = 0; i < made; i++) {
        pthread_join(trials[i].thread, NULL);
        while (syscall(SYS_tgkill, getpid(), trials[i].id, 0) == 0) // The kernel still counts it for a moment.
            sched_yield();
    }
    free(trials);
    return cause == 0 || fail("%s", strerror(cause));
}
