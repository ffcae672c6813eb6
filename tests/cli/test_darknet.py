"""Darknet's command forms: their flags, their files, and the lines that scripts parse."""

import json
import os
import re
import shlex
import shutil
import struct
import subprocess
import tempfile
import unittest
from pathlib import Path

from program import PROGRAM, trainer, trainer_json
from scenes import HEIGHT, NAMES, WIDTH, classifier_cfg, detector_cfg, make_data, read_boxes

NUMBER = r"(\d+\.\d{6,})"
STEP_END = rf"{NUMBER} rate, {NUMBER} seconds, (\d+) images, {NUMBER} hours left$"
MAP_LINE = r"^ mean average precision \(mAP@(0\.\d\d)\) = (\d\.\d{6}), or \d+\.\d\d % $"
FILES = ("scenes.data", "my.net.cfg", "backup/my_final.weights")


def lines_like(pattern, text):
    return re.findall(pattern, text, re.MULTILINE)


class Forms(unittest.TestCase):
    @classmethod
    def prepare(cls, cfg, *, detector):
        scratch = tempfile.TemporaryDirectory()
        cls.addClassCleanup(scratch.cleanup)
        cls.folder = Path(scratch.name)
        make_data(cls.folder, detector=detector)
        (cls.folder / FILES[1]).write_text(cfg)

    @classmethod
    def darknet(cls, line, *more, **options):
        return trainer(*line.split(), *more, "-nogpu", cwd=cls.folder, **options)

    def native(self, command, *more):
        return trainer_json(command, *FILES[1:], *more, "--data", FILES[0], cwd=self.folder)[0]


