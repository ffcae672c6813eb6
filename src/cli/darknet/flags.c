#include "cli/darknet/flags.h"

#include "base/files.h"

#include <ctype.h>
#include <string.h>

// Those that a form does not take change none of its results in darknet. Those that would, such as -skipclasses, are
// not here, and stay errors.
static const char *const WITH_VALUE[] = {"i",
                                         "gpus",
                                         "t",
                                         "c",
                                         "s",
                                         "thresh",
                                         "iou_thresh",
                                         "hier",
                                         "points",
                                         "mAP_epochs",
                                         "num_of_clusters",
                                         "width",
                                         "height",
                                         "out",
                                         "out_filename",
                                         "prefix",
                                         "chart",
                                         "mjpeg_port",
                                         "json_port",
                                         "json_file_output",
                                         "http_post_host",
                                         "time_limit_sec",
                                         "avgframes",
                                         "log",
                                         NULL};
static const char *const WITHOUT_VALUE[] = {"nogpu",
                                            "clear",
                                            "map",
                                            "topk",
                                            "letter_box",
                                            "ext_output",
                                            "save_labels",
                                            "dont_show",
                                            "no_show",
                                            "show",
                                            "show_imgs",
                                            "dontdraw_bbox",
                                            "check_mistakes",
                                            "benchmark",
                                            "benchmark_layers",
                                            "cuda_debug_sync",
                                            "verbose",
                                            "color",
                                            "colour",
                                            "no_color",
                                            "no_colour",
                                            NULL};

// The maintained fork also takes the names without their underscores.
static const char *find_known(const char *const *names, const char *text) {
    for (text += strspn(text, "-"); *names; names++) {
        const char *given = text, *own = *names;
        for (; *own && (*own == '_' || tolower((unsigned char)*given) == tolower((unsigned char)*own)); own++)
            given += *own != '_' || *given == '_';
        if (!*own && !*given)
            return *names;
    }
    return NULL;
}

static bool is_flag(const char *text) {
    return text[0] == '-' && (isalpha((unsigned char)text[1]) || (text[1] == '-' && text[2]));
}

bool takes_a_value(const char *text) {
    const char *value = NULL;
    return is_flag(text) &&
           (find_known(WITH_VALUE, text) || (trainer_option_help(text + strspn(text, "-"), &value) && value));
}

static void say_ignored(const char *text, const char *name) {
    char message[256];
    snprintf(message, sizeof message, "%.40s does nothing in this command, and is ignored%s", text,
             strcmp(name, "show_imgs") == 0 ? "; `trainer check --preview FILE.png` draws the training images" : "");
    if (strcmp(name, "no_show") != 0)
        console_message(TRAINER_WARNING, message, NULL);
}

// People write -clear 1, and darknet overlooks the number.
static bool is_stray_number(const Command *form, const char *text) {
    return (strcmp(text, "0") == 0 || strcmp(text, "1") == 0) && strcmp(form->name, "partial") != 0 &&
           !path_exists(text);
}

bool translate_flags(const Command *form, int count, char **texts, Strings *translated) {
    bool ok = true, only_words = false;
    for (int i = 0; ok && i < count; i++) {
        const char *text = texts[i];
        only_words |= strcmp(text, "--") == 0;
        if (only_words || !is_flag(text) || strcmp(text, "-h") == 0) {
            ok = strings_add(translated, text);
            continue;
        }
        const char *plain = find_known(WITHOUT_VALUE, text), *known = plain ? plain : find_known(WITH_VALUE, text);
        const char *given = text + strspn(text, "-"), *name = known && !takes_flag(form, given) ? known : given;
        bool ignored = known && !takes_flag(form, name);
        if (ignored)
            say_ignored(text, name);
        else
            ok = strings_format(translated, "--%s", name);
        if (i + 1 == count || !(takes_a_value(text) || (plain && is_stray_number(form, texts[i + 1]))))
            continue;
        const char *value = texts[++i];
        if (plain && value[0] == '0')
            console_message(TRAINER_WARNING,
                            "a 0 after a flag does not turn it off, here or in darknet; leave the flag out", NULL);
        ok = ok && (plain || ignored || strings_add(translated, value));
    }
    return ok;
}
