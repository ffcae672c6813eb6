"""One index from any folder: formats, layouts and their mixtures, and what is refused in place of a guess."""

import json
import random
import shutil
import struct
import zlib
from collections import Counter

import scenes
from data_writers import (
    HEIGHT,
    SIDECARS,
    TABLES,
    WIDTH,
    Photo,
    noise,
    put,
    table_text,
    true_boxes,
    voc_text,
    yolo_text,
)
from support import ROOT, TINY_CFG, ProgramTest, write_png

NAMES = ["ant & bee", "écrou", "nut, small"]
ROW = "0 .5 .5 .2 .25\n"


class IndexTest(ProgramTest):
    def setUp(self):
        super().setUp()
        self.write("y.cfg", scenes.detector_cfg(1))
        self.write("c.cfg", TINY_CFG)

    def pictures(self, *patterns, count=3):
        for pattern in patterns:
            for index in range(count):
                noise(self.folder / pattern.format(index), (pattern, index))

    def survey(self, data="set"):
        """Whether `new` makes a detector, and each class's count in training and in validation."""
        for path in self.folder.glob("n.*"):
            path.unlink()
        result = self.trainer("new", "n.cfg", "--data", data, "--from=scratch", "--size=32", "--json", "--threads=1")
        self.said = result.stderr
        checked = self.trainer_json("check", "n.cfg", "--threads=1")
        counts = {row["name"]: (row["training"], row["validation"]) for row in checked["classes"]}
        return json.loads(result.stdout)["detector"], counts

    def totals(self, data="set"):
        detector, counts = self.survey(data)
        return detector, {name: sum(pair) for name, pair in counts.items()}

    def assert_refused(self, *phrases, data="set"):
        self.assert_says(self.trainer("new", "r.cfg", "--data", data, "--from=scratch", status=1).stderr, *phrases)

    def scored_boxes(self, data="set"):
        """Of the validation images, or of all if there are none."""
        for path in self.folder.glob("n.*"):
            path.unlink()
        self.trainer("new", "n.cfg", "--data", data, "--from=y.cfg", "--threads=1")
        self.trainer("eval", "n.cfg", "n.start.weights", "--all", "--save=seen", "--thresh=0.9999", "--threads=1")
        return {self.folder / path: boxes for path, boxes in true_boxes(self.folder / "seen/eval.csv").items()}


