"""The head without anchors, crowded images, and tiles."""

import csv
import json
import random

import scenes
from support import ProgramTest, write_png

SIDE = 4  # A large image is this many scenes wide and high.


class Heads(ProgramTest):
    def setUp(self):
        super().setUp()
        scenes.make_data(self.folder, detector=True)

    def test_it_learns_with_the_same_bits_on_any_number_of_threads(self):
        self.write("scenes.cfg", scenes.yolox_cfg(500))
        runs = [self.trainer_json("train", "scenes.cfg", "--threads", count, "--out", count) for count in (1, 3)]
        self.assertGreater(runs[0]["map50"], 0.9)
        rows = csv.DictReader((self.folder / "1/scenes.csv").read_text(encoding="utf-8-sig").splitlines())
        tightest = max((row for row in rows if row["map50_95"]), key=lambda row: float(row["map50_95"]))
        self.assertEqual(runs[0]["best_step"], int(tightest["step"]))
        self.assertEqual(*((self.folder / run["weights"]).read_bytes() for run in runs))

    def test_new_gives_it_other_classes_and_keeps_its_boxes(self):
        self.write("scenes.cfg", scenes.yolox_cfg(500, "antialias=1"))
        model = self.trainer_json("train", "scenes.cfg")["model"]
        self.write("scenes.names", "green\nred\ndark blue\nnew\n")
        self.write("scenes.data", "train=train.txt\nvalid=valid.txt\nnames=scenes.names\n")
        self.assertEqual(self.trainer_json("new", "n.cfg", "--data=scenes.data", "--from", model)["classes_kept"], 3)
        found = [
            self.trainer_json("predict", *given, "images/valid/0.png", "--thresh=0.3")["detections"]
            for given in ([model], ["n.cfg", "n.start.weights", "--data=scenes.data"])
        ]
        old, new = ([(box["name"], box["box"]) for box in boxes if box["name"] != "new"] for boxes in found)
        self.assertTrue(old and old == new, found)

    def test_heads_of_two_kinds_and_wrong_channels_are_refused(self):
        mixed = scenes.yolox_cfg(1).replace("[yolox]", "[yolo]\nanchors=4,4", 1)
        for cfg, phrase in ((mixed, "none of another kind"), (scenes.yolox_cfg(1).replace("=5", "=4"), "needs 8")):
            self.write("scenes.cfg", cfg)
            self.assertIn(phrase, self.trainer("train", "scenes.cfg", status=1).stderr)

    def test_max_does_not_drop_objects(self):
        losses = set()
        for most in (1, 200):
            self.write("scenes.cfg", scenes.yolox_cfg(3) + f"max={most}\n")
            losses.add(self.trainer_json("train", "scenes.cfg", "--fresh")["loss"])
        self.assertEqual(len(losses), 1)


class Tiles(ProgramTest):
    def write_large(self, name, chance):
        """Squares lie anywhere in their parts of the image, so many are on a seam."""
        width, height = SIDE * scenes.WIDTH, SIDE * scenes.HEIGHT
        pixels, rows = bytearray(byte // 4 + 100 for byte in chance.randbytes(3 * width * height)), ""
        for place in range(SIDE * SIDE):
            w, h, label = chance.randint(14, 30), chance.randint(14, 28), chance.randrange(3)
            left = place % SIDE * scenes.WIDTH + chance.randint(0, scenes.WIDTH - w - 2)
            top = place // SIDE * scenes.HEIGHT + chance.randint(0, scenes.HEIGHT - h - 2)
            for y in range(top, top + h):
                pixels[3 * (y * width + left) : 3 * (y * width + left + w)] = bytes(scenes.COLOURS[label]) * w
            rows += f"{label} {(left + w / 2) / width} {(top + h / 2) / height} {w / width} {h / height}\n"
        write_png(self.folder / f"{name}.png", width, height, bytes(pixels))
        self.write(f"{name}.txt", rows)

    def setUp(self):
        super().setUp()
        chance = random.Random(1)
        for index in range(12):
            self.write_large(f"large/{'train' if index < 8 else 'val'}/{index}", chance)
        self.write("large/classes.txt", "\n".join(scenes.NAMES))
        self.scale = f"tile_width={scenes.WIDTH}\ntile_height={scenes.HEIGHT}\ntile_overlap=0.4\n"

    def assert_finds_each_once(self, model, *flags):
        self.assertGreater(self.trainer_json("eval", model, "--data=large", *flags)["map50"], 0.9)
        said = self.trainer("predict", model, "large/val", "--json", *flags).stdout
        count = sum(len(json.loads(line)["detections"]) for line in said.splitlines())
        self.assertAlmostEqual(count, 4 * SIDE * SIDE, delta=3)

    def test_a_model_of_small_images_covers_a_large_one_and_goes_on_learning_from_tiles(self):
        scenes.make_data(self.folder, detector=True, train=200)
        self.write("scenes.cfg", scenes.yolox_cfg(1200, self.scale).replace(".005", ".01"))
        model = self.trainer_json("train", "scenes.cfg")["model"]
        self.assertLess(self.trainer_json("eval", model, "--data=large")["map50"], 0.3)
        self.assert_finds_each_once(model, "--tile")
        self.write("net.cfg", scenes.yolox_cfg(400, f"tiles={SIDE * SIDE}\n{self.scale}").replace(".005", ".003"))
        run = self.trainer_json("train", "net.cfg", "backup/scenes_final.weights", "--data=large")
        self.assertEqual(run["steps_trained"], 400)
        self.assert_finds_each_once(run["model"])

    def test_training_on_tiles_does_not_depend_on_the_threads(self):
        self.write("net.cfg", scenes.yolox_cfg(1, f"tiles={SIDE * SIDE}\n{self.scale}"))
        job = ["train", "net.cfg", "--data=large"]
        runs = [self.trainer_json(*job, "--epochs=3", "--threads", count, "--out", count) for count in (1, 3)]
        self.assertEqual(runs[0]["steps"], 3 * SIDE * SIDE)
        self.assertEqual(*((self.folder / run["weights"]).read_bytes() for run in runs))

    def test_new_chooses_tiles_for_small_objects_or_says_that_they_are_too_small(self):
        for index in range(3):
            write_png(self.folder / f"set/{index}.png", 2000, 1500, bytes([index]) * 9000000)
            self.write(f"set/{index}.txt", "0 .5 .5 .01 .012\n")
        said = self.trainer("new", "a.cfg", "--data=set", "--from=scratch")
        self.assert_says(said.stdout, "about 25 tiles of 352x352")
        self.assertNotIn("too small to learn", said.stderr)
        said = self.trainer("new", "b.cfg", "--data=set", "--from=scratch", "--size=128")
        self.assert_says(self.trainer("new", "c.cfg", "--data=set", "--from=b.cfg").stdout, "about 25 tiles")
        self.trainer("new", "d.cfg", "--data=large", "--from=a.cfg")
        self.assertNotIn("tiles=", (self.folder / "d.cfg").read_text())
        self.assert_says(said.stderr + self.trainer("check", "b.cfg").stderr, "too small to learn")
