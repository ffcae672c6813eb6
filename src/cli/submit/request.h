// What a job asks for. submit.c decides that, script.c writes it as a script, and queue.c gives it to the scheduler.
#pragma once

#include "base/ledger.h"
#include "cli/cli.h"

typedef enum { SCHEDULER_PBS, SCHEDULER_TORQUE, SCHEDULER_SLURM, SCHEDULER_COUNT } Scheduler;
extern const char *const SCHEDULER_NAMES[SCHEDULER_COUNT];

enum { MAX_JOB_ID = 320, MAX_CHAIN = 1000 };
enum { ANSWER_SECONDS = 300 }; // A busy server keeps its clients waiting for minutes.
typedef char JobId[MAX_JOB_ID];

typedef struct {
    Scheduler scheduler;
    Path name; // plain enough for any scheduler and any shell
    int chain, nodes, gpus;
    int threads, ranks_per_node; // A node's CPUs are their product.
    int64_t mebibytes;           // for each node
    int64_t seconds;             // 0 leaves the limit to the queue
    const char *queue, *account;
    const char *const *resources, *const *directives, *const *setup; // Lists end with NULL.

    const char *const *words; // the cfg and the weights
    const GivenFlag *flags;   // those that only pass through
    const char *device;       // NULL leaves it to the job
    const char *thread_list;  // for bench, in place of `threads`
    bool bench, fresh;
    Path program, working_folder, run_folder, script, log;
    Path prefix; // of the run's files. Some of them tell the jobs of a chain what happened.
} JobRequest;

// Refuses a queue, an account or a resource that a directive cannot hold, or that contradicts our own.
bool check_directives(const JobRequest *request);
bool names_resource(const JobRequest *request, const char *key);
bool names_gpu_resource(const JobRequest *request); // or a directive that may ask for one
bool asks_for_gpu(const JobRequest *request);       // for certain
// A FileWriter, whose context is a JobRequest.
bool write_job_script(FILE *stream, const void *context);

// Fails where there is none.
bool detect_scheduler(Scheduler *scheduler);
// Saves the script, queues it as often as the chain is long, and prints the ids.
TrainerStatus queue_chain(const JobRequest *request, bool json);

// chain.c: <base>.jobs holds the ids of the run's last chain.
void remember_chain(const JobRequest *request, JobId *ids, int count);
// Fails while one of those jobs is queued or running, or while the run is being trained in any other way.
bool no_chain_is_alive(const JobRequest *request);
