// A run's files, which only the first rank touches.
#include "base/clock.h"
#include "base/text.h"
#include "report/reporter.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

static const char CHECKPOINT[] = ".checkpoint", PREVIOUS[] = ".checkpoint.previous", NEXT[] = ".checkpoint.next";

Path run_path(const Run *run, const char *suffix) {
    Path path; // run_plan() has checked that there is room.
    (void)path_format(&path, "%s/%s%s", run->trainer->folder.text, run->trainer->base.text, suffix);
    return path;
}

bool starts_from(const Run *run, const char *suffix) {
    return run->trainer->weights_path && same_file(run->trainer->weights_path, run_path(run, suffix).text);
}

// The kernel drops the lock when the process ends, however it ends, so there is never a stale one.
bool folder_open(Run *run) {
    const char *folder = run->trainer->folder.text;
    Path path = run_path(run, ".lock");
    if (!make_folders(folder))
        return fail("%s; choose another with --out", error_message());
    run->lock = access(folder, W_OK | X_OK) == 0 ? open(path.text, O_RDWR | O_CREAT | O_CLOEXEC, 0666) : -1;
    if (run->lock < 0)
        return fail("%s: cannot write in this folder: %s; choose another with --out", folder, strerror(errno));
    if (flock(run->lock, LOCK_EX | LOCK_NB) == 0)
        return true;
    if (errno == EWOULDBLOCK)
        return fail("%s: another run of %s is live in this folder; wait for it or stop it, or choose another --out",
                    folder, run->trainer->base.text);
    warn("%s: this file system refuses locks (%s), so make sure that no other run of %s uses the folder", folder,
         strerror(errno), run->trainer->base.text);
    return true;
}

void folder_close(Run *run) {
    if (run->lock >= 0)
        close(run->lock);
    run->lock = -1;
}

bool folder_find_checkpoint(Run *run, RunState *state, Path *path) {
    const char *const suffixes[] = {CHECKPOINT, PREVIOUS};
    char damage[ERROR_CAPACITY] = "";
    for (int i = 0; i < COUNT_OF(suffixes); i++) {
        *path = run_path(run, suffixes[i]);
        if (!path_exists(path->text))
            continue;
        CheckpointVerdict verdict = checkpoint_inspect(path->text, run->trainer->network, state);
        if (verdict == CHECKPOINT_REFUSED)
            return fail("%s: cannot resume, because %s; to start over pass --fresh, or choose another --out",
                        path->text, error_message());
        if (verdict == CHECKPOINT_GOOD) {
            run->keep_previous = i > 0;
            if (damage[0])
                warn("%sfalling back to the previous checkpoint, of step %lld", damage, (long long)state->step);
            return true;
        }
        append_text(damage, sizeof damage, "%s is damaged: %s; ", path->text, error_message());
    }
    path->text[0] = '\0';
    return !damage[0] || fail("%sthere is no good checkpoint. Remove the damaged ones and name %s as the starting "
                              "weights to go on from there, or pass --fresh to start over",
                              damage, run_path(run, "_last.weights").text);
}

static bool write_names(FILE *stream, const void *context) {
    const Strings *names = context;
    for (int i = 0; i < names->count; i++)
        fprintf(stream, "%s\n", strings_at(names, i));
    return true;
}

// Left in place, an earlier run's result would pass for this one's until it is replaced, and then be lost.
static bool set_aside(const Run *run, const char *suffix) {
    Path path = run_path(run, suffix), aside;
    if (run->resumed || !path_exists(path.text))
        return true;
    if (starts_from(run, suffix)) {
        warn("%s is the starting point, and this run will write over it; to keep it, stop and choose another --out",
             path.text);
        return true;
    }
    return path_format(&aside, "%s.old", path.text) && move_file(path.text, aside.text);
}

bool folder_begin(Run *run) {
    const char *const old[] = {PREVIOUS, CHECKPOINT};
    if (!set_aside(run, "_best.weights") || !set_aside(run, "_final.weights") ||
        !write_file(run_path(run, ".names").text, write_names, &run->trainer->names))
        return false;
    for (int i = 0; !run->resumed && i < COUNT_OF(old); i++)
        if (unlink(run_path(run, old[i]).text) != 0 && errno != ENOENT)
            return fail("%s: cannot remove: %s; choose another --out", run_path(run, old[i]).text, strerror(errno));
    return true;
}

static bool report_failed_save(const Run *run) {
    if (run->saved_step < 0)
        return fail("cannot save step %lld: %s", (long long)run->state.step, error_message());
    return fail("cannot save step %lld: %s. The checkpoint of step %lld is whole, and the same command resumes from it",
                (long long)run->state.step, error_message(), (long long)run->saved_step);
}

bool save_run_weights(Run *run, const char *suffix) {
    Activity before = timesheet_switch(&run->stepper.timesheet, ACTIVITY_SAVE);
    run->trainer->seen = run->state.seen;
    bool ok = !is_first_rank() || save_weights(run->trainer, run_path(run, suffix).text);
    timesheet_switch(&run->stepper.timesheet, before);
    return ok || report_failed_save(run);
}

// The new file is whole before either old one is touched, so that at every moment a good checkpoint exists.
static bool rotate_checkpoints(Run *run) {
    Path next = run_path(run, NEXT), current = run_path(run, CHECKPOINT);
    if (!monitor_sync(run) || !checkpoint_write(next.text, &run->trainer->engine, &run->state) ||
        (!run->keep_previous && path_exists(current.text) && !move_file(current.text, run_path(run, PREVIOUS).text)) ||
        !move_file(next.text, current.text))
        return report_failed_save(run);
    run->keep_previous = false;
    run->saved_step = run->state.step;
    return true;
}

bool save_checkpoint(Run *run) {
    if (!is_first_rank())
        return true;
    double start = clock_seconds();
    bool first = run->saved_at <= run->started;
    Activity before = timesheet_switch(&run->stepper.timesheet, ACTIVITY_SAVE);
    run->state.seconds = run->seconds_before + start - run->started;
    bool ok = rotate_checkpoints(run) && save_run_weights(run, "_last.weights");
    timesheet_switch(&run->stepper.timesheet, before);
    run->saved_at = clock_seconds();
    run->longest_save = fmax(first ? 0 : run->longest_save, run->saved_at - start);
    return ok;
}
