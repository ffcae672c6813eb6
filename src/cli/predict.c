#include "cli/cli.h"

#include "base/csv.h"
#include "base/ledger.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum { DEFAULT_TOP = 5, BOX_COLUMNS = 8 };

static const Flag FLAGS[] = {
    {"data", "PATH", "take the class names from this data (default: the model's own)", "data"},
    {"save", "DIR", "write each picture with its boxes and names drawn, and a detector's label file", NULL},
    {"csv", NULL, "print a CSV table, with a row for each image or box", NULL},
    {0}};

typedef struct {
    bool json, csv, has_heading;
    const char *save_folder;
    Path saved;        // the last picture
    void *saved_names; // a search tree
} Printer;

static TrainerStatus print_prediction_json(const TrainerPrediction *prediction, const char *saved) {
    cJSON *object = cJSON_CreateObject();
    json_add_string(object, "file", prediction->file);
    if (saved[0])
        json_add_string(object, "saved", saved);
    cJSON *list = json_add_array(object, prediction->detector ? "detections" : "probabilities");
    for (int i = 0; !prediction->detector && i < prediction->class_count; i++)
        json_add_figure(list, NULL, prediction->probabilities[i]);
    if (!prediction->detector) {
        int best = next_likeliest(prediction, -1);
        json_add_number(object, "class", best);
        json_add_string(object, "name", prediction->names[best]);
    }
    for (int i = 0; i < prediction->detection_count; i++) {
        const TrainerDetection *found = &prediction->detections[i];
        const float sides[] = {found->x, found->y, found->w, found->h};
        cJSON *item = json_add_object(list, NULL);
        json_add_number(item, "class", found->class_index);
        json_add_string(item, "name", prediction->names[found->class_index]);
        json_add_figure(item, "confidence", found->confidence);
        cJSON *box = json_add_array(item, "box");
        for (int j = 0; j < COUNT_OF(sides); j++)
            json_add_figure(box, NULL, sides[j]);
    }
    return print_json(object);
}

static void print_prediction(const TrainerPrediction *prediction) {
    printf("%s\n", printable(prediction->file));
    int top = prediction->detector ? 0 : MIN(prediction->top ? prediction->top : DEFAULT_TOP, prediction->class_count);
    for (int i = 0, label = -1; i < top; i++) {
        label = next_likeliest(prediction, label);
        printf("  %6.2f%%  %s\n", 100.0 * prediction->probabilities[label], printable(prediction->names[label]));
    }
    for (int i = 0; i < prediction->detection_count; i++) {
        const TrainerDetection *found = &prediction->detections[i];
        double width = prediction->width, height = prediction->height;
        printf("  %6.2f%%  %s, %.0fx%.0f pixels at left %.0f, top %.0f\n", 100.0 * found->confidence,
               printable(prediction->names[found->class_index]), found->w * width, found->h * height,
               (found->x - found->w / 2) * width, (found->y - found->h / 2) * height);
    }
    if (prediction->detector && prediction->detection_count == 0)
        puts("  nothing found");
}

static void print_csv_row(const TrainerPrediction *prediction, int label, const float *values, int count) {
    int column = 0;
    csv_text(stdout, &column, prediction->file);
    if (count > 0) {
        csv_number(stdout, &column, label);
        csv_text(stdout, &column, prediction->names[label]);
    }
    for (int i = 0; i < count; i++)
        csv_number(stdout, &column, values[i]);
    csv_end(stdout, &column, prediction->detector ? BOX_COLUMNS : 0);
}

// An image without a box still gets a row.
static void print_prediction_csv(Printer *printer, const TrainerPrediction *prediction) {
    if (!printer->has_heading)
        csv_heading(stdout, prediction->detector ? CSV_BOX_COLUMNS : CSV_CLASS_COLUMNS);
    printer->has_heading = true;
    if (!prediction->detector) {
        int best = next_likeliest(prediction, -1);
        print_csv_row(prediction, best, &prediction->probabilities[best], 1);
    } else if (prediction->detection_count == 0) {
        print_csv_row(prediction, 0, NULL, 0);
    }
    for (int i = 0; i < prediction->detection_count; i++) {
        const TrainerDetection *found = &prediction->detections[i];
        const float values[] = {found->confidence, found->x, found->y, found->w, found->h};
        print_csv_row(prediction, found->class_index, values, COUNT_OF(values));
    }
}

