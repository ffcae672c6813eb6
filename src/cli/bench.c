// Sweeps devices and thread counts.
#include "cli/bench_rows.h"

#include "base/ledger.h"
#include "base/memory.h"
#include "base/string_list.h"
#include "base/text.h"
#include "cli/shell.h"
#include "job/budget.h"
#include "job/topology.h"

#include <errno.h>
#include <math.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/utsname.h>
#include <sys/wait.h>
#include <unistd.h>

static const Flag FLAGS[] = {{"device", "LIST", "such as cpu,cuda (default: every device there is)", NULL},
                             {"threads", "LIST", "such as 1,2,4 (default: several counts, up to the budget)", NULL},
                             {"data", "PATH", "load real images too (default: random data)", "data"},
                             {"trace", "FILE", "write the last timing's timeline, for Perfetto", "trace"},
                             {"out", "DIR", "write <base>_bench.html, with charts, and <base>_bench.json", NULL},
                             {"compare", NULL, "compare two saved results: give A.json B.json instead of CFG", NULL},
                             {0}};

typedef struct {
    Trainer *trainer;
    const char *cfg, *device, *threads;
    const char *data; // NULL leaves it to the flags
} Trial;

// Answers with text, to be freed.
typedef char *Question(const Trial *trial);

// The CPU, and each device of the kind that "auto" chooses.
static char *list_devices(const Trial *trial) {
    const TrainerInfo *info;
    char list[1024] = "cpu";
    if (trainer_info(trial->trainer, &info) != TRAINER_OK)
        return NULL;
    if (info->fallback_reason[0])
        note("no GPU: %s", info->fallback_reason);
    for (int i = 0; strchr(info->device, ':') && i < info->device_count; i++)
        append_text(list, sizeof list, ",%.*s:%d", (int)strcspn(info->device, ":"), info->device, i);
    return copy_string(list);
}

static void add_layers(cJSON *row, const TrainerTiming *timing) {
    cJSON *layers = json_add_array(row, "layers");
    for (const TrainerLayerTiming *layer = timing->layers; layer < timing->layers + timing->layer_count; layer++) {
        cJSON *object = json_add_object(layers, NULL);
        json_add_number(object, "index", layer->index);
        json_add_string(object, "description", layer->description);
        json_add_figure(object, "forward_ms", 1e3 * layer->forward_seconds);
        json_add_figure(object, "backward_ms", 1e3 * layer->backward_seconds);
        json_add_figure(object, "gflops", layer->flop / (layer->forward_seconds + layer->backward_seconds) / 1e9);
    }
}

static char *time_row(const Trial *trial) {
    Trainer *trainer = trial->trainer;
    const TrainerInfo *device;
    const TrainerTiming *timing;
    struct utsname system = {0};
    (void)uname(&system);
    if (trainer_set(trainer, "device", trial->device) != TRAINER_OK ||
        trainer_set(trainer, "threads", trial->threads) != TRAINER_OK ||
        (trial->data && trainer_set(trainer, "data", trial->data) != TRAINER_OK) ||
        trainer_info(trainer, &device) != TRAINER_OK)
        return NULL;
    TrainerInfo info = *device;
    if (trainer_bench(trainer, &timing) != TRAINER_OK)
        return NULL;
    cJSON *row = cJSON_CreateObject();
    json_add_string(row, "device", info.device);
    json_add_figure(row, "threads", timing->threads);
    json_add_figure(row, "images_per_second", timing->images_per_second);
    json_add_figure(row, "step_ms", 1e3 * timing->step_seconds);
    json_add_figure(row, "spread", (timing->slow_step_seconds - timing->fast_step_seconds) / 2 / timing->step_seconds);
    json_add_figure(row, "gflops", timing->flop_per_second / 1e9);
    json_add_figure(row, "cores_used", timing->cores_used);
    json_add_figure(row, "cores_awaited", timing->cores_awaited);
    json_add_figure(row, "peak_rss_mib", (double)timing->peak_resident_bytes / (1 << 20));
    json_add_figure(row, "gpu_utilisation", timing->gpu_utilisation);
    json_add_bool(row, "graph_replayed", timing->graph_replayed);
    json_add_figure(row, "gpu_mib", timing->gpu_bytes ? (double)timing->gpu_bytes / (1 << 20) : NAN);
    json_add_figure(row, "run_seconds", timing->run_seconds > 0 ? timing->run_seconds : NAN);
    json_add_figure(row, "steps", timing->steps);
    json_add_figure(row, "batch", timing->batch);
    json_add_bool(row, "with_data", timing->with_data);
    json_add_string(row, "cfg", path_name(trial->cfg));
    json_add_string(row, "host", system.nodename);
    json_add_number(row, "physical_cores", read_topology("").cores);
    json_add_string(row, "device_name", info.device_name);
    json_add_string(row, "libraries", info.libraries);
    json_add_string(row, "version", trainer_version());
    if (timing->layer_count > 0)
        add_layers(row, timing);
    char *text = json_text(row, false);
    cJSON_Delete(row);
    return text;
}

