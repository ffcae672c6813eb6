#include "dist/ranks.h"

#include "base/clock.h"
#include "base/memory.h"
#include "base/text.h"
#include "job/scheduler.h"

#include <omp.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>

#define SPIN_SECONDS 1e-4 // Ranks that are in step meet within this, and a sleep would part them again.
#define LONGEST_NAP_SECONDS 2e-3
#define FAREWELL_SECONDS 20 // for ranks that are deep in a step, or in a save

static Ranks self = {.count = 1, .node_count = 1, .local_count = 1};

const Ranks *ranks(void) {
    return &self;
}

const Budget *rank_grant(void) {
    return self.count > 1 ? &self.grant : grant();
}

// Naps grow with the wait, so that they add little to a short one and a long one costs nothing.
static bool wait_at_most(double seconds) {
    double start = clock_seconds();
    for (bool done = false; self.mpi->poll(&done);) {
        double waited = clock_seconds() - start;
        if (done || waited > seconds)
            return done;
        if (waited > SPIN_SECONDS)
            nanosleep(&(struct timespec){0, (long)(1e9 * fmin(waited / 32, LONGEST_NAP_SECONDS))}, NULL);
    }
    return false;
}

static bool ranks_wait(void) {
    return wait_at_most(INFINITY);
}

// MPI's buffers are static, since it keeps using those of an operation that was abandoned.
bool ranks_sum(double *values, int count) {
    static double from[MOST_SUMMED], to[MOST_SUMMED];
    if (self.count == 1)
        return true;
    memcpy(from, values, (size_t)count * sizeof *values);
    if (!self.mpi->sum_doubles(from, to, count) || !ranks_wait())
        return false;
    memcpy(values, to, (size_t)count * sizeof *values);
    return true;
}

bool ranks_any(bool *flag) {
    double votes = *flag;
    bool ok = ranks_sum(&votes, 1);
    *flag = votes > 0;
    return ok;
}

bool ranks_meet(void) {
    return ranks_any(&(bool){false});
}

bool ranks_broadcast(void *bytes, size_t size, int root) {
    static char piece[1 << 18];
    for (size_t done = 0; self.count > 1 && done < size; done += sizeof piece) {
        size_t count = MIN(size - done, sizeof piece);
        memcpy(piece, (char *)bytes + done, count);
        if (!self.mpi->broadcast(piece, (int)count, root) || !ranks_wait())
            return false;
        memcpy((char *)bytes + done, piece, count);
    }
    return true;
}

bool ranks_gather(void *address, size_t *count, size_t item_size) {
    if (self.count == 1)
        return true;
    double total = (double)*count;
    char *own, *all = ranks_sum(&total, 1) ? allocate((size_t)total, item_size) : NULL, *next = all;
    memcpy(&own, address, sizeof own);
    for (int root = 0; next && root < self.count; root++) {
        size_t bytes = *count * item_size;
        if (root == self.index && bytes > 0)
            memcpy(next, own, bytes);
        next = ranks_broadcast(&bytes, sizeof bytes, root) && ranks_broadcast(next, bytes, root) ? next + bytes : NULL;
    }
    free(own);
    memcpy(address, &all, sizeof all);
    *count = next ? (size_t)total : 0;
    return next != NULL;
}

bool ranks_match(uint64_t value, const char *what) {
    uint64_t first = value;
    return ranks_broadcast(&first, sizeof first, 0) &&
           (value == first || fail("its %s differ from rank 0's. Ranks share one run: give them the same command and "
                                   "files, or launch separate runs separately",
                                   what));
}

// `sharers` is the count of this node's ranks whose affinity masks overlap this one's, itself included.
static void divide_cores(int sharers) {
    Budget *own = &self.grant;
    int by_host = own->host_cores / self.local_count, by_mask = omp_get_num_procs() / sharers;
    own->allocation = MAX(1, MIN(own->allocation, MIN(by_host, by_mask)));
    if (own->allocation < own->threads) {
        own->threads = own->allocation;
        append_text(own->source, sizeof own->source, ", divided among %d ranks", self.local_count);
    }
    if (by_host == 0 || by_mask == 0)
        snprintf(self.advice, sizeof self.advice,
                 "%d ranks share an allocation of %d; start fewer ranks, or ask for more cores",
                 by_host ? sharers : self.local_count, by_host ? omp_get_num_procs() : own->host_cores);
    else if (by_mask < by_host && getenv("OMPI_MCA_orte_bound_at_launch"))
        snprintf(self.advice, sizeof self.advice,
                 "mpirun's binding leaves each rank %d of its %d cores; give mpirun --bind-to none", by_mask, by_host);
}

static bool find_neighbours(void) {
    size_t count = 1;
    struct {
        int node;
        cpu_set_t mask;
    } *seats = allocate(count, sizeof *seats);
    if (!seats)
        return false;
    seats->node = self.node;
    if (sched_getaffinity(0, sizeof seats->mask, &seats->mask) != 0) // past 1024 CPUs
        memset(&seats->mask, 0xFF, sizeof seats->mask);
    bool ok = ranks_gather(&seats, &count, sizeof *seats);
    int sharers = 1;
    self.node_count = 0;
    for (int i = 0; i < (int)count; i++) {
        self.node_count += seats[i].node == i;
        if (seats[i].node != self.node || i == self.index)
            continue;
        CPU_AND(&seats[i].mask, &seats[i].mask, &seats[self.index].mask);
        sharers += CPU_COUNT(&seats[i].mask) > 0;
        self.local_count++;
        self.local_index += i < self.index;
    }
    free(seats);
    divide_cores(sharers);
    return ok;
}

bool ranks_join(void) {
    int launched = ranks_launched();
    self.grant = *grant(); // before MPI changes the environment
    if (launched == 1) {
        divide_cores(1); // for its advice, since mpirun binds even a lone rank
        return true;
    }
    const MpiTable *mpi = plugin_load("mpi", "trainer_mpi", TABLES_VERSION);
    if (!mpi)
        return fail("%d ranks were launched, which needs a build with MPI: %s", launched, error_message());
    if (!mpi->join(&PLUGIN_HOST, &self.index, &self.count, &self.node))
        return false;
    self.mpi = mpi;
    if (self.count != launched)
        return fail("%d ranks were launched, but MPI joined %d; use the mpirun of the MPI that trainer was built "
                    "with, or give srun --mpi=pmix",
                    launched, self.count);
    return find_neighbours();
}

// After a failure MPI is not finalised, which it forbids with operations under way.
bool ranks_leave(bool failed) {
    if (self.mpi && !failed)
        self.mpi->finish();
    return !self.mpi || !failed || (self.mpi->give_up(error_message()) && wait_at_most(FAREWELL_SECONDS));
}

Share share_of_batch(int batch, int subdivisions) {
    int passes = divide_up(subdivisions, ranks()->count);
    while (batch % passes != 0)
        passes++;
    int stride = batch / passes, first = rank_boundary(stride, false);
    return (Share){passes, stride, first, rank_boundary(stride, true) - first};
}
