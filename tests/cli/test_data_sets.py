"""Data sets as labelling tools export them: their descriptions, their splits and their paths."""

import json
import shutil
import unittest

import scenes
from label_formats import Picture, copy_images, true_boxes, voc_text, write_coco, write_voc, write_yaml
from support import SHARED, TINY_CFG, ProgramTest, write_colour_folders, write_png

NAMES = ["ant & bee", "écrou", "zebra"]


class DataTest(ProgramTest):
    def setUp(self):
        super().setUp()
        self.write("y.cfg", scenes.detector_cfg(2))

    def pictures(self, first, count):
        for index in range(first, first + count):
            write_png(self.folder / f"raw/p{index}.png", 40, 30, bytes([index]) * 3600)
            boxes = [(index % 3, 0.4, 0.5, 0.3, 0.25), (2, 0.7, 0.3 + index / 100, 0.2, 0.4)]
            yield Picture(self.folder / f"raw/p{index}.png", 40, 30, boxes)

    def splits(self):
        return {"train": list(self.pictures(0, 6)), "val": list(self.pictures(6, 3))}

    def labelled(self, images, labels, first=0, count=4, row="0 .5 .5 .2 .3"):
        pictures = list(self.pictures(first, count))
        copy_images(pictures, self.folder / images)
        for picture in pictures if labels else ():
            self.write(f"{labels}/{picture.path.stem}.txt", row)

    def check(self, data, cfg="y.cfg", status=0):
        result = self.trainer("check", cfg, "--data", data, "--json", "--threads=1", status=status)
        self.said = result.stderr + "".join(json.loads(result.stdout)["faults"])
        return json.loads(result.stdout)

    def sizes(self, data, cfg="y.cfg"):
        found = self.check(data, cfg)
        return found["training_images"], found["validation_images"]

    def truths(self, data):
        """Of the validation images."""
        self.trainer("train", "y.cfg", "--data", data, "--out=out", "--fresh", "--validate-every=0")
        self.trainer("eval", "y.cfg", "out/y_final.weights", "--data", data, "--save=seen", "--thresh=0.9999")
        return true_boxes(self.folder / "seen/eval.csv")

    def assert_boxes(self, actual, pictures, names):
        expected = sorted(
            (picture.path.name, names[box[0]], list(box[1:])) for picture in pictures for box in picture.boxes
        )
        self.assertEqual(len(actual), len(expected))
        for ours in actual:
            gaps = [max(abs(a - b) for a, b in zip(ours[2], box)) for *key, box in expected if tuple(key) == ours[:2]]
            self.assertLess(min(gaps), 1e-5, ours)


