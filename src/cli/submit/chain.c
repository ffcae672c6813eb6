// Keeps a second chain away from a run that has a live one.
#include "cli/submit/request.h"

#include "base/lines.h"
#include "base/process.h"
#include "base/string_list.h"
#include "base/write.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

enum { IDS_AT_ONCE = 100 };
static const char HEADING[] = "# The jobs that trainer submit queued last.", DIGITS[] = "0123456789";

typedef struct {
    JobId *ids;
    int count;
} Chain;

static bool write_ids(FILE *stream, const void *context) {
    const Chain *chain = context;
    fprintf(stream, "%s\n", HEADING);
    for (int i = 0; i < chain->count; i++)
        fprintf(stream, "%s\n", chain->ids[i]);
    return true;
}

void remember_chain(const JobRequest *request, JobId *ids, int count) {
    Path path = path_sparing_others(request->prefix.text, ".jobs");
    if (!may_replace(path.text, "move it away") || !write_file(path.text, write_ids, &(Chain){ids, count}))
        warn("%s; do not submit this run again while these jobs are queued", error_message());
}

static bool add_id(void *ids, char *line, int number) {
    (void)number;
    return !strspn(line, DIGITS) || strlen(line) >= MAX_JOB_ID || strings_add(ids, line);
}

// A row of qstat starts with the job's number, and has its state in the fifth column. squeue is asked for ids alone.
static bool lists_as_alive(const char *listing, const char *id) {
    size_t digits = strspn(id, DIGITS);
    for (const char *row = listing; *(row += strspn(row, " \r\n")); row += strcspn(row, "\n")) {
        char line[256], state[8] = "";
        snprintf(line, sizeof line, "%.*s", (int)strcspn(row, "\n"), row);
        (void)sscanf(line, "%*s %*s %*s %*s %7s", state);
        if (strspn(line, DIGITS) == digits && strncmp(line, id, digits) == 0 && !(state[0] && strchr("CFX", state[0])))
            return true;
    }
    return false;
}

// The commands fail when they have forgotten an id, and still list the others. False if the scheduler did not answer.
static bool find_alive(const JobRequest *request, const Strings *ids, int first, char *alive, size_t capacity) {
    bool slurm = request->scheduler == SCHEDULER_SLURM;
    int count = MIN(IDS_AT_ONCE, ids->count - first);
    char joined[IDS_AT_ONCE * MAX_JOB_ID] = "";
    const char *qstat[IDS_AT_ONCE + 2] = {"qstat"}, *squeue[] = {"squeue", "-h", "-o", "%i", "-j", joined, NULL};
    for (int i = 0; i < count; i++) {
        qstat[i + 1] = strings_at(ids, first + i);
        append_text(joined, sizeof joined, "%s%s", i ? "," : "", qstat[i + 1]);
    }
    ProgramResult answer;
    if (!run_program(slurm ? squeue : qstat, ANSWER_SECONDS, &answer))
        return false;
    for (int i = count; i > 0; i--)
        if (lists_as_alive(answer.output, qstat[i]))
            append_text(alive, capacity, " %s", qstat[i]);
    return answer.status == 0 || !(strcasestr(answer.errors, "connect") || strcasestr(answer.errors, "timed out")) ||
           fail("%.*s", (int)strcspn(answer.errors, "\n"), answer.errors);
}

static bool is_being_trained(const JobRequest *request) {
    int lock = open(path_with_suffix(request->prefix.text, ".lock").text, O_RDONLY | O_CLOEXEC);
    bool held = lock >= 0 && flock(lock, LOCK_SH | LOCK_NB) != 0 && errno == EWOULDBLOCK;
    if (lock >= 0)
        close(lock);
    return held;
}

bool no_chain_is_alive(const JobRequest *request) {
    Strings ids = {0};
    char alive[ERROR_CAPACITY / 2] = "";
    (void)read_lines(plain_or_spare(request->prefix.text, ".jobs").text, add_id, &ids);
    for (int first = (ids.count - 1) / IDS_AT_ONCE * IDS_AT_ONCE; ids.count > 0 && first >= 0; first -= IDS_AT_ONCE)
        if (!find_alive(request, &ids, first, alive, sizeof alive))
            warn("cannot ask whether this run's earlier jobs (from %s on) are still in the queue: %s. If they are, "
                 "cancel them",
                 strings_at(&ids, first), error_message());
    strings_free(&ids);
    if (alive[0])
        return fail("%s: this run still has jobs in the queue. Wait for them, choose another --out, or cancel them:\n"
                    "    %s%s",
                    request->prefix.text, request->scheduler == SCHEDULER_SLURM ? "scancel" : "qdel", alive);
    return !is_being_trained(request) ||
           fail("%s: this run is being trained now; wait for it or stop it, or choose another --out",
                request->prefix.text);
}
