// What a job asks for. submit.c decides that, script.c writes it as a script, and queue.c gives it to the scheduler.
#pragma once

#include "base/files.h"
#include "cli/cli.h"

typedef enum { SCHEDULER_PBS, SCHEDULER_TORQUE, SCHEDULER_SLURM, SCHEDULER_COUNT } Scheduler;
extern const char *const SCHEDULER_NAMES[SCHEDULER_COUNT];

typedef struct {
    Scheduler scheduler;
    Path name; // plain enough for any scheduler and any shell
    int chain, nodes, gpus;
    int threads, ranks_per_node; // A node's CPUs are their product.
    int64_t mebibytes;           // for each node
    int64_t seconds;             // 0 leaves the limit to the queue
    const char *queue, *account;
    const char *const *resources, *const *setup; // Lists end with NULL.

    const char *const *words; // the cfg and the weights
    const GivenFlag *flags;   // those that only pass through
    const char *device;       // NULL leaves it to the job
    const char *thread_list;  // for bench, in place of `threads`
    bool bench, fresh;
    Path program, working_folder, run_folder, script, log;
    Path failed_mark, started_mark; // files by which the jobs of a chain tell each other what happened
} JobRequest;

// Refuses a queue, an account or a resource that a directive cannot hold, or that contradicts our own.
bool check_directives(const JobRequest *request);
bool names_resource(const JobRequest *request, const char *key);
bool names_gpu_resource(const JobRequest *request);
// A FileWriter, whose context is a JobRequest.
bool write_job_script(FILE *stream, const void *context);

// Fails where there is none.
bool detect_scheduler(Scheduler *scheduler);
// Saves the script, queues it as often as the chain is long, and prints the ids.
TrainerStatus queue_chain(const JobRequest *request, bool json);
