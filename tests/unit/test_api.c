// Each public function, called as an application would. The pictures are plain red and blue, which any network learns.
#include "support/images.h"

#include "base/text.h"
#include "trainer.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#define OK(call) assert_ok((call) == TRAINER_OK)

enum { STEPS = 40, WEIGHTS_HEADER_BYTES = 20 };

static void write_classifier(void) {
    write_text("net.cfg", "[net]\nwidth=8\nheight=8\nchannels=3\nbatch=4\nmax_batches=40\nlearning_rate=0.1\n"
                          "[convolutional]\nfilters=4\nactivation=leaky\n[avgpool]\n"
                          "[connected]\noutput=2\nactivation=linear\n[softmax]\n");
    const char *const paths[][2] = {{"set/train/blue/0.png", "set/train/red/0.png"},
                                    {"set/train/blue/1.png", "set/train/red/1.png"},
                                    {"set/val/blue/0.png", "set/val/red/0.png"}};
    for (int i = 0; i < COUNT_OF(paths); i++) {
        write_plain_png(paths[i][0], 12, 10, 10, 10 * i, 240);
        write_plain_png(paths[i][1], 12, 10, 240, 10 * i, 10);
    }
}

static Trainer *open_trainer(const char *cfg, const char *weights) {
    Trainer *trainer = trainer_new();
    assert_non_null(trainer);
    const char *const options[][2] = {{"device", "cpu"}, {"threads", "1"}, {"data", "set"}, {"out", "out/"}};
    for (int i = 0; i < COUNT_OF(options); i++)
        OK(trainer_set(trainer, options[i][0], options[i][1]));
    if (cfg)
        OK(trainer_load(trainer, cfg, weights));
    return trainer;
}

static Trainer *trained_classifier(void) {
    write_classifier();
    Trainer *trainer = open_trainer("net.cfg", NULL);
    OK(trainer_train(trainer, &(const TrainerRun *){NULL}));
    return trainer;
}

static char *content_of(const char *path, size_t *size) {
    char *text = (char *)read_file(path, 1 << 20, size);
    require(text, error_message());
    return text;
}

static void assert_file_has(const char *path, const char *part) {
    char *text = content_of(path, &(size_t){0});
    assert_contains(text, part);
    free(text);
}

static void options_are_checked_described_and_read_back(void **state) {
    (void)state;
    assert_string_equal(trainer_version(), TRAINER_VERSION);
    Trainer *trainer = trainer_new();
    assert_int_equal(trainer_set(trainer, "thread", "2"), TRAINER_USAGE);
    assert_contains(trainer_error(), "\"thread\"");
    assert_int_equal(trainer_set(trainer, "threads", "0"), TRAINER_USAGE);
    assert_contains(trainer_error(), "from 1 to 1024");
    assert_near(trainer_get(trainer, "iou-thresh"), 0.5, 0);
    OK(trainer_set(trainer, "mem", "3mb"));
    OK(trainer_set(trainer, "walltime", "1:02:03"));
    OK(trainer_set(trainer, "points", "11"));
    assert_near(trainer_get(trainer, "mem"), 3 << 20, 0);
    assert_near(trainer_get(trainer, "walltime"), 3723, 0);
    assert_near(trainer_get(trainer, "points"), 11, 0);
    assert_true(isnan(trainer_get(trainer, "data")) && isnan(trainer_get(trainer, "absent")));
    const char *value;
    assert_contains(trainer_option_help("mem", &value), "15gb");
    assert_string_equal(value, "SIZE");
    assert_true(trainer_option_help("fresh", &value) && !value);
    assert_null(trainer_option_help("absent", &value));
    trainer_free(trainer);
    trainer_free(NULL);
}

static void info_gives_the_budget_that_the_options_set(void **state) {
    (void)state;
    Trainer *trainer = open_trainer(NULL, NULL);
    const TrainerInfo *info;
    OK(trainer_set(trainer, "mem", "100mb"));
    OK(trainer_info(trainer, &info));
    assert_true(info->threads == 1 && info->memory_bytes == 100 << 20 && info->device_count == 1);
    assert_string_equal(info->threads_source, "--threads");
    assert_string_equal(info->memory_source, "--mem");
    assert_string_equal(info->device, "cpu");
    trainer_free(trainer);
}

