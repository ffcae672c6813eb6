// Darknet's command forms, and what they share.
#pragma once

#include "cli/cli.h"

CommandFunction train_classifier, train_detector, score_weights, calculate_anchors, cut_weights; // train.c
CommandFunction predict_with_data, detect;                                                       // predict.c

// Gives the Trainer darknet's rules, the device that the flags name, and `data`, unless it is NULL or --data is given.
TrainerStatus apply_darknet_flags(Trainer *trainer, const Arguments *arguments, const char *data);
// The arguments without their first word, the .data file, as this program's own commands take them.
Arguments without_data(const Arguments *arguments);
