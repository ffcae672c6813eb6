#ifndef CLI_CHECK_H
#define CLI_CHECK_H

#include "cli/cli.h"

extern const Command check_command;

#endif