static void a_cfg_is_loaded_with_the_data_beside_it(void **state) {
    (void)state;
    write_classifier();
    write_text("bad.cfg", "[net]\nwidth=8\nheight=8\nchannels=3\n[softmux]\n");
    Trainer *trainer = trainer_new();
    const char *data;
    assert_int_equal(trainer_load(trainer, "bad.cfg", NULL), TRAINER_ERROR);
    assert_contains(trainer_error(), "bad.cfg:5: [softmux]");
    OK(trainer_load(trainer, "net.cfg", NULL));
    assert_int_equal(trainer_find_data(trainer, &data), TRAINER_ERROR);
    write_text("net.data", "train=set/train\n");
    OK(trainer_find_data(trainer, &data));
    assert_contains(data, "net.data");
    OK(trainer_set(trainer, "data", "set"));
    OK(trainer_find_data(trainer, &data));
    assert_string_equal(data, "set");
    trainer_free(trainer);
}

static void planning_and_checking_write_nothing_but_the_preview(void **state) {
    (void)state;
    write_classifier();
    Trainer *trainer = open_trainer("net.cfg", NULL);
    const TrainerPlan *plan;
    const TrainerCheck *check;
    OK(trainer_plan(trainer, &plan));
    assert_string_equal(plan->folder, "out");
    assert_string_equal(plan->base, "net");
    size_t planned = plan->memory_bytes;
    assert_true(planned > 0 && plan->cache_bytes >= 4 * 12 * 10 * 3);
    OK(trainer_check(trainer, "preview.png", &check));
    assert_true(check->fault_count == 0 && check->training_images == 4 && check->memory_bytes == planned);
    assert_true(check->class_count == 2 && check->classes[1].training == 2 && check->classes[1].validation == 1);
    assert_true(path_exists("preview.png") && !path_exists("out"));
    write_text("set/val/red/0.png", "not a picture");
    OK(trainer_check(trainer, NULL, &check));
    assert_int_equal(check->fault_count, 1);
    assert_contains(check->faults[0], "set/val/red/0.png");
    trainer_free(trainer);
}

typedef struct {
    int steps, validations, notes;
    int64_t stop_at;
} Heard;

static void count_note(TrainerLevel level, const char *text, void *user) {
    ((Heard *)user)->notes += level == TRAINER_NOTE && text[0];
}

static void count_progress(const TrainerProgress *progress, void *user) {
    Heard *heard = user;
    heard->steps += progress->event == TRAINER_STEPPED;
    heard->validations += progress->event == TRAINER_VALIDATED && progress->best && progress->score->images == 2;
    if (progress->event == TRAINER_STEPPED && progress->done == heard->stop_at)
        trainer_stop();
}

static void training_reports_stops_and_resumes(void **state) {
    (void)state;
    write_classifier();
    Trainer *trainer = open_trainer("net.cfg", NULL);
    const TrainerRun *run;
    Heard heard = {.stop_at = 7};
    OK(trainer_set(trainer, "validate-every", "100"));
    trainer_listen(count_note, count_progress, &heard);
    assert_int_equal(trainer_train(trainer, &run), TRAINER_STOPPED);
    assert_true(run->steps == 7 && !run->score && heard.steps == 7 && heard.notes > 0);
    assert_string_equal(run->weights, "out/net_last.weights");
    OK(trainer_train(trainer, &run));
    assert_true(run->steps_trained == STEPS - 7 && heard.steps == STEPS && heard.validations == 1 && run->ranks == 1);
    assert_true(run->score->top1 == 1 && run->score_step == STEPS && run->verdict[0]);
    assert_string_equal(run->score->classes[1].name, "red");
    assert_string_equal(run->split[4].name, "computing");
    OK(trainer_train(trainer, &run));
    assert_true(run->steps_trained == 0 && run->score->top1 == 1 && run->score->class_count == 0 && !run->verdict[0]);
    trainer_listen(NULL, NULL, NULL);
    trainer_free(trainer);
}

static void saved_weights_score_as_the_trained_ones_do(void **state) {
    (void)state;
    Trainer *trainer = trained_classifier();
    const TrainerScore *score;
    OK(trainer_plan(trainer, &(const TrainerPlan *){NULL}));
    OK(trainer_evaluate(trainer, &score));
    double loss = score->loss;
    OK(trainer_save_weights(trainer, "whole.weights", 0));
    assert_true(score->loss == loss && score->images == 2); // Programs written for 0.1.0 may read these so late.
    OK(trainer_save_weights(trainer, "first.weights", 1));
    struct stat first;
    assert_true(stat("first.weights", &first) == 0 && first.st_size == WEIGHTS_HEADER_BYTES + (4 + 4 * 3) * 4);
    OK(trainer_load(trainer, "net.cfg", "whole.weights"));
    OK(trainer_evaluate(trainer, &score));
    assert_true(score->loss == loss && score->images == 2 && score->top1 == 1);
    assert_memory_equal(score->confusion, ((int64_t[]){1, 0, 0, 1}), 4 * sizeof(int64_t));
    trainer_free(trainer);
}

