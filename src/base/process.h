// Runs another program, such as a scheduler's command. No shell sees the arguments.
#pragma once

#include <stdbool.h>
#include <stdio.h>
#include <sys/types.h>

typedef struct {
    int status;         // the exit status, or 128 plus the signal that ended it
    char output[32768]; // Both are cut off where they do not fit.
    char errors[8192];
} ProgramResult;

// `arguments` ends with NULL, and its first is looked for on PATH. Fails where the program cannot be started, or is
// still running after `seconds`.
bool run_program(const char *const *arguments, double seconds, ProgramResult *result);

// The same in two steps. `files` become the program's first descriptors, with -1 for /dev/null.
enum { PROGRAM_FILES = 4 };
bool start_program(const char *const *arguments, const int files[PROGRAM_FILES], pid_t *child);
bool finish_program(const char *name, pid_t child, double seconds, int *status);
// The start of a temporary file that a program has written.
bool read_back(FILE *stream, char *text, size_t capacity);
