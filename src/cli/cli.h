// The program: a client of trainer.h. This folder is the only code that prints or exits.
#ifndef CLI_CLI_H
#define CLI_CLI_H

#include "base/error.h"
#include "trainer.h"

#include <cjson/cJSON.h>

// A flag of a command. Unless it is the command's `own`, it is given to trainer_set() under the same name.
typedef struct {
    const char *name;  // without its dashes; NULL ends a list
    const char *value; // its placeholder in the help, or NULL for a flag that takes none
    const char *help;
    bool own;
} Flag;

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

typedef struct {
    const char *name, *words, *summary;
    int least_words, most_words;
    const Flag *flags[4]; // several lists, which commands share; every command also takes --json and --help
    bool notes_to_stdout; // The library's notes are this command's output, unless --json is given.
    // The Trainer has the flags that are not the command's own.
    TrainerStatus (*run)(Trainer *trainer, const Arguments *arguments);
} Command;

extern const Command train_command, eval_command, predict_command, check_command, bench_command, submit_command,
    info_command;
extern const Flag DEVICE_FLAGS[], NETWORK_FLAGS[], TRAINING_FLAGS[];

// arguments.c. A failure is recorded with fail(), like the library's: main() prints it.
TrainerStatus parse_arguments(const Command *command, int count, char **texts, Arguments *arguments);
void free_arguments(Arguments *arguments);
void print_command_help(const Command *command);
// The last value given, or NULL.
const char *flag_value(const Arguments *arguments, const char *name);
// Makes a Trainer with the flags that are not the command's own. Free it even after a failure.
TrainerStatus configure_trainer(const Arguments *arguments, Trainer **trainer);
#define usage_error(...) (error_set(__VA_ARGS__), TRAINER_USAGE)

// console.c: shows the library's messages and progress. A terminal gets a bar, and anything else plain lines.
void console_open(bool notes_to_stdout);
// Takes the bar off the screen, before other output.
void console_clear(void);
// Its own handlers, for a command that listens itself and passes some events on.
TrainerMessageHandler console_message;
TrainerProgressHandler console_progress;
// Text from users' files, with control characters made harmless. The result lasts until the fourth next call.
const char *printable(const char *text);

// results.c. A cJSON call that fails for lack of memory is remembered, so only turning a value into text
// needs checking.
void json_start(void);
char *json_text(const cJSON *value, bool indented); // to be freed
bool save_json(const char *path, const cJSON *value);
// Prints one line, and deletes the value.
TrainerStatus print_json(cJSON *value);
// With a NULL key, to an array. NaN becomes null, and an fp32 figure loses the digits that it never had.
void add_figure(cJSON *object, const char *key, double value);
void add_score(cJSON *object, const TrainerScore *score);
void describe_score(const TrainerScore *score, char *text, size_t capacity); // "top-1 0.9012, top-5 0.9985, ..."
void print_class_table(const TrainerScore *score);
// A classifier's most likely class after the given one, or after -1 the most likely of all.
int next_likeliest(const TrainerPrediction *prediction, int after);

// process.c
void relaunch_with_short_spins(char **argv);
// TERM, INT, USR1 and USR2 then make training save and stop. A second INT ends the process at once.
TrainerStatus stop_on_signals(void);
// `texts` is the command and its arguments. Afterwards only the first of a launcher's ranks has a standard output.
TrainerStatus join_ranks(int count, char **texts);
// Prints the error, if there is one, and ends with the other ranks. Returns the exit status.
int conclude(TrainerStatus status);

#endif
