#include "cli/submit/request.h"

#include "base/memory.h"
#include "base/plugin.h"
#include "base/text.h"
#include "job/budget.h"

#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { DEFAULT_THREADS = 4, MAX_NODES = 100000, MAX_GPUS = 64, MAX_NAME = 64 };

// In MiB. A job is killed for passing its request, so these lean high.
// Torque enforces it as ulimit -d, which also counts a buffer of OpenBLAS and the threads' whole stacks.
enum { SPARE_MEMORY = 192, THREAD_MEMORY = 4, GPU_LIBRARY_MEMORY = 2048, MOST_CACHE = 4096, MEMORY_STEP = 256 };
enum { UNPLANNED_MEMORY = 4096 };
static const double MEBIBYTE = 1024.0 * 1024.0;

// These shape the request. Every other flag goes to the job's command as it was given.
static const Flag FLAGS[] = {
    {"threads", "N", "CPUs to ask for, and the job's --threads; for each rank (default: 4)", NULL},
    {"gpus", "N", "GPUs on each node, with a rank for each (default: 0, or 1 with --device cuda)", NULL},
    {"nodes", "N", "nodes, joined by MPI (default: 1)", NULL},
    {"mem", "SIZE", "memory on each node, such as 15gb (default: from the plan)", "mem"},
    {"walltime", "HH:MM:SS", "each job's time limit (default: the queue's)", "walltime"},
    {"chain", "N", "queue N jobs, each resuming where the one before stopped (default: 1)", NULL},
    {"scheduler", "NAME", "pbs, torque or slurm (default: the one on PATH)", NULL},
    {"queue", "NAME", "the queue, or Slurm's partition", NULL},
    {"account", "NAME", "the account to charge", NULL},
    {"resource", "KEY=VALUE", "another resource, such as gpu_cap=cuda61; you can repeat this flag", NULL},
    {"directive", "TEXT",
     "a line to write unchanged after #PBS or #SBATCH, such as '-l jobfs=10gb'; you can repeat this flag", NULL},
    {"setup", "LINE", "a shell line to run first, such as \"module load cuda\"; you can repeat this flag", NULL},
    {"dry-run", NULL, "only print the script; do not save or queue it", NULL},
    {"bench", NULL, "queue bench instead of train", NULL},
    {"device", "NAME", "auto, cpu or cuda (default: cuda with GPUs, else cpu)", NULL},
    {"fresh", NULL, "start the first job from step 0, even if the folder has a checkpoint", "fresh"},
    {0}};

static bool shapes_request(const char *name) {
    for (const Flag *flag = FLAGS; flag->name; flag++)
        if (strcmp(flag->name, name) == 0)
            return true;
    return false;
}

// Only bench takes a list, and the job then asks for its largest count.
static bool read_threads(Trainer *trainer, const char *text, JobRequest *request) {
    request->threads = text ? 0 : DEFAULT_THREADS;
    for (const char *item = text, *end; item; item = *end ? end + 1 : NULL) {
        char count[64];
        end = strchrnul(item, request->bench ? ',' : '\0');
        snprintf(count, sizeof count, "%.*s", (int)(end - item), item);
        if (trainer_set(trainer, "threads", count) != TRAINER_OK)
            return false;
        request->threads = MAX(request->threads, (int)trainer_get(trainer, "threads"));
    }
    return true;
}

static bool read_limits(const Trainer *trainer, const char *walltime, JobRequest *request) {
    double seconds = walltime ? trainer_get(trainer, "walltime") : 0;
    // Slurm reads a bare number as minutes and PBS as seconds, and "24:00" is rarely meant as 24 minutes.
    if (walltime && (seconds > INT32_MAX || strchr(walltime, ':') == strrchr(walltime, ':')))
        return fail("--walltime cannot be \"%s\": give HH:MM:SS", walltime);
    request->mebibytes = (int64_t)ceil(trainer_get(trainer, "mem") / MEBIBYTE);
    request->seconds = (int64_t)seconds;
    return true;
}

