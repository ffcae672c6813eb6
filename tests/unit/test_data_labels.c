// A detector's labels and folders, and checking a whole data set.
#include "support/images.h"
#include "support/label_text.h"

#include "base/team.h"
#include "dataset/data.h"
#include "dataset/labels/labels.h"
#include "loader/check.h"

#include <string.h>
#include <unistd.h>

static const DataRequest DETECTOR = {TASK_DETECTOR, .classes = 3, .train = true, .valid = true};

static LabelText parse(const char *text) {
    return read_label_text(text, strlen(text));
}

// As `trainer check` does it.
static Data *check_data(const char *path, const DataRequest *request, Strings *faults) {
    Data *data = data_index(path, request, faults);
    assert_ok(!data ||
              (data_choose_sides(data, (SplitRules){0}) && data_take_sides(data) && check_images(data, faults)));
    return data;
}

static void rows_are_read_however_they_were_saved(void **state) {
    (void)state;
    const char *files[] = {
        "1 0.5 0.25 0.2 0.1\n2 0.5 0.5 1 1\n",
        "\xEF\xBB\xBF 1.0\t.5\t2.5e-1  0.2 0.1 \r\n\r\n2 0.5 0.5 1 1",
        "1 0.5 0.25 0.2 0.1 0.93\r2 0.5 0.5 1 1 owl\r",
        "1,0.5,0.25,0.2,0.1,,\n,,,,\n\"2\",\"0.5\",\"0.5\",\"1\",\"1\"",
        "1, 0.5, 0.25, 0.2, 0.1\n2 , 0.5 , 0.5 , 1 , 1",
        "1 0,5 0,25 0,2 0,1\n2;0,5;0,5;1;1",
        "# two boxes\n1 0.5 0.25 0.2 0,1 # a cat\n2 0.5 0.5 1 1",
    };
    const Truth expected[] = {{1, 1, {0.5f, 0.25f, 0.2f, 0.1f}}, {2, 1, {0.5f, 0.5f, 1, 1}}};
    for (int i = 0; i < COUNT_OF(files); i++) {
        LabelText labels = parse(files[i]);
        assert_string_equal(labels.faults.count ? strings_at(&labels.faults, 0) : "", "");
        assert_true(labels.count == 2);
        assert_memory_equal(labels.truths, expected, sizeof expected);
        label_text_free(&labels);
    }
}