static _Noreturn void answer_parent(Question *question, const Trial *trial, int descriptor) {
    (void)prctl(PR_SET_PDEATHSIG, SIGKILL);
    char *answer = question(trial);
    _exit(dprintf(descriptor, "%s", answer ? answer : error_message()) < 0 || !answer);
}

// In a process of its own, so that its peak memory and its threads are its own. This one has started no thread and
// opened no device, neither of which would survive a fork.
static char *ask_child(Question *question, const Trial *trial) {
    int ends[2], status = 0;
    FILE *stream = pipe(ends) == 0 ? fdopen(ends[0], "r") : NULL;
    pid_t child = stream ? fork() : -1;
    if (child == 0)
        answer_parent(question, trial, ends[1]);
    char *text = NULL;
    bool ok = child > 0 || fail("cannot start a process: %s", strerror(errno));
    if (stream) {
        close(ends[1]);
        bool answered = getdelim(&text, &(size_t){0}, '\0', stream) > 0;
        fclose(stream);
        if (ok && (waitpid(child, &status, 0) < 0 ? !answered : status != 0))
            ok = answered
                     ? fail("%s", text)
                     : fail("the timing was ended (%s); it may have run out of memory", strsignal(WTERMSIG(status)));
    }
    if (!ok)
        free(text);
    return ok ? text : NULL;
}

static cJSON *measure_row(const Trial *trial, bool in_child) {
    char *text = in_child ? ask_child(time_row, trial) : time_row(trial);
    cJSON *answer = cJSON_Parse(text);
    if (text && !answer)
        error_set("out of memory while reading JSON");
    free(text);
    return answer;
}

// Each item is tried on a spare Trainer, so that a wrong one is refused before anything is timed.
static TrainerStatus read_list(const char *option, const char *list, Strings *items) {
    Trainer *spare = trainer_new();
    char *copy = copy_string(list), *rest = copy;
    TrainerStatus status = spare && copy ? TRAINER_OK : TRAINER_ERROR;
    while (status == TRAINER_OK && rest) {
        const char *item = trim(strsep(&rest, ","));
        status = strings_add(items, item) ? trainer_set(spare, option, item) : TRAINER_ERROR;
    }
    free(copy);
    trainer_free(spare);
    return status;
}

static TrainerStatus choose_rows(const Trial *trial, const Arguments *arguments, Strings *devices, Strings *threads) {
    const char *device_list = flag_value(arguments, "device"), *thread_list = flag_value(arguments, "threads");
    char sweep[256] = "";
    int budget = grant()->threads;
    // 1, 2, 4, 6, 8, 12, 16, 24...: a doubling alone would make the request up to twice what is needed.
    for (int count = 1; count < budget; count += count < 4 ? count : count / (count % 3 ? 2 : 3))
        append_text(sweep, sizeof sweep, "%d,", count);
    append_text(sweep, sizeof sweep, "%d", budget);
    char *found = device_list ? NULL : ask_child(list_devices, trial);
    if (!device_list && !found)
        return TRAINER_ERROR;
    TrainerStatus status = read_list("device", device_list ? device_list : found, devices);
    free(found);
    return status != TRAINER_OK ? status : read_list("threads", thread_list ? thread_list : sweep, threads);
}

// With `data`, the row is timed again on those images. They only inform the recommendation, so a failure warns.
static bool add_row(Trial trial, const char **data, bool in_child, cJSON *rows) {
    cJSON *row = measure_row(&trial, in_child);
    if (!row || !json_add(rows, NULL, row))
        return false;
    trial.data = *data;
    cJSON *loaded = *data ? measure_row(&trial, true) : NULL;
    if (loaded) {
        json_add_number(row, "loaded_images_per_second", json_number(loaded, "images_per_second"));
        json_add_number(row, "loaded_run_seconds", json_number(loaded, "run_seconds"));
    } else if (*data) {
        warn("%s; the timing uses only random data", error_message());
        *data = NULL;
    }
    cJSON_Delete(loaded);
    return true;
}

