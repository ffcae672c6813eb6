"""A small detector trains, evaluates, predicts and saves its pictures."""

import tempfile
import unittest
from pathlib import Path

from program import trainer, trainer_json
from scenes import NAMES, detector_cfg, make_data, read_boxes

WEIGHTS = "backup/scenes_final.weights"


class Detector(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        scratch = tempfile.TemporaryDirectory()
        cls.addClassCleanup(scratch.cleanup)
        cls.folder = Path(scratch.name)
        make_data(cls.folder, detector=True)
        (cls.folder / "scenes.cfg").write_text(detector_cfg(1000))
        (cls.trained,) = trainer_json("train", "scenes.cfg", "--threads", 1, cwd=cls.folder)

    def train(self, name, cfg, *flags):
        (self.folder / f"{name}.cfg").write_text(cfg)
        (result,) = trainer_json("train", f"{name}.cfg", "--data", "scenes.data", *flags, cwd=self.folder)
        return result

    def test_it_learns_and_eval_agrees(self):
        self.assertGreater(self.trained["map50"], 0.9)
        (result,) = trainer_json("eval", "scenes.cfg", WEIGHTS, cwd=self.folder)
        self.assertEqual(result["images"], 24)
        self.assertAlmostEqual(result["map50"], self.trained["map50"], delta=1e-6)
        self.assertTrue(0.3 < result["map50_95"] < result["map50"])
        table = trainer("eval", "scenes.cfg", WEIGHTS, cwd=self.folder).stdout
        for name in NAMES:
            self.assertIn(name, table)

    def test_images_and_labels_folders_score_as_lists_do(self):
        (result,) = trainer_json("eval", "scenes.cfg", WEIGHTS, "--data", ".", cwd=self.folder)
        self.assertAlmostEqual(result["map50"], self.trained["map50"], delta=1e-6)

    def test_predict_finds_the_objects_and_saves_them(self):
        results = trainer_json("predict", "scenes.cfg", WEIGHTS, "images/valid", "--save", "drawn", cwd=self.folder)
        self.assertEqual(len(results), 24)
        found = total = 0
        for result in results:
            stem, detections = Path(result["file"]).stem, result["detections"]
            confidences = [detection["confidence"] for detection in detections]
            self.assertEqual(confidences, sorted(confidences, reverse=True))
            self.assertTrue(all(detection["name"] == NAMES[detection["class"]] for detection in detections))
            saved = read_boxes(self.folder / "drawn" / f"{stem}.txt")
            self.assertEqual([row[0] for row in saved], [detection["class"] for detection in detections])
            self.assertEqual(len(list((self.folder / "drawn").glob(f"{stem}.*"))), 2)
            for truth in read_boxes(self.folder / "labels/valid" / f"{stem}.txt"):
                total += 1
                found += any(all(abs(a - b) < 0.12 for a, b in zip(row, truth)) for row in saved)
        self.assertGreater(found, 0.85 * total)

    def test_a_higher_threshold_keeps_the_most_confident(self):
        def detections(threshold):
            arguments = ("scenes.cfg", WEIGHTS, "images/valid/1.png", "--thresh", threshold)
            return trainer_json("predict", *arguments, cwd=self.folder)[0]["detections"]

        many, few = detections(0.001), detections(0.3)
        self.assertGreater(len(many), len(few))
        self.assertEqual([each for each in many if each["confidence"] > 0.3], few)

    def test_ciou_in_a_letterbox_and_region_learn_too(self):
        ciou = detector_cfg(1000, "letter_box=1", "iou_loss=ciou\niou_normalizer=.2\nnms_kind=diounms\niou_thresh=.5")
        region = detector_cfg(1000).split("[yolo]")[0] + (
            "[region]\nclasses=3\nnum=2\nanchors=.9,1.1,1.4,1.8\nsoftmax=1\nbias_match=1\n"
            "object_scale=2\ncoord_scale=2\njitter=.1\n"
        )
        for name, cfg in (("ciou", ciou), ("region", region)):
            with self.subTest(name):
                self.assertGreater(self.train(name, cfg, "--threads", 1)["map50"], 0.8)

    def test_any_thread_count_gives_the_same_bits(self):
        cfg = detector_cfg(135, "mosaic=1\nmixup=1\nhue=.1\nsaturation=1.5\nblur=1\nsubdivisions=2", "random=1")
        weights = set()
        for threads in (1, 2, 5):
            self.train("bits", cfg, "--threads", threads, "--out", f"bits{threads}")
            weights.add((self.folder / f"bits{threads}/bits_final.weights").read_bytes())
        self.assertEqual(len(weights), 1)
        self.train("bits", cfg.replace("random=1", ""), "--out", "fixed")
        self.assertNotIn((self.folder / "fixed/bits_final.weights").read_bytes(), weights)
