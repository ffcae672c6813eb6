"""trainer check."""

import json
import struct

from scenes import detector_cfg, make_data, read_boxes
from support import CLASSES, ProgramTest


class Check(ProgramTest):
    def setUp(self):
        super().setUp()
        self.train = self.tiny_job()
        self.check = ["check", *self.train[1:]]

    def test_sound_data_gives_counts_memory_and_time_and_nothing_is_written(self):
        result = self.trainer_json(*self.check)
        self.assertEqual(result["faults"], [])
        self.assertEqual(result["classes"], [{"name": name, "training": 12, "validation": 4} for name in CLASSES])
        self.assertGreater(result["memory_mib"], 1)
        self.assertAlmostEqual(result["run_seconds"] * result["images_per_second"], 30 * 8, 3)
        self.assertFalse((self.folder / "out").exists())
        self.assert_says(
            self.trainer(*self.check).stdout, "36 training and 12 validation", "memory", "time", "no faults"
        )

    def test_all_faults_come_at_once(self):
        self.write("colours/train/red/3.png", "not an image")
        self.write("colours/val/blue/1.png", "")
        self.write("bad.weights", "<html>")
        self.write("file", "")
        result = self.trainer(
            *self.check, "bad.weights", "--mem", "1mb", "--out", "file/out", "--trace", "absent/t", status=1
        )
        self.assert_says(
            result.stderr, "red/3.png", "blue/1.png", "bad.weights", "of memory", "file/out", "absent/t", "6 faults"
        )

    def test_a_checkpoint_that_would_not_resume(self):
        self.trainer(*self.train)
        self.trainer(*self.check)
        self.assertIn("seed 1, not 2", self.trainer(*self.check, "--seed", 2, status=1).stderr)

    def test_missing_data_is_a_fault(self):
        (fault,) = json.loads(self.trainer("check", "net.cfg", "--json", status=1).stdout)["faults"]
        self.assertIn("--data", fault)

    def test_a_detectors_boxes_labels_and_preview(self):
        make_data(self.folder, detector=True, train=16, valid=4)
        self.write("scenes.cfg", detector_cfg(10))
        result = self.trainer_json("check", "scenes.cfg", "--preview", "p.png")
        labels = [box[0] for path in (self.folder / "labels/train").iterdir() for box in read_boxes(path)]
        self.assertEqual([row["training"] for row in result["classes"]], [labels.count(label) for label in range(3)])
        width, height = struct.unpack(">II", (self.folder / "p.png").read_bytes()[16:24])
        self.assertTrue(width == height > 4 * 256)
        self.write("labels/train/1.txt", "7 .5 .5 .2 .2\n")
        self.write("labels/train/2.txt", "0 .5 .5\n")
        self.assert_says(self.trainer("check", "scenes.cfg", status=1).stderr, "1.txt:1", "2.txt:1", "2 faults")
