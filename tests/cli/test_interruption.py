"""A run outlasts signals, kills, its walltime, a full disk and damaged checkpoints."""

import resource
import shutil
import signal
import subprocess
import time

from jobs import (
    CFG,
    ENDLESS,
    PATIENCE_SECONDS,
    logged_steps,
    running,
    saved_step,
    train_command,
    wait_for_a_step,
    wait_until,
    write_job,
)
from stops import check_stops
from support import ProgramTest, clean_environment

# Run in a mount namespace of its own: puts the run on a small disk, fills it but for $1 KiB, and runs the command.
ON_A_FULL_DISK = """
spare=$1; shift
mkdir disk && mount -t tmpfs -o size=32m none disk && cp -a out disk/ || exit 99
head -c "${spare}k" /dev/zero >disk/spare; cat /dev/zero >disk/filler 2>/dev/null; rm disk/spare
"$@"; status=$?
rm -r out && cp -a disk/out . && exit $status
"""


class RandomStops(ProgramTest):
    def test_stops_at_random_moments_leave_an_unbroken_runs_weights(self):
        check_stops(self.folder, count=6, seed=1)


class Interruption(ProgramTest):
    def setUp(self):
        super().setUp()
        self.job = write_job(self.folder, images=40)
        self.out, self.log = self.folder / "out", self.folder / "log"
        self.checkpoint = self.out / "net.checkpoint"

    def train(self, steps, *flags, status=0, out="out"):
        result = self.trainer("train", *self.job, "--out", out, "--set", f"max_batches={steps}", *flags, status=status)
        return result.stdout + result.stderr

    def assert_ends_as_an_unbroken_run(self, steps):
        said = self.train(steps)
        if not (self.folder / "whole").exists():
            self.train(steps, out="whole")
        self.assertTrue(
            (self.out / "net_final.weights").read_bytes() == (self.folder / "whole/net_final.weights").read_bytes()
        )
        self.assertEqual(logged_steps(self.out), sorted(set(logged_steps(self.out))))
        return said

    def test_a_stopped_run_says_which_step_its_score_is_of(self):
        self.train(5)
        for flags, phrase in (([], "as of step 5"), (["--json"], '"score_step":5')):
            with running(
                train_command(self.job, self.out, *ENDLESS, "--validate-every=9999999", *flags), self.log
            ) as process:
                wait_for_a_step(process, self.log)
                process.terminate()
                self.assertEqual(process.wait(PATIENCE_SECONDS), 75)
            self.assertIn(phrase, self.log.read_text())

    def test_each_signal_saves_and_ends_with_75(self):
        for how in (signal.SIGTERM, signal.SIGINT, signal.SIGUSR1, signal.SIGUSR2):
            with self.subTest(how.name), running(train_command(self.job, self.out, *ENDLESS), self.log) as process:
                wait_for_a_step(process, self.log)
                process.send_signal(how)
                time.sleep(0.001)
                process.send_signal(how)  # once from the scheduler, and once from the job's script
                self.assertEqual(process.wait(PATIENCE_SECONDS), 75, self.log.read_text())
        self.assertIn("resuming", self.assert_ends_as_an_unbroken_run(saved_step(self.out) + 5))

    def test_term_drops_an_update_that_would_take_minutes(self):
        self.write("net.cfg", CFG.replace("batch=16\nsubdivisions=2", "batch=1048576\nsubdivisions=65536"))
        with running(train_command(self.job, self.out), self.log) as process:
            wait_until((self.out / "net.csv").exists, process, self.log)
            time.sleep(0.2)
            process.terminate()
            self.assertEqual(process.wait(PATIENCE_SECONDS), 75, self.log.read_text())
        self.assertIn("at step 0", self.log.read_text())
        self.write("net.cfg", CFG)
        self.assert_ends_as_an_unbroken_run(10)

    def test_the_run_stops_itself_ahead_of_the_walltime(self):
        for flags, environment in [
            (["--walltime", "00:00:01"], {}),
            ([], {"PBS_JOBID": "1.s", "PBS_NUM_PPN": "1", "PBS_WALLTIME": "1"}),
        ]:
            result = self.trainer(
                "train", *self.job, "--out", "out", *ENDLESS, *flags, status=75, environment=environment
            )
            self.assertIn("before the end of the walltime", result.stdout)
        self.assert_ends_as_an_unbroken_run(saved_step(self.out) + 5)

    def test_a_second_live_run_is_refused(self):
        with running(train_command(self.job, self.out, *ENDLESS), self.log) as process:
            wait_for_a_step(process, self.log)
            self.assertIn("another run", self.train(10, "--fresh", status=1))
            process.terminate()
            self.assertEqual(process.wait(PATIENCE_SECONDS), 75)

    def train_with_two_checkpoints(self):
        """As an unfinished run has them."""
        self.train(5)
        previous = self.checkpoint.read_bytes()
        self.train(10)
        self.assertEqual(list(self.out.glob("net.checkpoint*")), [self.checkpoint])
        (self.out / "net.checkpoint.previous").write_bytes(previous)

    def test_a_damaged_checkpoint_falls_back_to_the_one_before(self):
        self.train_with_two_checkpoints()
        shutil.copytree(self.out, self.folder / "good")
        good = self.checkpoint.read_bytes()
        damages = {f"cut at {size}": good[:size] for size in (0, 10, len(good) // 2, len(good) - 1)}
        for at in (0, 8, 12, 16, 24, 60, len(good) // 2, len(good) - 1):
            damages[f"bit flipped at {at}"] = good[:at] + bytes([good[at] ^ 4]) + good[at + 1 :]
        for name, content in damages.items():
            with self.subTest(name):
                shutil.copytree(self.folder / "good", self.out, dirs_exist_ok=True)
                self.checkpoint.write_bytes(content)
                said = self.assert_ends_as_an_unbroken_run(12)
                self.assert_says(
                    said, "net.checkpoint is damaged", "using the previous checkpoint", "resuming at step 5"
                )

    def test_with_every_checkpoint_damaged_nothing_is_overwritten(self):
        self.train_with_two_checkpoints()
        for path in self.out.glob("net.checkpoint*"):
            path.write_bytes(path.read_bytes()[:1000])
        before = {path: path.read_bytes() for path in self.out.iterdir() if path.is_file()}
        self.assert_says(self.train(20, status=1), "no good checkpoint", "net_last.weights", "--fresh")
        self.assertTrue(before == {path: path.read_bytes() for path in self.out.iterdir() if path.is_file()})

    def check_failed_save(self, command, cause, **options):
        self.train(10)
        for name in ("net_final.weights", "net_best.weights", "net.safetensors"):  # or these would be copied first
            (self.out / name).unlink()
        before = self.checkpoint.read_bytes()
        result = subprocess.run(
            [*command, "--set", "max_batches=20"],
            cwd=self.folder,
            env=clean_environment(),
            capture_output=True,
            text=True,
            check=False,
            **options,
        )
        self.assertEqual(result.returncode, 1, result.stderr)
        self.assert_says(result.stderr, "net.checkpoint", cause, "free some space", "step 10 is whole")
        self.assertTrue(self.checkpoint.read_bytes() == before)
        self.assertEqual(list(self.out.glob("*.partial")), [])
        self.assertIn("resuming at step 10", self.assert_ends_as_an_unbroken_run(20))

    def test_a_full_disk_keeps_the_last_checkpoint(self):
        isolated = ["unshare", "--map-root-user", "--mount"]
        probe = [*isolated, "mount", "-t", "tmpfs", "none", self.folder]
        if not shutil.which("unshare") or subprocess.run(probe, capture_output=True, check=False).returncode:
            self.skipTest("this user may not mount a small disk")
        command = [*isolated, "sh", "-c", ON_A_FULL_DISK, "sh", "500", *train_command(self.job, "disk/out")]
        self.check_failed_save(command, "No space left")

    def test_a_limit_on_file_size_keeps_the_last_checkpoint(self):
        def limit():
            resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, 500_000))

        self.check_failed_save(train_command(self.job, self.out), "File too large", preexec_fn=limit)
