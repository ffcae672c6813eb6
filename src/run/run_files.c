#include "run/run_files.h"

#include "base/checksum.h"
#include "base/lines.h"
#include "dataset/names.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

enum { LONGEST_SUFFIX = 48, MOST_NAMES_BYTES = 1 << 30 };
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

// An earlier result would pass for this run's until it is replaced, and then be lost.
static bool move_aside(const RunFiles *files, const char *suffix, bool keeps_older) {
    Path path = run_file(files, suffix), aside;
    if (!files->writes || !path_exists(path.text))
        return true;
    if (starts_from(files, suffix)) {
        warn("%s is the starting point, and this run will write over it; to keep it, stop and choose another --out",
             path.text);
        return true;
    }
    bool named = path_format(&aside, "%s.old", path.text);
    for (int number = 2; named && keeps_older && path_exists(aside.text); number++)
        named = path_format(&aside, "%s.old%d", path.text, number);
    if (!named || !move_file(path.text, aside.text))
        return false;
    note("renamed   the earlier %s to %s", path.text, path_name(aside.text));
    return true;
}

static bool set_aside(const RunFiles *files, const char *suffix) {
    return move_aside(files, suffix, false);
}

bool keep_earlier_best(const RunFiles *files) {
    return move_aside(files, "_best.weights", true);
}

static bool drop_checkpoint(const RunFiles *files, const char *suffix) {
    Path path = run_file(files, suffix);
    if (!is_free_or_marked(path.text, CHECKPOINT_MARK))
        return set_aside(files, suffix);
    return unlink(path.text) == 0 || errno == ENOENT ||
           fail("%s: cannot remove: %s; choose another --out", path.text, strerror(errno));
}

static uint32_t checksum_of(const char *text) {
    return checksum_add(0, text, strlen(text));
}

#define NAMES_LINE "# names "

static bool read_names_line(void *checksum, char *line, int number) {
    if (strncmp(line, NAMES_LINE, strlen(NAMES_LINE)) == 0)
        *(uint32_t *)checksum = (uint32_t)strtoul(line + strlen(NAMES_LINE), NULL, 16);
    return number < 2;
}

static uint32_t recorded_names_checksum(const char *path) {
    uint32_t checksum = 0;
    (void)read_lines(path, read_names_line, &checksum);
    return checksum;
}

// A .names file can hold no mark, so the record has the checksum of one that trainer wrote.
static bool is_own_names_file(const char *path, const char *record) {
    char *text = (char *)read_file(path, MOST_NAMES_BYTES, &(size_t){0});
    bool own = text && checksum_of(text) == recorded_names_checksum(record);
    free(text);
    return own;
}

static bool holds_names(const char *path, const char *text) {
    Strings names = {0};
    char *again = read_names(path, &names) ? text_written_by(write_names, &names) : NULL;
    bool same = again && strcmp(again, text) == 0;
    free(again);
    strings_free(&names);
    return same;
}

static bool write_names_and_record(const RunFiles *files, const Data *data, bool resumed) {
    Path record = path_sparing_others(files->prefix.text, ".split", RECORD_MARK);
    Path plain = run_file(files, ".names"), other = run_file(files, SPARING_INFIX ".names");
    char *text = text_written_by(write_names, &data->names);
    if (!text)
        return false;
    bool own = !path_exists(plain.text) || is_own_names_file(plain.text, record.text);
    bool spares = path_exists(other.text) || (!own && !holds_names(plain.text, text));
    uint32_t checksum = own && !spares ? checksum_of(text) : 0;
    bool ok = (!own && !spares) || write_text_file(spares ? other.text : plain.text, text);
    free(text);
    if (resumed && data->record.pictures.count == 0 && path_exists(record.text) &&
        recorded_names_checksum(record.text) == checksum)
        return ok;
    char comment[32];
    snprintf(comment, sizeof comment, NAMES_LINE "%x", checksum);
    // After a stop, the next job writes it.
    return ok && (data_write_record(data, record.text, comment, files->stop_requested) || *files->stop_requested);
}

bool run_files_begin(const RunFiles *files, const Data *data, bool resumed) {
    if (!files->writes)
        return true;
    if (!resumed && (!set_aside(files, "_best.weights") || !set_aside(files, "_final.weights")))
        return false;
    if (!write_names_and_record(files, data, resumed))
        return false;
    return resumed || (drop_checkpoint(files, PREVIOUS) && drop_checkpoint(files, CHECKPOINT));
}

bool run_files_mend(RunFiles *files, const Data *data, bool *was_gone) {
    *was_gone = files->writes && !path_exists(run_file(files, ".lock").text);
    if (!*was_gone)
        return true;
    RunFiles mended = *files;
    mended.writes = false;
    if (!run_files_lock(&mended)) {
        run_files_close(&mended);
        return false;
    }
    run_files_close(files);
    *files = mended;
    if (!path_exists(run_file(files, CHECKPOINT).text)) {
        warn("%s has been removed, with the run's files; it is made again", path_folder(files->prefix.text).text);
        files->saved_step = -1;
    }
    return write_names_and_record(files, data, true);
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
    return drop_checkpoint(files, PREVIOUS) && drop_checkpoint(files, CHECKPOINT) && set_aside(files, "_last.weights");
}
