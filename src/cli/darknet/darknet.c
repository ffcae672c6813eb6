#include "cli/darknet/darknet.h"

#include "base/text.h"
#include "cli/darknet/flags.h"
#include "cli/darknet/forms.h"
#include "cli/shell.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

// Every form takes these.
static const Flag DEVICE_FLAGS[] = {
    {"i", "I", "use this GPU, or with -1 the CPU", NULL},
    {"gpus", "LIST", "use this GPU; for several, print the mpirun line that uses them", NULL},
    {"nogpu", NULL, "use the CPU", NULL},
    {"dont_show", NULL, "has no effect: no window is ever opened", NULL},
    {0}};

static const char CLEAR_HELP[] = "start from step 0, even if the weights are trained or the folder has a checkpoint";
static const char PORT_HELP[] = "has no effect: the charts are in the run's .html file";

static const Flag CLASSIFIER_TRAIN_FLAGS[] = {{"clear", NULL, CLEAR_HELP, "fresh"},
                                              {"topk", NULL, "validate while training", NULL},
                                              {"mjpeg_port", "PORT", PORT_HELP, NULL},
                                              {0}};
static const Flag DETECTOR_TRAIN_FLAGS[] = {
    {"clear", NULL, CLEAR_HELP, "fresh"},
    {"map", NULL, "validate while training, and keep <base>_best.weights", NULL},
    {"mAP_epochs", "N", "the epochs between validations, at least 100 steps (default: 4)", "validate-epochs"},
    {"iou_thresh", .option = "iou-thresh"},
    {"mjpeg_port", "PORT", PORT_HELP, NULL},
    {0}};
static const Flag DETECTOR_MAP_FLAGS[] = {
    {"iou_thresh", .option = "iou-thresh"}, {"letter_box", .option = "letter-box"}, {0}};
static const Flag ANCHOR_FLAGS[] = {{"num_of_clusters", "K", "how many anchors to find (default: 5)", NULL},
                                    {"width", "W", "the network's width; for [region], its grid's", NULL},
                                    {"height", "H", "the same for the height", NULL},
                                    {"show", NULL, "has no effect: no window is ever opened", NULL},
                                    {0}};

static const Flag CLASSIFIER_FLAGS[] = {{"t", "K", "how many classes to show (default: top in DATA, else 1)", "top"},
                                        {0}};

static const Flag DETECTOR_FLAGS[] = {
    {"ext_output", NULL, "print each box, in pixels", NULL},
    {"letter_box", .option = "letter-box"},
    {"save_labels", NULL, "write each image's detections as its label file, replacing any that it has", NULL},
    {"out", "FILE.json", "write all the detections in darknet's JSON", NULL},
    {0}};

static const Command FORMS[] = {
    {"classifier train", "DATA CFG [WEIGHTS]", "Train a classifier, with darknet's log and file names",
     train_classifier, TRAINING_OPTIONS, CLASSIFIER_TRAIN_FLAGS, DEVICE_FLAGS, .notes_to_stdout = true},
    {"classifier valid", "DATA CFG WEIGHTS", "Give top-1 and top-k accuracy on the validation images", score_weights,
     NETWORK_OPTIONS, .shared_flags = DEVICE_FLAGS},
    {"classifier predict", "DATA CFG WEIGHTS [IMAGE]", "Classify an image, or each path on standard input",
     predict_with_data, NETWORK_OPTIONS, CLASSIFIER_FLAGS, .shared_flags = DEVICE_FLAGS},
    {"detector train", "DATA CFG [WEIGHTS]", "Train a detector, with darknet's log and file names", train_detector,
     "points thresh " TRAINING_OPTIONS, DETECTOR_TRAIN_FLAGS, DEVICE_FLAGS, .notes_to_stdout = true},
    {"detector map", "DATA CFG WEIGHTS", "Give mean average precision on the validation images", score_weights,
     "points thresh " NETWORK_OPTIONS, DETECTOR_MAP_FLAGS, .shared_flags = DEVICE_FLAGS},
    {"detector test", "DATA CFG WEIGHTS [IMAGE]", "Find objects in an image, or each path on standard input",
     predict_with_data, "thresh " NETWORK_OPTIONS, DETECTOR_FLAGS, .shared_flags = DEVICE_FLAGS},
    {"detector calc_anchors", "DATA", "Find anchors for the training boxes, and write them to anchors.txt",
     calculate_anchors, NETWORK_OPTIONS, ANCHOR_FLAGS, .shared_flags = DEVICE_FLAGS},
    {"detect", "CFG WEIGHTS [IMAGE]", "The same as detector test, with cfg/coco.data as DATA if it exists", detect,
     "thresh " NETWORK_OPTIONS, DETECTOR_FLAGS, .shared_flags = DEVICE_FLAGS},
    {"partial", "CFG WEIGHTS OUT N", "Write the first N layers' weights to OUT, as a backbone to fine-tune",
     cut_weights, DEVICE_OPTIONS, .shared_flags = DEVICE_FLAGS},
};

