// Darknet's command forms, and what they share.
#pragma once

#include "cli/cli.h"

extern const Command classifier_train_command, classifier_valid_command, classifier_predict_command;
extern const Command detector_train_command, detector_map_command, detector_test_command, calc_anchors_command;
extern const Command detect_command, partial_command;
extern const Flag DARKNET_FLAGS[]; // Every form takes these.

// Gives the Trainer darknet's rules, the device that the flags name, and `data`, unless it is NULL or --data is given.
TrainerStatus apply_darknet_flags(Trainer *trainer, const Arguments *arguments, const char *data);
// The arguments without their first word, the .data file, as this program's own commands take them.
Arguments without_data(const Arguments *arguments);
