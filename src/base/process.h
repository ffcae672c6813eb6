// Runs another program, such as a scheduler's command. No shell sees the arguments.
#pragma once

#include <stdbool.h>

typedef struct {
    int status;         // the exit status, or 128 plus the signal that ended it
    char output[32768]; // Both are cut off where they do not fit.
    char errors[8192];
} ProgramResult;

// `arguments` ends with NULL, and its first is looked for on PATH. Fails where the program cannot be started, or is
// still running after `seconds`.
bool run_program(const char *const *arguments, double seconds, ProgramResult *result);
