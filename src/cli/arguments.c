#include "cli/cli.h"

#include "base/config.h"
#include "base/memory.h"
#include "base/text.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const Flag COMMON_FLAGS[] = {
    {"json", NULL, "print the results as JSON, and nothing else, on standard output", NULL},
    {"help", NULL, "show this help", NULL},
    {0}};

enum { MOST_FLAGS = 64 };

typedef struct {
    Flag items[MOST_FLAGS];
    int count;
    char options[512]; // the command's, cut into names
} FlagList;

static const Flag *find_flag(const FlagList *list, const char *name) {
    for (int i = 0; i < list->count; i++)
        if (strcmp(list->items[i].name, name) == 0)
            return &list->items[i];
    return NULL;
}

static void add_flag(FlagList *list, Flag flag) {
    if (!flag.help)
        flag.help = trainer_option_help(flag.option, &flag.value);
    if (list->count < MOST_FLAGS && !find_flag(list, flag.name))
        list->items[list->count++] = flag;
}

static void add_flags(FlagList *list, const Flag *flags) {
    for (; flags && flags->name; flags++)
        add_flag(list, *flags);
}

static void list_flags(const Command *command, FlagList *list) {
    list->count = 0;
    add_flags(list, command->flags);
    add_flags(list, command->shared_flags);
    snprintf(list->options, sizeof list->options, "%s", command->options);
    for (char *rest = list->options, *name; (name = strsep(&rest, " "));)
        add_flag(list, (Flag){.name = name, .option = name});
    add_flags(list, COMMON_FLAGS);
}

bool takes_flag(const Command *command, const char *name) {
    FlagList list;
    list_flags(command, &list);
    return find_flag(&list, name) != NULL;
}

static const char *usage_of(const Command *command) {
    static char text[128];
    snprintf(text, sizeof text, "trainer %s %s%s%s%s[FLAGS]", command->name, command->words,
             command->words[0] ? " " : "", command->required ? command->required : "", command->required ? " " : "");
    return text;
}

static void print_help(const Command *command, const FlagList *list) {
    printf("Usage: %s\n\n%s.\n\n", usage_of(command), command->summary);
    for (const Flag *flag = list->items; flag < list->items + list->count; flag++) {
        char form[64];
        snprintf(form, sizeof form, "--%s %s", flag->name, flag->value ? flag->value : "");
        printf("  %-28s %s\n", form, flag->help);
    }
}

static const Flag *read_flag(const Command *command, const FlagList *list, const char *text) {
    const char *names[MOST_FLAGS], *start = text + strspn(text, "-");
    char name[64];
    snprintf(name, sizeof name, "%.*s", (int)strcspn(start, "="), start);
    const Flag *flag = find_flag(list, strcmp(text, "-h") == 0 ? "help" : start == text + 2 ? name : "");
    if (flag)
        return flag;
    for (int i = 0; i < list->count; i++)
        names[i] = list->items[i].name;
    const char *nearest = nearest_word(name, names, list->count);
    if (nearest)
        error_set("%s has no flag %s; did you mean --%s?", command->name, text, nearest);
    else
        error_set("%s has no flag %s; `trainer %s --help` lists them", command->name, text, command->name);
    return NULL;
}

static TrainerStatus parse(const Command *command, const FlagList *list, int count, char **texts,
                           Arguments *arguments) {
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
        const Flag *flag = read_flag(command, list, text);
        if (!flag)
            return TRAINER_USAGE;
        if (flag->value ? !equals && i + 1 == count : equals != NULL)
            return usage_error("--%s takes %s", flag->name, flag->value ? flag->value : "no value");
        const char *value = !flag->value ? "1" : equals ? equals + 1 : texts[++i];
        arguments->flags[arguments->flag_count++] = (GivenFlag){flag, value};
    }
    arguments->json = flag_value(arguments, "json") != NULL;
    return TRAINER_OK;
}

static bool has_word_count(const Command *command, int count) {
    int least = 0, most = command->more_words;
    for (const char *word = command->words; *(word += strspn(word, " ")); word += strcspn(word, " ")) {
        least += word[0] != '[';
        most++;
    }
    return count >= least && (count <= most || strstr(command->words, "..."));
}

const char *flag_value(const Arguments *arguments, const char *name) {
    for (int i = arguments->flag_count - 1; i >= 0; i--)
        if (strcmp(arguments->flags[i].flag->name, name) == 0)
            return arguments->flags[i].value;
    return NULL;
}

bool read_count(const char *what, const char *text, int least, int most, int *count) {
    int64_t number = *count;
    if (text && (!parse_integer(text, &number) || number < least || number > most))
        return fail("%s cannot be \"%s\": give a whole number from %d to %d", what, text, least, most);
    *count = (int)number;
    return true;
}

TrainerStatus load_model(Trainer *trainer, const Arguments *arguments, int *next) {
    int used = trainer_is_model(arguments->words[0]) ? 1 : 2;
    if (next ? arguments->word_count <= used : arguments->word_count != used)
        return usage_error("usage: name a .safetensors model, or else a cfg and its weights%s",
                           next ? ", and then the images" : "");
    if (next)
        *next = used;
    return trainer_load(trainer, arguments->words[0], used == 2 ? arguments->words[1] : NULL);
}

static TrainerStatus run_parsed(const Command *command, const Arguments *arguments) {
    if (!has_word_count(command, arguments->word_count))
        return usage_error("usage: %s; `trainer %s --help` says more", usage_of(command), command->name);
    console_open(command->notes_to_stdout && !arguments->json);
    Trainer *trainer = trainer_new();
    TrainerStatus status = trainer ? TRAINER_OK : TRAINER_ERROR;
    for (int i = 0; status == TRAINER_OK && i < arguments->flag_count; i++) {
        const Flag *flag = arguments->flags[i].flag;
        status = flag->option ? trainer_set(trainer, flag->option, arguments->flags[i].value) : TRAINER_OK;
        if (status != TRAINER_OK && strcmp(flag->name, flag->option) != 0)
            error_set("-%s: %s", flag->name, trainer_error());
    }
    if (status == TRAINER_OK)
        status = command->run(trainer, arguments);
    trainer_free(trainer);
    return status;
}

TrainerStatus run_command(const Command *command, int count, char **texts) {
    FlagList list;
    list_flags(command, &list);
    Arguments arguments = {.words = allocate((size_t)count + 2, sizeof(char *)),
                           .flags = allocate((size_t)count, sizeof(GivenFlag))};
    TrainerStatus status =
        arguments.words && arguments.flags ? parse(command, &list, count, texts, &arguments) : TRAINER_ERROR;
    if (status == TRAINER_OK && flag_value(&arguments, "help"))
        print_help(command, &list);
    else if (status == TRAINER_OK)
        status = run_parsed(command, &arguments);
    free(arguments.words);
    free(arguments.flags);
    return status;
}
