#include "cli/submit/request.h"

#include "base/memory.h"
#include "base/process.h"
#include "base/write.h"
#include "cli/shell.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

const char *const SCHEDULER_NAMES[SCHEDULER_COUNT] = {"pbs", "torque", "slurm"};

// Slurm sites often have a qsub too, which knows no --version.
bool detect_scheduler(Scheduler *scheduler) {
    ProgramResult answer;
    bool has_qsub = run_program((const char *[]){"qsub", "--version", NULL}, ANSWER_SECONDS, &answer);
    if (has_qsub && answer.status == 0 && strstr(answer.output, "pbs_version"))
        *scheduler = SCHEDULER_PBS;
    else if (has_qsub && answer.status == 0 && strstr(answer.errors, "Version:"))
        *scheduler = SCHEDULER_TORQUE;
    else if (run_program((const char *[]){"sbatch", "--version", NULL}, ANSWER_SECONDS, &answer))
        *scheduler = SCHEDULER_SLURM;
    else if (has_qsub)
        return fail("the qsub on PATH does not say that it is PBS's or Torque's; choose with --scheduler");
    else
        return fail("there is no qsub or sbatch on PATH; submit from the cluster's login node, or print the script "
                    "with --dry-run");
    return true;
}

// Sites print notices around the id, which is "123", "123.server" or "123;cluster" on a line of its own.
static bool find_job_id(const char *output, JobId id) {
    id[0] = '\0';
    for (const char *line = output; *line; line += strspn(line, "\r\n")) {
        size_t length = strcspn(line, "\r\n");
        if (isdigit((unsigned char)line[0]) && strcspn(line, " \t") >= length && length < MAX_JOB_ID)
            snprintf(id, MAX_JOB_ID, "%.*s", (int)strcspn(line, ";\r\n"), line);
        line += length;
    }
    return id[0] != '\0';
}

// The job starts when job `after` has ended in any way, or at once where that is NULL.
static bool queue_job(const JobRequest *request, const char *after, JobId id) {
    bool slurm = request->scheduler == SCHEDULER_SLURM;
    const char *command[6] = {slurm ? "sbatch" : "qsub"};
    int count = 1;
    char dependency[MAX_JOB_ID + 32];
    if (slurm)
        command[count++] = "--parsable";
    if (after) {
        snprintf(dependency, sizeof dependency, "%s=afterany:%s", slurm ? "--dependency" : "depend", after);
        if (!slurm)
            command[count++] = "-W";
        command[count++] = dependency;
    }
    // Slurm's qsub hands its arguments to a shell unquoted, so any path but a plain one is kept from it.
    command[count] = is_plain_word(request->script.text) ? request->script.text : path_name(request->script.text);
    ProgramResult answer;
    if (!run_program(command, ANSWER_SECONDS, &answer))
        return false;
    fputs(answer.errors, stderr);
    if (answer.status == 0 && find_job_id(answer.output, id))
        return true;
    fputs(answer.output, stderr);
    if (answer.status == 0)
        return fail("%s printed no job id; see whether it queued %s", command[0], request->script.text);
    return fail("%s refused the job, with status %d; the script is %s. If it named a resource that your site wants for "
                "the whole job, give that as --directive '-l KEY=VALUE'",
                command[0], answer.status, request->script.text);
}

static bool remove_mark(const JobRequest *request, const char *suffix) {
    Path mark = path_with_suffix(request->prefix.text, suffix);
    return unlink(mark.text) == 0 || errno == ENOENT || fail("%s: cannot remove: %s", mark.text, strerror(errno));
}

static bool prepare_folder(const JobRequest *request) {
    const char *folder = request->run_folder.text;
    if (!request->bench && !no_chain_is_alive(request))
        return false;
    if (!claim_file(request->script.text, "move it away, or choose another --out") ||
        !write_file(request->script.text, write_job_script, request))
        return false;
    if ((!request->bench && !remove_mark(request, ".failed")) || (request->fresh && !remove_mark(request, ".started")))
        return false;
    // The scheduler puts its own output where the job was submitted.
    return chdir(folder) == 0 || fail("%s: cannot enter the folder: %s", folder, strerror(errno));
}

static void print_ids(JobId *ids, int count, const char *separator, bool last_first) {
    for (int i = 0; i < count; i++)
        printf("%s%s", i ? separator : "", printable(ids[last_first ? count - 1 - i : i]));
    putchar('\n');
}

static void print_jobs(const JobRequest *request, JobId *ids, int count) {
    bool slurm = request->scheduler == SCHEDULER_SLURM;
    printf("script    %s\nqueued    ", printable(request->script.text));
    print_ids(ids, count, ", then ", false);
    printf("watch     %s ", slurm ? "squeue -j" : "qstat");
    print_ids(ids, count, slurm ? "," : " ", false);
    fputs("follow    tail -F ", stdout);
    write_shell_word(stdout, request->log.text);
    printf("\ncancel    %s ", slurm ? "scancel" : "qdel");
    print_ids(ids, count, " ", true); // Cancelling a job releases the next, so the last goes first.
}

static TrainerStatus print_jobs_json(const JobRequest *request, JobId *ids, int count) {
    cJSON *object = cJSON_CreateObject();
    json_add_string(object, "scheduler", SCHEDULER_NAMES[request->scheduler]);
    json_add_string(object, "script", request->script.text);
    json_add_string(object, "log", request->log.text);
    cJSON *jobs = json_add_array(object, "jobs");
    for (int i = 0; jobs && i < count; i++)
        json_add_string(jobs, NULL, ids[i]);
    return print_json(object);
}

TrainerStatus queue_chain(const JobRequest *request, bool json) {
    JobId *ids = allocate((size_t)request->chain, sizeof *ids);
    int count = 0;
    if (ids && prepare_folder(request))
        while (count < request->chain && queue_job(request, count ? ids[count - 1] : NULL, ids[count]))
            count++;
    if (count > 0 && !request->bench)
        remember_chain(request, ids, count);
    TrainerStatus status = count == request->chain ? TRAINER_OK : TRAINER_ERROR;
    if (count > 0 && count < request->chain)
        error_set("%s. The first %d of the %d jobs are queued", error_message(), count, request->chain);
    if (count > 0 && !json)
        print_jobs(request, ids, count);
    else if (count > 0 && print_jobs_json(request, ids, count) != TRAINER_OK)
        status = TRAINER_ERROR;
    free(ids);
    return status;
}