static bool starts_with_word(const char *name, const char *word) {
    return strcspn(name, " ") == strlen(word) && strncmp(name, word, strlen(word)) == 0;
}

bool is_darknet_command(const char *name) {
    for (int i = 0; i < COUNT_OF(FORMS); i++)
        if (starts_with_word(FORMS[i].name, name))
            return true;
    return false;
}

void print_darknet_commands(FILE *stream) {
    fputs("\nDarknet's forms, whose flags take one dash or two:\n", stream);
    for (int i = 0; i < COUNT_OF(FORMS); i++)
        fprintf(stream, "  trainer %s %s\n", FORMS[i].name, FORMS[i].words);
}

// Training on one of them would leave the others idle for the whole job, so this is an error.
static TrainerStatus refuse_several_gpus(int count, char **texts, int flag) {
    char line[ERROR_CAPACITY / 2] = "";
    const char *list = texts[flag + 1];
    int gpus = 1;
    for (const char *at = list; *at; at++)
        gpus += *at == ',';
    if (list[strspn(list, "0123456789,")] != '\0' || list[0] == ',' || strstr(list, ",,") ||
        list[strlen(list) - 1] == ',')
        return usage_error("-gpus cannot be \"%s\": give numbers with commas between them, such as 0,1", list);
    FILE *stream = fmemopen(line, sizeof line - 1, "w");
    for (int i = -1; stream && i < count; i++)
        if (i != flag && i != flag + 1) {
            fputc(' ', stream);
            write_shell_word(stream, i < 0 ? program_invocation_name : texts[i]);
        }
    if (stream)
        fclose(stream); // A line that does not fit is cut off, as any message is.
    // Where a scheduler has chosen the visible GPUs, the numbers count among those, and must not replace them.
    bool chosen = getenv("CUDA_VISIBLE_DEVICES") != NULL;
    return usage_error("-gpus %s needs a process for each GPU; run this instead:\n    %s%s%smpirun -np %d%s", list,
                       chosen ? "" : "CUDA_VISIBLE_DEVICES=", chosen ? "" : list, chosen ? "" : " ", gpus, line);
}

static TrainerStatus run_form(const Command *form, int count, char **texts) {
    Strings translated = {0};
    const char **words = translate_flags(form, count, texts, &translated) ? strings_array(&translated) : NULL;
    TrainerStatus status = words ? run_command(form, translated.count, (char **)words) : TRAINER_ERROR;
    free((void *)words);
    strings_free(&translated);
    return status;
}

// Moves a word to an earlier place, and keeps the order of the others.
static void move_word(char **texts, int from, int to) {
    char *word = texts[from];
    memmove(texts + to + 1, texts + to, (size_t)(from - to) * sizeof *texts);
    texts[to] = word;
}

static bool is_form(const char *first, const char *second) {
    for (int i = 0; i < COUNT_OF(FORMS); i++)
        if (starts_with_word(FORMS[i].name, first) && strchr(FORMS[i].name, ' ') &&
            strcmp(strchr(FORMS[i].name, ' ') + 1, second) == 0)
            return true;
    return false;
}

void put_darknet_command_first(int count, char **texts) {
    int place = 0;
    while (texts[0][0] == '-' && place < count && !is_darknet_command(texts[place]))
        place += 1 + takes_a_value(texts[place]);
    if (place >= count || !is_darknet_command(texts[place]))
        return;
    move_word(texts, place, 0);
    for (place = 1; place < count && !is_form(texts[0], texts[place]);)
        place += 1 + takes_a_value(texts[place]);
    if (place < count && texts[1][0] == '-')
        move_word(texts, place, 1);
}

TrainerStatus run_darknet_command(int count, char **texts) {
    char choices[128] = "";
    for (int i = 0; i < COUNT_OF(FORMS); i++) {
        if (!starts_with_word(FORMS[i].name, texts[0]))
            continue;
        const char *second = strchr(FORMS[i].name, ' ');
        if (second && (count < 2 || strcmp(second + 1, texts[1]) != 0)) {
            append_text(choices, sizeof choices, "%s%s", choices[0] ? "," : "", second);
            continue;
        }
        for (int j = 1; j + 1 < count; j++)
            if ((strcmp(texts[j], "-gpus") == 0 || strcmp(texts[j], "--gpus") == 0) && strchr(texts[j + 1], ','))
                return refuse_several_gpus(count, texts, j);
        return run_form(&FORMS[i], count - 1 - !!second, texts + 1 + !!second);
    }
    if (count > 1 && (strcmp(texts[1], "--help") == 0 || strcmp(texts[1], "-h") == 0)) {
        print_darknet_commands(stdout);
        return TRAINER_OK;
    }
    return usage_error("`trainer %s` is followed by one of:%s", texts[0], choices);
}
