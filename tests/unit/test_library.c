// The public API, inside an application with a locale and a file system of its own.
#include "support/images.h"

#include "base/process.h"
#include "base/text.h"
#include "trainer.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

static char heard[1 << 14];

// Takes the place of the C library's, and answers as NFS does without its lock daemon.
int flock(int descriptor, int operation) { // NOLINT(readability-inconsistent-declaration-parameter-name)
    (void)descriptor, (void)operation;
    errno = ENOLCK;
    return -1;
}

static void hear_warning(TrainerLevel level, const char *text, void *user) {
    (void)user;
    if (level == TRAINER_WARNING)
        append_text(heard, sizeof heard, "%s\n", text);
}

static Trainer *train_detector(const char *out) {
    write_text("net.cfg",
               "[net]\nwidth=8\nheight=8\nchannels=3\nbatch=2\nmax_batches=3\nlearning_rate=0.0125\n"
               "[convolutional]\nfilters=6\nstride=4\nactivation=linear\n[yolo]\nclasses=1\nanchors=2.5,2.5");
    write_plain_png("set/train/a.png", 8, 8, 200, 10, 10);
    write_plain_png("set/val/b.png", 8, 8, 200, 10, 10);
    write_text("set/train/a.txt", "0 0.5 0.5 0.25 0.25");
    write_text("set/val/b.txt", "0 0.5 0.5 0.25 0.25");
    Trainer *trainer = trainer_new();
    const char *options[][2] = {{"device", "cpu"}, {"data", "set"}, {"out", out}, {"thresh", "0.01"}};
    for (int i = 0; i < COUNT_OF(options); i++)
        assert_ok(trainer && trainer_set(trainer, options[i][0], options[i][1]) == TRAINER_OK);
    const TrainerRun *run;
    assert_ok(trainer_load(trainer, "net.cfg", NULL) == TRAINER_OK && trainer_train(trainer, &run) == TRAINER_OK);
    assert_int_equal(run->steps, 3);
    return trainer;
}

static void a_file_system_that_refuses_locks_earns_a_warning(void **state) {
    (void)state;
    heard[0] = '\0';
    trainer_listen(hear_warning, NULL, NULL);
    trainer_free(train_detector("out"));
    assert_contains(heard, "out: this file system refuses locks");
    assert_true(path_exists("out/net_final.weights"));
}

static TrainerStatus save_labels(const TrainerPrediction *prediction, void *path) {
    assert_true(prediction->detection_count > 0);
    return trainer_save_labels(prediction, path);
}

static char *content_of(const char *path) {
    uint8_t *bytes = read_file(path, 1 << 20, &(size_t){0});
    assert_ok(bytes);
    return (char *)bytes;
}

static void assert_same_files(const char *first, const char *second) {
    size_t sizes[2];
    uint8_t *a = read_file(first, 1 << 20, &sizes[0]), *b = read_file(second, 1 << 20, &sizes[1]);
    assert_ok(a && b);
    assert_int_equal(sizes[0], sizes[1]);
    assert_memory_equal(a, b, sizes[0]);
    free(a);
    free(b);
}

// Compiled here, with its own character map, because a machine may have no such locale.
static bool use_decimal_commas(void) {
    write_text("map", "<code_set_name> ANSI_X3.4-1968\n<escape_char> /\nCHARMAP\n<U0000>..<U007F> /x00\nEND CHARMAP\n");
    write_text("source", "LC_NUMERIC\ndecimal_point \",\"\nthousands_sep \".\"\ngrouping 3\nEND LC_NUMERIC\n");
    ProgramResult result;
    if (!run_program((const char *[]){"localedef", "-c", "-f", "./map", "-i", "./source", "./comma", NULL}, 60,
                     &result))
        return false;
    assert_true(setenv("LOCPATH", ".", 1) == 0 && setlocale(LC_NUMERIC, "comma"));
    char half[8];
    snprintf(half, sizeof half, "%.1f", 0.5);
    assert_string_equal(half, "0,5");
    return true;
}

static void decimal_commas_change_no_file_and_nothing_is_printed(void **state) {
    (void)state;
    trainer_listen(NULL, NULL, NULL);
    Trainer *trainer = train_detector("plain");
    assert_ok(trainer_predict(trainer, "set/val/b.png", save_labels, "plain.txt") == TRAINER_OK);
    trainer_free(trainer);
    if (!use_decimal_commas())
        skip();

    FILE *printed = tmpfile();
    int output = dup(STDOUT_FILENO), errors = dup(STDERR_FILENO);
    assert_true(printed && fflush(NULL) == 0 && dup2(fileno(printed), STDOUT_FILENO) >= 0 &&
                dup2(fileno(printed), STDERR_FILENO) >= 0);
    trainer = train_detector("commas");
    TrainerStatus saved = trainer_predict(trainer, "set/val/b.png", save_labels, "commas.txt");
    TrainerStatus missing = trainer_load(trainer, "absent.cfg", NULL);
    trainer_free(trainer);
    assert_true(fflush(NULL) == 0 && dup2(output, STDOUT_FILENO) >= 0 && dup2(errors, STDERR_FILENO) >= 0);
    assert_int_equal(lseek(fileno(printed), 0, SEEK_END), 0);
    assert_true(saved == TRAINER_OK && missing == TRAINER_ERROR && fclose(printed) == 0);

    assert_string_equal(localeconv()->decimal_point, ",");
    assert_non_null(setlocale(LC_NUMERIC, "C"));
    assert_same_files("plain/net_final.weights", "commas/net_final.weights");
    assert_same_files("plain.txt", "commas.txt");
    char *history = content_of("commas/net.csv"), *page = content_of("commas/net.html");
    assert_int_equal(count_occurrences(history, ",0.0125,"), 3);
    assert_contains(page, "learning_rate=0.0125");
    free(history);
    free(page);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(a_file_system_that_refuses_locks_earns_a_warning),
        scratch_test(decimal_commas_change_no_file_and_nothing_is_printed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
