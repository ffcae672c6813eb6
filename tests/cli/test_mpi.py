"""Several ranks train what one process would, inside their shares, and stop and fail together."""

import contextlib
import csv
import os
import resource
import shutil
import signal
import subprocess
import time
import unittest
from pathlib import Path

from launcher import MPIRUN, PATIENCE_SECONDS, PRIVATE_NETWORK, RanksTest
from scenes import detector_cfg, make_data
from support import TINY_CFG, TRAINER, ProgramTest, clean_environment

# The two wide layers make several buckets.
WIDE = "[connected]\noutput=320\nactivation=tanh\n" * 3
# Ranks add their deltas in another order than one process does. A rectifier or max pooling can turn that rounding into
# a large difference, when a value near zero or a tie falls the other way, so this network has neither.
SMOOTH_CFG = (
    TINY_CFG.replace("batch_normalize=1\n", "")
    .replace("activation=leaky\n\n[maxpool]\nsize=2\nstride=2", "activation=swish\nstride=2")
    .replace("activation=relu", "activation=mish")
    .replace("max_batches=30", "max_batches=20")
    .replace("[avgpool]\n", "[avgpool]\n" + WIDE)
)
ENDLESS = ("--set", "max_batches=100000000")


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def signal_session(session, number):
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        with contextlib.suppress(ProcessLookupError):
            if os.getsid(pid) == session:
                os.kill(pid, number)


def cpu_seconds(pid):
    return time.clock_gettime((~pid << 3) | 2)  # the clock that clock_getcpuclockid() gives


class Training(RanksTest):
    def test_two_and_three_ranks_give_the_weights_of_one(self):
        job = self.tiny_job(SMOOTH_CFG)
        alone = self.trainer_json(*job)
        for count, subdivisions in ((2, 1), (3, 1), (2, 4), (3, 4)):
            with self.subTest(count=count, subdivisions=subdivisions):
                out = f"out{count}{subdivisions}"
                result = self.ranks_json(count, *job, "--out", out, "--set", f"subdivisions={subdivisions}")
                self.assert_weights_close("out", out)
                self.assertAlmostEqual(result["loss"], alone["loss"], delta=1e-4)
                self.assertEqual((result["steps"], result["images"]), (20, 12))

    def test_batch_statistics_are_averaged_like_those_of_subdivisions(self):
        job = self.tiny_job(TINY_CFG.replace("relu", "tanh").replace("leaky", "tanh"))
        self.trainer(*job, "--set", "subdivisions=2")
        self.ranks_json(2, *job, "--out", "ranks")
        self.assert_weights_close("out", "ranks")

    def test_layers_that_thaw_and_adam(self):
        cfg = SMOOTH_CFG.replace("activation=mish", "activation=mish\nstopbackward=6")
        job = [*self.tiny_job(cfg), "--set", "adam=1", "--set", "learning_rate=.0005", "--set", "eps=.001"]
        self.trainer(*job)
        self.ranks_json(2, *job, "--out", "ranks")
        self.assert_weights_close("out", "ranks")

    def test_a_detector_trains_and_scores_as_on_one(self):
        make_data(self.folder, detector=True, valid=23)
        self.write("net.cfg", detector_cfg(300, net="subdivisions=2", head="random=1"))
        common = ["net.cfg", "--data", "scenes.data"]
        short = ["train", *common, "--set", "max_batches=20"]
        self.trainer(*short, "--out", "one")
        self.ranks_json(2, *short, "--out", "two")
        self.assert_weights_close("one", "two", tolerance=0)  # Two passes add up alike in either order.
        trained = self.ranks_json(2, "train", *common, "--out", "two")
        scoring = ["eval", *common, "two/net_final.weights"]
        alone = self.trainer_json(*scoring)
        self.assertGreater(alone["map50"], 0.05)
        self.assertAlmostEqual(trained["map50"], alone["map50"], delta=1e-6)
        self.assertEqual(self.ranks_json(3, *scoring), alone)

    def test_a_classifier_scores_as_on_one_even_with_more_ranks_than_images(self):
        job = self.tiny_job()
        self.trainer(*job, "--set", "max_batches=3")
        scoring = ["eval", "net.cfg", "out/net_final.weights", "--data", "colours"]
        self.assertEqual(self.ranks_json(2, *scoring), self.trainer_json(*scoring))
        for path in sorted((self.folder / "colours/val").glob("*/*.png"))[2:]:
            path.unlink()
        self.assertEqual(self.ranks_json(3, *scoring), self.trainer_json(*scoring))

    def test_only_the_first_rank_writes_and_speaks(self):
        job = self.tiny_job(TINY_CFG.replace("batch=8", "batch=8\nsubdivisions=3"))
        said = self.ends(self.start([job, [*job, "--out", "elsewhere"]]))
        for phrase in ("budget    ", "ranks     2 on 1 node", "result    step 30", "does not divide batch"):
            self.assertEqual(said.count(phrase), 1, said)
        self.assertNotIn("\033", said)
        self.assertFalse((self.folder / "elsewhere").exists())
        with (self.folder / "out/net.csv").open(newline="") as rows:
            logged = [(int(row["step"]), int(row["images"])) for row in csv.DictReader(rows)]
        self.assertEqual(logged, [(step, 6 * step) for step in range(1, 31)])
        self.assert_says(self.ends(self.start([job] * 2)), "nothing was trained")

    def test_a_run_resumes_on_other_rank_counts(self):
        job = self.tiny_job(SMOOTH_CFG)
        self.trainer(*job, "--out", "unbroken")
        self.ranks_json(2, *job, "--set", "max_batches=7")
        self.trainer(*job, "--set", "max_batches=12")
        self.assertEqual(self.ranks_json(3, *job)["steps_trained"], 8)
        self.assert_weights_close("out", "unbroken")


