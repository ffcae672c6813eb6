"""Every ending that can be seen coming saves, and resuming notices what has changed."""

import csv
import json
import os
import shutil
import signal
import struct
import subprocess
import time
import zlib

import scenes
from jobs import ENDLESS, PATIENCE_SECONDS, running, wait_for_a_step, wait_until
from support import ROOT, TINY_CFG, TRAINER, ProgramTest, clean_environment, write_png
from test_results import figures_of


class Endings(ProgramTest):
    def setUp(self):
        super().setUp()
        self.job, self.log, self.out = self.tiny_job(), self.folder / "log", self.folder / "out"

    def started(self, *flags, before="", environment=None):
        script = f'cd "$0" && {before or ":"} && exec "$@"'
        command = ["bash", "-c", script, self.folder, TRAINER, *self.job, *ENDLESS, "--threads=1", *flags]
        return running([str(word) for word in command], self.log, environment)

    def ends(self, process, status):
        self.assertEqual(process.wait(PATIENCE_SECONDS), status, self.log.read_text())
        self.assertTrue((self.out / "net.checkpoint").exists())
        return self.log.read_text()

    def test_hup_and_xcpu_save(self):
        previous = signal.signal(signal.SIGHUP, signal.SIG_DFL)
        self.addCleanup(signal.signal, signal.SIGHUP, previous)
        for number in (signal.SIGHUP, signal.SIGXCPU):
            with self.started("--fresh") as process:
                wait_for_a_step(process, self.log)
                process.send_signal(number)
                self.ends(process, 75)

    def test_a_hup_that_was_ignored_stays_ignored(self):
        with self.started("--validate-every=50", before="trap '' HUP") as process:
            wait_for_a_step(process, self.log)
            process.send_signal(signal.SIGHUP)
            validations = self.log.read_text().count("validated")
            wait_until(lambda: self.log.read_text().count("validated") > validations + 3, process, self.log)

    def test_a_hard_limit_on_cpu_time_is_seen_coming(self):
        with self.started(before="ulimit -t 2") as process:
            self.assertIn("before the limit on CPU time", self.ends(process, 75))

    def test_data_that_goes_away_is_waited_for_and_changes_nothing(self):
        job = {"LSB_JOBID": "1"}  # Without --mem, such a job caches nothing.
        with self.started("--validate-every=0", environment=job) as process:
            wait_for_a_step(process, self.log)
            (self.folder / "colours").rename(self.folder / "away")
            wait_until(lambda: "have gone away" in self.log.read_text(), process, self.log)
            size = (self.out / "net.csv").stat().st_size
            (self.folder / "away").rename(self.folder / "colours")
            wait_until(lambda: (self.out / "net.csv").stat().st_size > size, process, self.log)
            (self.folder / "colours").rename(self.folder / "away")
            time.sleep(0.2)
            process.terminate()
            said = self.ends(process, 75)
        (self.folder / "away").rename(self.folder / "colours")
        self.assertNotIn("skipped", said)
        self.assertIn("does not say what this job's walltime is", said)
        steps = struct.unpack_from("<Q", (self.out / "net_last.weights").read_bytes(), 12)[0] // 8
        self.trainer(*self.job, "--out", "unbroken", "--set", f"max_batches={steps}", "--validate-every", 0)
        self.assertEqual(
            (self.out / "net_last.weights").read_bytes(), (self.folder / "unbroken/net_final.weights").read_bytes()
        )

    def test_a_failure_saves_the_steps_before_it(self):
        with self.started("--validate-every=0", environment={"LSB_JOBID": "1"}) as process:
            wait_for_a_step(process, self.log)
            for path in self.folder.glob("colours/train/*/*"):
                self.write("damaged", "not a picture").rename(path)
            self.assertRegex(self.ends(process, 1), r"images cannot be read.*\nStep \d+ is saved")

    def test_a_folder_that_was_removed_is_made_again(self):
        with self.started("--validate-every=500") as process:
            wait_until((self.out / "net_best.weights").exists, process, self.log)
            self.out.rename(self.folder / "removed")
            wait_until((self.out / "net_best.weights").exists, process, self.log)
            process.terminate()
            self.assertIn("it is made again", self.ends(process, 75))
        self.assertLessEqual({"net.csv", "net.names", "net.split", "net.html"}, set(os.listdir(self.out)))

    def test_a_run_whose_reader_has_left_succeeds(self):
        command = ["bash", "-c", 'set -o pipefail; "$@" | true', "bash", TRAINER, *self.job]
        self.assertEqual(subprocess.run(command, cwd=self.folder, env=clean_environment(), check=False).returncode, 0)

    def test_with_closed_streams_the_log_lands_in_no_file(self):
        command = ["bash", "-c", '"$@" <&- >&- 2>&-', "bash", TRAINER, *self.job]
        subprocess.run(command, cwd=self.folder, env=clean_environment(), check=False)
        self.assertTrue((self.out / "net_final.weights").exists())
        self.assertEqual([path.name for path in self.out.iterdir() if b"images/s" in path.read_bytes()], ["net.html"])