static bool read_request(Trainer *trainer, const Arguments *arguments, JobRequest *request) {
    const char *device = flag_value(arguments, "device");
    request->gpus = device && strstr(device, "cuda") && !names_resource(request, "gres");
    request->nodes = request->chain = 1;
    request->queue = flag_value(arguments, "queue");
    request->account = flag_value(arguments, "account");
    request->bench = flag_value(arguments, "bench") != NULL;
    request->fresh = flag_value(arguments, "fresh") != NULL;
    if (!read_threads(trainer, flag_value(arguments, "threads"), request) ||
        !read_count("--gpus", flag_value(arguments, "gpus"), 0, MAX_GPUS, &request->gpus) ||
        !read_count("--nodes", flag_value(arguments, "nodes"), 1, MAX_NODES, &request->nodes) ||
        !read_count("--chain", flag_value(arguments, "chain"), 1, MAX_CHAIN, &request->chain) ||
        !read_limits(trainer, flag_value(arguments, "walltime"), request))
        return false;
    request->ranks_per_node = request->bench ? 1 : MAX(1, request->gpus);
    if (request->bench && (request->chain > 1 || request->nodes > 1 || request->fresh || arguments->word_count > 1))
        return fail("--bench times one cfg in one job; leave out the weights, --chain, --nodes and --fresh");
    if (request->gpus > 0 && device && strcmp(device, "cpu") == 0)
        return fail("--device cpu would leave the GPUs of --gpus idle; leave out one of the two");
    return check_directives(request);
}

static TrainerStatus choose_scheduler(const Arguments *arguments, Scheduler *scheduler) {
    const char *name = flag_value(arguments, "scheduler");
    for (int i = 0; name && i < COUNT_OF(SCHEDULER_NAMES); i++)
        if (strcmp(name, SCHEDULER_NAMES[i]) == 0) {
            *scheduler = (Scheduler)i;
            return TRAINER_OK;
        }
    if (name)
        return usage_error("--scheduler cannot be \"%s\": choose pbs, torque or slurm", name);
    if (detect_scheduler(scheduler))
        return TRAINER_OK;
    if (!flag_value(arguments, "dry-run"))
        return TRAINER_ERROR;
    note("No scheduler was found, so this script is for PBS; --scheduler chooses another.");
    *scheduler = SCHEDULER_PBS;
    return TRAINER_OK;
}

static double job_bytes(const JobRequest *request, const TrainerPlan *plan, int planned_threads) {
    return (double)plan->memory_bytes + (double)plan->thread_bytes * (request->threads - planned_threads);
}

// The loader's cache takes half of what a job has to spare, so its share is asked for twice.
static int64_t planned_mebibytes(const JobRequest *request, const TrainerPlan *plan, int planned_threads) {
    // Several ranks each hold three more copies of the weights, and the plan has at least as many.
    double margin = request->nodes * request->ranks_per_node > 1 ? 2.25 : 1.25;
    double rank = margin * job_bytes(request, plan, planned_threads) / MEBIBYTE + SPARE_MEMORY +
                  THREAD_MEMORY * request->threads + (request->gpus > 0 ? GPU_LIBRARY_MEMORY : 0);
    double node = rank * request->ranks_per_node + 2 * fmin((double)plan->cache_bytes / MEBIBYTE, MOST_CACHE);
    return (int64_t)ceil(node / MEMORY_STEP) * MEMORY_STEP;
}

