"""Darknet's published networks train from their own cfg files, and a published model gives darknet's detections."""

import math
import re
import tempfile
import unittest
from pathlib import Path

from program import trainer_json
from published import CLASSIFIERS, DARKNET, DETECTORS, published_cfg, small_side
from published import YOLO_FASTEST as MODEL
from scenes import make_data, read_boxes


class Networks(unittest.TestCase):
    def check_training(self, name):
        cfg = published_cfg(name)
        with tempfile.TemporaryDirectory() as scratch:
            folder, classes = Path(scratch), 80 if name in DETECTORS else 1000
            make_data(folder, detector=name in DETECTORS, train=4, valid=1)
            with (folder / "scenes.names").open("a") as names:
                names.writelines(f"unused{label}\n" for label in range(3, classes))
            data = folder / "scenes.data"
            data.write_text(re.sub(r"valid=.*\n", "", data.read_text()).replace("classes=3", f"classes={classes}"))
            side = small_side(name)
            keys = ("batch=2", "subdivisions=1", f"width={side}", f"height={side}", "max_batches=2")
            flags = [word for key in keys for word in ("--set", key)]
            (result,) = trainer_json("train", cfg, "--data", data, *flags, cwd=folder)
            self.assertEqual(result["steps"], 2)
            self.assertTrue(math.isfinite(result["loss"]) and result["loss"] > 0, result)

    # The outer decorator's reason wins, so a missing package is never put down to ../shared.
    @unittest.skipUnless(DARKNET.is_dir(), "needs Debian's darknet")
    @unittest.skipUnless(MODEL.is_dir(), f"needs ../shared/models/{MODEL.name}")
    def test_yolo_fastest_on_two_photographs(self):
        for name in ("dog", "person"):
            photograph = DARKNET / "data" / f"{name}.jpg"
            (result,) = trainer_json("predict", f"{MODEL.name}.cfg", f"{MODEL.name}.weights", photograph, cwd=MODEL)
            expected = read_boxes(MODEL / f"{name}.txt")
            self.assertEqual(len(result["detections"]), len(expected))
            for label, confidence, *box in expected:
                (match,) = (
                    found
                    for found in result["detections"]
                    if found["class"] == label and all(abs(a - b) <= 0.005 for a, b in zip(found["box"], box))
                )
                self.assertAlmostEqual(match["confidence"], confidence, delta=0.02)


def add_test(name):
    setattr(Networks, f"test_{name.replace('-', '_')}_trains", lambda self: self.check_training(name))


for each in CLASSIFIERS + DETECTORS:
    add_test(each)
