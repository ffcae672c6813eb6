// Darknet's flags. It reads all of them for every command and in any place, and most commands ignore most of them.
#pragma once

#include "base/string_list.h"
#include "cli/cli.h"

// Whether the word after this one is its value.
bool takes_a_value(const char *text);
// Rewrites the words for the ordinary parser, into a list that the caller frees. Flags that do nothing are left out.
bool translate_flags(const Command *form, int count, char **texts, Strings *translated);