static bool name_files(JobRequest *request, const char *folder, const char *base) {
    const char *kind = request->bench ? "_bench" : "";
    if (!getcwd(request->working_folder.text, PATH_MAX) || !realpath("/proc/self/exe", request->program.text))
        return fail("cannot find the working folder or the program's own path: %s", strerror(errno));
    if (!path_format(&request->name, "%s%.*s%s", isalpha((unsigned char)base[0]) ? "" : "job", MAX_NAME, base, kind))
        return false;
    for (char *at = request->name.text; *at; at++)
        if (!isalnum((unsigned char)*at) && !strchr("-.", *at))
            *at = '_';
    const Path *run = &request->run_folder;
    bool absolute = folder[0] == '/';
    return path_format(&request->run_folder, "%s%s%s", absolute ? "" : request->working_folder.text,
                       absolute ? "" : "/", folder) &&
           path_format(&request->script, "%s/%s.job.sh", run->text, request->name.text) &&
           path_format(&request->log, "%s/%s%s.log", run->text, base, kind) &&
           path_format(&request->prefix, "%s/%s", run->text, base);
}

// The checks run on a login node: on its CPU, and inside its own budget.
static TrainerStatus plan_job(Trainer *trainer, const Arguments *arguments, JobRequest *request) {
    const char *device = flag_value(arguments, "device"), *out = flag_value(arguments, "out");
    int threads = MIN(request->threads, grant()->threads);
    char count[16];
    snprintf(count, sizeof count, "%d", threads);
    if ((device && !request->bench && trainer_set(trainer, "device", device) != TRAINER_OK) ||
        trainer_set(trainer, "device", "cpu") != TRAINER_OK ||
        trainer_set(trainer, "precision", "auto") != TRAINER_OK || trainer_set(trainer, "threads", count) != TRAINER_OK)
        return TRAINER_USAGE;
    if (trainer_load(trainer, arguments->words[0], arguments->words[1]) != TRAINER_OK)
        return TRAINER_ERROR;
    if (request->bench && !flag_value(arguments, "data")) { // A plan needs data, and this job has none.
        request->mebibytes = request->mebibytes ? request->mebibytes : UNPLANNED_MEMORY;
        return name_files(request, out ? out : "backup", path_stem(arguments->words[0]).text) ? TRAINER_OK
                                                                                              : TRAINER_ERROR;
    }
    const TrainerPlan *plan;
    if (trainer_plan(trainer, &plan) != TRAINER_OK || !name_files(request, plan->folder, plan->base))
        return TRAINER_ERROR;
    bool plan_is_exact = request->gpus == 0 && request->nodes == 1 && !names_gpu_resource(request);
    if (request->mebibytes == 0) {
        request->mebibytes = planned_mebibytes(request, plan, threads);
    } else if (plan_is_exact && (double)request->mebibytes * MEBIBYTE < job_bytes(request, plan, threads)) {
        error_set("%s: training needs %s, which is more than --mem %s; ask for more, or leave --mem out",
                  arguments->words[0], format_bytes(job_bytes(request, plan, threads)).text,
                  flag_value(arguments, "mem"));
        return TRAINER_ERROR;
    }
    return TRAINER_OK;
}

static bool collect_flags(const Arguments *arguments, const JobRequest *request, GivenFlag *passed) {
    const Command *command = request->bench ? &bench_command : &train_command;
    for (int i = 0; i < arguments->flag_count; i++) {
        const char *name = arguments->flags[i].flag->name;
        if (shapes_request(name) || strcmp(name, "json") == 0)
            continue;
        if (takes_flag(command, name))
            *passed++ = arguments->flags[i];
        else if (strcmp(name, "out") != 0) // That one still places the script and the log.
            return fail("%s has no flag --%s; leave it out", command->name, name);
    }
    return true;
}

static void collect_values(const Arguments *arguments, const char *name, const char **values) {
    for (int i = 0; i < arguments->flag_count; i++)
        if (strcmp(arguments->flags[i].flag->name, name) == 0)
            *values++ = arguments->flags[i].value;
}

static TrainerStatus print_script(const JobRequest *request, bool json) {
    if (!json)
        return write_job_script(stdout, request) ? TRAINER_OK : TRAINER_ERROR;
    char *text = text_written_by(write_job_script, request);
    cJSON *object = cJSON_CreateObject();
    json_add_string(object, "scheduler", SCHEDULER_NAMES[request->scheduler]);
    json_add_string(object, "text", text); // NULL counts as a lack of memory.
    free(text);
    return print_json(object);
}

