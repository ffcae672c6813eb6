#include "cli/submit/request.h"

#include "base/text.h"
#include "cli/shell.h"

#include <inttypes.h>
#include <string.h>

// PBS refuses these inside a select statement. Every other resource is a node's.
static const char *const PBS_JOB_WIDE[] = {
    "place", "cput",         "pcput",        "pmem",          "pvmem",       "file",  "nice",    "software",
    "site",  "min_walltime", "max_walltime", "soft_walltime", "filesystems", "jobfs", "storage", "wd"};

// A second value for one of these would part the request from what the job is told that it has.
static const struct {
    const char *key, *flag;
} OWN_RESOURCES[] = {
    {"ncpus", "--threads"}, {"ompthreads", "--threads"}, {"ppn", "--threads"},       {"cpus-per-task", "--threads"},
    {"ngpus", "--gpus"},    {"gpus", "--gpus"},          {"mpiprocs", "--gpus"},     {"ntasks-per-node", "--gpus"},
    {"select", "--nodes"},  {"nodes", "--nodes"},        {"ntasks", "--nodes"},      {"mem", "--mem"},
    {"time", "--walltime"}, {"mem-per-cpu", "--mem"},    {"walltime", "--walltime"},
};

static bool has_key(const char *resource, const char *key) {
    return strncmp(resource, key, strlen(key)) == 0 && resource[strlen(key)] == '=';
}

bool names_resource(const JobRequest *request, const char *key) {
    for (const char *const *resource = request->resources; *resource; resource++)
        if (has_key(*resource, key))
            return true;
    return false;
}

// Sites have their own names for GPUs, such as gres=gpu:a100:1 or gpu_model=v100.
bool names_gpu_resource(const JobRequest *request) {
    for (const char *const *resource = request->resources; *resource; resource++)
        if (strstr(*resource, "gpu"))
            return true;
    for (const char *const *directive = request->directives; *directive; directive++)
        if (strcasestr(*directive, "gpu") || strncmp(*directive, "-G", 2) == 0)
            return true;
    return false;
}

static bool counts_gpus(const char *text) {
    static const char *const forms[] = {"gres=gpu", "gres gpu", "gpus=", "gpus ", "gpus-per-"};
    for (int i = 0; i < COUNT_OF(forms); i++) {
        const char *found = strstr(text, forms[i]), *count = found ? found + strlen(forms[i]) : NULL;
        if (count && count[*count == ':'] != '0')
            return true;
    }
    return strncmp(text, "-G", 2) == 0;
}

bool asks_for_gpu(const JobRequest *request) {
    bool asks = request->gpus > 0;
    for (const char *const *resource = request->resources; *resource; resource++)
        asks |= counts_gpus(*resource);
    for (const char *const *directive = request->directives; *directive; directive++)
        asks |= counts_gpus(*directive);
    return asks;
}

static bool is_chunk_resource(const JobRequest *request, const char *resource) {
    for (int i = 0; i < COUNT_OF(PBS_JOB_WIDE); i++)
        if (has_key(resource, PBS_JOB_WIDE[i]))
            return false;
    return request->scheduler == SCHEDULER_PBS;
}

// Each scheduler quotes directives in its own way, so what would need quotes is refused.
static bool check_directive(const char *flag, const char *text) {
    if (text && (!text[0] || text[0] == '-' || text[strspn(text, LETTERS_AND_DIGITS "_-+.,:=@/%&|*[]()")]))
        return fail("%s %s: a scheduler's directive cannot hold this; leave out spaces, quotes and other special "
                    "characters, or write the whole line with --directive",
                    flag, text);
    return true;
}

