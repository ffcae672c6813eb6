// Opening a classifier's data: .data files, lists, folders and IDX. No image is opened, so empty files stand for them.
#include "support/images.h"

#include "base/text.h"
#include "dataset/data.h"
#include "dataset/names.h"

#include <string.h>
#include <unistd.h>

static const DataRequest BOTH = {.train = true, .valid = true}, TRAIN = {.train = true}, VALID = {.valid = true};

static void touch(const char *paths) {
    char copy[4096];
    snprintf(copy, sizeof copy, "%s", paths);
    for (char *rest = copy, *path; (path = strsep(&rest, "\n"));)
        write_text(path, "");
}

static void write_set(const char *names, const char *list) {
    write_text("a.data", "train=list.txt\nlabels=a.names\n");
    write_text("a.names", names);
    write_text("list.txt", list);
    touch(list);
}

static Data *open_data(const char *path, DataRequest request) {
    Data *data = data_open(path, &request, 0);
    assert_ok(data);
    return data;
}

static void expect_labels(const Split *split, const char *expected) {
    char labels[256] = "";
    for (int i = 0, count; i < split_size(split); i++)
        append_text(labels, sizeof labels, "%d", split_truths(split, i, &count)->label);
    assert_string_equal(labels, expected);
}

static void paths_name_their_classes(void **state) {
    (void)state;
    const char *cases[][3] = {
        {"cat\nrain", "classification/train/rain/a.png\nclassification/train/cat/b.png", "10"},
        {"cat\nrain", "classification/train/1_rain.png\nclassification/train/cat.2.png", "10"},
        {"dog\nhot_dog", "x/hot_dog_1.png\nx/1_dog.png\nx/hot_dog/dog.png\nx/2-hot_dog.png", "1011"},
        {"1\n10", "n/1/10.png\nn/10/1.png\nn/img_10.png\nn/img10_1.png\nn/1/more/10.png", "01100"},
        {"bus\ntrain", "train/5_bus.png\ntrain/6_train.png\ntrain/train/7.png\ntrain/bus/8.png", "0110"},
        {"cat\ndog", "cat/all/dog_1.png\ncat/all/cat_1.png\ncat/all/dog12.png", "101"},
        {"sea lion\n\xC3\xA9lan", "z/\xC3\xA9lan/1.png\nz/a sea lion (2).png", "10"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        write_set(cases[i][0], cases[i][1]);
        Data *data = open_data("a.data", BOTH);
        expect_labels(data->train, cases[i][2]);
        assert_null(data->valid);
        data_close(data);
    }
    write_set("cat\ndog", "cat.png\nconcatenate.png\ncat_dog.png");
    assert_fails(data_open("a.data", &BOTH, 0), "list.txt:2: \"concatenate.png\" names no class");
    assert_contains(error_message(), "list.txt:3: \"cat_dog.png\" names both \"cat\" and \"dog\"");
    write_set("cat\ncat", "cat.png");
    assert_fails(data_open("a.data", &BOTH, 0), "two classes are named \"cat\"");
}

static void files_from_windows_are_read_from_another_folder(void **state) {
    (void)state;
    char list[1024] = "\xEF\xBB\xBF\"my pictures\\n01\\caf\xC3\xA9.jpg\" \r\n\r\n\t", long_path[512] = "set/";
    append_text(long_path, sizeof long_path, "%0200d/%0100d_n02.jpg", 7, 7);
    append_text(list, sizeof list, "%s\rhere_n01.jpg", long_path + 4);
    touch("set/my pictures/n01/caf\xC3\xA9.jpg\nhere_n01.jpg\nset/there_n01.jpg");
    touch(long_path);
    write_text("set/lists/all.txt", list);
    write_text("set/ids.txt", "n01\r\nn02");
    write_text("set/shown.txt", "\xEF\xBB\xBF"
                                "fish \r\n\r\n\"bird, small\"\r\n");
    write_text("set/a.data", "Classes = 2\r\ntrain = \"lists\\all.txt\"\r\nvalid=lists/all.txt\r\nlabels=ids.txt\r\n"
                             "names=shown.txt # to show\r\nbackup=out\\run\r\ntop=2\r\nsavelast=5\r\nsaveweights=7\r\n"
                             "eval=voc\r\nbakup=x");
    Data *data = open_data("set/a.data", BOTH);
    expect_labels(data->valid, "010");
    assert_string_equal(split_path(data->train, 0).text, "set/my pictures/n01/caf\xC3\xA9.jpg");
    assert_string_equal(split_path(data->train, 1).text, long_path);
    assert_string_equal(split_path(data->train, 2).text, "here_n01.jpg");
    assert_string_equal(strings_at(&data->names, 0), "fish");
    assert_string_equal(strings_at(&data->names, 1), "bird, small");
    assert_string_equal(data->source.settings.backup, "out/run");
    assert_true(data->source.settings.top == 2 && data->source.settings.save_last == 5 &&
                data->source.settings.save_weights == 7);
    assert_string_equal(data->description, "3 training and 3 validation images in 2 classes (lists)");
    assert_string_equal(warnings(), "set/a.data:11: unknown key bakup is ignored; did you mean backup?\n"
                                    "set/a.data: images that are named for both training and validation, so the scores "
                                    "will be too high: 3, the first at set/my pictures/n01/caf\xC3\xA9.jpg\n");
    data_close(data);
    touch("set/here_n01.jpg");
    assert_fails(data_open("set/a.data", &BOTH, 0),
                 "all.txt:4: \"here_n01.jpg\" could be set/here_n01.jpg or here_n01.jpg");
}

static void wrong_data_files_name_the_line_and_the_mend(void **state) {
    (void)state;
    write_set("cat\ndog\nowl", "cat.png");
    assert_fails(data_open("a.data", &VALID, 0), "add valid =");
    write_text("a.data", "classes=2\ntrain=list.txt\nlabels=a.names");
    assert_fails(data_open("a.data", &(DataRequest){.classes = 10}, 0),
                 "the network has 10 outputs, this file has classes=2, a.names has 3 names");
    write_text("a.data", "train=gone.txt\nvalid=lost.txt\nlabels=a.names");
    assert_fails(data_open("a.data", &BOTH, 0), "a.data:1: cannot find \"gone.txt\"");
    assert_contains(error_message(), "a.data:2: cannot find \"lost.txt\"");
    Data *data = open_data("a.data", (DataRequest){0});
    assert_true(data->classes == 3 && !data->train && !data->valid);
    data_close(data);
    write_text("a.data", "train=list.txt");
    assert_fails(data_open("a.data", &BOTH, 0), "add labels =");
    write_set("cat", "cat.png");
    write_text("list.txt", "\nC:\\pictures\\cat.png");
    assert_fails(data_open("a.data", &BOTH, 0), "list.txt:2: cannot find \"C:/pictures/cat.png\"");
    write_bytes("list.txt", "\xFF\xFEq\0", 4);
    assert_fails(data_open("a.data", &BOTH, 0), "save it as UTF-8");
    write_text("list.txt", "\n");
    assert_fails(data_open("a.data", &BOTH, 0), "the list is empty");
}

static void class_folders_are_matched_by_name(void **state) {
    (void)state;
    touch("s/train/owl/1.JPG\ns/train/cat/deep/1.png\ns/train/dog/1.bmp\ns/train/dog/._1.jpg\ns/train/.DS_Store\n"
          "s/train/dog/Thumbs.db\ns/train/__MACOSX/x.jpg\ns/valid/owl/cat.jpg\ns/valid/cat/1.jpg\ns/test/dog/1.jpg");
    Data *data = open_data("s/", BOTH);
    expect_labels(data->train, "012");
    expect_labels(data->valid, "02");
    assert_string_equal(split_path(data->valid, 1).text, "s/valid/owl/cat.jpg");
    data_close(data);
    data = open_data("s", VALID);
    assert_null(data->train);
    assert_string_equal(strings_at(&data->names, 2), "owl");
    data_close(data);

    Strings paths = {0};
    assert_ok(list_images("s/train/", &paths));
    assert_int_equal(paths.count, 3);
    assert_string_equal(strings_at(&paths, 0), "s/train/cat/deep/1.png");
    strings_free(&paths);

    touch("s/valid/fox/dog.jpg\ns/valid/fox/2.jpg");
    assert_fails(data_open("s", &BOTH, 0), "no class \"fox\"");
    assert_int_equal(count_occurrences(error_message(), "no class"), 1);
    assert_fails(data_open("s", &(DataRequest){.classes = 2}, 0), "the network has 2 outputs, s has 3 class folders");
    assert_fails(data_open("s/train/owl", &BOTH, 0), "one folder for each class");
    assert_int_equal(symlink("..", "s/train/cat/loop"), 0);
    assert_fails(data_open("s", &BOTH, 0), "remove the link that loops");
}

static void a_bare_folder_is_split_by_the_seed(void **state) {
    (void)state;
    for (int i = 0; i < 54; i++) {
        Path path;
        assert_ok(path_format(&path, "s/%s/%d.png", i < 50 ? "bus" : i < 53 ? "car" : "train", i));
        touch(path.text);
    }
    Data *both = open_data("s", BOTH), *valid = open_data("s", VALID), *train = open_data("s", TRAIN);
    Data *other = data_open("s", &BOTH, 1);
    expect_labels(both->valid, "000001");
    int64_t counts[3];
    split_count_classes(both->train, 3, counts);
    assert_true(counts[0] == 45 && counts[1] == 2 && counts[2] == 1);
    for (int i = 0; i < 6; i++) {
        assert_string_equal(split_path(both->valid, i).text, split_path(valid->valid, i).text);
        for (int j = 0; j < 48; j++)
            assert_string_not_equal(split_path(both->valid, i).text, split_path(both->train, j).text);
    }
    assert_true(train->fingerprint == both->fingerprint && other->fingerprint != both->fingerprint);
    data_close(train);
    assert_true(rename("s", "moved") == 0 && chdir("moved") == 0);
    train = open_data(".", TRAIN);
    assert_true(train->fingerprint == both->fingerprint);
    data_close(train);
    assert_int_equal(rename("train/53.png", "train/99.png"), 0);
    train = open_data(".", TRAIN);
    assert_true(train->fingerprint != both->fingerprint);
    data_close(train);
    data_close(both);
    data_close(valid);
    data_close(other);
}

static void idx_files_are_found_gzipped_or_not(void **state) {
    (void)state;
    const uint8_t pixels[24] = {1, 2, 3}, labels[] = {2, 0, 1, 2};
    write_idx("z/train-images-idx3-ubyte.gz", (uint32_t[]){4, 2, 3}, 3, pixels, 24);
    write_idx("z/train-labels-idx1-ubyte.gz", (uint32_t[]){4}, 1, labels, 4);
    write_idx("z/t10k-images-idx3-ubyte.gz", (uint32_t[]){2, 2, 3}, 3, pixels, 12);
    write_idx("z/t10k-labels-idx1-ubyte", (uint32_t[]){2}, 1, labels, 2);
    write_idx("p/train-images.idx3-ubyte", (uint32_t[]){4, 2, 3}, 3, pixels, 24);
    write_idx("p/train-labels.idx1-ubyte", (uint32_t[]){4}, 1, labels, 4);
    write_text("a.data", "train=p/train-images.idx3-ubyte");
    Data *zipped = open_data("z", BOTH), *plain = open_data("a.data", BOTH);
    expect_labels(zipped->train, "2012");
    expect_labels(zipped->valid, "20");
    assert_string_equal(zipped->description, "4 training and 2 validation images in 3 classes (IDX)");
    assert_string_equal(strings_at(&zipped->names, 2), "2");
    assert_true(zipped->fingerprint == plain->fingerprint);
    assert_int_equal(data_bytes(zipped) - data_bytes(plain),
                     24 + 12 + 2 * (sizeof(Truth) + sizeof(Entry) + 4 * sizeof(Picture) + sizeof(int) + sizeof(Side)));
    data_close(zipped);
    data_close(plain);

    data_close(open_data("z", (DataRequest){.classes = 5, .train = true}));
    assert_contains(warnings(), "the network has 5 outputs, but the labels go only up to 2");
    assert_fails(data_open("z", &(DataRequest){.classes = 2, .train = true}, 0), "give the network 3 outputs");
    assert_fails(data_open("z", &(DataRequest){TASK_DETECTOR, .train = true}, 0), "holds no images");
    assert_fails(data_open("z/train-images-idx3-ubyte.gz", &BOTH, 0), "give the folder");
    write_idx("p/train-labels.idx1-ubyte", (uint32_t[]){3}, 1, labels, 3);
    assert_fails(data_open("p", &BOTH, 0), "use the matching file");
    assert_int_equal(unlink("p/train-labels.idx1-ubyte"), 0);
    assert_fails(data_open("p", &BOTH, 0), "put them in p/train-labels.idx1-ubyte");
    write_idx("p/train-images.idx3-ubyte", (uint32_t[]){4, 2, 3}, 3, pixels, 23);
    assert_fails(data_open("p", &BOTH, 0), "cut short");
    write_idx("z/train-images-idx3-ubyte.gz", (uint32_t[]){4, 2, 3}, 3, pixels, 23);
    assert_fails(data_open("z", &BOTH, 0), "cut short");
    write_idx("z/train-images-idx3-ubyte.gz", (uint32_t[]){9000000, 28, 28}, 3, pixels, 24);
    assert_fails(data_open("z", &BOTH, 0), "above the limit of 4.0 GiB");
    write_idx("z/train-images-idx3-ubyte.gz", (uint32_t[]){4, UINT32_MAX, UINT32_MAX}, 3, pixels, 24);
    assert_fails(data_open("z", &BOTH, 0), "outside the limits");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(paths_name_their_classes),
        scratch_test(files_from_windows_are_read_from_another_folder),
        scratch_test(wrong_data_files_name_the_line_and_the_mend),
        scratch_test(class_folders_are_matched_by_name),
        scratch_test(a_bare_folder_is_split_by_the_seed),
        scratch_test(idx_files_are_found_gzipped_or_not),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
