// Darknet's command forms: its argument order, its single-dash flags, and the lines that scripts parse from its output.
#ifndef CLI_DARKNET_H
#define CLI_DARKNET_H

#include "cli/cli.h"

#include <stdio.h>

bool is_darknet_command(const char *name);
// Parses a command's arguments, and runs it.
typedef TrainerStatus CommandRunner(const Command *command, int count, char **texts);
// texts[0] is the name.
TrainerStatus run_darknet_command(int count, char **texts, CommandRunner *run);
void print_darknet_commands(FILE *stream);

extern const Command classifier_train_command, classifier_valid_command, classifier_predict_command;
extern const Command detector_train_command, detector_map_command, detector_test_command, calc_anchors_command;
extern const Command detect_command, partial_command;

// Ends a form's list of flags with those that every form takes.
#define AND_DARKNET_FLAGS                                                                                              \
    {"i", "I", "use this GPU, or with -1 the CPU", true},                                                              \
        {"gpus", "LIST", "use this GPU; for several, print the mpirun line that uses them", true},                     \
        {"nogpu", NULL, "use the CPU", true}, {"dont_show", NULL, "has no effect: no window is ever opened", true}, {  \
        0                                                                                                              \
    }

// Gives the Trainer `data`, unless it is NULL or --data is given, and the options that darknet's flags stand for.
TrainerStatus apply_darknet_flags(Trainer *trainer, const Arguments *arguments, const char *data);
// The arguments without their first word, the .data file, as this program's own commands take them.
Arguments without_data(const Arguments *arguments);

#endif