static bool check_resource(const JobRequest *request, const char *resource) {
    size_t key_length = strspn(resource, LETTERS_AND_DIGITS "_-.");
    if (key_length == 0 || resource[key_length] != '=' || !resource[key_length + 1])
        return fail(
            "--resource %s: write it as KEY=VALUE, such as gpu_cap=cuda61, or write the whole line with --directive",
            resource);
    for (int i = 0; i < COUNT_OF(OWN_RESOURCES); i++)
        if (has_key(resource, OWN_RESOURCES[i].key))
            return fail("--resource %s: use %s, so that trainer keeps to the same limit", resource,
                        OWN_RESOURCES[i].flag);
    if (is_chunk_resource(request, resource) && strpbrk(resource + key_length + 1, ":=+"))
        return fail("--resource %s: give each resource a --resource of its own. For one that belongs to the whole job, "
                    "use --directive '-l %s'",
                    resource, resource);
    return check_directive("--resource", resource);
}

bool check_directives(const JobRequest *request) {
    for (const char *const *resource = request->resources; *resource; resource++)
        if (!check_resource(request, *resource))
            return false;
    for (const char *const *directive = request->directives; *directive; directive++) {
        if (!(*directive)[0] || strpbrk(*directive, "\r\n"))
            return fail("--directive takes one line, such as '-l filesystems=home:eagle'; repeat the flag for more");
        if (strncmp(*directive, "#PBS", strlen("#PBS")) == 0 || strncmp(*directive, "#SBATCH", strlen("#SBATCH")) == 0)
            warn("--directive is written after #PBS or #SBATCH, so leave that word out of \"%s\"", *directive);
        if (strstr(*directive, "select="))
            warn("--directive \"%s\" adds a second select, so the job's CPUs may not match its threads; use --threads, "
                 "--nodes and --resource",
                 *directive);
    }
    return check_directive("--queue", request->queue) && check_directive("--account", request->account);
}

static void write_around_word(FILE *stream, const char *before, const char *word, const char *after) {
    fputs(before, stream);
    write_shell_word(stream, word);
    fputs(after, stream);
}

static ShortText memory_text(const JobRequest *request, const char *mebibytes, const char *gibibytes) {
    ShortText result;
    bool whole = request->mebibytes % 1024 == 0;
    snprintf(result.text, sizeof result.text, "%" PRId64 "%s", whole ? request->mebibytes / 1024 : request->mebibytes,
             whole ? gibibytes : mebibytes);
    return result;
}

static ShortText walltime_text(const JobRequest *request) {
    ShortText result;
    snprintf(result.text, sizeof result.text, "%02" PRId64 ":%02d:%02d", request->seconds / 3600,
             (int)(request->seconds / 60 % 60), (int)(request->seconds % 60));
    return result;
}

// No ompthreads, so that NCPUS is the whole chunk's.
static void write_select(FILE *stream, const JobRequest *request) {
    fprintf(stream, "#PBS -l select=%d:ncpus=%d", request->nodes, request->threads * request->ranks_per_node);
    if (request->nodes * request->ranks_per_node > 1)
        fprintf(stream, ":mpiprocs=%d", request->ranks_per_node);
    if (request->gpus > 0)
        fprintf(stream, ":ngpus=%d", request->gpus);
    fprintf(stream, ":mem=%s", memory_text(request, "mb", "gb").text);
    for (const char *const *resource = request->resources; *resource; resource++)
        if (is_chunk_resource(request, *resource))
            fprintf(stream, ":%s", *resource);
    fputc('\n', stream);
    if (request->nodes > 1 && !names_resource(request, "place"))
        fputs("#PBS -l place=scatter\n", stream);
}

static void write_torque_nodes(FILE *stream, const JobRequest *request) {
    fprintf(stream, "#PBS -l nodes=%d:ppn=%d", request->nodes, request->threads * request->ranks_per_node);
    if (request->gpus > 0)
        fprintf(stream, ":gpus=%d", request->gpus);
    JobRequest whole_job = *request; // Torque's mem is the sum over the nodes.
    whole_job.mebibytes *= request->nodes;
    fprintf(stream, "\n#PBS -l mem=%s\n", memory_text(&whole_job, "mb", "gb").text);
}