class Detector(Forms):
    @classmethod
    def setUpClass(cls):
        cls.prepare(detector_cfg(300), detector=True)
        with (cls.folder / "scenes.data").open("a") as data:
            data.write("saveweights=250\n")
        cls.log = cls.darknet("detector train scenes.data my.net.cfg -dont_show -map --threads 1").stdout

    def test_every_step_is_logged(self):
        steps = lines_like(rf"^ (\d+): {NUMBER}, {NUMBER} avg loss, {STEP_END}", self.log)
        self.assertEqual([(int(step[0]), int(step[5])) for step in steps], [(n, 8 * n) for n in range(1, 301)])
        self.assertAlmostEqual(float(steps[0][3]) / (0.005 / 20**4), 1, delta=0.01)
        self.assertAlmostEqual(float(steps[1][2]), 0.9 * float(steps[0][2]) + 0.1 * float(steps[1][1]), delta=1e-4)

    def test_map_is_logged_and_the_files_have_darknets_names(self):
        scores = lines_like(MAP_LINE, self.log)
        self.assertEqual(len(scores), 3)
        self.assertAlmostEqual(float(scores[-1][1]), self.native("eval")["map50"], delta=1e-6)
        weights = {path.name for path in (self.folder / "backup").glob("*.weights")}
        self.assertEqual(weights, {f"my_{kind}.weights" for kind in ("250", "best", "last", "final")})

    def test_finished_weights_need_clear(self):
        again = ("detector train", *FILES, "--out", "again", "--set", "max_batches=3")
        self.assertIn("-clear", self.darknet(*again, status=1).stderr)
        self.assertFalse((self.folder / "again/my_final.weights").exists())
        log = self.darknet(*again, "-clear", "-mjpeg_port", "8090").stdout
        self.assertEqual(lines_like(r"^ (\d+): ", log), ["1", "2", "3"])
        self.assertNotIn("mean average precision", log)

    def test_last_weights_resume(self):
        shutil.copytree(self.folder / "backup", self.folder / "longer")
        line = "detector train scenes.data my.net.cfg longer/my_last.weights --out longer --set max_batches=302"
        self.assertEqual(lines_like(r"^ (\d+): ", self.darknet(line).stdout), ["301", "302"])

    def test_map_and_its_flags(self):
        def measure(*flags):
            output = self.darknet("detector map", *FILES, *flags).stdout
            ((iou, score),) = lines_like(MAP_LINE, output)
            ((right, _, missed),) = lines_like(r"TP = (\d+), FP = (\d+), FN = (\d+), average IoU", output)
            self.assertIn(f"unique_truth_count = {int(right) + int(missed)} ", output)
            self.assertEqual(tuple(lines_like(r"^class_id = \d, name = (.*), ap = [\d.]+%", output)), NAMES)
            return iou, float(score), int(right)

        _, score, right = measure()
        self.assertAlmostEqual(score, self.native("eval")["map50"], delta=1e-6)
        strict = measure("-iou_thresh", ".75")
        self.assertTrue(strict[0] == "0.75" and strict[1] < score)
        self.assertNotEqual(measure("-iou_thresh", ".75", "-points", 11)[1], strict[1])
        sure = measure("-thresh", 0.95)
        self.assertTrue(sure[1] == score and sure[2] < right)
        self.assertNotEqual(measure("-iou_thresh", ".75", "-letter_box")[1], strict[1])

    def test_boxes_are_printed_in_pixels_from_the_left(self):
        image = "images/valid/1.png"
        output = self.darknet("detector test", *FILES, image, "-ext_output", "-thresh", ".2").stdout
        self.assertRegex(output, rf"^{image}: Predicted in {NUMBER} milli-seconds\.\n")
        box = r"\(left_x: +(-?\d+)   top_y: +(-?\d+)   width: +(\d+)   height: +(\d+)\)"
        printed = lines_like(rf"^(.*): (\d+)%\t{box}$", output)
        expected = self.native("predict", image, "--thresh", 0.2)["detections"]
        self.assertEqual(len(printed), len(expected))
        self.assertGreater(len(printed), 1)
        for (name, *figures), found in zip(printed, sorted(expected, key=lambda it: it["box"][0] - it["box"][2] / 2)):
            x, y, w, h = found["box"]
            exact = (100 * found["confidence"], (x - w / 2) * WIDTH, (y - h / 2) * HEIGHT, w * WIDTH, h * HEIGHT)
            self.assertEqual((name, *map(int, figures)), (found["name"], *map(round, exact)))
        self.assertEqual((self.folder / "predictions.jpg").read_bytes()[:2], b"\xff\xd8")

    def test_paths_on_standard_input_give_json_and_labels(self):
        paths = {'new/a "b".png': 'new/a "b".txt', "JPEGImages/c.png": "labels/c.txt"}
        for path in paths:
            (self.folder / path).parent.mkdir()
            shutil.copy(self.folder / "images/valid/1.png", self.folder / path)
        arguments = ("detector test", *FILES, "-out", "result.json", "-save_labels")
        output = self.darknet(*arguments, stdin="\r\n".join(paths)).stdout
        self.assertEqual(lines_like(r"^Enter Image Path: (.*): Predicted in", output), list(paths))
        frames = json.loads((self.folder / "result.json").read_text())
        self.assertEqual([(frame["frame_id"], frame["filename"]) for frame in frames], list(enumerate(paths, 1)))
        expected = self.native("predict", "images/valid/1.png")["detections"]
        for frame, labels in zip(frames, paths.values()):
            objects = [
                [found["class_id"], found["name"], found["confidence"], list(found["relative_coordinates"].values())]
                for found in frame["objects"]
            ]
            self.assertEqual(objects, [list(found.values()) for found in expected])
            self.assertEqual([row[0] for row in read_boxes(self.folder / labels)], [row[0] for row in objects])

        failed = self.darknet(*arguments, stdin="JPEGImages/c.png\nmissing.png\n", status=1)
        self.assertIn("standard input:2: missing.png", failed.stderr)
        self.assertEqual(len(json.loads((self.folder / "result.json").read_text())), 1)

    def test_each_path_is_answered_before_the_next_is_sent(self):
        command = [PROGRAM, "detector", "test", *FILES, "-nogpu"]
        with subprocess.Popen(command, cwd=self.folder, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
            process.stdin.write(b"images/valid/0.png\n")
            process.stdin.flush()
            self.assertIn(b"0.png: Predicted in", process.stdout.readline())
            process.communicate()
        self.assertEqual(process.returncode, 0)

    def test_detect_takes_its_names_from_coco_data(self):
        (self.folder / "cfg").mkdir()
        (self.folder / "other.names").write_text("x\nx\nx\n")
        detect = ("detect", *FILES[1:], "images/valid/1.png")
        self.assertRegex(self.darknet(*detect).stdout, rf"\n({'|'.join(NAMES)}): \d+%\n")
        (self.folder / "cfg/coco.data").write_text("classes=3\ntrain=/nowhere/train.txt\nnames=other.names\neval=coco")
        self.assertRegex(self.darknet(*detect).stdout, r"\nx: \d+%\n")

    def test_calc_anchors(self):
        output = self.darknet("detector calc_anchors scenes.data -num_of_clusters 4 -width 160 -height 120").stdout
        text = (self.folder / "anchors.txt").read_text()
        self.assertIn(f"anchors = {text}", output)
        sides = [int(side) for side in text.split(",")]
        areas = [width * height for width, height in zip(sides[::2], sides[1::2])]
        self.assertTrue(len(areas) == 4 and areas == sorted(areas) and min(sides) >= 28 and max(sides) <= 64, sides)
        self.assertGreater(float(lines_like(r"avg IoU = ([\d.]+) %", output)[0]), 75)
        self.assertIn("-width", self.darknet("detector calc_anchors scenes.data", status=2).stderr)

    def test_partial_makes_a_backbone(self):
        self.darknet("partial", *FILES[1:], "backbone.1", 1)
        whole, cut = ((self.folder / name).read_bytes() for name in (FILES[2], "backbone.1"))
        self.assertEqual(cut, struct.pack("<3iQ", 0, 2, 5, 0) + whole[20 : 20 + 4 * 8 * (4 + 27)])
        log = self.darknet("detector train scenes.data my.net.cfg backbone.1 --out tuned --set max_batches=1").stdout
        self.assertIn("1 of 7 layers", log)
        self.darknet("partial", *FILES[1:], "backbone.9", 9, status=1)
        self.darknet("partial", *FILES[1:], FILES[2], 1, status=2)
        self.assertEqual((self.folder / FILES[2]).read_bytes(), whole)

    def test_several_gpus_give_the_mpirun_line(self):
        words = ["detector", "train", "scenes.data", "it's $mine.cfg", "-map"]
        error = trainer(*words[:4], "-gpus", "0,2,3", words[4], cwd=self.folder, status=2).stderr
        cards = [] if "CUDA_VISIBLE_DEVICES" in os.environ else ["CUDA_VISIBLE_DEVICES=0,2,3"]
        self.assertEqual(shlex.split(error.splitlines()[-1]), [*cards, "mpirun", "-np", "3", PROGRAM, *words])

    def test_wrong_usage(self):
        for line, hint in (
            ("detector demo", "train, map, test, calc_anchors"),
            ("detector map scenes.data", "DATA CFG WEIGHTS"),
            ("detector test a b c -ext_ouput", "ext_output"),
            ("detector map a b c -iou_thresh 50", "-iou_thresh"),
            ("detector train a b -gpus 0,x", "0,1"),
            ("partial a b c none", "whole number"),
        ):
            with self.subTest(line):
                self.assertIn(hint, self.darknet(line, status=2).stderr)


class Classifier(Forms):
    @classmethod
    def setUpClass(cls):
        cls.prepare(classifier_cfg(40), detector=False)
        cls.log = cls.darknet("classifier train scenes.data my.net.cfg -topk -i -1").stdout

    def test_steps_are_logged_with_their_epochs(self):
        steps = lines_like(rf"^(\d+), (\d+\.\d\d\d): {NUMBER}, {NUMBER} avg, {STEP_END}", self.log)
        self.assertEqual([step[:2] for step in steps], [(str(n), f"{n / 8:.3f}") for n in range(1, 41)])

    def test_valid_agrees_with_eval_and_with_the_log(self):
        score = self.native("eval")
        line = f"23: top 1: {score['top1']:.6f}, top 2: {score['top_k']:.6f}\n"
        self.assertGreater(score["top1"], 0.9)
        self.assertEqual(self.darknet("classifier valid", *FILES).stdout, line)
        self.assertIn(line, self.log)

    def test_predict_lists_the_likeliest(self):
        image = "images/valid/2_dark blue.png"
        probabilities = self.native("predict", image)["probabilities"]
        expected = [(name, f"{p:.6f}") for p, name in sorted(zip(probabilities, NAMES), reverse=True)]
        output = self.darknet("classifier predict", *FILES, image).stdout
        self.assertEqual(lines_like(r"^([a-z ]+): ([\d.]+)$", output), expected[:2])
        output = self.darknet("classifier predict", *FILES, "-t", 3, stdin=f"{image}\n").stdout
        self.assertEqual(lines_like(r"^([a-z ]+): ([\d.]+)$", output), expected)
