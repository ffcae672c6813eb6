// The program's start and end as one of a launcher's ranks.
#ifndef CLI_PROCESS_H
#define CLI_PROCESS_H

#include "cli/cli.h"

// `texts` is the command and its arguments. Afterwards only the first rank has a standard output.
TrainerStatus join_ranks(int count, char **texts);
// Prints the error, if there is one, and ends with the other ranks. Returns the exit status.
int conclude(TrainerStatus status);

#endif
