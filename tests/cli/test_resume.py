"""The rules by which the same command resumes, or refuses to."""

import csv
import fcntl
import shutil
import struct
import zlib

from support import ROOT, TINY_CFG, ProgramTest

FIXTURE = ROOT / "tests/fixtures/checkpoint-v1"


class Resuming(ProgramTest):
    def setUp(self):
        super().setUp()
        self.job = self.tiny_job()

    def read(self, name):
        return (self.folder / name).read_bytes()

    def run_files(self):
        return {path.name: path.read_bytes() for path in (self.folder / "out").iterdir()}

    def test_a_longer_schedule_goes_on_to_an_unbroken_runs_weights(self):
        for optimiser in ("adam=0", "adam=1"):
            with self.subTest(optimiser):
                job = [*self.job, "--set", optimiser, "--set", "subdivisions=2"]
                self.trainer(*job, "--fresh", "--out", "unbroken")
                self.trainer(*job, "--fresh", "--set", "max_batches=13", "--threads", 1)
                self.assert_says(self.trainer(*job, "--threads", 3).stdout, "resuming at step 13", "schedule  changed")
                self.assertEqual(self.read("out/net_final.weights"), self.read("unbroken/net_final.weights"))
                with (self.folder / "out/net.csv").open() as table:
                    self.assertEqual([int(row["step"]) for row in csv.DictReader(table)], list(range(1, 31)))

    def test_a_finished_run_gives_its_result_and_trains_nothing(self):
        first = self.trainer_json(*self.job)
        files = self.run_files()
        self.assert_says(self.trainer(*self.job).stdout, "nothing was trained", "--fresh", "--out", "top-1")
        again = self.trainer_json(*self.job)
        self.assertEqual(
            [again[key] for key in ("steps", "loss", "top1")], [first[key] for key in ("steps", "loss", "top1")]
        )
        self.assertEqual((again["steps_trained"], self.run_files()), (0, files))

    def test_another_run_is_refused_and_nothing_is_overwritten(self):
        self.trainer(*self.job)
        shutil.copy(self.folder / "out/net_final.weights", self.folder / "start.weights")
        shutil.copytree(self.folder / "colours", self.folder / "fewer")
        (self.folder / "fewer/train/red/0.png").unlink()
        files = self.run_files()
        for cfg, flags, difference in [
            (TINY_CFG, ["--seed", 7], "seed 1, not 7"),
            (TINY_CFG, ["--data", "fewer"], "other data"),
            (TINY_CFG, ["start.weights"], "starting weights"),
            (TINY_CFG, ["--set", "max_batches=20"], "at step 30 already, past max_batches=20"),
            (TINY_CFG.replace("relu", "mish"), [], "layer 2"),
            (TINY_CFG.replace("[avgpool]", "[maxpool]\n[avgpool]"), [], "other layers"),
        ]:
            with self.subTest(difference):
                self.assert_says(self.trainer(*self.tiny_job(cfg), *flags, status=1).stderr, difference, "--fresh")
                self.assertEqual(self.run_files(), files)

    def test_moved_data_and_the_runs_own_last_weights_still_resume(self):
        self.trainer(*self.job, "--set", "max_batches=10")
        (self.folder / "colours").rename(self.folder / "moved")
        self.assertEqual(self.trainer_json(*self.job, "out/net_last.weights", "--data", "moved")["steps_trained"], 20)

    def test_starting_over_sets_old_results_aside(self):
        self.trainer(*self.job)
        best = self.read("out/net_best.weights")
        self.trainer(*self.job, "--fresh", "--seed", 2, "--validate-every", 0)
        self.assertFalse((self.folder / "out/net_best.weights").exists())
        self.assertEqual(self.read("out/net.1/net_best.weights"), best)

    def test_a_run_that_began_from_its_own_best_resumes(self):
        self.trainer(*self.job)
        job = [*self.job, "out/net_best.weights", "--set", "max_batches=40"]
        self.assertIn("earlier run in out/net.1", self.trainer(*job, "--fresh").stdout)
        self.assertEqual(self.trainer_json(*job, "--set", "max_batches=45")["steps_trained"], 5)

    def test_only_a_live_run_of_the_same_base_is_in_the_way(self):
        with self.write("out/net.lock", "").open() as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            self.assertIn("another run of net is running", self.trainer(*self.job, status=1).stderr)
            self.trainer("train", self.write("other.cfg", TINY_CFG), *self.job[2:])
        self.trainer(*self.job)

    def test_best_stays_when_a_resumed_run_scores_lower(self):
        self.assertEqual(self.trainer_json(*self.job, "--set", "max_batches=120")["top1"], 1)
        best = self.read("out/net_best.weights")
        ruined = self.trainer_json(*self.job, "--set=max_batches=122", "--set=decay=50", "--set=momentum=0")
        self.assertLess(ruined["top1"], 1)
        self.assertEqual(self.read("out/net_best.weights"), best)

    def test_snapshots_and_patience(self):
        job = [*self.job, "--set=max_batches=900", "--validate-every=20", "--patience=2", "--keep-every=25"]
        run = self.trainer_json(*job)
        best_step = struct.unpack_from("<Q", self.read("out/net_best.weights"), 12)[0] // 8
        self.assertEqual(run["steps"], best_step + 40)
        self.assertEqual(len(list(self.folder.glob("out/net_[0-9]*.weights"))), run["steps"] // 25)
        self.assertEqual(struct.unpack_from("<Q", self.read("out/net_50.weights"), 12)[0], 50 * 8)
        self.assertEqual(self.trainer_json(*job)["steps_trained"], 0)

    def test_a_newer_format_is_refused_not_passed_over(self):
        self.trainer(*self.job)
        body = bytearray(self.read("out/net.checkpoint")[:-4])
        body[8] = 3
        (self.folder / "out/net.checkpoint").write_bytes(body + struct.pack("<I", zlib.crc32(body)))
        self.assertIn("newer trainer", self.trainer(*self.job, status=1).stderr)

    def test_a_version_1_checkpoint_opens_whole(self):
        """The fixture stopped at step 10. Its weights and its velocities both decide what steps 11 to 15 give."""
        shutil.copytree(FIXTURE, self.folder / "old")
        run = self.trainer_json(
            "train", "old/net.cfg", "--data", "old/colours", "--out", "old", "--set", "max_batches=15"
        )
        self.assertEqual((run["steps"], run["steps_trained"]), (15, 5))
        ours, expected = self.read("old/net_final.weights"), self.read("old/step_15.weights")
        self.assertEqual((len(ours), ours[:20]), (len(expected), expected[:20]))
        for (value,), (wanted,) in zip(struct.iter_unpack("<f", ours[20:]), struct.iter_unpack("<f", expected[20:])):
            self.assertAlmostEqual(value, wanted, delta=1e-5)
        self.assertEqual(
            self.trainer_json("eval", "old/net.cfg", "old/step_15.weights", "--data", "old/colours")["images"], 3
        )