class Budget(RanksTest):
    def test_a_nodes_ranks_divide_its_cores_and_memory(self):
        alone = self.trainer_json("info")
        shared = self.ranks_json(2, "info")
        self.assertEqual(shared["threads"], max(1, alone["threads"] // 2))
        self.assertEqual(self.ranks_json(2, "info", "--threads", 3)["threads"], 3)
        said = self.ends(self.start([[*self.tiny_job(), "--mem", "1gb"]] * 2, {"PBS_JOBID": "1", "NCPUS": "1"}))
        self.assert_says(
            said, "budget    1 thread ", "2 ranks share an allocation of 1", "of 512 MiB (a rank's share of --mem)"
        )

    @unittest.skipIf(len(os.sched_getaffinity(0)) < 2, "needs hardware: two cores")
    def test_ranks_that_are_bound_apart_keep_their_own_cores(self):
        said = self.ends(self.start([["info", "--json"]] * 2, binding="hwthread"))
        self.assertIn('"threads":1,', said)
        self.assertNotIn("ranks share", said)

    def test_binding_that_wastes_cores_gives_a_warning(self):
        if self.trainer_json("info")["threads"] < 2:
            self.skipTest("needs hardware: two cores")
        self.assertIn("give mpirun --bind-to none", self.ends(self.start([["info"]], binding="hwthread")))
        self.assertNotIn("--bind-to", self.ends(self.start([["info"]])))

    def test_a_waiting_rank_sleeps(self):
        self.start([[*self.tiny_job(), *ENDLESS]] * 2)
        self.wait_until(lambda: "\nstep " in self.said())
        os.kill(self.pid(1), signal.SIGSTOP)
        self.addCleanup(os.kill, self.pid(1), signal.SIGCONT)
        before = cpu_seconds(self.pid(0))
        time.sleep(1)
        self.assertLess(cpu_seconds(self.pid(0)) - before, 0.2)


class Endings(RanksTest):
    def start_endless(self, *flags):
        self.job = [*self.tiny_job(SMOOTH_CFG), "--threads", 1]
        launcher = self.start([[*self.job, *ENDLESS, *flags]] * 2)
        self.wait_until(lambda: "\nstep " in self.said())
        return launcher

    def assert_resumes_exactly(self):
        """Both ranks are gone, and going on gives the bits of an unbroken run."""
        self.wait_until(lambda: not is_running(self.pid(0)) and not is_running(self.pid(1)))
        saved = int.from_bytes((self.folder / "out/net_last.weights").read_bytes()[12:20], "little") // 8
        rest = [*self.job, "--set", f"max_batches={saved + 5}"]
        self.assertIn(self.ranks_json(2, *rest)["steps_trained"], (4, 5))  # A kill may fall between the two files.
        self.ranks_json(2, *rest, "--out", "unbroken")
        self.assert_weights_close("out", "unbroken", tolerance=0)

    def test_a_signal_to_one_rank_stops_all(self):
        launcher = self.start_endless()
        os.kill(self.pid(1), signal.SIGTERM)
        self.assert_says(self.ends(launcher, 75), "stopped on request")
        self.assert_resumes_exactly()

    def test_term_to_the_launcher(self):
        launcher = self.start_endless()
        launcher.terminate()
        self.ends(launcher, 1)
        self.assert_resumes_exactly()

    def test_one_rank_killed(self):
        launcher = self.start_endless("--checkpoint-every", 0.05)
        self.wait_until((self.folder / "out/net_last.weights").exists)
        os.kill(self.pid(1), signal.SIGKILL)
        self.ends(launcher, 128 + signal.SIGKILL)
        self.assert_resumes_exactly()

    def test_the_first_ranks_walltime_stops_all_even_in_validation(self):
        job = [*self.tiny_job(), *ENDLESS, "--validate-every", 1]
        self.assert_says(
            self.ends(self.start([[*job, "--walltime", "00:00:02"], job]), 75), "before the end of the walltime"
        )

    def fails(self, commands, *phrases):
        said = self.ends(self.start(commands, {"OMPI_MCA_odls_base_sigkill_timeout": "0"}), 1)
        self.assertEqual(said.count("trainer: error:"), 1, said)
        self.assert_says(said, *phrases)

    def test_an_error_is_told_once_and_ends_all(self):
        job = self.tiny_job()
        self.fails([["train", "absent.cfg"]] * 3, "absent.cfg")
        self.fails([job, job, [*job, "--data", "absent"]], "rank 2: absent")
        self.fails([job, [*job, "--seed", 5]], "rank 1: its seed")
        self.fails([[*job, "--set", "batch=2"]] * 3, "some of the 3 ranks without images")

    def test_the_first_rank_cannot_save(self):
        job = [*self.tiny_job(), *ENDLESS, "--keep-every", 10]
        launcher = self.start([job] * 2, {"OMPI_MCA_odls_base_sigkill_timeout": "0"})
        self.wait_until((self.folder / "out/net_10.weights").exists)
        resource.prlimit(self.pid(0), resource.RLIMIT_FSIZE, (1000, 1000))
        self.assert_says(self.ends(launcher, 1), "cannot save step")

    def test_another_rank_cannot_read_its_images(self):
        job = [*self.tiny_job(), *ENDLESS]
        shutil.copytree(self.folder / "colours", self.folder / "copy")
        for path in (self.folder / "copy/train").glob("*/*.png"):
            path.write_bytes(path.read_bytes()[:60])
        self.fails([job, [*job, "--data", "copy"]], "error: rank 1: ", "(skipped;")


class WithoutMpi(ProgramTest):
    def test_several_ranks_without_the_plug_in_are_an_error(self):
        job, program = self.tiny_job(), shutil.copy(TRAINER, self.folder)
        for variable in ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"):
            environment = clean_environment(**{variable: "2"})
            result = subprocess.run(
                [program, *job], cwd=self.folder, env=environment, capture_output=True, text=True, check=False
            )
            self.assertEqual(result.returncode, 1)
            self.assertIn("2 ranks were launched, which needs a build with MPI", result.stderr)
        self.assertFalse((self.folder / "out").exists())

    def test_a_single_process_loads_neither_library(self):
        environment = {"LD_DEBUG": "files", "OMPI_COMM_WORLD_SIZE": "1", "SLURM_STEP_NUM_TASKS": "4"}
        loaded = self.trainer(*self.tiny_job(), environment=environment).stderr
        self.assertIn("file=libc.so", loaded)
        self.assertNotRegex(loaded, r"file=\S*(libmpi|libnccl|trainer-mpi\.so|trainer-nccl\.so)")

    def test_bench_refuses_several_ranks(self):
        result = self.trainer("bench", "net.cfg", status=2, environment={"PMI_SIZE": "2"})
        self.assertIn("bench times one process", result.stderr)


class WholeJob(RanksTest):
    def test_term_to_every_process_saves_a_checkpoint_of_200_mb(self):
        """As qdel does. The script is the one that `submit` writes."""
        job = [*self.tiny_job(TINY_CFG.replace("[avgpool]\n", "[connected]\noutput=25000\n")), *ENDLESS]
        flags = ["--gpus", 2, "--threads", 1, "--scheduler", "pbs", "--dry-run", "--validate-every", 0]
        script = self.trainer("submit", *job[1:], *flags).stdout.replace(" --device cuda", "")
        self.write("job.sh", script.replace("\nmpirun ", "\n" + " ".join(MPIRUN) + " "))
        command, log = [*PRIVATE_NETWORK, "bash", "job.sh"], self.folder / "out/net.log"
        self.said = lambda: log.read_text() if log.exists() else ""
        with subprocess.Popen(command, cwd=self.folder, env=clean_environment(), start_new_session=True) as shell:
            try:
                self.wait_until(lambda: "\nstep " in self.said())
                signal_session(shell.pid, signal.SIGTERM)
                # Open MPI passes on no output while it waits, but the lock shows when the first rank has ended.
                subprocess.run(["flock", self.folder / "out/net.lock", "true"], timeout=PATIENCE_SECONDS, check=True)
            finally:
                signal_session(shell.pid, signal.SIGKILL)
        self.assertGreater((self.folder / "out/net.checkpoint").stat().st_size, 200e6)
        self.assertFalse((self.folder / "out/net.failed").exists())
        self.assertIn("resuming at step", self.trainer(*job, "--walltime", "0:00:01", status=75).stdout)
