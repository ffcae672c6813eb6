"""Every case in tests/vectors, end to end. $TRAINER_DEVICE chooses the device."""

import shutil
import struct
import tempfile
import unittest
from pathlib import Path

from program import ROOT, trainer_json
from scenes import read_boxes

CASES = sorted(path for path in (ROOT / "tests/vectors").iterdir() if path.is_dir())
HEADER_BYTES = 20


def read_weights(path):
    return [value for (value,) in struct.iter_unpack("<f", path.read_bytes()[HEADER_BYTES:])]


class Vectors(unittest.TestCase):
    def assert_close(self, actual, expected, tolerance):
        self.assertEqual(len(actual), len(expected))
        for index, (ours, darknets) in enumerate(zip(actual, expected)):
            self.assertAlmostEqual(ours, darknets, delta=tolerance, msg=f"at value {index}")

    def check_inference(self, case):
        (result,) = trainer_json("predict", "net.cfg", "net.weights", "input.png", cwd=case)
        if case.name.startswith("yolo-"):
            rows = [[found["class"], found["confidence"], *found["box"]] for found in result["detections"]]
        else:
            rows = [[probability] for probability in result["probabilities"]]
        expected = read_boxes(case / "expected.txt")
        self.assertEqual(len(rows), len(expected))
        for row, expected_row in zip(rows, expected):
            self.assert_close(row, expected_row, 1e-4)

    def check_training(self, case):
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(shutil.copytree(case, Path(scratch) / "case"))
            logged = case / "loss.txt"
            losses = [float(word) for word in logged.read_text().split()] if logged.exists() else []
            if not losses:
                trainer_json("train", "net.cfg", "net.weights", "--out", "out", cwd=folder)
            # A step at a time, since a run's result holds one loss. Each run continues the one before.
            average = losses[0] if losses else 0
            for step, loss in enumerate(losses, 1):
                (result,) = trainer_json(
                    "train", "net.cfg", "net.weights", "--out", "out", "--set", f"max_batches={step}", cwd=folder
                )
                average = 0.9 * average + 0.1 * loss
                self.assertEqual(result["steps"], step)
                self.assertAlmostEqual(result["loss"], average, delta=1e-5 * loss)
            after = read_weights(case / "after.weights")
            self.assert_close(read_weights(folder / "out/net_final.weights"), after, 1e-5)

    def test_none_is_missing(self):
        self.assertEqual(len(CASES), 36)


def add_test(case):
    check = Vectors.check_training if case.name.startswith("train-") else Vectors.check_inference
    setattr(Vectors, "test_" + case.name.replace("-", "_"), lambda self: check(self, case))


for each in CASES:
    add_test(each)