class Properties(IndexTest):
    def write_part(self, root, side, word, number, chance):
        """Some images of one side, in a random format and layout. Their names repeat those of the other parts."""

        def cased(text):
            return chance.choice([str.lower, str.upper, str.title])(text)

        images, labels = chance.choice([("images", "labels"), ("JPEGImages", "Annotations"), ("img", "ann")])
        layouts = [("{s}/{i}", "{s}/{l}"), ("{i}/{s}", "{l}/{s}"), ("{s}_{i}", "{s}_{l}"), ("{s}", "{s}")]
        image_folder, label_folder = (
            root / f"part {number}" / pattern.format(s=cased(word), i=cased(images), l=cased(labels))
            for pattern in chance.choice(layouts)
        )
        photos = []
        for index in range(3):
            corners = [(chance.randrange(9), chance.randrange(7)) for _ in range(chance.randint(1, 3))]
            boxes = sorted({(chance.choice(NAMES), x, y, x + 8, y + 6) for x, y in corners})
            photos.append(Photo(image_folder / f"p.{index}{cased('.png')}", boxes))
            noise(photos[-1].path, (side, number, index))
        kind = chance.choice(["yolo", "studio", *SIDECARS, *TABLES])
        if kind in TABLES:
            prefix = chance.choice(["", "", "C:\\old\\", "/data/upload/1/0a1b2c3d-"])
            extension, text_of = TABLES[kind]
            put(label_folder / f"_all{cased(extension)}", text_of([(prefix + p.path.name, p) for p in photos]))
            return photos
        order = chance.sample(NAMES, len(NAMES))
        extension, text_of = SIDECARS.get(kind, (".txt", lambda photo: yolo_text(photo, order)))
        for photo in photos:
            stem = "0a1b2c3d-" * (kind == "studio") + cased(photo.path.stem)
            put(label_folder / f"{stem}{cased(extension)}", text_of(photo._replace(boxes=[*photo.boxes] * 2)))
        if kind not in SIDECARS:
            put(label_folder / "classes.txt", "\n".join(order))
        return photos

    def test_any_mixture_of_formats_and_layouts_gives_one_index(self):
        for seed in range(40):
            with self.subTest(seed):
                chance, root = random.Random(seed), self.folder / str(seed)
                words = {"train": ["train", "training", "train2017"], "val": ["val", "valid", "validation"]}
                inner = root / chance.choice(["", "export", "my test/v2"])
                photos = {side: [] for side in words}
                for number in range(chance.randint(1, 3)):
                    for side, own in words.items():
                        photos[side] += self.write_part(inner, side, chance.choice(own), number, chance)
                put(inner / "README.txt", "p.0.png and p.1.png")
                counts = {side: Counter(box[0] for p in own for box in p.boxes) for side, own in photos.items()}
                detector, found = self.survey(root)
                self.assertEqual(
                    (detector, {name: pair for name, pair in found.items() if any(pair)}),
                    (
                        True,
                        {
                            name: (counts["train"][name], counts["val"][name])
                            for name in +counts["train"] + counts["val"]
                        },
                    ),
                )
                self.assertNotRegex(self.said, "not used|background")
                self.assertEqual(self.scored_boxes(root), {photo.path: photo.boxes for photo in photos["val"]})

    def test_any_layout_of_a_classifier_gives_one_index(self):
        layouts = ["{s}/{c}", "{c}/{s}", "pets/{s}/{c}", "{s}/{s}/{c}", "seg_{s}/seg_{s}/{c}", "{s}/images/{c}/day 1"]
        names = ["bus", "test_tube", "valley"]
        for seed, layout in enumerate([*layouts, "table", "one hot", "lists", "column"]):
            with self.subTest(layout):
                chance, root, rows = random.Random(seed), self.folder / str(seed), []
                for side, count in (("train", 3), ("val", 2), ("test", 1)):
                    word = chance.choice([str.lower, str.upper, str.title])(side)
                    folders = {"table": "part", "one hot": "{s}", "lists": "{c}", "column": "all"}.get(layout, layout)
                    own = [
                        (f"{folders.format(s=word, c=c)}/{side}{c[0]}{i}.png", c) for c in names for i in range(count)
                    ]
                    for path, _ in own:
                        noise(root / path, path)
                    rows += [(c, word, path) for path, c in own]
                    if layout == "table":
                        put(root / f"{word}.csv", table_text([("Image", "Label"), *own], chance.choice(",;\t")))
                    elif layout == "one hot":
                        hot = [(path.split("/")[1], *(int(c == name) for name in names)) for path, c in own]
                        put(root / word / "_classes.csv", table_text([("filename", *names), *hot]))
                    elif layout == "lists":
                        put(root / f"{word}.txt", "".join(f"/elsewhere/{path}\n" for path, _ in own))
                if layout == "column":
                    put(root / "all.csv", table_text([("class", "split", "file_name"), *rows]))
                self.assertEqual(self.survey(root), (False, dict.fromkeys(names, (3, 2))))


