// Users' text as words of a shell command.
#ifndef CLI_SHELL_H
#define CLI_SHELL_H

#include <stdbool.h>
#include <stdio.h>

#define LETTERS_AND_DIGITS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"

bool is_plain_word(const char *word); // It needs no quotes.
void write_shell_word(FILE *stream, const char *word);

#endif
