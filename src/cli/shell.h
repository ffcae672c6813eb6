// Users' text as words of a shell command.
#pragma once

#include <stdbool.h>
#include <stdio.h>

#define LETTERS_AND_DIGITS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"

bool is_plain_word(const char *word); // It needs no quotes.
void write_shell_word(FILE *stream, const char *word);
// The line that ends a command's output with what to run next. `words` follow the program's name, and end with NULL.
void print_next_command(const char *const *words);