static TrainerStatus add_name(const TrainerPrediction *prediction, void *names) {
    assert_true(prediction->width == 12 && prediction->height == 10 && prediction->class_count == 2);
    append_text(names, 64, "%s ", prediction->names[prediction->probabilities[1] > prediction->probabilities[0]]);
    return trainer_save_picture(prediction, "drawn.png");
}

static TrainerStatus ask_for_info_first(const TrainerPrediction *prediction, void *trainer) {
    OK(trainer_info(trainer, &(const TrainerInfo *){NULL}));
    assert_string_equal(prediction->names[0], "blue");
    return TRAINER_OK;
}

static TrainerStatus refuse(const TrainerPrediction *prediction, void *count) {
    (void)prediction;
    ++*(int *)count;
    return TRAINER_STOPPED;
}

static TrainerStatus check_counts(const TrainerPrediction *prediction, void *trainer) {
    const char *rows;
    OK(trainer_csv_rows(trainer, prediction, true, prediction->bytes != NULL, &rows));
    assert_string_equal(rows, prediction->bytes ? "\xEF\xBB\xBF"
                                                  "file,\"blue\",\"red\"\n\"dot\",0,1\n"
                                                : "\"set/val/blue/0.png\",1,0\n");
    assert_int_equal(prediction->saved != NULL, path_exists("saved"));
    return TRAINER_OK;
}

static void pixels_and_files_are_predicted_together_and_an_option_is_taken_back(void **state) {
    (void)state;
    Trainer *trainer = trained_classifier();
    static const char dot[] = "P6 1 1 255\n\xF0\x10\x10";
    const TrainerInput inputs[] = {{"dot", dot, sizeof dot - 1}, {.path = "set/val/blue/0.png"}};
    const char *const *names;
    int count;
    OK(trainer_class_names(trainer, &names, &count));
    assert_int_equal(count, 2);
    assert_string_equal(names[1], "red");
    OK(trainer_set(trainer, "save", "saved"));
    OK(trainer_set(trainer, "save", NULL));
    OK(trainer_predict_all(trainer, inputs, 2, check_counts, trainer));
    assert_false(path_exists("saved"));
    OK(trainer_set(trainer, "save", "saved"));
    OK(trainer_predict_all(trainer, inputs, 2, check_counts, trainer));
    assert_file_has("saved/dot.png", "PNG");
    trainer_free(trainer);
}

static void a_folder_is_predicted_in_order_until_the_handler_says_stop(void **state) {
    (void)state;
    Trainer *trainer = trained_classifier();
    char names[64] = "";
    int count = 0;
    OK(trainer_predict(trainer, "set/val", add_name, names));
    assert_string_equal(names, "blue red ");
    assert_file_has("drawn.png", "PNG");
    OK(trainer_predict(trainer, "set/val", ask_for_info_first, trainer));
    assert_int_equal(trainer_predict(trainer, "set/val", refuse, &count), TRAINER_STOPPED);
    assert_int_equal(count, 1);
    assert_int_equal(trainer_predict(trainer, "absent.png", refuse, &count), TRAINER_ERROR);
    assert_contains(trainer_error(), "absent.png");
    trainer_free(trainer);
}

static void labels_are_cut_to_the_image(void **state) {
    (void)state;
    const TrainerDetection found = {.class_index = 3, .confidence = 0.9f, .x = 0, .y = 0.5f, .w = 0.5f, .h = 0.25f};
    OK(trainer_save_labels(&(TrainerPrediction){.detector = true, .detection_count = 1, .detections = &found},
                           "a.txt"));
    assert_file_has("a.txt", "3 0.125000 0.500000 0.250000 0.250000\n");
}

