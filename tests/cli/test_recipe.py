"""What `trainer new` finds out from the images: the safe changes, the rare classes and the range of the pixels."""

import csv
import itertools
import math
import random
import re
import struct

from support import ProgramTest, write_png

SIDE = 16
CONVOLUTION = "[convolutional]\nbatch_normalize=1\nfilters=8\nsize=3\nstride=2\npad=1\nactivation=leaky\n"
CFG = f"[net]\nwidth=16\nheight=16\nchannels=3\n{CONVOLUTION * 2}[connected]\noutput=2\nactivation=linear\n[softmax]\n"


def arrow(turn):
    """It points left, unless `turn` moves its pixels."""

    def make(chance):
        tip, middle = chance.randint(2, 5), chance.randint(6, 9)

        def colour(x, y):
            x, y = turn(x, y)
            return [30 if 2 * abs(y - middle) <= x - tip < 8 else 220] * 3

        return colour

    return make


def stripes(upright, dark=(60, 60, 60), light=(180, 180, 180)):
    def make(chance):
        shift = chance.randrange(6)
        return lambda x, y: dark if ((x if upright else y) + shift) % 6 < 3 else light

    return make


def plain(*colour):
    return lambda chance: lambda x, y: colour


LEFT, RIGHT = arrow(lambda x, y: (x, y)), arrow(lambda x, y: (SIDE - 1 - x, y))
UP, DOWN = arrow(lambda x, y: (y, x)), arrow(lambda x, y: (SIDE - 1 - y, x))


class RecipeTest(ProgramTest):
    def setUp(self):
        super().setUp()
        self.write("tiny.cfg", CFG)
        self.chance = random.Random(1)

    def write_class(self, folder, make, count, width=SIDE):
        for index in range(count):
            colour = make(self.chance)
            values = (value for y in range(SIDE) for x in range(width) for value in colour(x, y))
            pixels = bytes(value + self.chance.randint(-9, 9) for value in values)
            write_png(self.folder / f"{folder}/{index}.png", width, SIDE, pixels)

    def new(self, name, *flags):
        self.said = self.trainer("new", f"{name}.cfg", "--data", name, "--from", "tiny.cfg", *flags)
        return dict(re.findall(r"^(\w+)=(.*)$", (self.folder / f"{name}.cfg").read_text(), re.MULTILINE))


class Changes(RecipeTest):
    def changes_for(self, name, *classes, count=20):
        for label, make in enumerate(classes):
            self.write_class(f"{name}/train/{label}", make, count)
            self.write_class(f"{name}/val/{label}", make, 2)
        keys = self.new(name)
        off = {"flip": "0", "flip_vertical": "0", "exposure": "1", "saturation": "1"}
        return {key for key, value in off.items() if keys[key] != value}

    def test_each_change_is_off_only_where_it_moves_a_label(self):
        every = {"flip", "flip_vertical", "exposure", "saturation"}
        others = (stripes(True), stripes(False))
        for name, classes, off in (
            ("stripes", others, set()),
            ("sideways", (LEFT, RIGHT, *others), {"flip"}),
            ("upright", (UP, DOWN, *others), {"flip_vertical"}),
            ("roasts", (plain(100, 70, 40), plain(130, 91, 52)), {"exposure"}),
            ("tints", (plain(200, 100, 100), plain(200, 70, 70)), {"saturation", "exposure"}),
        ):
            with self.subTest(name):
                self.assertEqual(self.changes_for(name, *classes), every - off)
        self.assert_says(self.said.stdout, "mirroring is safe", "changing the saturation is off")

    def test_without_evidence_every_change_is_off(self):
        self.assertEqual(self.changes_for("alike", plain(99, 99, 99), plain(99, 99, 99)), set())
        self.assertEqual(self.changes_for("few", stripes(True), stripes(False), count=5), set())
        self.assert_says(self.said.stdout, "too small")

    def test_a_rare_mirror_pair_turns_mirroring_off(self):
        for label, (make, count) in enumerate(((LEFT, 3), (RIGHT, 3), (stripes(True), 40), (stripes(False), 40))):
            self.write_class(f"rare/train/{label}", make, count)
            self.write_class(f"rare/val/{label}", make, 1)
        keys = self.new("rare")
        self.assertEqual((keys["flip"], keys["exposure"]), ("0", "1.3"))

    def test_a_change_that_the_cfg_turns_off_stays_off(self):
        self.write("tiny.cfg", CFG.replace("[net]", "[net]\nflip=0"))
        self.assertEqual(
            self.changes_for("a", stripes(True), stripes(False)), {"flip_vertical", "exposure", "saturation"}
        )

    def test_a_detectors_objects_are_tested(self):
        for name, classes, flip in (("arrows", (LEFT, RIGHT), "0"), ("towers", (UP, DOWN), "1")):
            for index in range(60):
                colour, label = classes[index % 2](self.chance), index % 2
                left, top = self.chance.randrange(48), self.chance.randrange(48)
                values = (value for y in range(64) for x in range(64) for value in colour(x - left, y - top))
                write_png(self.folder / f"{name}/{index}.png", 64, 64, bytes(values))
                self.write(f"{name}/{index}.txt", f"{label} {(left + 8) / 64} {(top + 8) / 64} .25 .25\n")
            self.trainer("new", f"{name}.cfg", "--data", name, "--from=scratch", "--size=64")
            self.assertIn(f"\nflip={flip}\n", (self.folder / f"{name}.cfg").read_text())


