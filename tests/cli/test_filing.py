"""What `predict` does with its answers: counts, sorted copies, labels, painted pictures and heat maps."""

import base64
import csv
import itertools
import json
import os
import re
import shutil
import struct
import tempfile
import zlib
from collections import Counter
from pathlib import Path

import scenes
from program import trainer
from support import TINY_CFG, ProgramTest, write_png


def table(text):
    return list(csv.reader(text.lstrip("\ufeff").splitlines()))


def files_in(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("[!.]*") if path.is_file()}


def read_png(path):
    """Its rows of RGB bytes. It also checks each chunk's CRC."""
    content, at, packed = path.read_bytes(), 8, b""
    width, height = struct.unpack(">II", content[16:24])
    while at < len(content):
        end = at + 8 + int.from_bytes(content[at : at + 4], "big")
        assert zlib.crc32(content[at + 4 : end]) == int.from_bytes(content[end : end + 4], "big")
        packed += content[at + 8 : end] if content[at + 4 : at + 8] == b"IDAT" else b""
        at = end + 4
    raw, rows = zlib.decompress(packed), [bytearray(3 * width)]
    for y in range(height):
        kind, *row = raw[y * (3 * width + 1) : (y + 1) * (3 * width + 1)]
        for i in range(3 * width):
            left, up, corner = row[i - 3] * (i > 2), rows[-1][i], rows[-1][i - 3] * (i > 2)
            nearest = min((left, up, corner), key=lambda value, aim=left + up - corner: abs(aim - value))
            row[i] = (row[i] + (0, left, up, (left + up) // 2, nearest)[kind]) % 256
        rows.append(bytearray(row))
    return rows[1:]


class Detector(ProgramTest):
    @classmethod
    def setUpClass(cls):
        scratch = tempfile.TemporaryDirectory()
        cls.addClassCleanup(scratch.cleanup)
        cls.home = Path(scratch.name)
        scenes.make_data(cls.home, detector=True)
        (cls.home / "scenes.cfg").write_text(scenes.yolox_cfg(300))
        trainer("train", "scenes.cfg", cwd=cls.home)
        cls.model = next(cls.home.rglob("scenes.safetensors"))

    def setUp(self):
        super().setUp()
        for number, name in enumerate(("a/0.png", "a/deep/1.png", "b/0.png", "2.png")):
            (self.folder / "new" / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(self.home / f"images/valid/{number}.png", self.folder / "new" / name)
        write_png(self.folder / "new/empty.png", 96, 64, bytes([128] * 3 * 96 * 64))
        lines = self.trainer("predict", self.model, "new", "--json").stdout.splitlines()
        self.found = {one["file"]: one["detections"] for one in map(json.loads, lines)}
        self.assertEqual([file for file, boxes in self.found.items() if not boxes], ["new/empty.png"])

    def test_counts_have_a_row_for_each_image_and_a_column_for_each_class(self):
        heading, *rows = table(self.trainer("predict", self.model, "new", "--counts").stdout)
        self.assertEqual(heading, ["file", *scenes.NAMES])
        counts = {file: Counter(box["name"] for box in boxes) for file, boxes in self.found.items()}
        self.assertEqual(rows, [[file, *(str(own[name]) for name in scenes.NAMES)] for file, own in counts.items()])
        self.assertIn("choose one", self.trainer("predict", self.model, "new", "--counts", "--csv", status=2).stderr)

    def test_labels_lie_in_the_images_subfolders_and_are_data_to_train_on(self):
        for folder in ("labels", "new"):
            self.trainer("predict", self.model, "new", "--labels", folder)
            for file, boxes in self.found.items():
                own = self.folder / folder / Path(file).relative_to("new").with_suffix(".txt")
                rows = [row.split() for row in own.read_text().splitlines()]
                self.assertEqual([int(row[0]) for row in rows], [box["class"] for box in boxes])
                self.assertEqual((own.parent / "classes.txt").read_text().splitlines(), list(scenes.NAMES))
        self.assertGreater(self.trainer_json("eval", self.model, "--data", "new", "--all")["map50"], 0.99)

    def test_labels_of_several_inputs_start_at_their_common_folder(self):
        self.trainer("predict", self.model, "new/a/deep", "new/b/0.png", "--labels", "labels")
        labels = {name for name in files_in(self.folder / "labels") if "classes" not in name}
        self.assertEqual(labels, {"a/deep/1.txt", "b/0.txt"})

    def test_corrected_labels_stay_and_other_classes_or_names_are_refused(self):
        self.trainer("predict", self.model, "new", "--labels", "new")
        corrected = self.write("new/a/0.txt", "1 0.5 0.5 0.1 0.1\n")
        self.assertIn("1 were yours", self.trainer("predict", self.model, "new", "--labels=new", "--thresh=1").stderr)
        self.assertEqual(
            (corrected.read_text(), (self.folder / "new/b/0.txt").read_text()), ("1 0.5 0.5 0.1 0.1\n", "")
        )
        self.write("other/classes.txt", "cat\ndog\nbird\n")
        self.assertIn("classes.txt:1", self.trainer("predict", self.model, "new", "--labels=other", status=1).stderr)
        self.assertEqual(list(files_in(self.folder / "other")), ["classes.txt"])
        shutil.copy(self.folder / "new/b/0.png", self.folder / "new/2.jpg")
        self.assertIn("2.png gets no", self.trainer("predict", self.model, "new", "--labels=twice", status=1).stderr)
        self.assertTrue((self.folder / "twice/empty.txt").exists())

    def test_a_later_call_replaces_only_the_same_images_results(self):
        images = ["new/a/0.png", "new/b/0.png"] * 2
        saved = [self.trainer_json("predict", self.model, image, "--save=painted")["saved"] for image in images]
        self.assertEqual(saved, ["painted/0.png", "painted/0-2.png"] * 2)
        for image, status in zip(images, (0, 1, 0, 1)):
            self.trainer("predict", self.model, image, "--labels=labels", status=status)
        self.assertEqual((self.folder / "labels/0.txt").read_text(), (self.folder / "painted/0.txt").read_text())

    def test_sorting_copies_an_image_to_each_class_that_it_shows(self):
        self.assertIn("1 into nothing/", self.trainer("predict", self.model, "new", "--sort", "sorted").stderr)
        copies = {(name.split("/")[0], content) for name, content in files_in(self.folder / "sorted").items()}
        names = {file: {box["name"] for box in boxes} or {"nothing"} for file, boxes in self.found.items()}
        self.assertEqual(copies, {(name, (self.folder / file).read_bytes()) for file in names for name in names[file]})

    def test_painted_pictures_are_refused_as_data_under_any_name(self):
        shutil.copy(self.folder / "new/2.png", self.folder / "new/3.jpg")
        self.trainer("predict", self.model, "new", "--save", "painted")
        for name in ("2.png", "3.jpg"):
            shutil.rmtree(self.folder / "data", ignore_errors=True)
            shutil.copytree(self.home / "images/train", self.folder / "data")
            shutil.copytree(self.home / "labels/train", self.folder / "data", dirs_exist_ok=True)
            shutil.copy(self.folder / "painted" / name, self.folder / "data" / f"renamed{name}")
            for command in (["new", "n.cfg", "--from", self.model], ["train", self.home / "scenes.cfg", "--out=o"]):
                said = self.trainer(*command, "--data=data", status=1).stderr
                self.assert_says(said, f"renamed{name}", "painted", "--labels")

    def test_a_detector_cannot_be_explained(self):
        self.assertIn("needs a classifier", self.trainer("predict", self.model, "new", "--explain", status=2).stderr)


class Classifier(ProgramTest):
    def train(self, cfg=TINY_CFG):
        return self.trainer_json(*self.tiny_job(cfg))["model"]

    def test_a_classifier_has_no_tiles(self):
        self.assertIn("needs a detector", self.trainer("predict", self.train(), "colours", "--tile", status=2).stderr)

    def test_sorting_never_moves_or_replaces_and_can_be_repeated(self):
        model, before = self.train(), files_in(self.folder / "colours")
        os.utime(self.folder / "colours/val/red/1.png", (1e9, 1e9))
        self.write("sorted/red/0.png", "the user's")
        for _ in range(2):
            self.trainer("predict", model, "colours/val", "--sort", "sorted", "--thresh", 0.34)
        expected = {name[len("val/") :]: content for name, content in before.items() if name.startswith("val/")}
        expected |= {"red/0-2.png": expected["red/0.png"], "red/0.png": b"the user's"}
        self.assertEqual((files_in(self.folder / "sorted"), files_in(self.folder / "colours")), (expected, before))
        self.assertEqual((self.folder / "sorted/red/1.png").stat().st_mtime, 1e9)
        self.trainer("predict", model, "colours/val", "--sort", "all", "--thresh", 1)
        self.assertEqual([len(os.listdir(self.folder / path)) for path in ("all", "all/unsure")], [1, 12])
        self.assertIn("outside", self.trainer("predict", model, "colours", "--sort", "colours/a/b", status=2).stderr)
        self.assertIn("--sort", self.trainer("predict", model, "colours", "--labels", "x", status=2).stderr)

    def test_the_threshold_comes_from_validation(self):
        def threshold(model):
            result = self.trainer("predict", model, "colours/val", "--sort", "sorted", "--json")
            limit = float(re.search(r"at most ([\d.]+)", result.stderr)[1])
            for one in map(json.loads, result.stdout.splitlines()):
                self.assertEqual("/unsure/" in one["sorted"], max(one["probabilities"]) <= limit)
            return limit

        cfg = TINY_CFG.replace("max_batches=30", "max_batches=200")
        right = threshold(self.train(cfg))
        for name in ("0.png", "1.png"):
            (self.folder / "colours/val/red" / name).rename(self.folder / "colours/val/blue" / f"wrong{name}")
        self.assertGreater(threshold(self.trainer_json(*self.tiny_job(cfg), "--fresh")["model"]), right)
        said = self.trainer("predict", "net.cfg", "out/net_last.weights", "colours", "--sort=x", status=1).stderr
        self.assertIn("--thresh", said)

    def test_names_of_classes_stay_text_and_stay_in_the_folder(self):
        self.train()
        self.write("out/net.names", "../up\nunsure\n=1+1\n")
        given = ["predict", "net.cfg", "out/net_final.weights", "colours/val", "--thresh=0"]
        heading, first, *_ = table(self.trainer(*given, "--sort=in/sorted", "--counts").stdout)
        self.assertEqual((heading[1:], first[1:]), (["../up", "unsure", "'=1+1"], ["1", "0", "0"]))
        self.assertEqual(sorted(os.listdir(self.folder / "in/sorted")), ["=1+1", "_.._up", "_unsure"])

    def test_the_heat_map_is_red_where_the_object_is(self):
        scenes.make_data(self.folder, detector=False)
        grey, green = bytes([130, 130, 130]), bytes(scenes.COLOURS[1])
        flat = scenes.classifier_cfg(300)
        pooled = flat.replace("[connected]", "[avgpool]\n[connected]")
        for name, cfg, width in (("pooled", pooled, 64), ("flat", flat, 64), ("cropped", pooled, 128)):
            self.write("scenes.cfg", cfg)
            model, margin = self.trainer_json("train", "scenes.cfg", "--fresh")["model"], (width - 64) // 2
            top = grey * (margin + 32) + green * 32 + grey * margin
            write_png(self.folder / f"{name}.png", width, 64, top * 32 + grey * width * 32)
            answer, plain = (self.trainer_json("predict", model, f"{name}.png", *flag) for flag in (["--explain"], []))
            self.assertEqual((answer["name"], answer["probabilities"]), ("green", plain["probabilities"]))
            rows, heat = read_png(self.folder / answer["saved"]), Counter()
            for x, y in itertools.product((*range(8, 24), *range(40, 56)), (*range(14, 28), *range(42, 56))):
                heat[x > 32, y > 32] += rows[y][3 * (margin + x)] - 0.55 * (green if x > 32 > y else grey)[0]
            self.assertGreater(heat.pop((True, False)), 1.5 * max(heat.values()), name)

    def test_the_report_has_a_heat_map_for_each_mistake(self):
        self.tiny_job()
        (self.folder / "colours/val/red/0.png").rename(self.folder / "colours/val/blue/wrong.png")
        self.trainer("eval", self.train(), "--save", "checked")
        for page in ("out/net.html", "checked/eval.html"):
            pictures, maps = (
                re.findall(f'"{key}":"([^"]+)"', (self.folder / page).read_text()) for key in ("jpeg", "heat")
            )
            self.assertTrue(len(pictures) == len(maps) > 0 and pictures != maps)
            self.assertTrue(base64.b64decode(maps[0]).startswith(b"\xff\xd8"))

    def test_the_table_of_layers_is_shown_only_when_asked(self):
        for flags in ([], ["--layers", "--fresh"]):
            self.assertEqual("layer  type" in self.trainer(*self.tiny_job(), *flags).stdout, bool(flags))