static void anchors_are_the_sizes_of_the_boxes(void **state) {
    (void)state;
    write_plain_png("set/train/a.png", 8, 8, 1, 2, 3);
    write_plain_png("set/val/a.png", 8, 8, 1, 2, 3);
    write_text("set/train/a.txt", "0 0.5 0.5 0.5 0.75\n0 0.5 0.5 0.25 0.125\n");
    Trainer *trainer = open_trainer(NULL, NULL);
    const TrainerAnchors *anchors;
    assert_int_equal(trainer_anchors(trainer, 0, 64, 32, &anchors), TRAINER_USAGE);
    OK(trainer_anchors(trainer, 2, 64, 32, &anchors));
    assert_true(anchors->count == 2 && anchors->boxes == 2 && anchors->mean_iou == 1);
    assert_memory_equal(anchors->sizes, ((float[]){16, 4, 32, 24}), 4 * sizeof(float));
    trainer_free(trainer);
}

static void bench_takes_the_steps_asked_for_and_its_page_holds_the_rows(void **state) {
    (void)state;
    write_classifier();
    Trainer *trainer = open_trainer("net.cfg", NULL);
    const TrainerTiming *timing;
    OK(trainer_set(trainer, "steps", "3"));
    OK(trainer_set(trainer, "layers", "1"));
    OK(trainer_bench(trainer, &timing));
    assert_true(timing->steps == 3 && timing->batch == 4 && timing->with_data && timing->layer_count == 6);
    assert_near(timing->run_seconds, STEPS * timing->step_seconds, 1e-9);
    assert_contains(timing->layers[1].description, "convolutional 4 1x1/1 leaky");
    trainer_free(trainer);
    OK(trainer_save_bench_page("[{\"device\": \"<cpu>\"}]", "bench.html"));
    assert_file_has("bench.html", "{\"kind\":\"bench\",\"rows\":[{\"device\":\"\\u003ccpu>\"}]}");
    assert_int_equal(trainer_save_bench_page("{", "other.html"), TRAINER_ERROR);
    assert_int_equal(trainer_save_bench_page("[]", "other.html"), TRAINER_ERROR);
    assert_false(path_exists("other.html"));
}

static void a_new_project_trains_as_it_is(void **state) {
    (void)state;
    write_classifier();
    Trainer *trainer = open_trainer(NULL, NULL);
    const TrainerProject *project;
    const TrainerRun *run;
    OK(trainer_set(trainer, "epochs", "8"));
    OK(trainer_set(trainer, "size", "16x8"));
    OK(trainer_new_project(trainer, "mine.cfg", "net.cfg", NULL, &project));
    assert_true(project->classes == 2 && project->width == 16 && project->height == 8 && project->steps == 2);
    assert_int_equal(trainer_new_project(trainer, "mine.cfg", "net.cfg", NULL, &project), TRAINER_ERROR);
    OK(trainer_load(trainer, "mine.cfg", NULL));
    OK(trainer_train(trainer, &run));
    assert_int_equal(run->steps, 2);
    assert_string_equal(run->best_weights, "out/mine_best.weights");
    trainer_free(trainer);
}

static void a_trained_model_is_shown_compared_and_exported(void **state) {
    (void)state;
    Trainer *trainer = trained_classifier();
    const TrainerScore *score;
    const char *text;
    OK(trainer_save_evaluation(trainer, "shown", &score));
    assert_near(score->top1, 1, 0);
    assert_file_has("shown/eval.csv", "\"set/val/red/0.png\",1,\"red\",");
    OK(trainer_compare(trainer, (const char *[]){"out/net", "out"}, 2, NULL, &text));
    assert_contains(text, "{\"run\":\"out/net\",\"kind\":\"classifier\",\"state\":\"finished\",\"step\":40");
    assert_true(trainer_is_model("out/net.safetensors") && !trainer_is_model("out/net_best.weights"));
    assert_int_equal(trainer_compare_models(trainer, "out/net.safetensors", "net.cfg", &text), TRAINER_USAGE);
    OK(trainer_compare_models(trainer, "out/net.safetensors", "out/net.safetensors", &text));
    assert_contains(text, "\"images\":2,\"left_out\":0,\"difference\":0,");
    OK(trainer_export(trainer, NULL, false, &text));
    assert_string_equal(text, "out/net_final.onnx");
    size_t size;
    char *model = content_of(text, &size);
    assert_non_null(memmem(model, size, "[\"blue\",\"red\"]", 14));
    free(model);
    trainer_free(trainer);
}