static int compare_names(const void *left, const void *right) {
    return strcmp(left, right);
}

// Images of one name from several folders, or with several extensions, are told apart by a number.
static bool choose_name(Printer *printer, const char *file, Path *name) {
    Path stem = path_stem(file);
    *name = stem;
    for (int number = 2; tfind(name->text, &printer->saved_names, compare_names); number++)
        if (!path_format(name, "%s-%d", stem.text, number))
            return false;
    char *kept = strdup(name->text);
    if (kept && tsearch(kept, &printer->saved_names, compare_names))
        return true;
    free(kept);
    return fail("out of memory");
}

static TrainerStatus save_prediction(Printer *printer, const TrainerPrediction *prediction) {
    const char *extension = path_extension(prediction->file), *folder = printer->save_folder;
    bool jpeg = strcasecmp(extension, ".jpg") == 0 || strcasecmp(extension, ".jpeg") == 0;
    static const char fix[] = "choose another folder with --save";
    Path name, picture, labels;
    if (!choose_name(printer, prediction->file, &name) ||
        !path_format(&picture, "%s/%s%s", folder, name.text, jpeg ? extension : ".png") ||
        !path_format(&labels, "%s/%s.txt", folder, name.text) || !claim_file(picture.text, fix) ||
        (prediction->detector && !may_replace(labels.text, fix)) ||
        trainer_save_picture(prediction, picture.text) != TRAINER_OK)
        return TRAINER_ERROR;
    printer->saved = picture;
    if (strcmp(name.text, path_stem(prediction->file).text) != 0)
        note("%s is saved as %s, since an earlier image has its name", prediction->file, picture.text);
    return prediction->detector ? trainer_save_labels(prediction, labels.text) : TRAINER_OK;
}

static TrainerStatus show_prediction(const TrainerPrediction *prediction, void *user) {
    Printer *printer = user;
    TrainerStatus status = printer->save_folder ? save_prediction(printer, prediction) : TRAINER_OK;
    if (status == TRAINER_OK && printer->json)
        return print_prediction_json(prediction, printer->saved.text);
    if (status == TRAINER_OK && printer->csv)
        print_prediction_csv(printer, prediction);
    else if (status == TRAINER_OK)
        print_prediction(prediction);
    return status;
}

// Before anything is written: a picture from one folder could otherwise replace an input of its name in another.
static TrainerStatus check_save_folder(const Arguments *arguments, int first, const char *folder) {
    Path saved, source;
    for (int i = first; realpath(folder, saved.text) && i < arguments->word_count; i++) {
        const char *word = arguments->words[i];
        if (!realpath(is_folder(word) ? word : path_folder(word).text, source.text))
            continue;
        size_t length = strlen(source.text);
        if (strncmp(saved.text, source.text, length) == 0 &&
            (!saved.text[length] || (is_folder(word) && saved.text[length] == '/')))
            return usage_error(
                "--save %s could overwrite the images of %s, and their labels; choose a folder outside it", folder,
                word);
    }
    return TRAINER_OK;
}

static TrainerStatus predict(Trainer *trainer, const Arguments *arguments) {
    Printer printer = {.json = arguments->json, .save_folder = flag_value(arguments, "save")};
    printer.csv = flag_value(arguments, "csv") != NULL;
    if (printer.csv && printer.json)
        return usage_error("--csv and --json both print to standard output; choose one");
    int first = 0;
    TrainerStatus status = load_model(trainer, arguments, &first);
    if (status == TRAINER_OK && printer.save_folder)
        status = make_folders(printer.save_folder) ? check_save_folder(arguments, first, printer.save_folder)
                                                   : TRAINER_ERROR;
    for (int i = first; status == TRAINER_OK && i < arguments->word_count; i++)
        status = trainer_predict(trainer, arguments->words[i], show_prediction, &printer);
    tdestroy(printer.saved_names, free);
    return status;
}

const Command predict_command = {.name = "predict",
                                 .words = "MODEL IMAGE|DIR...",
                                 .summary = "Classify images, or find the objects in them",
                                 .run = predict,
                                 .options = "thresh nms top tile " NETWORK_OPTIONS,
                                 .flags = FLAGS};
