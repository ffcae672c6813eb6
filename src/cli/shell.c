#include "cli/shell.h"

#include <ctype.h>
#include <errno.h>
#include <string.h>

bool is_plain_word(const char *word) {
    return word[0] && !word[strspn(word, LETTERS_AND_DIGITS "_-+.,:=@/%")];
}

// Control characters are spelt out: sbatch would take a #PBS after a newline for a directive, even within quotes.
void write_shell_word(FILE *stream, const char *word) {
    const char *quote = is_plain_word(word) ? "" : "'";
    fputs(quote, stream);
    for (; *word; word++) {
        if (*word == '\'')
            fputs("'\\''", stream);
        else if (iscntrl((unsigned char)*word))
            fprintf(stream, "'$'\\%03o''", (unsigned)*word);
        else
            fputc(*word, stream);
    }
    fputs(quote, stream);
}

void print_next_command(const char *const *words) {
    fputs("next      ", stdout);
    write_shell_word(stdout, program_invocation_name);
    for (; *words; words++) {
        putchar(' ');
        write_shell_word(stdout, *words);
    }
    putchar('\n');
}
