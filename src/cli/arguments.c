#include "cli/cli.h"

#include "base/config.h"
#include "base/memory.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

const Flag DEVICE_FLAGS[] = {
    {"threads", "N", "the whole CPU budget: loader, BLAS and OpenMP (default: what the job was granted)", false},
    {"device", "NAME", "auto, cpu, cuda or cuda:I; auto falls back to the CPU and says why (default: auto)", false},
    {"precision", "KIND", "a GPU's arithmetic: auto, fp32 or mixed (default: mixed on tensor cores)", false},
    {"isa", "NAME", "force the CPU's kernels, OpenBLAS's too: auto, avx512, avx2 or portable", false},
    {"mem", "SIZE", "the memory limit, such as 15gb, which sizes the image cache (default: the job's)", false},
    {0}};

const Flag NETWORK_FLAGS[] = {
    {"data", "PATH", "a .data file, or a folder of images or IDX files (default: the .data beside the cfg)", false},
    {"set", "KEY=VALUE", "override a key of [net], such as max_batches=200; repeatable", false},
    {"seed", "S", "seeds the weights, the order and the augmentation (default: 1)", false},
    {0}};

static const Flag COMMON_FLAGS[] = {{"json", NULL, "print results as JSON, and nothing else, on standard output", true},
                                    {"help", NULL, "show this help", true},
                                    {0}};

enum { MOST_FLAGS = 64 };

// Where two lists have a flag, the earlier one's counts.
static int list_flags(const Command *command, const Flag *flags[MOST_FLAGS]) {
    int count = 0;
    for (int i = 0; i <= COUNT_OF(command->flags); i++)
        for (const Flag *flag = i < COUNT_OF(command->flags) ? command->flags[i] : COMMON_FLAGS; flag && flag->name;
             flag++) {
            bool listed = count == MOST_FLAGS;
            for (int j = 0; j < count; j++)
                listed |= strcmp(flags[j]->name, flag->name) == 0;
            if (!listed)
                flags[count++] = flag;
        }
    return count;
}

void print_command_help(const Command *command) {
    const Flag *flags[MOST_FLAGS];
    printf("Usage: trainer %s %s%s[FLAGS]\n\n%s.\n\n", command->name, command->words, command->words[0] ? " " : "",
           command->summary);
    for (int i = 0, count = list_flags(command, flags); i < count; i++) {
        char form[64];
        snprintf(form, sizeof form, "--%s %s", flags[i]->name, flags[i]->value ? flags[i]->value : "");
        printf("  %-28s %s\n", form, flags[i]->help);
    }
}

static const Flag *find_flag(const Command *command, const char *text) {
    const Flag *flags[MOST_FLAGS];
    const char *names[MOST_FLAGS], *start = text + strspn(text, "-");
    char name[64];
    snprintf(name, sizeof name, "%.*s", (int)strcspn(start, "="), start);
    int count = list_flags(command, flags);
    for (int i = 0; i < count; i++) {
        names[i] = flags[i]->name;
        if (start == text + 2 ? strcmp(name, names[i]) == 0 : strcmp(text, "-h") == 0 && strcmp(names[i], "help") == 0)
            return flags[i];
    }
    const char *nearest = nearest_word(name, names, count);
    if (nearest)
        error_set("%s has no flag %s; did you mean --%s?", command->name, text, nearest);
    else
        error_set("%s has no flag %s; `trainer %s --help` lists them", command->name, text, command->name);
    return NULL;
}

TrainerStatus parse_arguments(const Command *command, int count, char **texts, Arguments *arguments) {
    *arguments = (Arguments){.words = allocate((size_t)count + 2, sizeof(char *)),
                             .flags = allocate((size_t)count, sizeof(GivenFlag))};
    if (!arguments->words || !arguments->flags)
        return TRAINER_ERROR;
    bool only_words = false;
    for (int i = 0; i < count; i++) {
        const char *text = texts[i], *equals = strchr(text, '=');
        if (only_words || text[0] != '-' || text[1] == '\0') {
            arguments->words[arguments->word_count++] = text;
            continue;
        }
        only_words = strcmp(text, "--") == 0;
        if (only_words)
            continue;
        const Flag *flag = find_flag(command, text);
        if (!flag)
            return TRAINER_USAGE;
        if (flag->value ? !equals && i + 1 == count : equals != NULL)
            return usage_error("--%s takes %s", flag->name, flag->value ? flag->value : "no value");
        arguments->flags[arguments->flag_count++] = (GivenFlag){flag, !flag->value ? "1"
                                                                      : equals     ? equals + 1
                                                                                   : texts[++i]};
    }
    arguments->json = flag_value(arguments, "json") != NULL;
    if (!flag_value(arguments, "help") &&
        (arguments->word_count < command->least_words || arguments->word_count > command->most_words))
        return usage_error("usage: trainer %s %s%s[FLAGS]; `trainer %s --help` says more", command->name,
                           command->words, command->words[0] ? " " : "", command->name);
    return TRAINER_OK;
}

void free_arguments(Arguments *arguments) {
    free(arguments->words);
    free(arguments->flags);
}

const char *flag_value(const Arguments *arguments, const char *name) {
    for (int i = arguments->flag_count - 1; i >= 0; i--)
        if (strcmp(arguments->flags[i].flag->name, name) == 0)
            return arguments->flags[i].value;
    return NULL;
}

TrainerStatus configure_trainer(const Arguments *arguments, Trainer **trainer) {
    *trainer = trainer_new();
    TrainerStatus status = *trainer ? TRAINER_OK : TRAINER_ERROR;
    for (int i = 0; status == TRAINER_OK && i < arguments->flag_count; i++)
        if (!arguments->flags[i].flag->own)
            status = trainer_set(*trainer, arguments->flags[i].flag->name, arguments->flags[i].value);
    return status;
}
