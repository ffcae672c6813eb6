"""The plan is the peak. These tests measure memory, so a sanitised build leaves them out."""

import re
import shutil

import memory
import scenes
from support import TINY_CFG, ProgramTest


class Peaks(ProgramTest):
    def run_in(self, mebibytes, *arguments, limit=None):
        return memory.run(self.folder, [*arguments, "--mem", f"{mebibytes}mb", "--device", "cpu"], limit)

    def test_random_jobs(self):
        for seed in range(4):
            self.assertGreater(memory.check_case(seed)[0], 0.2)

    def test_a_young_detector_with_many_classes_validates_within_its_plan(self):
        scenes.make_data(self.folder, detector=True, train=8, valid=100)
        self.write("scenes.data", "train=train.txt\nvalid=valid.txt\n")
        cfg = scenes.detector_cfg(2).replace("classes=3", "classes=80").replace("16\nsize=1", "170\nsize=1")
        self.write("scenes.cfg", cfg.replace("=64", "=320").replace("batch=8", "batch=1"))
        ending = self.run_in(64, "train", "scenes.cfg", "--threads", 1, limit=64)
        self.assertEqual(ending.status, 0, ending.said)
        self.assertLessEqual(ending.peak, memory.mebibytes(ending.said, r"memory    ([\d.]+) (.)iB"))

    def test_one_huge_picture_is_planned_for_and_named(self):
        job = [*self.tiny_job(), "--threads", 4]
        self.trainer(*job)
        memory.write_blank_png(self.folder / "colours/train/red/5.png", 4000, 0)
        shutil.copy(self.folder / "colours/train/red/5.png", self.folder / "colours/val/red/1.png")
        weights = ["net.cfg", "out/net_final.weights"]
        for command in (
            [*job, "--fresh"],
            ["eval", *weights, "--data", "colours"],
            ["predict", *weights, "colours/val"],
        ):
            ending = self.run_in(64, *command)
            self.assertEqual(ending.status, 1, ending.said)
            self.assertRegex(ending.said, r"colours/\w+/red/\d.png")
            self.assertLess(ending.peak, 64)
        needed = int(re.search(r"needs (\d+) MiB", self.run_in(64, *job, "--fresh").said)[1]) + 1
        ending = self.run_in(needed, *job, "--fresh")
        self.assertEqual((ending.status, ending.peak <= needed), (0, True), ending)

    def test_labels_that_do_not_fit_are_refused_within_the_limit(self):
        scenes.make_data(self.folder, detector=True, train=1, valid=1)
        self.write("scenes.cfg", scenes.detector_cfg(2))
        rows = "".join(f"0 {0.1 + i % 50 / 64} {0.1 + i // 50 / 80} 0.05 0.05\n" for i in range(3000))
        for index in range(600):
            self.write(f"many/{index}.txt", rows)
            memory.write_blank_png(self.folder / f"many/{index}.png", 8, 0)
        ending = self.run_in(64, "train", "scenes.cfg", "--data", "many", "--threads", 2)
        self.assertEqual((ending.status, ending.peak <= 64), (1, True), ending)
        self.assert_says(ending.said, "more than the 64.0 MiB of memory", "ask for more memory")
        self.assertNotIn("warning", ending.said)

    def test_threads_that_cannot_start_are_an_error(self):
        ending = self.run_in(4096, *self.tiny_job(), "--threads", 200, limit=200)
        self.assertEqual(ending.status, 1)
        self.assert_says(ending.said, "cannot start 200 threads", "lower --threads")

    def test_the_cache_and_the_buffers_of_openblas_share_a_limit_on_data(self):
        job = self.tiny_job(
            TINY_CFG.replace("=16\nheight=16", "=700\nheight=700").replace("size=3", "size=3\nstride=8")
        )
        memory.write_blank_png(self.folder / "large.png", 700, 2)
        for index in range(500):
            shutil.copy(self.folder / "large.png", self.folder / f"colours/train/red/more{index}.png")
        ending = self.run_in(768, *job, "--threads", 8, "--epochs", 1, limit=768)
        self.assertEqual(ending.status, 0, ending.said)
        self.assertIn("to cache some images", ending.said)


class AutomaticSubdivisions(ProgramTest):
    def test_the_smallest_that_fits_is_chosen_and_kept(self):
        cfg = TINY_CFG.replace("batch=8", "batch=256").replace("=16\nheight=16", "=96\nheight=96")
        job = [*self.tiny_job(cfg), "--threads=1", "--validate-every=0", "--set=max_batches=1"]
        fitting = re.search(r"subdivisions=(\d+) is the smallest", self.trainer(*job, "--mem=100mb", status=1).stderr)[
            1
        ]
        self.trainer(*job, f"--set=subdivisions={fitting}", "--set=max_batches=2", "--out=fixed")
        job.append("--set=subdivisions=auto")
        self.assertIn(f"chose {fitting}, the smallest", self.trainer(*job, "--mem=100mb").stdout)
        self.assertIn(f"chose {fitting}, as before", self.trainer(*job, "--set=max_batches=2").stdout)
        self.assertEqual(*((self.folder / out / "net_final.weights").read_bytes() for out in ("out", "fixed")))
        self.assertIn("no longer fits", self.trainer(*job, "--set=max_batches=3", "--mem=50mb").stdout)
        self.assertIn("chose 1,", self.trainer(*job, "--fresh").stdout)