class Classes(RecipeTest):
    def test_a_defect_at_the_edge_of_a_wide_image_is_seen(self):
        def defect(chance):
            left = chance.choice((0, 44))
            return lambda x, y: (230, 30, 30) if left <= x < left + 4 and 4 <= y < 12 else (110, 110, 110)

        for side in ("train", "val"):
            self.write_class(f"parts/{side}/good", plain(110, 110, 110), 20, width=48)
            self.write_class(f"parts/{side}/defect", defect, 20, width=48)
        self.new("parts", "--epochs=60")
        model = self.trainer_json("train", "parts.cfg")["model"]
        self.assertEqual(self.trainer_json("eval", model)["top1"], 1)
        self.assertEqual(self.trainer_json("predict", model, "parts/val/defect/0.png")["name"], "defect")

    def test_a_rare_class_is_sampled_more_often_for_any_number_of_threads(self):
        """The classes look the same, so the network can only learn how often each comes."""
        for side, counts in (("train", (2, 38)), ("val", (1, 1))):
            for label, count in enumerate(counts):
                self.write_class(f"set/{side}/{label}", plain(99, 99, 99), count)
        self.write(
            "tiny.cfg", "[net]\nwidth=1\nheight=1\nchannels=3\n[connected]\noutput=2\nactivation=linear\n[softmax]\n"
        )
        self.assertEqual(self.new("set")["balance"], "1")
        runs = [
            self.trainer_json("train", "set.cfg", f"--set=balance={on}", f"--threads={threads}", f"--out={on}{threads}")
            for on, threads in ((1, 1), (1, 3), (0, 1))
        ]
        self.assertEqual(*((self.folder / run["weights"]).read_bytes() for run in runs[:2]))
        for run, share in ((runs[0], 20 / 58), (runs[2], 2 / 40)):
            answer = self.trainer_json("predict", "set.cfg", run["weights"], "set/val/0/0.png")
            self.assertAlmostEqual(answer["probabilities"][0], share, delta=0.04)

    def test_the_best_weights_of_a_balanced_run_have_the_best_balanced_accuracy(self):
        """The classes overlap, so the threshold between them wanders, and top-1 favours the common class."""
        for side in ("train", "val"):
            for label, (grey, count) in enumerate(((110, 8), (100, 72))):
                self.write_class(
                    f"set/{side}/{label}",
                    lambda chance, grey=grey: plain(*[grey + chance.randint(-15, 15)] * 3)(chance),
                    count,
                )
        self.new("set", "--epochs=20")
        run = self.trainer_json("train", "set.cfg", "--validate-every=5", "--keep-every=5", "--threads=1")
        scores = {step: self.trainer_json("eval", "set.cfg", f"backup/set_{step}.weights") for step in range(5, 101, 5)}
        best = scores[run["best_step"]]
        self.assertEqual(best["balanced_accuracy"], max(score["balanced_accuracy"] for score in scores.values()))
        self.assertLess(best["top1"], max(score["top1"] for score in scores.values()))

    def test_with_label_smoothing_a_rare_class_gets_a_higher_bias_after_the_last_step(self):
        for label, count in enumerate((8, 72)):
            self.write_class(f"set/train/{label}", stripes(label), count)
            self.write_class(f"set/val/{label}", stripes(label), 2)
        self.new("set")
        odds = []
        for smoothing in (0, 0.01, 0.3):
            flags = ["learning_rate=1e-30", "max_batches=2", f"label_smooth_eps={smoothing}"]
            run = self.trainer_json("train", "set.cfg", "--fresh", *(f"--set={flag}" for flag in flags))
            image = min((self.folder / "set/val/0").iterdir())
            rare, common = self.trainer_json("predict", "set.cfg", run["weights"], image)["probabilities"]
            odds.append(math.log(rare / common))
        self.assertAlmostEqual(odds[1] - odds[0], math.log(5) * 24 / 32, places=4)
        self.assertAlmostEqual(odds[2] - odds[0], math.log(0.7 / 0.3) / 2, places=4)
        longer = [f"--set={flag}" for flag in (*flags, "max_batches=4")]
        for start, steps in (([], 2), (["--fresh"], 4)):
            run = self.trainer_json("train", "set.cfg", *longer, *start)
            self.assertEqual(run["steps_trained"], steps)
            rare, common = self.trainer_json("predict", "set.cfg", run["weights"], image)["probabilities"]
            odds.append(math.log(rare / common))
        self.assertAlmostEqual(odds[3], odds[4], places=4, msg="A run that is made longer must not get the rise twice.")

    def test_the_final_weights_win_unless_an_earlier_score_is_clearly_higher(self):
        for side in ("train", "val"):
            for label, grey in enumerate((115, 100)):
                self.write_class(
                    f"set/{side}/{label}",
                    lambda chance, grey=grey: plain(*[grey + chance.randint(-15, 15)] * 3)(chance),
                    40,
                )
        self.new("set", "--epochs=10")
        seen = set()
        for seed, rate in itertools.product(range(6), ("0.02", "3")):
            flags = ["policy=steps", "steps=45", f"scales={float(rate) / 0.02}", "learning_rate=0.02", "prefer_final=1"]
            run = self.trainer_json(
                "train", "set.cfg", "--fresh", f"--seed={seed}", *(f"--set={flag}" for flag in flags)
            )
            rows = csv.DictReader((self.folder / "backup/set.csv").read_text(encoding="utf-8-sig").splitlines())
            highest = max(float(row["top1"]) for row in rows if row["top1"])
            is_clear = highest > run["interval"][1]
            self.assertAlmostEqual(run["best_score"], highest if is_clear else run["top1"], places=5)
            seen.add((is_clear, highest > run["top1"] + 1e-5))
        self.assertLessEqual({(True, True), (False, True)}, seen)