static void write_pbs_directives(FILE *stream, const JobRequest *request) {
    bool torque = request->scheduler == SCHEDULER_TORQUE;
    fprintf(stream, "#PBS -N %.*s\n", torque ? 15 : 230, request->name.text);
    (torque ? write_torque_nodes : write_select)(stream, request);
    for (const char *const *resource = request->resources; *resource; resource++)
        if (!is_chunk_resource(request, *resource))
            fprintf(stream, "#PBS -l %s\n", *resource);
    if (request->seconds > 0)
        fprintf(stream, "#PBS -l walltime=%s\n", walltime_text(request).text);
    if (request->queue)
        fprintf(stream, "#PBS -q %s\n", request->queue);
    if (request->account)
        fprintf(stream, "#PBS -A %s\n", request->account);
    fputs("#PBS -j oe\n", stream);
}

static void write_slurm_directives(FILE *stream, const JobRequest *request) {
    fprintf(stream, "#SBATCH --job-name=%s\n#SBATCH --nodes=%d\n", request->name.text, request->nodes);
    fprintf(stream, "#SBATCH --ntasks-per-node=%d\n", request->ranks_per_node);
    fprintf(stream, "#SBATCH --cpus-per-task=%d\n", request->threads);
    if (request->gpus > 0 && !names_resource(request, "gres"))
        fprintf(stream, "#SBATCH --gres=gpu:%d\n", request->gpus);
    fprintf(stream, "#SBATCH --mem=%s\n", memory_text(request, "M", "G").text);
    for (const char *const *resource = request->resources; *resource; resource++)
        fprintf(stream, "#SBATCH --%s\n", *resource);
    if (request->seconds > 0)
        fprintf(stream, "#SBATCH --time=%s\n", walltime_text(request).text);
    if (request->queue)
        fprintf(stream, "#SBATCH --partition=%s\n", request->queue);
    if (request->account)
        fprintf(stream, "#SBATCH --account=%s\n", request->account);
}

// Where a site has chosen no MPI type, srun starts each rank as if it were alone.
static const char SLURM_MPI_CHOICE[] =
    "if scontrol show config | grep -Eq '^MpiDefault *= .?(none|null)' && srun --mpi=list 2>&1 | grep -q pmix; then\n"
    "    export SLURM_MPI_TYPE=${SLURM_MPI_TYPE:-pmix}\n"
    "fi\n";

// An Open MPI that was built without PBS's library starts its ranks through ssh. It must be told the nodes, and those
// ranks would have nothing of the job's environment.
static const char PBS_MPI_FLAGS[] =
    "remote=(${PBS_NODEFILE:+--hostfile \"$PBS_NODEFILE\"})\n"
    "remote+=(--prefix \"$(dirname \"$(dirname \"$(command -v mpirun)\")\")\")\n"
    "for name in $(compgen -e); do\n"
    "    case $name in\n"
    "    _ | HOSTNAME | PWD | OLDPWD | SHLVL | TMPDIR | CUDA_VISIBLE_DEVICES | BASH_* | SSH_*) ;;\n"
    "    *) remote+=(-x \"$name\") ;;\n"
    "    esac\n"
    "done\n";

// PBS sends TERM to every process of a job, and mpirun would then kill its ranks within a second, while they save.
static const char MPIRUN_PATIENCE[] =
    "export OMPI_MCA_odls_base_sigkill_timeout=60 PRTE_MCA_odls_base_sigkill_timeout=60\n";

