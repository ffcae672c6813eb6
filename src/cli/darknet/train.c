// Darknet's forms that train and score, and those that prepare for training.
#include "cli/darknet/forms.h"

#include "base/text.h"
#include "base/write.h"

#include <math.h>

typedef struct {
    const Trainer *trainer;
    bool detector;
} LogStyle;

static void print_map(const TrainerScore *score, const Trainer *trainer) {
    double thresh = trainer_get(trainer, "thresh"), iou_thresh = trainer_get(trainer, "iou-thresh");
    int points = (int)trainer_get(trainer, "points");
    const TrainerClassScore *total = &score->total;
    printf("\n detections_count = %lld, unique_truth_count = %lld  \n", (long long)total->detections,
           (long long)total->truths);
    for (int i = 0; i < score->class_count; i++) {
        const TrainerClassScore *row = &score->classes[i];
        printf("class_id = %d, name = %s, ap = %2.2f%%   \t (TP = %lld, FP = %lld) \n", i, printable(row->name),
               100 * row->ap, (long long)row->true_positives, (long long)row->false_positives);
    }
    double both = total->precision + total->recall;
    printf("\n for conf_thresh = %1.2f, precision = %1.2f, recall = %1.2f, F1-score = %1.2f \n", thresh,
           total->precision, total->recall, both > 0 ? 2 * total->precision * total->recall / both : 0);
    printf(" for conf_thresh = %0.2f, TP = %lld, FP = %lld, FN = %lld, average IoU = %2.2f %% \n", thresh,
           (long long)total->true_positives, (long long)total->false_positives,
           (long long)(total->truths - total->true_positives), 100 * total->mean_iou);
    printf("\n IoU threshold = %2.0f %%, used ", 100 * iou_thresh);
    if (points > 0)
        printf("%d Recall-points \n", points);
    else
        printf("Area-Under-Curve for each unique Recall \n");
    printf(" mean average precision (mAP@%0.2f) = %f, or %2.2f %% \n", iou_thresh, total->ap, 100 * total->ap);
}

static void print_score(const TrainerScore *score, const Trainer *trainer) {
    console_clear();
    if (score->detector)
        print_map(score, trainer);
    else
        printf("%lld: top 1: %f, top %d: %f\n", (long long)score->images - 1, score->top1, score->k, score->top_k);
}

static void log_progress(const TrainerProgress *progress, void *user) {
    const LogStyle *style = user;
    if (progress->event == TRAINER_WORKING) {
        console_progress(progress, NULL);
        return;
    }
    if (progress->event == TRAINER_VALIDATED) {
        print_score(progress->score, style->trainer);
        return;
    }
    console_clear();
    if (style->detector)
        printf(" %lld: %f, %f avg loss, ", (long long)progress->done, progress->loss, progress->average_loss);
    else
        printf("%lld, %.3f: %f, %f avg, ", (long long)progress->done, progress->epochs, progress->loss,
               progress->average_loss);
    // A warm-up's rate keeps three digits, but never gets an exponent, which scripts would not expect.
    int decimals = progress->rate > 0 ? (int)fmin(fmax(6, 2 - floor(log10(progress->rate))), 40) : 6;
    printf("%.*f rate, %f seconds, %lld images, %f hours left\n", decimals, progress->rate, progress->step_seconds,
           (long long)progress->images, isfinite(progress->seconds_left) ? progress->seconds_left / 3600 : -1);
}

static TrainerStatus train(Trainer *trainer, const Arguments *arguments, bool detector) {
    LogStyle style = {trainer, detector};
    TrainerStatus status =
        flag_value(arguments, "mAP_epochs") ? TRAINER_OK : trainer_set(trainer, "validate-epochs", "4");
    if (status == TRAINER_OK && !flag_value(arguments, detector ? "map" : "topk") &&
        !flag_value(arguments, "validate-every"))
        status = trainer_set(trainer, "validate-every", "0");
    if (status == TRAINER_OK)
        status = apply_darknet_flags(trainer, arguments, arguments->words[0]);
    if (status != TRAINER_OK)
        return status;
    if (flag_value(arguments, "mjpeg_port"))
        console_message(TRAINER_WARNING, "-mjpeg_port is ignored: the run's charts are in its .html file", NULL);
    if (!arguments->json)
        trainer_listen(console_message, log_progress, &style);
    Arguments rest = without_data(arguments);
    status = train_command.run(trainer, &rest);
    trainer_listen(console_message, console_progress, NULL);
    return status;
}