class Ranges(RecipeTest):
    def write_thermal(self, hot=None):
        for index in range(24):
            colour = stripes(index % 2)(self.chance)
            values = [7000 + colour(x % 256, x // 256)[0] + self.chance.randrange(9) for x in range(256 * 256)]
            values[0] = hot or values[0]
            path = self.folder / f"thermal/{index % 2}/{index}.pgm"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(b"P5 256 256 65535\n" + struct.pack(f">{len(values)}H", *values))

    def test_the_range_is_measured_without_stray_pixels_and_is_not_asked_for_again(self):
        self.write_thermal(hot=65535)
        low, high = map(float, self.new("thermal")["pixel_range"].split(","))
        self.assertTrue(6700 < low <= 7060 and 7189 <= high < 7500, (low, high))
        again = self.trainer("new", "b.cfg", "--data=thermal", "--from=thermal.cfg")
        self.assertNotIn("pixel_range", self.said.stderr + again.stderr)

    def test_a_cfg_that_would_make_the_images_flat_is_refused_with_the_line_to_add(self):
        self.write_thermal()
        job = ["train", "tiny.cfg", "--data=thermal", "--set=max_batches=1", "--set=batch=4"]
        for wrong in ([], ["--set=pixel_range=0,4096"]):
            line = self.trainer(*job, *wrong, status=1).stderr.splitlines()[-1]
            self.assertRegex(line, r"pixel_range=70\d\d,71\d\d$")
            self.assert_says(self.trainer("check", *job[1:], *wrong, status=1).stderr, line.split()[-1])
        model = self.trainer_json(*job, "--set", line.split()[-1])["model"]
        (self.folder / "warm.pgm").write_bytes(b"P5 2 1 65535\n" + struct.pack(">2H", 9000, 9600))
        self.assert_says(self.trainer("predict", model, "warm.pgm").stderr, "warm.pgm", "9000 to 9600")
