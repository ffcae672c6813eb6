"""Weights that we trained give our results in OpenCV and in darknet, and pycocotools agrees with our mAP."""

import re
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

import cv2
from peers import compare_with_opencv, pycocotools_map
from program import trainer_json
from scenes import NAMES, classifier_cfg, detector_cfg, make_data


class Deployment(unittest.TestCase):
    def train(self, cfg, **data):
        scratch = tempfile.TemporaryDirectory()
        self.addCleanup(scratch.cleanup)
        self.folder = Path(scratch.name)
        self.cfg, self.weights = self.folder / "scenes.cfg", self.folder / "backup/scenes_final.weights"
        self.cfg.write_text(cfg)
        make_data(self.folder, **data)
        (result,) = trainer_json("train", self.cfg, cwd=self.folder)
        self.images = sorted((self.folder / "images/valid").iterdir())
        return result

    def test_a_detector_in_opencv(self):
        self.train(detector_cfg(400, head="mask=0,1"), detector=True)
        tally = compare_with_opencv(self.cfg, self.weights, self.images, 64, self.folder / "resized")
        self.assertGreater(tally["matched"], 20)
        self.assertEqual((tally["only ours"], tally["only OpenCV's"]), (0, 0))
        self.assertLess(max(tally["confidence gap"], tally["box gap"]), 1e-3)

    def test_map_in_pycocotools(self):
        # Stopped early, so that there are misses and false alarms to rank.
        ours = self.train(detector_cfg(120), detector=True, valid=200)
        labelled = {image: self.folder / "labels/valid" / f"{image.stem}.txt" for image in self.images}
        map50, map50_95 = pycocotools_map(self.cfg, self.weights, labelled, len(NAMES))
        self.assertTrue(0.2 < map50 < 0.97, map50)
        self.assertAlmostEqual(ours["map50"], map50, delta=0.01)
        self.assertAlmostEqual(ours["map50_95"], map50_95, delta=0.01)

    @unittest.skipUnless(shutil.which("darknet"), "needs Debian's darknet")
    def test_a_classifier_in_darknet(self):
        self.train(classifier_cfg(12).replace("learning_rate=.02", "learning_rate=.001"), detector=False)
        (self.folder / "darknet.data").write_text("classes=3\nnames=scenes.names\ntop=3\n")
        uncertain = 0
        for image in self.images[:6]:
            # At the network's size, since that darknet letterboxes.
            cv2.imwrite(str(self.folder / "input.png"), cv2.resize(cv2.imread(str(image)), (24, 24)))
            (ours,) = trainer_json("predict", self.cfg, self.weights, "input.png", cwd=self.folder)
            command = ["darknet", "classifier", "predict", "darknet.data", self.cfg, self.weights, "input.png"]
            output = subprocess.run(command, cwd=self.folder, capture_output=True, text=True, check=True).stdout
            theirs = {name: float(percent) / 100 for percent, name in re.findall(r"([\d.]+)%: (.+)", output)}
            for name, probability in zip(NAMES, ours["probabilities"]):
                self.assertAlmostEqual(probability, theirs[name], delta=3e-4)
                uncertain += 0.02 < probability < 0.98
        self.assertGreater(uncertain, 0)