class Meaning(IndexTest):
    def test_the_shapes_of_cvat_and_labelme_become_their_upright_boxes(self):
        """The files are for 40x30 pixels, and these boxes are in 20x16."""
        expected = {
            "cvat.xml": [("bolt", 6, 6, 14, 10), ("nut", 0, 0, 11, 9), ("nut", 2, 2, 6, 6), ("écrou", 1, 1, 15, 12)],
            "labelme.json": [("bolt", 8, 5, 12, 11), ("nut", 0, 1, 14, 5), ("écrou", 1, 2, 10, 7)],
        }
        for name, boxes in expected.items():
            self.pictures(f"{name}/val/a.png", f"{name}/val/b.png", f"{name}/train/c.png", count=1)
            put(self.folder / name / "train/c.xml", voc_text(Photo(self.folder, [("nut", 1, 1, 9, 9)])))
            text = (ROOT / "tests/fuzz/seeds" / name).read_text().replace('subset="Train"', "")
            put(self.folder / name / "val" / name.replace("labelme", "a"), text)
            found = self.scored_boxes(name)[self.folder / name / "val/a.png"]
            self.assertEqual([box[0] for box in found], [box[0] for box in boxes])
            for ours, wanted in zip(found, boxes):
                self.assertLessEqual(max(abs(a - b) for a, b in zip(ours[1:], wanted[1:])), 1, (ours, wanted))

    def test_a_rotation_counts_in_coco_and_in_voc(self):
        self.pictures("set/{}.png", count=2)
        photos = [Photo(self.folder / f"set/{i}.png", [("pen", 4, 7, 16, 9)]) for i in range(2)]
        rotation = "<attributes><attribute><name>rotation</name><value>90</value></attribute></attributes></object>"
        put(self.folder / "set/0.xml", voc_text(photos[0]).replace("</object>", rotation))
        text = TABLES["coco"][1]([("1.png", photos[1])])
        put(self.folder / "set/all.json", text.replace('"bbox"', '"attributes": {"rotation": 270}, "bbox"'))
        self.assertEqual(list(self.scored_boxes().values()), [[("pen", 9, 2, 11, 14)]] * 2)

    def test_boxes_on_the_stored_pixels_are_turned_as_the_image_is(self):
        stored, turned = (
            ("pen", 1, 2, 5, 12),
            {5: (2, 1, 12, 5), 6: (8, 1, 18, 5), 7: (8, 11, 18, 15), 8: (2, 11, 12, 15)},
        )
        expected = {}
        for orientation, corners in turned.items():
            for kind, (extension, text_of) in {**SIDECARS, **TABLES}.items():
                for ignored in (True, False):
                    photo = Photo(self.folder / f"set/{kind}{orientation}{ignored}.png", [stored])
                    noise(photo.path, photo.path.name, HEIGHT, WIDTH)
                    exif = b"eXIf" + struct.pack(">2sHIHHHIHHI", b"MM", 42, 8, 1, 0x112, 3, 1, orientation, 0, 0)
                    png, chunk = photo.path.read_bytes(), struct.pack(">I", len(exif) - 4) + exif
                    photo.path.write_bytes(png[:33] + chunk + struct.pack(">I", zlib.crc32(exif)) + png[33:])
                    size = (HEIGHT, WIDTH) if ignored else (WIDTH, HEIGHT)
                    text = text_of([(photo.path.name, photo)] if kind in TABLES else photo, size)
                    put(photo.path.with_suffix(extension), text)
                    expected[photo.path] = [("pen", *corners) if ignored else stored]
        self.assertEqual(self.scored_boxes(), expected)

    def test_keypoints_are_left_out_and_polygons_are_not(self):
        self.pictures("set/{}.png", count=4)
        rows = ["0 .5 .5 .4 .5 .45 .45 1 .55 .45 1", "0 .5 .5 .4 .5 .45 .45 2", "0 .5 .5 .4 .5 0 0 0 .6 .6 2"]
        for index, row in enumerate([*rows, "0 .3 .25 .7 .25 .7 .75 .5 .75 .3 .75"]):
            self.write(f"set/{index}.txt", row)
        self.assertEqual(list(self.scored_boxes().values()), [[("0", 6, 4, 14, 12)]] * 4)

    def test_ppm_and_pgm_give_the_pixels_of_a_png(self):
        grey = bytes(17 * (i % 16) for i in range(WIDTH * HEIGHT))
        colour = bytes(value for value in grey for _ in range(3))
        head = b"\n# made by hand\n%d %d\n" % (WIDTH, HEIGHT)
        files = {
            "a.ppm": b"P6" + head + b"255\n" + colour,
            "b.PGM": b"P5" + head + b"15\n" + bytes(value // 17 for value in grey),
            "c.pgm": b"P5" + head + b"65535\n" + bytes(value for value in grey for _ in range(2)),
            "d.pnm": b"P3" + head + b"255\n" + " ".join(map(str, colour)).encode(),
        }
        self.trainer(*self.tiny_job())
        write_png(self.folder / "set/e.png", WIDTH, HEIGHT, colour)
        for name, content in files.items():
            (self.folder / "set" / name).write_bytes(content)
        job = ["predict", "net.cfg", "out/net_final.weights", "set", "--csv"]
        rows = self.trainer(*job).stdout.splitlines()[1:]
        self.assertEqual((len(rows), len({row.split(",", 1)[1] for row in rows})), (5, 1))
        (self.folder / "set/a.ppm").write_bytes(files["a.ppm"][:-1])
        self.assert_says(self.trainer(*job, status=1).stderr, "a.ppm", "cut short")


class Accounting(IndexTest):
    def test_one_labelled_image_among_many_makes_a_detector(self):
        self.pictures("set/images/{}.png", count=700)
        self.write("set/labels/333.txt", ROW)
        self.pictures("set/masks/{}.png")
        self.assertEqual(self.totals(), (True, {"0": 1}))
        self.assert_says(self.said, "count as background: 699", "which are not used: 1, the first at set/masks")

    def test_debris_and_captions_leave_class_folders_alone_and_other_files_are_named(self):
        self.pictures("set/cat/{}.png", "set/dog/{}.png")
        debris = {"LICENSE.txt": "cat/0.png\ncat/1.png", "cat/Thumbs.db": "", "metadata.csv": "file,date\n0.png,1\n"}
        for name, text in debris.items():
            self.write(f"set/{name}", text)
        self.assertEqual((self.totals(), "warning" in self.said), ((False, {"cat": 3, "dog": 3}), False))
        self.write("set/cat/0.txt", "2 cats on 1 sofa")
        self.write("set/cat/scan.dcm", "")
        self.assertEqual(self.totals(), (False, {"cat": 3, "dog": 3}))
        self.assert_says(self.said, "files that are not used", ": 2, the first at set/cat/0.txt")

    def test_folders_are_no_classes_while_labels_are_left_over(self):
        self.pictures("set/monday/{}.png", "set/tuesday/{}.png")
        leftovers = {
            "createml.json": '[{"image": "0.png"}, {"image": "1.png"}]',
            "monday/0.json": '{"objects": [{"bbox": [1, 2, 3, 4]}]}',
            "labels/other.txt": ROW,
            "train.csv": "image,grade\nmonday/0.png,a\n",
            "boxes.csv": "image,label,x,y,w,h\nmonday/0.png,a,1,2,3,4\nmonday/1.png,a,1,2,3,4\n",
            "cars_annos.mat": "",
        }
        for name, text in leftovers.items():
            self.write(f"set/{name}", text)
            self.assert_refused(f"set/{name}")
            (self.folder / "set" / name).unlink()

    def test_labels_that_cannot_be_read_never_make_background(self):
        self.pictures("set/{}.png")
        self.write("set/0.txt", ROW)
        for name, text in (("1.xml", ""), ("1.json", "{}"), ("1.txt", "Car 0.00 0 1.5 5 6 7 8 1 1 1 1 1 1 0")):
            self.write(f"set/{name}", text)
            self.assert_refused(f"set/{name}")
            (self.folder / "set" / name).unlink()

    def test_what_could_mean_two_things_names_both(self):
        self.pictures("set/a/{}.png", "set/b/{}.png")
        self.write("set/labels.csv", "image,label\n0.png,cat\n")
        self.assert_refused("labels.csv:2", "set/a/0.png", "set/b/0.png")
        (self.folder / "set/labels.csv").unlink()
        self.write("set/a/0.txt", ROW)
        self.write("set/b/0.xml", voc_text(Photo(self.folder, [("cat", 8, 6, 12, 10)])))
        self.assert_refused("set/a/0.txt", "set/b/0.xml", "classes.txt")
        self.write("set/classes.txt", "cat")
        self.write("set/b/0.txt", ROW)
        shutil.copy(self.folder / "set/a/0.png", self.folder / "set/a/0.bmp")
        self.assertEqual(self.totals(), (True, {"cat": 3}))
        self.write("set/b/0.txt", "0 .2 .2 .2 .2")
        shutil.copy(self.folder / "set/a/1.png", self.folder / "set/a/0.bmp")
        self.assert_refused("set/b/0.txt", "set/b/0.xml", "set/a/0.png", "set/a/0.bmp")

    def test_several_labels_for_one_image_are_refused(self):
        self.pictures("set/{}.png")
        rest = "1.png,cat\n2.png,dog\n"
        tables = [f"image,label\n{rows}\n{rest}" for rows in ("0.png,cat\n0.png,dog", "0.png,cat|dog", "0.png,cat dog")]
        for text in (*tables, "filename,cat,dog\n0.png,1,1\n1.png,0,1\n"):
            self.write("set/_classes.csv", text)
            self.assert_refused("_classes.csv", "set/0.png has several labels")
        self.write("set/_classes.csv", f"image,label\n0.png,cat\n0.png,cat\n{rest}")
        self.assertEqual(self.totals(), (False, {"cat": 2, "dog": 1}))


class OwnSplits(IndexTest):
    def test_validation_beside_the_class_folders_is_no_class(self):
        self.pictures("set/cat/{}.png", "set/dog/{}.png", "set/Val/Cat/{}.png")
        self.assertEqual(self.survey(), (False, {"cat": (3, 3), "dog": (3, 0)}))

    def test_valid_beside_invalid_is_a_class(self):
        self.pictures("set/tickets/valid/{}.png", "set/tickets/invalid/{}.png")
        self.assertEqual(self.totals(), (False, {"invalid": 3, "valid": 3}))

    def test_a_data_file_in_the_folder_gives_the_split_unless_another_disagrees(self):
        self.pictures("set/obj/{}.png", count=5)
        for index in range(5):
            self.write(f"set/obj/{index}.txt", ROW)
        self.write("set/one.txt", "data/obj/0.png\ndata/obj/1.png\ndata/obj/2.png\n")
        self.write("set/two.txt", "obj/3.png\nobj/4.png\n")
        self.write("set/words.txt", "square")
        self.write("set/obj.data", "train = data/one.txt\nvalid = two.txt\nnames = words.txt\n")
        self.assertEqual(self.survey(), (True, {"square": (3, 2)}))
        self.write("set/fold.data", "train = two.txt\nvalid = one.txt\n")
        self.assert_refused("fold.data", "obj.data", "differently")


class Paths(IndexTest):
    def labelled(self, folder, count):
        self.pictures(folder + "/images/{}.png", count=count)
        for index in range(count):
            self.write(f"{folder}/labels/{index}.txt", ROW)

    def training_images(self, data):
        return self.trainer_json("check", "y.cfg", "--data", data)["training_images"]

    def test_a_yaml_is_followed_in_the_order_of_ultralytics(self):
        for folder, count in (("datasets/cells/train", 4), ("all/train", 5), ("all/few/train", 3)):
            self.labelled(folder, count)
            self.labelled(folder.replace("train", "val"), 1)
        rest = "train: ../train/images\nval: ../val/images\nnames: [a, b, c]\n"
        for name, start, count in (
            ("c.yaml", "path: cells\n", 4),
            ("all/few/d.yaml", "", 5),
            ("x/e.yaml", f"path: {self.folder}/all/few\n", 5),
        ):
            self.assertEqual(self.training_images(self.write(name, start + rest)), count)
        self.assertEqual(self.training_images("all/few"), 3)

    def test_a_path_that_two_places_have_names_both(self):
        self.labelled("train", 2)
        self.labelled("a/train", 3)
        self.write("a/my.data", "train = train\n")
        self.write("a/lists.data", "train = list.txt\n")
        self.write("a/list.txt", "train/images/2.png\ntrain/images/0.png\n")
        self.assert_refused("my.data:1", "a/train or train", data="a/my.data")
        self.assert_refused("list.txt:2", "a/train/images/0.png or train/images/0.png", data="a/lists.data")

    def test_a_project_runs_from_anywhere_and_a_copy_has_its_own_images(self):
        self.pictures("one/photos/cat/{}.png", "one/photos/dog/{}.png", count=10)
        self.trainer("new", "one/net.cfg", "--data", self.folder / "one/photos", "--from=c.cfg", "--epochs=1")
        self.pictures("photos/cat/{}.png", "photos/dog/{}.png")
        self.assertEqual(self.trainer_json("train", "one/net.cfg")["weights"], "one/backup/net_final.weights")
        shutil.copytree(self.folder / "one", self.folder / "copy")
        self.pictures("copy/photos/cat/new{}.png", "copy/photos/dog/new{}.png", count=10)
        self.assertEqual(self.trainer_json("train", "copy/net.cfg", "--fresh")["images"], 4)
        (self.folder / "one").rename(self.folder / "moved")
        run = self.trainer_json("train", "moved/net.cfg", "--epochs=4")
        self.assertEqual((run["images"], run["steps_trained"] < run["steps"]), (2, True))

    def test_darknets_paths_from_the_working_directory_go_into_a_project(self):
        self.labelled("work/set", 4)
        self.write("work/lists/all.txt", "".join(f"set/images/{index}.png\n" for index in range(4)))
        self.write("work/cfg/obj.data", "train = lists/all.txt\n")
        outside, self.folder = self.folder, self.folder / "work"
        self.trainer("new", "p/n.cfg", "--data", "cfg/obj.data", "--from=scratch", "--size=32")
        self.folder = outside
        self.assertEqual(self.trainer_json("check", "work/p/n.cfg")["training_images"], 3)


class CompetitionTest(IndexTest):
    def test_sample_answers_and_predictions_are_no_labels(self):
        self.pictures("set/train/a{}.png", count=20)
        self.pictures("set/test/b{}.png")
        put(self.folder / "set/train_labels.csv", table_text([("id", "label"), *((f"a{i}", i % 2) for i in range(20))]))
        put(self.folder / "set/sample_submission.csv", table_text([("id", "label"), *((f"b{i}", 0) for i in range(3))]))
        put(self.folder / "set/answers.csv", "\ufefffile,class,name,confidence\nb0.png,0,0,1\nb1.png,0,0,1\n")
        self.assertEqual(self.survey(), (False, {"0": (9, 1), "1": (9, 1)}))
        self.assertNotIn("also serve", self.said)

    def test_other_columns_of_sides_and_of_classes(self):
        self.pictures("set/{}.png", count=10)
        for heading, words in (("split", ("train", "dev")), ("is_valid", ("False", "True"))):
            rows = [(f"{i}.png", "animal", "cd"[i % 2], words[i > 5]) for i in range(10)]
            put(self.folder / "set/all.csv", table_text([("image", "category", "label", heading), *rows]))
            self.assertEqual(self.survey(), (False, {"c": (3, 2), "d": (3, 2)}))

    def test_a_table_with_the_sizes_of_its_boxes_and_rows_without_one(self):
        self.pictures("set/{}.png")
        heading = ("file", "class", "left", "top", "right", "bottom", "width", "height")
        rows = [("0.png", "a", 0, 0, WIDTH // 2, HEIGHT // 2, WIDTH // 2, HEIGHT // 2), ("1.png", "No finding")]
        put(self.folder / "set/boxes.csv", table_text([heading, *rows, ("2.png", *rows[0][1:])]))
        self.assertEqual(sorted(map(len, self.scored_boxes().values())), [0, 1, 1])
        self.assertEqual(
            {box[1:] for boxes in self.scored_boxes().values() for box in boxes}, {(0, 0, WIDTH // 2, HEIGHT // 2)}
        )

    def test_masks_and_unlabelled_test_images_are_left_out(self):
        self.pictures("set/train/a/images/{}.png", "set/train/a/masks/{}.png", "set/train/b/images/{}.png")
        self.pictures("set/test/unknown/{}.png")
        self.assertEqual(self.totals(), (False, {"a": 3, "b": 3}))

    def test_a_level_above_the_classes_is_pointed_out(self):
        self.pictures(*(f"set/{year}/{name}/{{}}.png" for year in (2023, 2024) for name in ("cat", "dog")))
        self.survey()
        self.assert_says(self.said, "subfolders that several classes have", "set/2024/cat")
