"""The two promises: what worked with release 0.1.0 still works, and its checkpoints resume.

A failure here means that a user's script, program or run would break. Fix the source, and leave the fixtures alone.
"""

import json
import os
import re
import shutil
import struct
import subprocess
import unittest
from pathlib import Path

from launcher import largest_difference
from replay import RELEASE, replay
from support import ROOT, ProgramTest, clean_environment

BUILD = Path(os.environ.get("TRAINER_BUILD", ROOT / "build"))
RUNS = json.loads((RELEASE / "runs.json").read_text())
# Other instruction sets round differently.
TOLERANCE = 1e-5


class Commands(unittest.TestCase):
    def test_every_recorded_command_gives_all_that_it_gave(self):
        """Later releases may add keys, columns, lines and files."""
        for command, recorded in RUNS.items():
            with self.subTest(command):
                facts, output = replay(command)
                self.assertEqual([fact for fact in recorded if fact not in facts], [], output)


class WithInputs(ProgramTest):
    def setUp(self):
        super().setUp()
        shutil.copytree(RELEASE / "inputs", self.folder, dirs_exist_ok=True)


class Library(WithInputs):
    def check_program(self, name):
        program = BUILD / RELEASE.relative_to(ROOT) / name
        result = subprocess.run(
            [program], cwd=self.folder, env=clean_environment(), capture_output=True, text=True, check=False
        )
        self.assertEqual((result.returncode, result.stdout + result.stderr), (0, ""))

    def test_the_program_works_when_compiled_with_the_released_header(self):
        self.check_program("with_released_header")

    def test_the_program_works_when_compiled_with_todays_header(self):
        self.check_program("with_todays_header")

    def test_the_program_calls_every_released_function(self):
        header, program = (
            set(re.findall(r"\b(trainer_\w+)\(", (RELEASE / name).read_text()))
            for name in ("include/trainer.h", "program.c")
        )
        self.assertEqual(program, header)


class Checkpoints(WithInputs):
    DETECTOR = ("train", "detector.cfg", "--out", "validated")

    def assert_weights(self, ours, released):
        self.assertLessEqual(largest_difference(self.folder / ours, self.folder / released), TOLERANCE)

    def test_adam_resumes_in_the_middle_of_averaging(self):
        run = self.trainer_json("train", "classifier.cfg", "--out", "averaging")
        self.assertEqual((run["steps"], run["steps_trained"]), (2100, 1025))
        self.assert_weights("averaging/classifier_final.weights", "classifier.weights")

    def test_a_detector_resumes(self):
        run = self.trainer_json(*self.DETECTOR, "--set", "max_batches=210")
        self.assertEqual(run["steps_trained"], 10)
        self.assert_weights("validated/detector_final.weights", "detector.weights")

    def test_the_last_score_survives(self):
        run = self.trainer_json(*self.DETECTOR)
        self.assertEqual((run["steps_trained"], run["score_step"], run["images"]), (0, 200, 6))
        self.assertAlmostEqual(run["map50"], 0.3472222, places=6)
        self.assertAlmostEqual(run["map50_95"], 0.15972222, places=6)

    def test_the_best_score_and_the_count_of_validations_since_survive(self):
        """The best score is 0.538, at step 190. Step 210 beats only the last score, and step 270 beats both."""
        best = self.folder / "validated/detector_best.weights"
        run = self.trainer_json(*self.DETECTOR, "--set=max_batches=270", "--validate-every=10", "--patience=2")
        self.assertEqual(run["steps"], 210)
        self.assertTrue(0.35 < run["map50"] < 0.53, run["map50"])
        self.assertFalse(best.exists())
        self.trainer(*self.DETECTOR, "--set=max_batches=270", "--validate-every=270", "--patience=9")
        self.assertEqual(struct.unpack_from("<Q", best.read_bytes(), 12)[0], 270 * 4)
