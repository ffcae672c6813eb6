#include "cli/cli.h"

#include "base/config.h"
#include "cli/darknet/darknet.h"

#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static const Command *const COMMANDS[] = {&new_command,    &train_command,   &eval_command,  &predict_command,
                                          &export_command, &compare_command, &check_command, &bench_command,
                                          &submit_command, &info_command};

static void print_help(FILE *stream) {
    fputs("trainer trains darknet-style classifiers and YOLO detectors inside one budget of threads.\n\nUsage:\n",
          stream);
    for (int i = 0; i < COUNT_OF(COMMANDS); i++)
        fprintf(stream, "  trainer %-7s %-25s %s\n", COMMANDS[i]->name, COMMANDS[i]->words, COMMANDS[i]->summary);
    fputs("A MODEL is the .safetensors file of a run. CFG WEIGHTS may take its place.\n", stream);
    print_darknet_commands(stream);
    fputs("\n`trainer COMMAND --help` lists a command's flags, and `trainer --version` gives the version.\n"
          "Exit status: 0 done, 1 error, 2 wrong usage, 75 stopped early with a good checkpoint.\n",
          stream);
}

static TrainerStatus dispatch(int count, char **texts) {
    const char *name = texts[0], *names[COUNT_OF(COMMANDS)];
    if (strcmp(name, "--version") == 0) {
        printf("trainer %s\n", trainer_version());
        return TRAINER_OK;
    }
    if (strcmp(name, "--help") == 0 || strcmp(name, "-h") == 0 || strcmp(name, "help") == 0) {
        print_help(stdout);
        return TRAINER_OK;
    }
    for (int i = 0; i < COUNT_OF(COMMANDS); i++) {
        names[i] = COMMANDS[i]->name;
        if (strcmp(name, names[i]) == 0)
            return run_command(COMMANDS[i], count - 1, texts + 1);
    }
    if (is_darknet_command(name))
        return run_darknet_command(count, texts);
    const char *nearest = nearest_word(name, names, COUNT_OF(names));
    return nearest ? usage_error("there is no command \"%s\"; did you mean %s?", name, nearest)
                   : usage_error("there is no command \"%s\"; `trainer --help` lists them", name);
}

static void print_error(const char *error) {
    fprintf(stderr, "trainer: error: %s\n", printable(error));
}

// As in `trainer train | head`, where training goes on to its end.
static bool reader_has_left(void) {
    struct stat output;
    return fstat(STDOUT_FILENO, &output) == 0 && (S_ISFIFO(output.st_mode) || S_ISSOCK(output.st_mode));
}

int main(int argc, char **argv) {
    if (argc < 2) {
        print_help(stderr);
        return TRAINER_USAGE;
    }
    relaunch_with_short_spins(argv);
    hold_standard_streams();
    return_freed_memory();
    setvbuf(stdout, NULL, _IOLBF, 0); // A log gets whole lines as they happen.
    signal(SIGXFSZ, SIG_IGN);         // A limit on file size is then an error that can be explained.
    put_darknet_command_first(argc - 1, argv + 1);
    TrainerStatus status = join_ranks(argc - 1, argv + 1);
    if (status == TRAINER_OK)
        status = dispatch(argc - 1, argv + 1);
    console_clear();
    if (status == TRAINER_ERROR || status == TRAINER_USAGE)
        tell_chain(error_message(), status == TRAINER_USAGE);
    if (status == TRAINER_OK && (fflush(stdout) != 0 || ferror(stdout)) && !reader_has_left()) {
        error_set("cannot write to standard output; check that it is open, and that its disk has space");
        status = TRAINER_ERROR;
    }
    return (int)trainer_leave_ranks(status, print_error);
}