static bool say_which_gpus_are_served(void) {
    enum { FIRST_CUDNN_WITHOUT_VOLTA = 11, TURING = 75 };
    char text[64], *rest = text;
    if (!plugin_marked_text("cuda", CUDA_BUILD_MARK, text, sizeof text))
        return false;
    long cuda = strtol(rest, &rest, 10), cudnn = strtol(rest, &rest, 10), oldest = strtol(rest, &rest, 10);
    oldest = cudnn >= FIRST_CUDNN_WITHOUT_VOLTA ? MAX(oldest, TURING) : oldest;
    note("This build uses CUDA %ld.%ld, and serves GPUs of compute capability %ld.%ld and up. %s", cuda / 1000,
         cuda % 1000 / 10, oldest / 10, oldest % 10,
         oldest <= 70 ? "That includes the V100."
                      : "It cannot drive a V100 or an older GPU; for those, run `make cuda12`.");
    return true;
}

// Only warnings, since the plug-ins may yet be built while the job waits.
static void warn_of_missing_plugins(const JobRequest *request) {
    if ((request->gpus > 0 || names_gpu_resource(request)) && !say_which_gpus_are_served())
        warn("the job asks for a GPU, but cannot use it: %s", error_message());
    if (request->nodes * request->ranks_per_node > 1 && !plugin_exists("mpi"))
        warn("the job has several ranks, and would fail: %s", error_message());
}

static TrainerStatus settle_and_send(Trainer *trainer, const Arguments *arguments, JobRequest *request,
                                     GivenFlag *passed) {
    TrainerStatus status = choose_scheduler(arguments, &request->scheduler);
    if (status != TRAINER_OK)
        return status;
    if (!read_request(trainer, arguments, request) || !collect_flags(arguments, request, passed))
        return TRAINER_USAGE;
    // Left to choose, a job that asked for no GPU would take one of another job's.
    request->device = flag_value(arguments, "device");
    if (!request->device && request->gpus == 0 && !names_gpu_resource(request))
        request->device = "cpu";
    if (!request->device && asks_for_gpu(request)) // It must fail, rather than hold a GPU idle.
        request->device = request->bench ? "cpu,cuda" : "cuda";
    request->thread_list = request->bench ? flag_value(arguments, "threads") : NULL;
    status = plan_job(trainer, arguments, request);
    if (status != TRAINER_OK)
        return status;
    warn_of_missing_plugins(request);
    return flag_value(arguments, "dry-run") ? print_script(request, arguments->json)
                                            : queue_chain(request, arguments->json);
}

static TrainerStatus submit(Trainer *trainer, const Arguments *arguments) {
    size_t most = (size_t)arguments->flag_count + 1;
    const char **resources = allocate(most, sizeof *resources), **setup = allocate(most, sizeof *setup);
    const char **directives = allocate(most, sizeof *directives);
    GivenFlag *passed = allocate(most, sizeof *passed);
    TrainerStatus status = TRAINER_ERROR;
    if (resources && setup && directives && passed) {
        collect_values(arguments, "directive", directives);
        collect_values(arguments, "resource", resources);
        collect_values(arguments, "setup", setup);
        JobRequest request = {.resources = resources,
                              .directives = directives,
                              .setup = setup,
                              .words = arguments->words,
                              .flags = passed};
        status = settle_and_send(trainer, arguments, &request, passed);
    }
    free(resources);
    free(setup);
    free(directives);
    free(passed);
    return status;
}

const Command submit_command = {.name = "submit",
                                .words = "CFG [WEIGHTS]",
                                .summary = "Write a job script whose ncpus matches --threads, and queue it",
                                .run = submit,
                                .options = TRAINING_OPTIONS,
                                .flags = FLAGS};
