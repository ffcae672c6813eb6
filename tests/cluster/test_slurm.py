"""Jobs in the real Slurm that with_slurm.sh starts."""

import contextlib
import json
import os
import re
import shlex
import subprocess
import time
from pathlib import Path

from jobs import ENDLESS, logged_steps, saved_step, train_command, write_job
from support import ProgramTest, clean_environment
from watch import cores, take_sample

# What a login shell might hold. Jobs inherit it.
SUBMITTER = {"SLURM_CONF": os.environ["SLURM_CONF"], "NCPUS": "64", "OMP_NUM_THREADS": "64"}


def slurm(*command):
    environment = clean_environment(**SUBMITTER)
    return subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True, check=True).stdout.strip()


def job_fields(job):
    return dict(re.findall(r"(\S+?)=(\S*)", slurm("scontrol", "--oneliner", "show", "job", job)))


def training_process(out):
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            words = (process / "cmdline").read_bytes().split(b"\0")
            if b"train" in words and bytes(out) in words:
                return int(process.name)
    return None


class RealSlurm(ProgramTest):
    def setUp(self):
        super().setUp()
        self.job = write_job(self.folder)
        self.addCleanup(self.wait_for_the_queue)
        self.addCleanup(slurm, "scancel", "--me")

    def wait_until(self, condition):
        deadline = time.monotonic() + 150
        while not (result := condition()):
            self.assertLess(time.monotonic(), deadline, slurm("squeue"))
            time.sleep(0.1)
        return result

    def wait_for_the_queue(self):
        self.wait_until(lambda: not slurm("squeue", "--noheader"))

    def wait_for_a_step(self, log):
        self.wait_until(lambda: log.exists() and "\nstep " in log.read_text())

    def submit(self, out, *flags):
        result = self.trainer("submit", *self.job, "--out", out, "--json", *flags, environment=SUBMITTER)
        return json.loads(result.stdout)["jobs"]

    def assert_inside_its_cpus(self, out, log, cpus):
        self.wait_for_a_step(log)
        pid, samples = training_process(out), []
        for _ in range(100):
            samples.append(take_sample(pid, 0))
            time.sleep(0.02)
        self.assertEqual(len(os.sched_getaffinity(pid)), cpus)
        self.assertEqual(len(frozenset().union(*(sample.threads for sample in samples))), cpus)
        self.assertLess(cores(samples[0], samples[-1]), cpus + 0.02)  # The kernel's count lags by up to a tick.

    def test_a_job_trains_inside_its_cpus_and_saves_when_cancelled(self):
        for flags in ([], ["--scheduler", "pbs"], ["--scheduler", "torque"]):
            for threads in (1, 2):
                with self.subTest(flags=flags, threads=threads):
                    out = self.folder / f"it's $(touch oops) {flags} {threads}"
                    jobs = self.submit(out, *ENDLESS, "--threads", threads, "--chain", 2, *flags)
                    self.assert_inside_its_cpus(out, out / "net.log", threads)
                    self.assertEqual(job_fields(jobs[0])["NumCPUs"], str(threads))
                    slurm("scancel", *reversed(jobs))
                    self.wait_for_the_queue()
                    self.assertEqual((out / "net.log").read_text().count("stopped on request"), 1)
                    self.assertGreater(saved_step(out), 0)
                    self.assertFalse((out / "net.failed").exists())
        self.assertEqual(list(self.folder.rglob("oops")), [])

    def test_a_chain_cut_by_its_walltime_ends_with_an_unbroken_runs_weights(self):
        trial = self.trainer_json(
            "train", *self.job, *ENDLESS, "--out", "trial", "--threads", 1, "--walltime", "00:00:03", status=75
        )
        steps = ("--set", f"max_batches={4 * trial['steps']}")
        chains = {
            scheduler: self.submit(
                scheduler, *steps, "--threads", 1, "--walltime", "00:00:03", "--chain", 12, "--scheduler", scheduler
            )
            for scheduler in ("slurm", "pbs")
        }
        self.wait_for_the_queue()
        self.trainer("train", *self.job, *steps, "--out", "whole")
        for scheduler, jobs in chains.items():
            with self.subTest(scheduler):
                out = self.folder / scheduler
                self.assertRegex(" ".join(job_fields(job)["ExitCode"] for job in jobs), r"^(75:0 )+(0:0 )+0:0$")
                self.assert_says((out / "net.log").read_text(), "before the end of the walltime", "nothing was trained")
                final = (out / "net_final.weights").read_bytes()
                self.assertTrue(final == (self.folder / "whole/net_final.weights").read_bytes())
                self.assertEqual(logged_steps(out), sorted(set(logged_steps(out))))

    def test_a_hand_written_job_learns_its_cpus_and_its_time_limit(self):
        out, log = self.folder / "out", self.folder / "log"
        command = shlex.join(train_command(self.job, out, *ENDLESS))
        job = slurm("sbatch", "--parsable", "-c", "1", "-t", "1", "-o", log, "--wrap", command)
        self.assert_inside_its_cpus(out, log, 1)
        self.wait_for_the_queue()
        fields = job_fields(job)
        self.assertEqual(fields["ExitCode"], "75:0")
        self.assertRegex(fields["RunTime"], r"^00:(00:5\d|01:00)$")
        self.assert_says(
            log.read_text(), "Slurm (SLURM_CPUS_PER_TASK)", "longer than the walltime", "before the end of the walltime"
        )

    def test_a_refusal_is_shown_as_it_came(self):
        result = self.trainer("submit", *self.job, "--queue", "absent", status=1, environment=SUBMITTER)
        self.assertIn("sbatch: error: invalid partition specified: absent", result.stderr)