class Formats(DataTest):
    def assert_formats_agree(self, splits, names):
        counts = []
        for writer in (write_yaml, write_voc, write_coco):
            with self.subTest(writer.__name__):
                data = writer(self.folder / writer.__name__, splits, names)
                found = self.check(data)
                self.assertEqual(
                    [found["training_images"], found["validation_images"]], [len(each) for each in splits.values()]
                )
                counts.append(sorted(tuple(row.values()) for row in found["classes"]))
                self.assertEqual(
                    [row["name"] for row in found["classes"]], sorted(names) if writer is write_voc else names
                )
                self.assertEqual(counts[-1], counts[0])
                self.assert_boxes(self.truths(data), splits["val"], names)

    def test_every_format_gives_the_same_boxes_names_and_split(self):
        self.assert_formats_agree(self.splits(), NAMES)

    @unittest.skipUnless((SHARED / "data/bccd").exists(), "needs ../shared/data/bccd")
    def test_so_does_bccd(self):
        def picture(line):
            path = SHARED / "data/bccd/images" / line.split("/")[-1]
            boxes = [
                (int(label), *box) for label, *box in scenes.read_boxes(path.with_suffix(".txt")) if box[2] * box[3] > 0
            ]
            return Picture(path, 640, 480, boxes)

        lists = {"train": "train.txt", "val": "valid.txt"}
        splits = {
            split: list(map(picture, (SHARED / "data/bccd" / file).read_text().split()))
            for split, file in lists.items()
        }
        names = (SHARED / "data/bccd/bccd.names").read_text().split()
        self.assert_formats_agree(splits, names)
        self.assert_boxes(self.truths(SHARED / "data/bccd/bccd.data"), splits["val"], names)

    def test_new_takes_every_format(self):
        for writer in (write_yaml, write_voc, write_coco):
            cfg = f"{writer.__name__}.cfg"
            data = writer(self.folder / writer.__name__, self.splits(), NAMES)
            self.assertTrue(
                self.trainer_json("new", cfg, "--data", data, "--from=scratch", "--size=64", "--epochs=1")["detector"]
            )
            self.assertEqual(self.trainer_json("train", cfg, "--set=max_batches=1")["images"], 3)

    def test_a_yaml_in_its_other_forms(self):
        self.labelled("set/images/a", "set/labels/a")
        self.labelled("set/images/b", "set/labels/b", 4)
        self.labelled("set/images/c", "set/labels/c", 8, 2, "1 .5 .5 .2 .3 .4 .4 2 .6 .6 2")
        text = "path: ../set\ntrain: [images/a, images/b]\nval:\ntest: images/c\nnames:\n  1: no\n  0: 7\n  2: c # d\n"
        text += "kpt_shape: [2, 3]\ndownload: touch ran\n"
        for encoded in (text.encode(), text.replace("\n", "\r\n").encode("utf-8-sig"), text.encode("utf-16")):
            self.write("described/my.yml", "").write_bytes(encoded)
            self.assertEqual([row["name"] for row in self.check("described/my.yml")["classes"]], ["7", "no", "c"])
        self.assertEqual(self.sizes("described/my.yml"), (8, 2))
        self.assertFalse((self.folder / "ran").exists())
        for old, new, message in (
            ("images/c", "images/d", 'my.yml:4: cannot find "images/d"'),
            ("  2: c", "  5: c", "number its 3 classes"),
            ("  0: 7", "\t0: 7", "my.yml:7: this is not valid YAML"),
            ("download", "nc: 4\nd", "nc is 4"),
        ):
            self.write("described/my.yml", text.replace(old, new))
            self.check("described/my.yml", status=1)
            self.assertIn(message, self.said)

    def test_a_yaml_in_the_folder_is_found_and_a_stale_one_still_gives_the_names(self):
        write_yaml(self.folder / "set", self.splits(), NAMES)
        self.assertEqual(self.check("set")["classes"][1]["name"], "écrou")
        self.write("set/data.yaml", "train: D:/set/train\nnames: [a, b, c]\n")
        self.assertEqual((self.sizes("set"), self.check("set")["classes"][1]["name"]), ((6, 3), "b"))
        self.assertIn("drive letter", self.said)

    def test_voc_beside_the_images_with_parts_difficult_objects_and_no_size(self):
        pictures = list(self.pictures(0, 3))
        box = "<bndbox><xmin>1</xmin><ymin>1</ymin><xmax>9</xmax><ymax>9</ymax></bndbox>"
        for split in ("train", "val"):
            copy_images(pictures, self.folder / f"set/{split}")
            for picture in pictures:
                text = voc_text(picture, NAMES, f"<object><name>zebra</name><difficult>1</difficult>{box}</object>")
                text = text.replace("<width>40", "<width>0").replace(
                    "\n</object>", f"<part><name>leg</name>{box}</part></object>"
                )
                self.write(f"set/{split}/{picture.path.stem}.xml", "").write_bytes(text.encode("utf-16"))
        self.assert_boxes(self.truths("set"), pictures, NAMES)
        self.write("set/val/p0.xml", voc_text(pictures[0], NAMES).replace("<xmax>", "<xmax>x"))
        self.write("set/val/p1.xml", voc_text(pictures[1], NAMES)[:-9])
        self.write("set/val/p2.xml", '<!DOCTYPE a [<!ENTITY b "c">]><annotation/>')
        self.check("set", status=1)
        self.assert_says(self.said, "p0.xml:5: ", "is not a number", "p1.xml:11: this is not valid XML", "entity b")

    def test_coco_as_roboflow_writes_it_and_its_faults(self):
        write_coco(self.folder / "set", self.splits(), NAMES)
        for split in ("train", "val"):
            content = json.loads((self.folder / f"set/annotations/instances_{split}2017.json").read_text())
            for category in content["categories"]:
                category["supercategory"] = "all"
            content["categories"].append({"id": 0, "name": "all", "supercategory": "none"})
            self.write(f"set/{split}2017/_annotations.coco.json", "\ufeff" + json.dumps(content))
        shutil.rmtree(self.folder / "set/annotations")
        self.assertEqual([row["name"] for row in self.check("set")["classes"]], NAMES)
        self.assertIn("crowd: 2", self.said)
        text = json.dumps(content, indent=1)
        for changed, message in (
            (text[:900].encode(), "cut short"),
            (text.encode("utf-16"), "UTF-16"),
            (text.replace('"category_id": 4', '"category_id": 5').encode(), 'a category_id that "categories" lacks'),
            (text.replace('"id": 899', '"id": 900').encode(), "two images have the id 900"),
            (text.replace("zebra", "horse").encode(), 'the class "horse"'),
            (text.replace('"bbox"', '"box"').encode(), 'needs a "bbox"'),
        ):
            (self.folder / "set/val2017/_annotations.coco.json").write_bytes(changed)
            self.check("set", status=1)
            self.assertIn(message, self.said)

    def test_spaces_around_a_coco_name_do_not_count_and_an_empty_file_is_a_fault(self):
        train = write_coco(self.folder / "set", self.splits(), NAMES) / "annotations/instances_train2017.json"
        train.write_text(train.read_text().replace('"zebra"', '" zebra "'))
        self.assertEqual([row["name"] for row in self.check("set")["classes"]], NAMES)
        train.write_text("")
        self.check("set", status=1)
        self.assert_says(self.said, "instances_train2017.json:1")

    def test_polygons_become_boxes_and_six_columns_are_called_ambiguous(self):
        self.labelled("set/train", "set/train", row="0 .7 .4 .5 .1 .1")
        self.labelled("set/val", "set/val", 4, 1, "1 .1 .2 .5 .1 .3 .6")
        self.check("set")
        self.assert_says(
            self.said, "six columns are ambiguous", "last column is dropped", "became their bounding boxes"
        )
        self.assertEqual(self.truths("set"), [("p4.png", "1", [0.3, 0.35, 0.4, 0.5])])

    def test_each_splits_own_names_count(self):
        self.labelled("set/train", "set/train")
        self.labelled("set/test", "set/test", 4, 2)
        self.write("set/train/_darknet.labels", "a\nb\nc")
        self.write("set/test/classes.txt", "c\na\n")
        self.assertEqual(
            [tuple(row.values()) for row in self.check("set")["classes"]], [("a", 4, 0), ("b", 0, 0), ("c", 0, 2)]
        )

    def test_each_folder_counts_in_its_own_list_of_names(self):
        for first, (folder, names) in enumerate((("day", "a\nb"), ("night", "c\nb\na"))):
            self.labelled(f"set/{folder}", f"set/{folder}", 4 * first)
            self.write(f"set/{folder}/classes.txt", names)
        found = {row["name"]: row["training"] + row["validation"] for row in self.check("set")["classes"]}
        self.assertEqual(found, {"a": 4, "b": 0, "c": 4})
        self.write("set/night/obj.names", "b\nc\na")
        self.check("set", status=1)
        self.assert_says(self.said, "night/classes.txt", "night/obj.names", "differ")

    def test_labels_of_an_image_that_was_turned_later_are_refused(self):
        upright = self.splits()
        turned = {**upright, "val": [picture._replace(width=30, height=40) for picture in upright["val"]]}
        for write in (write_voc, write_coco):
            self.check(write(self.folder / write.__name__, turned, NAMES), status=1)
            self.assertEqual(self.said.count("turned after it was labelled"), 3)

    def test_cvats_paths_start_with_an_absent_folder(self):
        self.labelled("task/obj_train_data", "task/obj_train_data")
        self.write("task/train.txt", "".join(f"data/obj_train_data/p{index}.png\n" for index in range(4)))
        self.write("task/obj.names", "a\nb\nc\n")
        self.write("task/obj.data", "train = data/train.txt\nnames = data/obj.names\n")
        self.assertEqual(self.sizes("task/obj.data"), (4, 0))