static void write_command(FILE *stream, const JobRequest *request) {
    int ranks = request->nodes * request->ranks_per_node;
    if (ranks > 1 && request->scheduler == SCHEDULER_SLURM) // Some versions of srun do not inherit the CPUs.
        fprintf(stream, "%ssrun --ntasks=%d --cpus-per-task=%d --kill-on-bad-exit=1 ", SLURM_MPI_CHOICE, ranks,
                request->threads);
    else if (ranks > 1) // Open MPI would bind each rank to one core, and fill a node's slots before the next node's.
        fprintf(stream, "%s%smpirun -n %d --map-by ppr:%d:node --bind-to none %s", MPIRUN_PATIENCE,
                request->nodes > 1 ? PBS_MPI_FLAGS : "", ranks, request->ranks_per_node,
                request->nodes > 1 ? "\"${remote[@]}\" " : "");
    write_around_word(stream, "", request->program.text, request->bench ? " bench" : " train");
    for (const char *const *word = request->words; *word; word++)
        write_around_word(stream, **word == '-' ? " ./" : " ", *word, "");
    for (const GivenFlag *given = request->flags; given->flag; given++) {
        fprintf(stream, " --%s", given->flag->name);
        if (given->flag->value)
            write_around_word(stream, " ", given->value, "");
    }
    if (request->device)
        write_around_word(stream, " --device ", request->device, "");
    if (request->thread_list)
        write_around_word(stream, " --threads ", request->thread_list, "");
    else if (!request->bench) // Told nothing, bench tries thread counts up to what the job was granted.
        fprintf(stream, " --threads %d", request->threads);
    if (request->bench)
        return;
    fprintf(stream, " --mem %s", memory_text(request, "mb", "gb").text);
    if (request->seconds > 0)
        fprintf(stream, " --walltime %s", walltime_text(request).text);
    if (request->fresh)
        fputs(" $fresh", stream);
}

static void write_training(FILE *stream, const JobRequest *request) {
    if (request->fresh) {
        write_around_word(stream, "\n# Jobs start over until one of them has saved.\nrun=", request->prefix.text, "\n");
        fputs("fresh=--fresh\n"
              "for saved in \"$run.checkpoint\" \"$run.checkpoint.previous\"; do\n"
              "    if [ -e \"$run.started\" ] && [ \"$saved\" -nt \"$run.started\" ]; then fresh=; fi\n"
              "done\n"
              "[ -z \"$fresh\" ] || touch \"$run.started\"\n",
              stream);
    }
    fputc('\n', stream);
    write_command(stream, request);
    // Launchers answer TERM by killing their ranks, but pass USR1 on.
    fprintf(stream, " &\ntrap 'kill -%s $!; wait $!; exit $?' TERM INT USR1 USR2 HUP XCPU\n",
            request->nodes * request->ranks_per_node > 1 ? "USR1" : "TERM");
    fputs("status=0\n"
          "wait $! || status=$?\n"
          "case $status in\n"
          "0 | 75) rm -f \"$failed\" ;; # finished, or stopped with a checkpoint\n"
          "126 | 132 | 134 | 136 | 139) echo \"status $status\" >\"$failed\" ;; # It crashed, or cannot be run.\n"
          "esac\n"
          "exit $status\n",
          stream);
}

bool write_job_script(FILE *stream, const void *context) {
    const JobRequest *request = context;
    fputs("#!/bin/bash\n", stream);
    (request->scheduler == SCHEDULER_SLURM ? write_slurm_directives : write_pbs_directives)(stream, request);
    for (const char *const *directive = request->directives; *directive; directive++)
        fprintf(stream, "%s %s\n", request->scheduler == SCHEDULER_SLURM ? "#SBATCH" : "#PBS", *directive);
    write_around_word(stream, "\ncd ", request->working_folder.text, " || exit 1\n");
    write_around_word(stream, "mkdir -p ", request->run_folder.text, " || exit 1\n");
    write_around_word(stream, "exec >>", request->log.text, " 2>&1\n");
    if (!request->bench) {
        write_around_word(stream, "failed=", path_with_suffix(request->prefix.text, ".failed").text, "\n");
        fputs("export TRAINER_FAILED_FILE=$failed # trainer writes it after an error that would come again.\n"
              "if [ -e \"$failed\" ]; then\n"
              "    echo \"An earlier job failed. Fix the cause, then submit again or remove $failed\"\n"
              "    exit 1\n"
              "fi\n",
              stream);
    }
    for (const char *const *line = request->setup; *line; line++)
        fprintf(stream, "%s\n", *line);
    if (request->bench) {
        fputs("exec ", stream);
        write_command(stream, request);
        fputc('\n', stream);
    } else {
        write_training(stream, request);
    }
    return true;
}
