#include "train/run_files.h"

#include "base/text.h"
#include "data/held_out.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

enum { LONGEST_SUFFIX = 48 };
static const char CHECKPOINT[] = ".checkpoint", PREVIOUS[] = ".checkpoint.previous", NEXT[] = ".checkpoint.next";

bool run_files_name(RunFiles *files, const char *folder, const char *base, const char *weights) {
    *files = (RunFiles){.weights = weights, .saved_step = -1};
    return path_format(&(Path){""}, "%s/%s%*s", folder, base, LONGEST_SUFFIX, "") &&
           path_format(&files->prefix, "%s/%s", folder, base);
}

bool starts_from(const RunFiles *files, const char *suffix) {
    return files->weights && same_file(files->weights, run_file(files, suffix).text);
}

// The kernel drops the lock when the process ends, however it ends, so there is never a stale one.
bool run_files_lock(RunFiles *files) {
    Path path = run_file(files, ".lock"), parent = path_folder(path.text);
    const char *folder = parent.text, *base = path_name(files->prefix.text);
    if (!make_folders(folder))
        return fail("%s; choose another with --out", error_message());
    files->lock = access(folder, W_OK | X_OK) == 0 ? open(path.text, O_RDWR | O_CREAT | O_CLOEXEC, 0666) : -1;
    files->writes = files->lock >= 0;
    if (!files->writes)
        return fail("%s: cannot write in this folder: %s; choose another with --out", folder, strerror(errno));
    if (flock(files->lock, LOCK_EX | LOCK_NB) == 0)
        return true;
    if (errno == EWOULDBLOCK)
        return fail("%s: another run of %s is running in this folder; wait for it or stop it, or choose another --out",
                    folder, base);
    warn("%s: this file system refuses locks (%s), so make sure that no other run of %s uses the folder", folder,
         strerror(errno), base);
    return true;
}

void run_files_close(RunFiles *files) {
    if (files->writes)
        close(files->lock);
    files->writes = false;
}

bool find_checkpoint(RunFiles *files, const Network *network, RunState *state, Path *path) {
    const char *const suffixes[] = {CHECKPOINT, PREVIOUS};
    char damage[ERROR_CAPACITY] = "";
    for (int i = 0; i < COUNT_OF(suffixes); i++) {
        *path = run_file(files, suffixes[i]);
        if (!path_exists(path->text))
            continue;
        CheckpointVerdict verdict = checkpoint_inspect(path->text, network, state);
        if (verdict == CHECKPOINT_REFUSED)
            return fail("%s: cannot resume, because %s; use --fresh to start again, or choose another --out",
                        path->text, error_message());
        if (verdict == CHECKPOINT_GOOD) {
            files->keep_previous = i > 0;
            if (damage[0])
                warn("%susing the previous checkpoint, of step %lld", damage, (long long)state->step);
            return true;
        }
        append_text(damage, sizeof damage, "%s is damaged: %s; ", path->text, error_message());
    }
    path->text[0] = '\0';
    return !damage[0] || fail("%sthere is no good checkpoint. Remove the damaged ones and name %s as the starting "
                              "weights to continue from there, or use --fresh to start again",
                              damage, run_file(files, "_last.weights").text);
}

static bool write_names(FILE *stream, const void *context) {
    const Strings *names = context;
    for (int i = 0; i < names->count; i++)
        fprintf(stream, "%s\n", strings_at(names, i));
    return true;
}

// Left in place, an earlier run's result would pass for this one's until it is replaced, and then be lost.
static bool set_aside(const RunFiles *files, const char *suffix) {
    Path path = run_file(files, suffix), aside;
    if (!path_exists(path.text))
        return true;
    if (starts_from(files, suffix)) {
        warn("%s is the starting point, and this run will write over it; to keep it, stop and choose another --out",
             path.text);
        return true;
    }
    return path_format(&aside, "%s.old", path.text) && move_file(path.text, aside.text);
}

bool run_files_begin(const RunFiles *files, const Data *data, bool resumed) {
    const char *const old[] = {PREVIOUS, CHECKPOINT};
    if (!files->writes)
        return true;
    if (!resumed && (!set_aside(files, "_best.weights") || !set_aside(files, "_final.weights")))
        return false;
    if (!write_file(run_file(files, ".names").text, write_names, &data->names))
        return false;
    Path record = run_file(files, ".split");
    if (!(resumed && path_exists(record.text)) && !record_write(record.text, data->train, data->held_out))
        return false;
    for (int i = 0; !resumed && i < COUNT_OF(old); i++)
        if (unlink(run_file(files, old[i]).text) != 0 && errno != ENOENT)
            return fail("%s: cannot remove: %s; choose another --out", run_file(files, old[i]).text, strerror(errno));
    return true;
}

static bool cannot_save(const RunFiles *files, int64_t step) {
    if (files->saved_step < 0)
        return fail("cannot save step %lld: %s", (long long)step, error_message());
    return fail("cannot save step %lld: %s. The checkpoint of step %lld is whole, and the same command resumes from it",
                (long long)step, error_message(), (long long)files->saved_step);
}

bool save_weights(const RunFiles *files, Engine *engine, const RunState *state, const char *suffix) {
    const Network *network = engine->network;
    StateArray parameters = engine_array(engine, STATE_PARAMETERS);
    if (files->writes &&
        !weights_write(network, run_file(files, suffix).text, network->layer_count, state->seen, parameters))
        return cannot_save(files, state->step);
    return true;
}

// The new file is whole before either old one is touched, so that at every moment a good checkpoint exists.
bool save_checkpoint(RunFiles *files, Engine *engine, const RunState *state) {
    Path next = run_file(files, NEXT), current = run_file(files, CHECKPOINT), previous = run_file(files, PREVIOUS);
    // A second save of one step leaves the previous checkpoint an earlier step, and not a twin of this one.
    bool keeps_previous = (files->keep_previous || files->saved_step == state->step) && path_exists(previous.text);
    if (!checkpoint_write(next.text, engine, state))
        return cannot_save(files, state->step);
    if (!keeps_previous && path_exists(current.text) && !move_file(current.text, previous.text))
        return cannot_save(files, state->step);
    if (!move_file(next.text, current.text))
        return cannot_save(files, state->step);
    files->keep_previous = false;
    files->saved_step = state->step;
    return save_weights(files, engine, state, "_last.weights");
}