class Splits(DataTest):
    def test_the_usual_names_are_known_and_said(self):
        for index, (train, valid) in enumerate(
            [("train2017", "val2017"), ("Training", "VALIDATION"), ("train_set", "test-1"), ("trainset", "ValData")]
        ):
            self.labelled(f"{index}/images/{train}", f"{index}/labels/{train}")
            self.labelled(f"{index}/images/{valid}", f"{index}/labels/{valid}", 4, 2)
            self.labelled(f"{index}/images/test2017", None, 6, 1)
            (self.folder / f"{index}/images/val").mkdir()
            self.assertEqual(self.sizes(str(index)), (4, 2))
            self.assert_says(
                self.said, f"{train} is for training", f"{valid} is for ", "for validation", "no label: 1, the first at"
            )

    def test_classes_stay_classes(self):
        self.write("net.cfg", TINY_CFG)
        for names in (["train", "valley", "test_tube"], ["train_station", "validator", "bus"]):
            write_colour_folders(self.folder / names[0], 10, 0, names)
            self.assertEqual(self.sizes(f"{names[0]}/train", "net.cfg"), (27, 3))
        (write_colour_folders(self.folder / "set") / "train").rename(self.folder / "set/seg_train")
        (self.folder / "set/val").rename(self.folder / "set/seg_test")
        self.assertEqual(self.sizes("set", "net.cfg"), (36, 12))

    def test_validating_on_the_training_images_is_a_warning(self):
        self.labelled("set/images", "set/labels")
        self.write("set/data.yaml", "train: images\nval: images\nnames: [a, b, c]\n")
        self.assertEqual(self.sizes("set"), (4, 4))
        self.assert_says(self.said, "both training and validation")

    def test_copies_and_poor_anchors_are_warnings(self):
        self.labelled("set/train", "set/train")
        self.labelled("set/val", "set/val", 4, 2)
        self.check("set")
        self.assertNotRegex(self.said, "copies|anchors")
        shutil.copy(self.folder / "set/train/p0.png", self.folder / "set/train/p1.png")
        shutil.copy(self.folder / "set/train/p2.png", self.folder / "set/val/p4.png")
        self.write("y.cfg", scenes.detector_cfg(2).replace("14,18,22,28", "50,60,120,90"))
        self.check("set")
        self.assert_says(
            self.said, "train/p1.png is the same as set/train/p0.png\n", "val/p4.png is the same as set/train/p2.png; a"
        )
        self.assert_says(self.said, "too high", "do not suit the training boxes", "larger than the network's input")


