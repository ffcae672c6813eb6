"""The split that trainer makes: it lasts, it keeps copies together, and it validates nothing that was trained on."""

import math
import random
import shutil
from collections import Counter

import scenes
from data_writers import noise, recorded_sides
from support import TINY_CFG, ProgramTest, write_png

NAMES = ["ant", "bee", "cow"]


def waves(path, number, side=48):
    """A smooth picture, which is the same one at any size."""
    chance = random.Random(number)
    terms = [[chance.uniform(-7, 7) for _ in range(3)] for _ in range(9)]
    places = [((x + 0.5) / side, (y + 0.5) / side) for y in range(side) for x in range(side)]
    pixels = bytes(
        int(128 + sum(40 * math.sin(a * x + b * y + c) for a, b, c in terms[channel::3]))
        for x, y in places
        for channel in range(3)
    )
    write_png(path, side, side, pixels)


class SplitTest(ProgramTest):
    def setUp(self):
        super().setUp()
        self.write("c.cfg", TINY_CFG)

    def add(self, first, count, folder="set"):
        for name in NAMES:
            for index in range(first, first + count):
                noise(self.folder / f"{folder}/{name}/{index}.png", (name, index))

    def new(self, name, *flags, data="set"):
        self.trainer("new", f"{name}.cfg", "--data", data, "--from=c.cfg", "--epochs=1", *flags)

    def sides(self, name="n", *flags):
        self.trainer("train", f"{name}.cfg", "--fresh", "--set=max_batches=1", "--threads=1", *flags)
        return recorded_sides(self.folder / f"backup/{name}.split")


class Properties(SplitTest):
    def change(self, chance, files, fresh):
        """`files` has the picture of each path."""
        old = chance.choice(sorted(files))
        new = f"{chance.choice(NAMES)}/{chance.choice(['', 'deep/'])}{fresh}.png"
        source, target = self.folder / "set" / old, self.folder / "set" / new
        target.parent.mkdir(exist_ok=True)
        action = chance.choice(["add", "add", "delete", "move", "copy", "resize", "replace", "restore"])
        if action in ("add", "restore"):
            files[new] = fresh if action == "add" else chance.randrange(30)
            waves(target, files[new])
            return
        files[new] = files[old]
        if action in ("resize", "replace"):
            waves(target, files[new], chance.choice([32, 40, 64]))
        else:
            shutil.copy(source, target)
        if action in ("delete", "move", "replace"):
            source.unlink()
            del files[old]
        if action == "delete":
            target.unlink()
            del files[new]

    def test_no_image_changes_side_and_no_copies_are_parted(self):
        for seed in range(4):
            chance = random.Random(seed)
            shutil.rmtree(self.folder / "set", ignore_errors=True)
            files = {f"{NAMES[number % 3]}/{number}.png": number for number in range(30)}
            for path, number in files.items():
                waves(self.folder / "set" / path, number)
            self.new(f"n{seed}", "--seed", seed)
            known = {}
            for round_ in range(7):
                sides = self.sides(f"n{seed}", "--seed", round_)
                self.assertEqual(set(sides), set(files))
                for path, side in sides.items():
                    self.assertEqual(known.setdefault(files[path], side), side, (seed, round_, path))
                shutil.rmtree(self.folder / "backup")
                for step in range(8):
                    self.change(chance, files, 100 + 8 * round_ + step)
            self.assertIn("val", known.values())

    def test_every_class_is_trained_and_every_class_of_five_images_is_validated(self):
        self.write("y.cfg", scenes.detector_cfg(1))
        for seed in range(12):
            chance = random.Random(seed)
            labels = [{int(24 * chance.random() ** 3) for _ in range(chance.randint(0, 3))} for _ in range(60)]
            for index, own in enumerate(labels):
                noise(self.folder / f"set{seed}/{index}.png", (seed, index))
                self.write(f"set{seed}/{index}.txt", "".join(f"{label} .5 .5 .2 .2\n" for label in own))
            self.trainer("new", f"n{seed}.cfg", "--data", f"set{seed}", "--from=y.cfg")
            sides = recorded_sides(self.folder / f"n{seed}.split")
            counts = Counter((label, sides[f"{index}.png"]) for index, own in enumerate(labels) for label in own)
            for label in set().union(*labels):
                self.assertGreater(counts[label, "train"], 0, seed)
                self.assertTrue(counts[label, "val"] > 0 or counts[label, "train"] < 5, seed)
            self.assertIn(Counter(sides.values())["val"], range(5, 12), seed)


class Records(SplitTest):
    def test_roboflows_variants_stay_together(self):
        for name in NAMES:
            for index in range(60):
                noise(self.folder / f"set/{name}/p{index // 3}_png.rf.{index:032x}.png", (name, index))
        self.new("n")
        sides = recorded_sides(self.folder / "n.split")
        self.assertEqual(
            Counter(side for _, side in {(p.split(".")[0], s) for p, s in sides.items()}), {"train": 54, "val": 6}
        )

    def test_a_run_without_a_project_keeps_its_sides_until_the_seed_changes(self):
        self.add(0, 20)
        first = self.sides("c", "--data=set")
        self.add(20, 10)
        second = self.sides("c", "--data=set")
        self.assertEqual(({path: second[path] for path in first}, Counter(second.values())["val"]), (first, 9))
        self.assertNotEqual(self.sides("c", "--data=set", "--seed=2"), second)

    def test_nothing_is_validated_that_any_earlier_weights_were_trained_on(self):
        self.add(0, 20, "own/train")
        self.add(20, 3, "own/val")
        self.new("one", data="own")
        self.sides("one")
        self.add(23, 10, "other")
        self.new("two", "--weights=backup/one_final.weights", data="other")
        trained = {path for path, side in self.sides("two").items() if side == "train"}
        trained |= {f"{name}/{index}.png" for name in NAMES for index in range(20)}
        self.add(0, 40)
        self.new("three", "--weights=backup/two_final.weights")
        held = {path for path, side in self.sides("three").items() if side == "val"}
        self.assertEqual((len(held), held & trained), (12, set()))
        self.add(33, 5, "mixed/train")
        self.add(18, 4, "mixed/val")
        self.new("four", "--weights=backup/one_final.weights", data="mixed")
        self.assertEqual(self.trainer_json("train", "four.cfg")["images"], 6)
        self.assertEqual(self.trainer_json("eval", "four.cfg", "backup/four_final.weights")["images"], 6)

    def test_a_record_that_is_cut_short_is_refused(self):
        self.add(0, 10)
        self.new("n")
        lines = (self.folder / "n.split").read_text().splitlines(keepends=True)
        self.write("n.split", "".join(lines[:9]))
        self.assert_says(self.trainer("train", "n.cfg", status=1).stderr, "n.split", "cut short")

    def test_check_lists_every_copy(self):
        for number in range(24):
            waves(self.folder / f"set/train/{NAMES[number % 3]}/{number}.png", number)
        for number in range(9):
            waves(self.folder / f"set/val/{NAMES[number % 3]}/{number}.png", number, 32)
        waves(self.folder / "set/train/bee/wrong.png", 12, 64)
        copies = self.trainer_json("check", "c.cfg", "--data=set")["copies"]
        expected = [
            ([f"set/{side}/{NAMES[n % 3]}/{n}.png" for side in ("train", "val")], True, False) for n in range(9)
        ]
        expected.append((["set/train/ant/12.png", "set/train/bee/wrong.png"], False, True))
        self.assertEqual(sorted(tuple(group.values()) for group in copies), sorted(expected))