TrainerStatus train_classifier(Trainer *trainer, const Arguments *arguments) {
    return train(trainer, arguments, false);
}

TrainerStatus train_detector(Trainer *trainer, const Arguments *arguments) {
    return train(trainer, arguments, true);
}

TrainerStatus score_weights(Trainer *trainer, const Arguments *arguments) {
    Arguments rest = without_data(arguments);
    const TrainerScore *score;
    TrainerStatus status = apply_darknet_flags(trainer, arguments, arguments->words[0]);
    if (status != TRAINER_OK || arguments->json)
        return status == TRAINER_OK ? eval_command.run(trainer, &rest) : status;
    if (trainer_load(trainer, rest.words[0], rest.words[1]) != TRAINER_OK ||
        trainer_evaluate(trainer, &score) != TRAINER_OK)
        return TRAINER_ERROR;
    print_score(score, trainer);
    return TRAINER_OK;
}

// Darknet rounds to whole pixels, except for sizes so small that they are a [region]'s grid.
static bool write_anchors(FILE *stream, const void *context) {
    const TrainerAnchors *anchors = context;
    bool whole = anchors->sizes[2 * anchors->count - 1] >= 20;
    for (int i = 0; i < 2 * anchors->count; i++)
        whole &= anchors->sizes[i] >= 1;
    for (int i = 0; i < 2 * anchors->count; i++)
        fprintf(stream, "%s%3.*f", i == 0 ? "" : i % 2 ? "," : ", ", whole ? 0 : 4, (double)anchors->sizes[i]);
    fputc('\n', stream);
    return true;
}

TrainerStatus calculate_anchors(Trainer *trainer, const Arguments *arguments) {
    const TrainerAnchors *anchors;
    int count = 5, width = 0, height = 0;
    if (!read_count("-num_of_clusters", flag_value(arguments, "num_of_clusters"), 1, INT32_MAX, &count) ||
        !read_count("-width", flag_value(arguments, "width"), 1, INT32_MAX, &width) ||
        !read_count("-height", flag_value(arguments, "height"), 1, INT32_MAX, &height))
        return TRAINER_USAGE;
    if (width == 0 || height == 0)
        return usage_error("give the size of the network with -width and -height");
    TrainerStatus status = apply_darknet_flags(trainer, arguments, arguments->words[0]);
    if (status == TRAINER_OK)
        status = trainer_anchors(trainer, count, width, height, &anchors);
    if (status != TRAINER_OK)
        return status;
    if (!write_file("anchors.txt", write_anchors, anchors))
        return TRAINER_ERROR;
    if (arguments->json) {
        cJSON *object = cJSON_CreateObject(), *sizes = json_add_array(object, "anchors");
        for (int i = 0; i < 2 * count; i++)
            json_add_figure(sizes, NULL, anchors->sizes[i]);
        json_add_figure(object, "mean_iou", anchors->mean_iou);
        return print_json(object);
    }
    console_clear();
    printf(" num_of_clusters = %d, width = %d, height = %d \n loaded %lld boxes \n avg IoU = %2.2f %% \n\n"
           "Saving anchors to the file: anchors.txt \nanchors = ",
           count, width, height, (long long)anchors->boxes, 100 * anchors->mean_iou);
    write_anchors(stdout, anchors);
    return TRAINER_OK;
}

TrainerStatus cut_weights(Trainer *trainer, const Arguments *arguments) {
    int layers = 0;
    if (!read_count("N, the count of layers to keep,", arguments->words[3], 1, INT32_MAX, &layers))
        return TRAINER_USAGE;
    if (same_file(arguments->words[1], arguments->words[2]))
        return usage_error("%s would lose its later layers; choose another name for OUT", arguments->words[1]);
    if (trainer_set(trainer, "device", "cpu") != TRAINER_OK ||
        trainer_load(trainer, arguments->words[0], arguments->words[1]) != TRAINER_OK ||
        trainer_save_weights(trainer, arguments->words[2], layers) != TRAINER_OK)
        return TRAINER_ERROR;
    fprintf(stderr, "Saving weights to %s\n", printable(arguments->words[2]));
    return TRAINER_OK;
}