static void assert_saves(Trainer *trainer, const char *expected_path) {
    size_t size, expected_size;
    OK(trainer_save_weights(trainer, "saved.weights", 0));
    char *saved = content_of("saved.weights", &size), *expected = content_of(expected_path, &expected_size);
    assert_int_equal(size, expected_size);
    assert_memory_equal(saved, expected, size);
    free(saved);
    free(expected);
}

static void no_call_drops_trained_weights(void **state) {
    (void)state;
    Trainer *trainer = trained_classifier();
    OK(trainer_plan(trainer, &(const TrainerPlan *){NULL}));
    assert_saves(trainer, "out/net_final.weights");
    OK(trainer_set(trainer, "steps", "2"));
    OK(trainer_check(trainer, NULL, &(const TrainerCheck *){NULL}));
    OK(trainer_bench(trainer, &(const TrainerTiming *){NULL}));
    assert_saves(trainer, "out/net_final.weights");
    OK(trainer_set(trainer, "device", "cpu"));
    OK(trainer_set(trainer, "set", "learning_rate=1e30"));
    OK(trainer_set(trainer, "out", "diverged"));
    assert_int_equal(trainer_train(trainer, &(const TrainerRun *){NULL}), TRAINER_ERROR);
    assert_contains(trainer_error(), "diverged");
    assert_saves(trainer, "out/net_final.weights");
    trainer_free(trainer);
}

static TrainerStatus take_first_name(const TrainerPrediction *prediction, void *name) {
    snprintf(name, 16, "%s", prediction->names[0]);
    return TRAINER_OK;
}

static void an_option_that_is_set_again_takes_effect(void **state) {
    (void)state;
    Trainer *trainer = trained_classifier();
    const TrainerRun *run;
    char name[16];
    OK(trainer_predict(trainer, "set/val/red/0.png", take_first_name, name));
    write_text("other.names", "bleu\nrouge\n");
    write_text("other.data", "names=other.names\n");
    OK(trainer_set(trainer, "data", "other.data"));
    OK(trainer_predict(trainer, "set/val/red/0.png", take_first_name, name));
    assert_string_equal(name, "bleu");
    OK(trainer_set(trainer, "data", "set"));
    OK(trainer_set(trainer, "set", "max_batches=100000000"));
    for (int i = 0; i < 2; i++) {
        OK(trainer_set(trainer, "walltime", "0:00:02"));
        assert_int_equal(trainer_train(trainer, &run), TRAINER_STOPPED);
        assert_true(run->steps_trained > 0);
    }
    trainer_free(trainer);
}

static char shown[256];

static void show(const char *error) {
    append_text(shown, sizeof shown, "%s", error);
}

// tests/cli/test_mpi.py has the same two functions under a launcher.
static void a_process_without_a_launcher_is_the_first_rank(void **state) {
    (void)state;
    int rank = -1;
    OK(trainer_join_ranks(&rank));
    assert_int_equal(rank, 0);
    assert_int_equal(trainer_leave_ranks(TRAINER_STOPPED, show), TRAINER_STOPPED);
    assert_string_equal(shown, "");
    Trainer *trainer = trainer_new();
    assert_int_equal(trainer_leave_ranks(trainer_load(trainer, "absent.cfg", NULL), show), TRAINER_ERROR);
    assert_contains(shown, "absent.cfg: cannot open");
    trainer_free(trainer);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(options_are_checked_described_and_read_back),
        scratch_test(info_gives_the_budget_that_the_options_set),
        scratch_test(a_cfg_is_loaded_with_the_data_beside_it),
        scratch_test(planning_and_checking_write_nothing_but_the_preview),
        scratch_test(training_reports_stops_and_resumes),
        scratch_test(saved_weights_score_as_the_trained_ones_do),
        scratch_test(a_folder_is_predicted_in_order_until_the_handler_says_stop),
        scratch_test(pixels_and_files_are_predicted_together_and_an_option_is_taken_back),
        scratch_test(labels_are_cut_to_the_image),
        scratch_test(anchors_are_the_sizes_of_the_boxes),
        scratch_test(bench_takes_the_steps_asked_for_and_its_page_holds_the_rows),
        scratch_test(a_new_project_trains_as_it_is),
        scratch_test(a_trained_model_is_shown_compared_and_exported),
        scratch_test(no_call_drops_trained_weights),
        scratch_test(an_option_that_is_set_again_takes_effect),
        scratch_test(a_process_without_a_launcher_is_the_first_rank),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