class Resuming(ProgramTest):
    def final(self, out):
        return (self.folder / out / "net_final.weights").read_bytes()

    def test_other_anchors_or_another_temperature_are_other_layers(self):
        scenes.make_data(self.folder, detector=True, train=8, valid=2)
        for cfg, old, new, job in (
            (scenes.detector_cfg(2), "14,18", "15,18", ["train", "net.cfg", "--data", "scenes.data"]),
            (scenes.detector_cfg(2), "x_y=1.1", "x_y=2", ["train", "net.cfg", "--data", "scenes.data"]),
            (TINY_CFG + "temperature=1\n", "temperature=1", "temperature=3", self.tiny_job()),
        ):
            self.write("net.cfg", cfg)
            self.trainer(*job, "--fresh")
            self.write("net.cfg", cfg.replace(old, new))
            self.assert_says(self.trainer(*job, status=1).stderr, old, new, "net.cfg:", "--fresh")

    def test_new_validation_images_start_the_best_score_again(self):
        job = [*self.tiny_job(), "--patience", 2, "--validate-every", 20, "--set", "max_batches=900"]
        first = self.trainer_json(*job)
        (self.folder / "colours/val/red/0.png").rename(self.folder / "colours/val/blue/wrong.png")
        result = self.trainer(*job, "--json")
        self.assert_says(result.stderr, "validation images", "--patience start again", "earlier model in out/net.1")
        second = json.loads(result.stdout)
        self.assertEqual((first["best_score"], round(second["best_score"] * 12)), (1, 11))
        self.assertEqual((second["best_step"], second["steps_trained"]), (first["steps"], 40))
        earliest = (self.folder / "out/net.1/net_best.weights").read_bytes()
        (self.folder / "colours/val/blue/wrong.png").unlink()
        self.assertIn("earlier model in out/net.2", self.trainer(*job).stdout)
        self.assertEqual((self.folder / "out/net.1/net_best.weights").read_bytes(), earliest)

    def test_other_pixels_and_other_augmentation_are_noticed(self):
        job = self.tiny_job()
        self.trainer(*job)
        write_png(self.folder / "colours/train/red/0.png", 2, 2, bytes(12))
        result = self.trainer(*job, "--set", "max_batches=32", "--set", "flip=0")
        self.assert_says(result.stdout + result.stderr, "training images have changed", "settings  of the augmentation")

    def test_adam_with_the_longest_list_of_steps_resumes_exactly(self):
        keys = [
            "adam=1",
            "policy=steps",
            "steps=" + ",".join(["1000000"] * 64),
            "scales=" + ",".join(["0.912011"] * 64),
        ]
        job = [*self.tiny_job(), *(f"--set={key}" for key in keys)]
        self.trainer(*job, "--out", "unbroken")
        self.trainer(*job, "--set", "max_batches=10")
        self.trainer(*job)
        self.assertEqual(self.final("out"), self.final("unbroken"))

    def test_a_longer_schedule_does_not_bring_back_an_old_average(self):
        """With this ema_alpha the average stays at the weights that it started from."""
        cfg = "[net]\nwidth=2\nheight=2\nchannels=3\nbatch=2\nema_alpha=1\n[connected]\noutput=3\n[softmax]\n"
        job = [*self.tiny_job(cfg), "--validate-every", 0, "--threads", 1]
        self.trainer(*job, "--set", "max_batches=2100")
        finished = self.final("out")
        self.trainer(*job, "--set", "max_batches=3200", "--keep-every", 2200)
        self.assertEqual((self.folder / "out/net_2200.weights").read_bytes()[20:], finished[20:])

    def test_after_a_divergence_a_lower_rate_works(self):
        cfg = TINY_CFG.replace("batch_normalize=1\n", "").replace("[avgpool]", "")
        for calm_steps in (0, 12):
            job = [*self.tiny_job(cfg), "--out", f"out{calm_steps}", "--validate-every", 2, "--set", "max_batches=200"]
            if calm_steps:
                self.trainer(*job, "--set", f"max_batches={calm_steps}")
            self.assertIn("diverged", self.trainer(*job, "--set", "learning_rate=5", status=1).stderr)
            run = self.trainer_json(*job, "--set", "learning_rate=0.005")
            self.assertEqual(run["top1"], 1)
            self.assertLessEqual(run["steps_trained"], 200 - calm_steps)

    def test_a_report_that_a_kill_left_running_is_finished(self):
        job = self.tiny_job()
        self.trainer(*job)
        page = self.folder / "out/net.html"
        record = self.folder / "out/net.run.json"
        page.write_text(page.read_text().replace('"state":"finished"', '"state":"running"'))
        record.write_text(json.dumps({**json.loads(record.read_text()), "state": "running"}))
        self.assertEqual(self.trainer_json(*job)["steps_trained"], 0)
        self.assertEqual((figures_of(page)["state"], figures_of(page)["score"]["step"]), ("finished", 30))

    def test_a_version_2_checkpoint_opens_whole_also_with_keys_and_arrays_from_the_future(self):
        shutil.copytree(ROOT / "tests/fixtures/checkpoint-v1", self.folder / "old")
        body = (ROOT / "tests/fixtures/checkpoint-v2/net.checkpoint").read_bytes()[:-4]
        length = struct.unpack_from("<Q", body, 16)[0]
        header, arrays = json.loads(body[24 : 24 + length]), body[24 + length :]
        grown = json.dumps({**header, "arrays": ["unknown", *header["arrays"]], "more": 1}).encode()
        for content in (body, body[:16] + struct.pack("<Q", len(grown)) + grown + bytes(len(arrays) // 2) + arrays):
            (self.folder / "old/net.checkpoint").write_bytes(content + struct.pack("<I", zlib.crc32(content)))
            run = self.trainer_json(
                "train", "old/net.cfg", "--data", "old/colours", "--out", "old", "--set=max_batches=15"
            )
            self.assertEqual(run["steps_trained"], 5)
            expected = struct.iter_unpack("<f", (self.folder / "old/step_15.weights").read_bytes()[20:])
            for (value,), (wanted,) in zip(struct.iter_unpack("<f", self.final("old")[20:]), expected):
                self.assertAlmostEqual(value, wanted, delta=1e-5)


class UsersFiles(ProgramTest):
    def test_a_run_spares_files_of_its_own_names(self):
        job = self.tiny_job()
        mine = {
            suffix: f"mine{suffix}\n" for suffix in (".csv", ".html", ".names", ".split", ".run.json", ".safetensors")
        }
        for suffix, text in mine.items():
            self.write(f"out/net{suffix}", text)
        for flags in (["--set", "max_batches=10"], [], ["--fresh"]):
            self.assertIn("out/net.trainer.html", self.trainer(*job, *flags).stdout)
        self.assertEqual({suffix: (self.folder / f"out/net{suffix}").read_text() for suffix in mine}, mine)
        with (self.folder / "out/net.trainer.csv").open() as table:
            self.assertEqual(len(list(csv.DictReader(table))), 30)
        self.assertEqual(
            self.trainer_json("predict", "net.cfg", "out/net_best.weights", "colours/val/red/0.png")["name"], "red"
        )

    def test_names_are_replaced_only_where_the_run_wrote_them(self):
        job = self.tiny_job()
        self.write("theirs/net.names", "blue\r\ngreen\r\nred\r\n")
        for name in ("red", "ruby"):
            for folder in self.folder.glob("colours/*/red"):
                folder.rename(folder.with_name(name))
            for out in ("out", "theirs"):
                self.trainer(*job, "--fresh", "--out", out)
        self.assertEqual((self.folder / "theirs/net.names").read_bytes(), b"blue\r\ngreen\r\nred\r\n")
        for path in ("out/net.names", "theirs/net.trainer.names"):
            self.assertEqual((self.folder / path).read_text(), "blue\ngreen\nruby\n")

    def test_names_come_back_as_they_went_in(self):
        job = self.tiny_job()
        for old, new in (("blue", '"quoted"'), ("green", " cat "), ("red", "'")):
            for folder in self.folder.glob(f"colours/*/{old}"):
                folder.rename(folder.with_name(new))
        self.trainer(*job)
        lines = self.trainer("predict", "net.cfg", "out/net_best.weights", "colours/val", "--json").stdout.splitlines()
        self.assertEqual({json.loads(line)["name"] for line in lines}, {'"quoted"', " cat ", "'"})
        (self.folder / "colours/train/'").rename(self.folder / "colours/train/two\nlines")
        self.assertIn("line break", self.trainer(*job, status=1).stderr)

    def test_saved_labels_replace_the_file_that_training_reads_and_nothing_else(self):
        scenes.make_data(self.folder, detector=True, train=8, valid=2)
        self.write("scenes.cfg", scenes.detector_cfg(2))
        self.trainer("train", "scenes.cfg")
        job, labels = ["scenes.cfg", "backup/scenes_final.weights"], self.folder / "labels/train/0.txt"
        before = labels.read_text()
        said = self.trainer("predict", *job, "images/train", "--save", "labels/train", status=1).stderr
        self.assertEqual(("labels/train/0.txt exists already" in said, labels.read_text()), (True, before))
        for _ in range(2):
            self.trainer("predict", *job, "images/train", "--save", "found")
        self.trainer("detector", "test", "scenes.data", *job, "images/train/0.png", "-save_labels", "-thresh", 1)
        self.assertEqual((labels.read_text(), list(self.folder.glob("images/*/*.txt"))), ("", []))
        self.write("images/train/0.txt", before)
        self.assert_says(
            self.trainer("check", "scenes.cfg", status=1).stderr, "labels/train/0.txt:1", "images/train/0.txt give"
        )