static void wrong_rows_name_their_cause(void **state) {
    (void)state;
    const char *cases[][2] = {
        {"0 0.1 0.1 0.5 0.1 0.3 0.6 0.9", "polygon"},
        {"0 320 240 50 60", "320 looks like pixels"},
        {"0 nan 0.5 0.2 0.2", "\"nan\" is not a finite"},
        {"3 0.5 0.5 0.2 0.2", "no class 3"},
        {"-1 0.5 0.5 0.2 0.2", "no class -1"},
        {"0.5 0.5 0.2 0.2 1", "no class 0.5"},
        {"0 0.5 0.5 0.2", "found 4"},
        {"0,0,5,0,5,0,2,0,2", "decimal commas"},
        {"0 0.5 0.5 -0.2 0.2", "negative size"},
        {"0,,0.5,0.5,0.2,0.2", "\"\" is not a finite"},
        {"0 0.5 0.5 0,1", "expected the 5 fields"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        char text[256];
        snprintf(text, sizeof text, "\n%s\n1 0.5 0.5 0.2 0.2\n", cases[i][0]);
        LabelText labels = parse(text);
        assert_true(labels.faults.count >= 1 && labels.count == 1 && labels.truths[0].label == 1);
        assert_contains(strings_at(&labels.faults, 0), "a.txt:2: ");
        assert_contains(strings_at(&labels.faults, 0), cases[i][1]);
        label_text_free(&labels);
    }
}

static void too_many_boxes_are_refused(void **state) {
    (void)state;
    const char row[] = "0 .5 .5 1 1\n";
    static char text[(MAX_IMAGE_BOXES + 1) * sizeof row];
    for (size_t i = 0; i <= MAX_IMAGE_BOXES; i++)
        memcpy(text + i * strlen(row), row, sizeof row);
    LabelText labels = parse(text);
    assert_int_equal(labels.faults.count, 1);
    assert_contains(strings_at(&labels.faults, 0), "a.txt:100001: there are more than the limit of 100000 boxes");
    label_text_free(&labels);
}

static void label_files_are_found_clipped_and_counted(void **state) {
    (void)state;
    const char *images[] = {"images/set/images/a.b.JPEG", "voc/JPEGImages/b.png", "my_images/c.jpg", "images/d.jpg",
                            "images/e.jpg"};
    for (int i = 0; i < COUNT_OF(images); i++)
        write_text(images[i], "");
    write_text("images/set/labels/a.b.txt", "0 0.5 0.5 0.2 1.0004\n1 0.9 0.5 0.4 0.2\n2 0.5 0.5 0 0.1\n2 1.5 .5 .2 .2");
    write_text("voc/labels/b.txt", "2 0.5 0.5 0.2 0.2");
    write_text("my_images/c.TXT", "1 0.5 0.5 0.2 0.2");
    write_text("labels/d.txt", "");
    write_text("list.txt",
               "images/set/images/a.b.JPEG\nvoc/JPEGImages/b.png\nmy_images/c.jpg\nimages/d.jpg\nimages/e.jpg");
    write_text("a.data", "train=list.txt\nvalid=list.txt");
    Data *data = data_open("a.data", &DETECTOR, 0);
    assert_ok(data);
    int count;
    const Truth *truths = split_truths(data->train, 0, &count);
    assert_true(count == 2 && truths[0].box.h == 1);
    assert_near(truths[1].box.x, 0.85, 1e-6);
    assert_near(truths[1].box.w, 0.3, 1e-6);
    int64_t counts[3];
    split_count_classes(data->valid, 3, counts);
    assert_true(counts[0] == 1 && counts[1] == 2 && counts[2] == 1);
    assert_string_equal(
        warnings(),
        "a.data: images that have no label file, and count as background: 1, the first at images/e.jpg\n"
        "a.data: images that are named for both training and validation, so the scores will be too high: 5, the first "
        "at images/set/images/a.b.JPEG\n"
        "a.data: boxes clipped because they reach outside their image: 2, the first at images/set/labels/a.b.txt:1\n"
        "a.data: boxes dropped because they have no area inside their image: 2, the first at "
        "images/set/labels/a.b.txt:3\n");
    data_close(data);

    write_text("list.txt", "images/e.jpg");
    assert_fails(data_open("a.data", &DETECTOR, 0), "none of its 1 training images has a label file");
    write_text("images/e.txt", "1 .5 .5 .2 .2\n3 .5 .5 .2 .2");
    assert_fails(data_open("a.data", &DETECTOR, 0), "images/e.txt:2: there is no class 3");
    assert_contains(error_message(), "class 0 never occurs");
}

static void yolo_folders_are_understood(void **state) {
    (void)state;
    const char *layouts[][6] = {
        {"a", "a/images/train/1.jpg", "a/labels/train/1.txt", "a/images/val/2.jpg", "a/labels/val/2.txt",
         "a/classes.txt"},
        {"b", "b/train/images/1.jpg", "b/train/labels/1.txt", "b/valid/images/2.jpg", "b/valid/labels/2.txt",
         "b/x.names"},
        {"c", "c/images/1.jpg", "c/labels/1.txt", "c/images/2.jpg", "c/labels/2.txt", "c/labels/classes.txt"},
        {"d", "d/1.jpg", "d/1.txt", "d/2.jpg", "d/2.txt", "d/classes.txt"},
    };
    for (int i = 0; i < COUNT_OF(layouts); i++) {
        for (int file = 1; file < 6; file++)
            write_text(layouts[i][file], file == 5 ? "ant\nbee\ncow" : file % 2 ? layouts[i][file] : "2 .5 .5 .2 .2");
        Data *data = data_open(layouts[i][0], &DETECTOR, 0);
        assert_ok(data);
        assert_int_equal(split_size(data->train), 1);
        assert_int_equal(split_size(data->valid), 1);
        int count;
        assert_string_equal(strings_at(&data->names, split_truths(data->valid, 0, &count)->label), "cow");
        assert_string_not_equal(split_path(data->train, 0).text, split_path(data->valid, 0).text);
        data_close(data);
    }
    assert_string_equal(warnings(), "");
}

static size_t last_done, last_total;

static void keep_progress(const char *what, size_t done, size_t total) {
    if (strstr(what, "training")) {
        last_done = done;
        last_total = total;
    }
}

static void checking_lists_every_fault_in_order(void **state) {
    (void)state;
    for (int i = 0; i < 150; i++) {
        Path image, label;
        assert_ok(path_format(&image, "s/train/%03d.png", i) && path_format(&label, "s/train/%03d.txt", i));
        write_text(label.text, i % 10 == 3 ? "0 9 9 9 9\n0 .5 .5" : "0 .5 .5 .2 .2");
        if (i % 50 == 7)
            write_text(image.text, "<html>");
        else if (i == 0)
            write_plain_png(image.text, 4, 4, 1, 2, 3);
        else
            assert_int_equal(link("s/train/000.png", image.text), 0);
    }
    write_text("s/val/v.png", "");
    write_text("s/val/v.txt", "");
    team_resize(3);
    set_handlers(NULL, keep_progress);
    Strings faults = {0};
    Data *data = check_data("s", &DETECTOR, &faults);
    assert_int_equal(faults.count, 30 + 3 + 1);
    assert_contains(strings_at(&faults, 29), "s/train/143.txt:2: ");
    assert_contains(strings_at(&faults, 32), "s/train/107.png: this is not an image");
    assert_contains(strings_at(&faults, 33), "s/val/v.png: the file is empty");
    assert_true(last_done == 150 && last_total == 150 && split_size(data->train) == 150);
    data_close(data);
    strings_free(&faults);
    assert_fails(data_open("s", &DETECTOR, 0), "and 20 more faults");

    assert_fails(check_data("absent", &DETECTOR, &faults), "absent: cannot open");
    write_plain_png("good/a/1.png", 4, 4, 1, 2, 3);
    data = check_data("good", &(DataRequest){.train = true, .valid = true}, &faults);
    assert_true(data && faults.count == 0);
    data_close(data);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(rows_are_read_however_they_were_saved),
        scratch_test(wrong_rows_name_their_cause),
        scratch_test(too_many_boxes_are_refused),
        scratch_test(label_files_are_found_clipped_and_counted),
        scratch_test(yolo_folders_are_understood),
        scratch_test(checking_lists_every_fault_in_order),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
