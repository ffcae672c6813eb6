// What only a program, and never a library, may do to its process.
#include "cli/cli.h"

#include "base/files.h"
#include "job/budget.h"
#include "job/scheduler.h"
#include "job/topology.h"

#include <errno.h>
#include <fcntl.h>
#include <malloc.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

// About a tenth of a millisecond: long enough to meet the next phase of a step without a wake-up, and short enough that
// idle workers sleep beside a GPU or a slow disk. libgomp's own 300,000 turns would burn the whole budget there.
static const char SPIN_COUNT[] = "4000";

// Limits on address space count each thread's whole stack, and libgomp would take that of ulimit -s.
static const char STACK_SIZE[] = "2M";
enum { RETURNED_BLOCK_BYTES = 1 << 20 };

static bool variable_is(const char *name, const char *value) {
    const char *actual = getenv(name);
    return actual && strcmp(actual, value) == 0;
}

// libgomp reads its variables as it loads, before main(), and no call changes its spin; so the program starts itself
// again, once. Where that cannot be done the run is still right, and only spins longer.
void relaunch_with_short_spins(char **argv) {
    Path program;
    if ((variable_is("OMP_WAIT_POLICY", "passive") && variable_is("GOMP_SPINCOUNT", SPIN_COUNT) &&
         variable_is("OMP_STACKSIZE", STACK_SIZE)) ||
        !realpath("/proc/self/exe", program.text) || setenv("OMP_WAIT_POLICY", "passive", 1) != 0 ||
        setenv("GOMP_SPINCOUNT", SPIN_COUNT, 1) != 0 || setenv("OMP_STACKSIZE", STACK_SIZE, 1) != 0)
        return;
    unpin_thread();
    execv(program.text, argv);
}

// Left to itself, glibc keeps freed blocks of up to 32 MiB, in a pool for each thread, and no plan could count them.
void return_freed_memory(void) {
#ifdef M_ARENA_MAX
    mallopt(M_ARENA_MAX, 1);
    mallopt(M_MMAP_THRESHOLD, RETURNED_BLOCK_BYTES);
    mallopt(M_TRIM_THRESHOLD, 2 * RETURNED_BLOCK_BYTES);
#endif
}

// The next file to be opened would take a closed stream's number, and the log would go into it. Writing still fails.
void hold_standard_streams(void) {
    for (int descriptor = STDIN_FILENO; descriptor <= STDERR_FILENO; descriptor++)
        if (fcntl(descriptor, F_GETFD) < 0 && open("/dev/null", O_RDONLY) < 0)
            return;
}

void tell_chain(const char *error, bool usage) {
    const char *path = getenv("TRAINER_FAILED_FILE");
    FILE *stream = path && path[0] && (usage || failure_lasts()) ? fopen(path, "we") : NULL;
    if (!stream) // Without the file, the next job only meets the same error.
        return;
    fprintf(stream, "%s\n", error);
    fclose(stream);
}

static void ask_to_stop(int signal_number) {
    (void)signal_number;
    trainer_stop(); // NOLINT(bugprone-signal-handler): it only sets a lock-free flag
}

TrainerStatus stop_on_signals(void) {
    static const int signals[] = {SIGTERM, SIGINT, SIGUSR1, SIGUSR2, SIGHUP, SIGXCPU};
    for (int i = 0; i < COUNT_OF(signals); i++) {
        struct sigaction action = {.sa_handler = ask_to_stop, .sa_flags = SA_RESTART};
        struct sigaction before;
        if (signals[i] == SIGHUP && sigaction(SIGHUP, NULL, &before) == 0 && before.sa_handler == SIG_IGN)
            continue;                                     // as under nohup
        if (signals[i] == SIGINT && isatty(STDIN_FILENO)) // A scheduler may repeat a signal; a person means it.
            action.sa_flags |= (int)SA_RESETHAND;
        if (sigaction(signals[i], &action, NULL) != 0) {
            error_set("cannot handle signals: %s", strerror(errno));
            return TRAINER_ERROR;
        }
    }
    signal(SIGPIPE, SIG_IGN); // A log's reader that goes away must not take hours of training with it.
    return TRAINER_OK;
}

// Other commands stay each process's own, as with any serial program.
TrainerStatus join_ranks(int count, char **texts) {
    const char *name = texts[0];
    // Open MPI gives its ranks a terminal even where its own output is a job's log, which a bar would litter.
    if (getenv("OMPI_COMM_WORLD_SIZE"))
        (void)setenv("TERM", "dumb", 1);
    if (count > 1 && (strcmp(name, "classifier") == 0 || strcmp(name, "detector") == 0))
        name = texts[1];
    if (strcmp(name, "bench") == 0 && ranks_launched() > 1)
        return usage_error("bench times one process, and %d were launched; to time several ranks, train for a few "
                           "steps: --set max_batches=50",
                           ranks_launched());
    if (strcmp(name, "train") != 0 && strcmp(name, "eval") != 0 && strcmp(name, "info") != 0)
        return TRAINER_OK;
    // Where MPI then finds no way to start, it ends the process itself, with advice to rebuild Slurm.
    if (ranks_launched() > 1 && variable_is("SLURM_PROCID", "0") && !getenv("PMIX_RANK") && !getenv("PMI_RANK"))
        console_message(TRAINER_WARNING,
                        "most MPIs cannot start under this srun; give it --mpi=pmix (Open MPI) or --mpi=pmi2 (MPICH), "
                        "or use mpirun",
                        NULL);
    int rank;
    if (trainer_join_ranks(&rank) != TRAINER_OK)
        return TRAINER_ERROR;
    if (rank == 0 || freopen("/dev/null", "w", stdout))
        return TRAINER_OK;
    error_set("cannot open /dev/null: %s", strerror(errno));
    return TRAINER_ERROR;
}
