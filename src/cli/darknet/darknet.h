// Darknet's command lines: its argument order, its single-dash flags, and the lines that scripts parse from its output.
#pragma once

#include "trainer.h"

#include <stdio.h>

bool is_darknet_command(const char *name);
// Flags may stand before the command's words, and between them.
void put_darknet_command_first(int count, char **texts);
TrainerStatus run_darknet_command(int count, char **texts); // texts[0] is the name.
void print_darknet_commands(FILE *stream);