static TrainerStatus sweep(Trainer *trainer, const Arguments *arguments, cJSON *rows) {
    Trial trial = {trainer, arguments->words[0], NULL, NULL, NULL};
    Strings devices = {0}, threads = {0};
    TrainerStatus status = trainer_load(trainer, trial.cfg, NULL);
    if (status == TRAINER_OK)
        status = choose_rows(&trial, arguments, &devices, &threads);
    const char *data;
    if (status != TRAINER_OK || threads.count < 2 || flag_value(arguments, "data") ||
        trainer_find_data(trainer, &data) != TRAINER_OK)
        data = NULL;
    int count = devices.count * threads.count;
    for (int i = 0; status == TRAINER_OK && i < count; i++) {
        trial.device = strings_at(&devices, i / threads.count);
        trial.threads = strings_at(&threads, i % threads.count);
        report_progress("timing", (size_t)i, (size_t)count);
        if (add_row(trial, &data, count > 1, rows))
            continue;
        // A GPU that nobody asked for, and that is busy or too small, must not cost the other rows.
        if (i < threads.count || flag_value(arguments, "device"))
            status = TRAINER_ERROR;
        else
            warn("%s is left out: %s", trial.device, error_message());
        i += threads.count - 1 - i % threads.count;
    }
    report_progress("timing", (size_t)count, (size_t)count);
    strings_free(&devices);
    strings_free(&threads);
    recommend(rows);
    return status;
}

static void say_how_to_time_a_gpu(const char *cfg) {
    Path stem = path_stem(cfg);
    const char *base = is_plain_word(stem.text) ? stem.text : "*";
    fputs(
        "\nNo GPU was timed. To learn what a cluster's GPU would give, time both, and compare when the job has ended:\n"
        "    trainer submit ",
        stdout);
    write_shell_word(stdout, cfg);
    fputs(" --bench --gpus 1 --out gpu\n    trainer bench ", stdout);
    write_shell_word(stdout, cfg);
    printf(" --out here\n    trainer bench --compare here/%s_bench.json gpu/%s_bench.json\n", base, base);
}

static bool has_gpu_row(const cJSON *rows) {
    EACH_JSON(row, rows) {
        if (strcmp(json_string(row, "device"), "cpu") != 0)
            return true;
    }
    return false;
}

static bool save(const char *folder, const char *base, const cJSON *rows) {
    static const char fix[] = "move it away, or choose another --out";
    Path page, saved;
    if (!path_format(&page, "%s/%s_bench.html", folder, base) || !path_format(&saved, "%s/%s_bench.json", folder, base))
        return false;
    if (!claim_file(saved.text, fix) || !claim_file(page.text, fix))
        return false;
    char *json = json_save(saved.text, rows) ? json_text(rows, false) : NULL;
    bool ok = json && trainer_save_bench_page(json, page.text) == TRAINER_OK;
    if (ok)
        note("wrote %s and %s", page.text, saved.text);
    free(json);
    return ok;
}

static TrainerStatus bench(Trainer *trainer, const Arguments *arguments) {
    const char *folder = flag_value(arguments, "out");
    bool compares = flag_value(arguments, "compare") != NULL;
    if (compares != (arguments->word_count > 1))
        return usage_error("usage: trainer bench CFG [FLAGS], or trainer bench --compare A.json B.json");
    if (folder && !folder[0])
        return usage_error("--out takes DIR");
    if (folder && !make_folders(folder))
        return TRAINER_ERROR;
    const char *const *files = arguments->words + (arguments->word_count == 3); // A cfg before them does no harm.
    cJSON *rows = cJSON_CreateArray();
    TrainerStatus status = !compares                         ? sweep(trainer, arguments, rows)
                           : read_saved_rows(files, 2, rows) ? TRAINER_OK
                                                             : TRAINER_ERROR;
    if (status == TRAINER_OK && arguments->json)
        status = print_json(cJSON_Duplicate(rows, true));
    else if (status == TRAINER_OK && compares)
        print_comparison(rows, files);
    else if (status == TRAINER_OK)
        print_bench(rows);
    if (status == TRAINER_OK && !arguments->json && !compares && !has_gpu_row(rows))
        say_how_to_time_a_gpu(files[0]);
    if (status == TRAINER_OK && folder && !save(folder, compares ? "compare" : path_stem(files[0]).text, rows))
        status = TRAINER_ERROR;
    cJSON_Delete(rows);
    return status;
}

const Command bench_command = {.name = "bench",
                               .words = "CFG",
                               .summary = "Time training on each device and thread count, and say what to request",
                               .run = bench,
                               .options = "steps layers " NETWORK_OPTIONS,
                               .flags = FLAGS,
                               .more_words = 2};
