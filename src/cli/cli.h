// The program: a client of trainer.h. This folder is the only code that prints or exits.
#pragma once

#include "base/error.h"
#include "base/json.h"
#include "trainer.h"

// A flag that is a command's own, or that has its own name or help there.
typedef struct {
    const char *name;   // without its dashes; NULL ends a list
    const char *value;  // its placeholder in the help, or NULL for a flag that takes none
    const char *help;   // NULL takes both of these from the option
    const char *option; // that it gives to trainer_set(); NULL for one that only the command reads
} Flag;

// Lists of the library's options, which are flags of the same name.
#define DEVICE_OPTIONS "threads device precision isa mem"
#define NETWORK_OPTIONS "data set seed " DEVICE_OPTIONS
#define TRAINING_OPTIONS                                                                                               \
    "epochs out fresh walltime checkpoint-every keep-every validate-every patience folds trace " NETWORK_OPTIONS

typedef struct {
    const Flag *flag;
    const char *value; // "1" for a flag that takes none
} GivenFlag;

typedef struct {
    const char **words; // those that are not flags, and then NULL
    int word_count;
    GivenFlag *flags; // in the order given
    int flag_count;
    bool json;
} Arguments;

// The Trainer has the options that the flags have set.
typedef TrainerStatus CommandFunction(Trainer *trainer, const Arguments *arguments);

typedef struct {
    const char *name;
    const char *words; // as the help shows them, which also says how many there may be: "CFG [WEIGHTS]", "IMAGE..."
    const char *summary;
    CommandFunction *run;
    const char *options;              // Every command also takes --json and --help.
    const Flag *flags, *shared_flags; // Either may be NULL. A flag replaces an option of its name.
    int more_words;                   // beyond those that the help shows
    const char *required;             // flags that it cannot do without, for its usage; or NULL
    bool notes_to_stdout;             // The library's notes are this command's output, unless --json is given.
} Command;

extern const Command new_command, train_command, eval_command, predict_command, export_command, compare_command,
    check_command, bench_command, submit_command, info_command;

// arguments.c. Parses the arguments, and runs the command or prints its help. A failure is recorded with fail(), as in
// the library, and main() prints it.
TrainerStatus run_command(const Command *command, int count, char **texts);
bool takes_flag(const Command *command, const char *name);
// The last value given, or NULL.
const char *flag_value(const Arguments *arguments, const char *name);
// Reads a whole number. It leaves `*count` alone where `text` is NULL. `what` names it in the error.
bool read_count(const char *what, const char *text, int least, int most, int *count);
// Loads MODEL, or CFG WEIGHTS, from the first words. With `next`, more words must follow, and that is the first of
// them.
TrainerStatus load_model(Trainer *trainer, const Arguments *arguments, int *next);
#define usage_error(...) (error_set(__VA_ARGS__), TRAINER_USAGE)

// console.c: shows the library's messages and progress. A terminal gets a bar, and anything else plain lines.
void console_open(bool notes_to_stdout);
// Takes the bar off the screen, before other output.
void console_clear(void);
// Its own handlers, for a command that listens itself and passes some events on.
TrainerMessageHandler console_message;
TrainerMessageHandler console_message_once; // Its `user` is a Strings, of what has been said.
TrainerProgressHandler console_progress;
// Text from users' files, with control characters made harmless. The result lasts until the fourth next call.
const char *printable(const char *text);
void describe_score(const TrainerScore *score, char *text, size_t capacity); // "top-1 0.9012, top-5 0.9985, ..."

// results.c. Prints one line, and deletes the value.
TrainerStatus print_json(cJSON *value);
void add_score(cJSON *object, const TrainerScore *score);
void print_headline(const TrainerScore *score); // with its interval, and without the end of the line
void print_class_table(const TrainerScore *score);
// A classifier's most likely class after the given one, or after -1 the most likely of all.
int next_likeliest(const TrainerPrediction *prediction, int after);

// process.c
void relaunch_with_short_spins(char **argv);
void return_freed_memory(void);
void hold_standard_streams(void);
// In a job that `submit` wrote, stops the rest of the chain if this error would only come again.
void tell_chain(const char *error, bool usage);
// TERM, INT, USR1, USR2, HUP and XCPU then make training save and stop. A second INT ends the process at once.
TrainerStatus stop_on_signals(void);
// `texts` is the command and its arguments. Afterwards only the first of a launcher's ranks has a standard output.
TrainerStatus join_ranks(int count, char **texts);