class Paths(DataTest):
    def train(self, backup, *flags, status=0):
        self.labelled("set", "set")
        self.write("y.data", f"train = set\nbackup = {backup}\n")
        return self.trainer(
            "train", "y.cfg", *flags, status=status, environment={"HOME": str(self.folder / "home")}
        ).stderr

    def test_a_backup_folder_is_the_one_that_was_meant(self):
        for written, meant in (
            (r"drive/My\ Drive/a\(1\)", "drive/My Drive/a(1)"),
            ("~/runs", "home/runs"),
            (r"a\b", "a/b"),
        ):
            self.train(written)
            self.assertTrue((self.folder / meant / "y_final.weights").exists(), written)

    def test_one_that_cannot_be_here_is_refused(self):
        for written, cause in (
            ("D:/runs", "drive letter"),
            (r"\\pc\runs", "share"),
            ("$HOME/a", "variable"),
            ("gs://a", "address"),
        ):
            self.assert_says(self.train(written, status=1), "y.data:2", cause)
        self.assertIn("drive letter", self.train("runs", "--out=D:/runs", status=1))
        self.assertEqual(sorted(path.name for path in self.folder.iterdir()), ["raw", "set", "y.cfg", "y.data"])
        self.train("D:/runs", "--out=out")

    def test_a_lists_line_says_why_it_is_no_path(self):
        self.labelled("set", "set")
        self.write("y.data", "train = list.txt\n")
        for line, cause in ((r"C:\set\p1.png", "drive letter"), ("set/p1.png 1,2,30,20,0", "boxes")):
            for before, place in (("", "list.txt:1"), ("set/p0.png\n", "list.txt:2")):
                self.write("list.txt", before + line)
                self.check("y.data", status=1)
                self.assert_says(self.said, place, cause)
