"""Data that is shared, large, slow or odd, and runs that must notice trouble early."""

import csv
import math
import re
import subprocess

from support import TINY_CFG, TRAINER, ProgramTest, clean_environment, write_png

DETECTOR = """\
[net]
width=16
height=16
channels=3
batch=2
max_batches=4
burn_in=1000
learning_rate=0.001
[convolutional]
filters=6
stride=4
activation=linear
[yolo]
classes=1
anchors=4,4
iou_loss=ciou
"""


class Storage(ProgramTest):
    def listing(self, name):
        paths = [self.folder / name, *(self.folder / name).rglob("*")]
        return {path: path.stat().st_mtime_ns for path in paths}

    def test_two_jobs_share_read_only_data_and_write_nothing_beside_it(self):
        job = self.tiny_job()
        self.trainer(*job)
        before = self.listing("colours")
        for path in before:
            self.addCleanup(path.chmod, 0o755)
            path.chmod(0o555)
        jobs = [
            subprocess.Popen(
                [TRAINER, *job, "--out", name], cwd=self.folder, env=clean_environment(), stdout=subprocess.DEVNULL
            )
            for name in ("a", "b")
        ]
        self.assertEqual([process.wait() for process in jobs], [0, 0])
        self.trainer("check", *job[1:])
        self.assertEqual(self.listing("colours"), before)
        results = {(self.folder / name / "net_final.weights").read_bytes() for name in ("out", "a", "b")}
        self.assertEqual(len(results), 1)

    def test_only_check_opens_every_image_in_advance(self):
        job = [*self.tiny_job(), "--set=max_batches=1", "--set=batch=2", "--validate-every=0"]
        for index in range(9):
            self.write(f"colours/train/red/broken{index}.png", "")
        self.assertLess(self.trainer(*job).stderr.count("broken"), 9)
        self.assertEqual(self.trainer("check", *job[1:], status=1).stderr.count("broken"), 9)

    def test_twelve_megapixels_are_decoded_small_and_cached(self):
        self.write("net.cfg", TINY_CFG)
        write_png(self.folder / "photos/train/blue/0.png", 4000, 3000, bytes(3 * 4000 * 3000))
        for name in ("green", "red"):
            write_png(self.folder / f"photos/train/{name}/0.png", 16, 16, bytes(3 * 16 * 16))
        job = ["net.cfg", "--data=photos", "--threads=1", "--validate-every=0"]
        plan = self.trainer_json("check", *job)
        self.assertLess(plan["cache_mib"], 0.01)
        self.assertLess(plan["memory_mib"], 200)
        self.assertIn("to cache all the images", self.trainer("train", *job, "--set=max_batches=3").stdout)

    def test_validation_that_needs_more_memory_is_found_at_the_start(self):
        job = [*self.tiny_job(), "--mem=60mb", "--threads=1"]
        write_png(self.folder / "colours/val/blue/0.png", 3000, 2000, bytes(3 * 3000 * 2000))
        result = self.trainer(*job, status=1)
        self.assertRegex(result.stderr, r"needs [\d.]+ MiB of memory, and there is 60.0 MiB")
        self.assertFalse((self.folder / "out").exists())
        self.trainer(*job, "--validate-every=0")

    def test_formats_of_phones_and_browsers_are_named(self):
        job = self.tiny_job()
        (self.folder / "colours/train/red/a.HEIC").write_bytes(b"\0\0\0\x18ftypheic" + bytes(64))
        (self.folder / "colours/train/red/b.jpg").write_bytes(b"RIFF\0\0\0\0WEBPVP8 " + bytes(64))
        self.assert_says(self.trainer(*job).stderr, "a.HEIC: this is HEIC", "b.jpg: cannot decode the WebP", "2 so far")

    def test_weights_that_overflow_in_the_last_step_are_not_saved(self):
        job = self.tiny_job()
        self.trainer(*job, "--set=max_batches=1")
        kept = (self.folder / "out/net.checkpoint").read_bytes()
        error = self.trainer(
            *job, "--set=max_batches=2", "--set=learning_rate=1e38", "--set=decay=1e9", status=1
        ).stderr
        self.assert_says(error, "step 2", "NaN or infinite", "checkpoint of step 1 is whole")
        self.assertEqual((self.folder / "out/net.checkpoint").read_bytes(), kept)

    def test_no_objects_and_the_first_warm_up_step_give_finite_figures(self):
        self.write("net.cfg", DETECTOR)
        self.write("net.data", "train=set\nbackup=out\n")
        write_png(self.folder / "set/a.png", 16, 16, bytes(range(256)) * 3)
        self.write("set/a.txt", "")
        log = self.trainer("detector", "train", "net.data", "net.cfg").stdout
        self.assertNotRegex(log, r"(?i)\bnan\b|\binf\b")
        self.assertAlmostEqual(float(re.search(r" 1: .* ([\d.]+) rate", log)[1]) / 1e-15, 1, places=2)
        with (self.folder / "out/net.csv").open() as table:
            rows = list(csv.DictReader(table))
        self.assertEqual([math.isfinite(float(row["loss"])) for row in rows], [True] * 4)
        self.assertAlmostEqual(float(rows[0]["learning_rate"]) / 1e-15, 1, places=5)
