#include "run/run_files.h"

#include "base/ledger.h"
#include "base/text.h"
#include "base/write.h"
#include "dataset/names.h"
#include "report/page.h"
#include "run/migration.h"
#include "run/model_file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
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

bool starts_from_result(const RunFiles *files) {
    return starts_from(files, "_best.weights") || starts_from(files, "_final.weights") ||
           starts_from(files, MODEL_EXTENSION);
}

// The kernel drops the lock when the process ends, however it ends, so there is never a stale one.
static bool take_lock(RunFiles *files) {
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

bool run_files_lock(RunFiles *files) {
    return take_lock(files) && start_ledger(path_folder(files->prefix.text).text) &&
           ((files->record = recall_record(files->prefix.text)) || fail("out of memory"));
}

void run_files_close(RunFiles *files) {
    if (files->writes)
        close(files->lock);
    cJSON_Delete(files->record);
    files->record = NULL;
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
            return lasting_failure() ||
                   fail("%s: cannot resume, because %s; use --fresh to start again, or choose another --out",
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
    return !damage[0] || lasting_failure() ||
           fail("%sthere is no good checkpoint. Use --fresh to start again. Or, if %s exists, remove the damaged "
                "checkpoints and name that file as the starting weights",
                damage, run_file(files, "_last.weights").text);
}

bool place_file(RunFiles *files, const char *extension, Path *path) {
    const char *prefix = files->prefix.text;
    *path = record_lists(files->record, extension) ? plain_or_spare(prefix, extension)
                                                   : path_sparing_others(prefix, extension);
    record_add_file(files->record, path->text + strlen(prefix));
    return protect_file(files, path->text);
}

bool save_record(RunFiles *files) {
    Path path;
    return place_file(files, RECORD_EXTENSION, &path) && json_save(path.text, files->record);
}

bool save_page(RunFiles *files) {
    Path path;
    return place_file(files, ".html", &path) && page_write(path.text, files->record);
}

static bool drop(const RunFiles *files, const char *suffix) {
    Path path = run_file(files, suffix);
    return unlink(path.text) == 0 || errno == ENOENT ||
           fail("%s: cannot remove: %s; choose another --out", path.text, strerror(errno));
}

static bool holds_names(const char *path, const char *text) {
    Strings names = {0};
    char *again = read_names(path, &names) ? text_written_by(write_names, &names) : NULL;
    bool same = again && strcmp(again, text) == 0;
    free(again);
    strings_free(&names);
    return same;
}

// A run whose split needed no record to resume has not read its images again, so its file stays.
static bool write_descriptions(RunFiles *files, const Data *data, bool resumed) {
    Path path;
    char *text = text_written_by(write_names, &data->names);
    bool ok = text && (files->is_fold || holds_names(plain_or_spare(files->prefix.text, ".names").text, text) ||
                       (place_file(files, ".names", &path) && write_text_file(path.text, text)));
    free(text);
    SplitRecord split = {0};
    bool stays =
        files->is_fold || (resumed && data->record.pictures.count == 0 &&
                           record_read(plain_or_spare(files->prefix.text, ".split").text, true, &split) == RECORD_READ);
    pictures_free(&split.pictures);
    // After a stop, the next job writes it.
    return ok &&
           (stays || (place_file(files, ".split", &path) &&
                      (data_write_record(data, path.text, files->stop_requested) || *files->stop_requested))) &&
           save_record(files);
}

bool run_files_begin(RunFiles *files, const Data *data, const Network *network, const RunFlags *flags, bool resumed) {
    if (!files->writes)
        return true;
    if (!resumed && !keep_earlier(files, KEEP_RUN))
        return false;
    if (!resumed) {
        bool has_history = files->keeps_history && record_lists(files->record, ".csv");
        cJSON_Delete(files->record);
        files->record = cJSON_CreateObject();
        json_add_string(files->record, "state", "running");
        if (has_history)
            record_add_file(files->record, ".csv");
    }
    const char *const checkpoints[] = {CHECKPOINT, PREVIOUS, NEXT};
    for (int i = 0; i < COUNT_OF(checkpoints); i++) {
        Path path = run_file(files, checkpoints[i]);
        if (!checkpoint_is_whole(path.text) && !protect_file(files, path.text))
            return false;
    }
    Path path;
    if (!path_from(&path, path_folder(files->prefix.text).text, data->path.text))
        return false;
    json_add_string(files->record, "data", path.text);
    return record_describe(files->record, network, flags, &data->names) && write_descriptions(files, data, resumed);
}

bool run_files_mend(RunFiles *files, const Data *data, bool *was_gone) {
    *was_gone = files->writes && !path_exists(run_file(files, ".lock").text);
    if (!*was_gone)
        return true;
    RunFiles mended = *files;
    mended.writes = false;
    bool is_locked = take_lock(&mended);
    if (mended.writes)
        close(is_locked ? files->lock : mended.lock);
    if (!is_locked)
        return false;
    files->lock = mended.lock;
    if (!path_exists(run_file(files, CHECKPOINT).text)) {
        warn("%s has been removed, with the run's files; it is made again", path_folder(files->prefix.text).text);
        files->saved_step = -1;
    }
    return start_ledger(path_folder(files->prefix.text).text) && write_descriptions(files, data, true);
}

bool save_model(RunFiles *files, const Network *network, const char *suffix) {
    SplitRecord split = {0};
    Path path;
    bool ok = record_read(plain_or_spare(files->prefix.text, ".split").text, false, &split) != RECORD_FAILED &&
              place_file(files, MODEL_EXTENSION, &path) && save_record(files) &&
              model_write(path.text, network, run_file(files, suffix).text, files->record, &split);
    pictures_free(&split.pictures);
    return ok;
}

bool run_files_finish(const RunFiles *files) {
    return !files->writes || drop(files, PREVIOUS);
}

bool drop_fold(const RunFiles *files) {
    const char *const suffixes[] = {"_best.weights", "_final.weights", "_last.weights"};
    bool ok = drop(files, CHECKPOINT);
    for (int i = 0; ok && i < COUNT_OF(suffixes); i++)
        ok = !is_free_or_own(run_file(files, suffixes[i]).text) || drop(files, suffixes[i]);
    return ok;
}

static bool cannot_save(const RunFiles *files, int64_t step) {
    if (files->saved_step < 0)
        return fail("cannot save step %lld: %s", (long long)step, error_message());
    return fail("cannot save step %lld: %s. The checkpoint of step %lld is whole, and the same command resumes from it",
                (long long)step, error_message(), (long long)files->saved_step);
}

bool save_weights(RunFiles *files, Engine *engine, const RunState *state, const char *suffix) {
    const Network *network = engine->network;
    StateArray parameters = engine_array(engine, STATE_PARAMETERS);
    Path path = run_file(files, suffix);
    if (files->writes && !(protect_file(files, path.text) &&
                           weights_write(network, path.text, network->layer_count, state->seen, parameters)))
        return cannot_save(files, state->step);
    return true;
}

// The new file is whole before either old one is touched, so that at every moment a good checkpoint exists.
bool save_checkpoint(RunFiles *files, Engine *engine, const RunState *state) {
    Path next = run_file(files, NEXT), current = run_file(files, CHECKPOINT), previous = run_file(files, PREVIOUS);
    // A second save of one step leaves the previous checkpoint an earlier step, and not a twin of this one.
    bool keeps_previous = (files->keep_previous || files->saved_step == state->step) && path_exists(previous.text);
    keeps_previous |= checkpoint_is_spoilt(files, state);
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

bool retreat_checkpoint(RunFiles *files, Engine *engine) {
    Path current = run_file(files, CHECKPOINT), previous = run_file(files, PREVIOUS);
    RunState state;
    bool loaded[STATE_COUNT];
    bool has_earlier = !files->keep_previous &&
                       checkpoint_inspect(previous.text, engine->network, &state) == CHECKPOINT_GOOD &&
                       state.step < files->saved_step && state.exploded_step == 0;
    files->saved_step = has_earlier ? state.step : -1;
    if (has_earlier)
        return move_file(previous.text, current.text) && checkpoint_load(current.text, engine, loaded) &&
               save_weights(files, engine, &state, "_last.weights");
    return drop(files, PREVIOUS) && drop(files, CHECKPOINT) && move_aside(files, run_file(files, "_last.weights").text);
}
