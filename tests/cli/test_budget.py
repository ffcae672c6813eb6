"""--threads is the whole budget, as seen from outside the process."""

import itertools
import json
import os
import shutil
import subprocess
import time
import unittest
from pathlib import Path

from jobs import ENDLESS, running, train_command, write_job
from support import ProgramTest, clean_environment
from watch import pbs_poll_times, pbs_rules_tripped, take_sample

HOSTILE = {
    "OMP_NUM_THREADS": "64",
    "OPENBLAS_NUM_THREADS": "64",
    "GOTO_NUM_THREADS": "64",
    "OMP_WAIT_POLICY": "active",
    "OMP_DYNAMIC": "true",
    "OMP_MAX_ACTIVE_LEVELS": "4",
}
THOROUGH = "CI" in os.environ
CORES = len(os.sched_getaffinity(0))
# Polls come this many times faster than OpenPBS's own, which only makes a short burst count for more.
PBS_SPEEDUP = float(os.environ.get("PBS_SPEEDUP", "150"))
PBS_POLLS = list(itertools.islice(pbs_poll_times(), 10))


class Threads(ProgramTest):
    def setUp(self):
        super().setUp()
        self.job = write_job(self.folder, images=40)

    def command(self, threads):
        return train_command(self.job, self.folder / "out", "--fresh", "--set", "max_batches=10", "--threads", threads)

    def watch_run(self, threads, environment):
        """Returns the libraries that the run had mapped."""
        seen, maps, log, start = set(), "", self.folder / "log", time.monotonic()
        with running(self.command(threads), log, environment) as process:
            while sample := take_sample(process.pid, start):
                seen |= sample.threads
                if "libopenblas" not in maps:
                    maps = Path(f"/proc/{process.pid}/maps").read_text()
                time.sleep(0.001)
            _, status, usage = os.wait4(process.pid, 0)
            wall = time.monotonic() - start
            process.returncode = os.waitstatus_to_exitcode(status)
        self.assertEqual(process.returncode, 0, log.read_text())
        self.assertEqual(len(seen), threads, "every thread that ever ran")
        self.assertLessEqual(usage.ru_utime + usage.ru_stime, threads * wall)
        return maps

    def check_build(self, build):
        folders = list(Path("/usr/lib").glob(f"*/openblas-{build}/libopenblas.so.0"))
        if not folders:
            self.skipTest(f"Debian's libopenblas0-{build} is not installed")
        if Path(".deps/lib/libopenblas.so.0").exists():
            self.skipTest("the program is bound to the OpenBLAS in .deps")
        for threads, hostile in itertools.product((1, 2, 3), ({}, HOSTILE)) if THOROUGH else [(2, HOSTILE)]:
            with self.subTest(threads=threads, hostile=bool(hostile)):
                maps = self.watch_run(threads, {**hostile, "LD_LIBRARY_PATH": str(folders[0].parent)})
                self.assertIn(f"/openblas-{build}/", maps)

    def test_a_hostile_environment_adds_no_thread(self):
        for threads in (1, 2, 3):
            with self.subTest(threads=threads):
                self.assertIn("libopenblas", self.watch_run(threads, {**HOSTILE, "OMP_PROC_BIND": "true"}))

    def test_with_the_pthread_build_of_openblas(self):
        self.check_build("pthread")

    def test_with_the_openmp_build_of_openblas(self):
        self.check_build("openmp")

    def test_with_the_serial_build_of_openblas(self):
        self.check_build("serial")

    def test_no_thread_is_too_brief_to_have_been_seen(self):
        if (
            not shutil.which("strace")
            or subprocess.run(["strace", "true"], capture_output=True, check=False).returncode
        ):
            self.skipTest("strace is absent, or may not trace here")
        trace = self.folder / "trace"
        for threads in (1, 3):
            subprocess.run(
                ["strace", "-f", "-e", "trace=process", "-o", trace, *self.command(threads)],
                env=clean_environment(**HOSTILE, ASAN_OPTIONS="detect_leaks=0"),  # The leak check needs ptrace too.
                capture_output=True,
                check=True,
            )
            self.assertEqual(len({line.split()[0] for line in trace.read_text().splitlines()}), threads)

    def pbs_polls(self, threads):
        polls, log, start = [], self.folder / "log", time.monotonic()
        command = train_command(self.job, self.folder / "out", *ENDLESS, "--threads", threads, "--validate-every", 0)
        command += ["--set", "batch=512"]  # work enough to keep two cores busy
        with running(command, log, HOSTILE) as process:
            for moment in PBS_POLLS:
                time.sleep(max(0, start + moment / PBS_SPEEDUP - time.monotonic()))
                sample = take_sample(process.pid, start)
                self.assertIsNotNone(sample, log.read_text())
                polls.append((sample.wall * PBS_SPEEDUP, sample.cpu * PBS_SPEEDUP))
        return polls

    @unittest.skipIf(CORES < 2, "needs hardware: two cores, since one cannot break a limit of one")
    def test_one_thread_never_trips_the_rules_of_openpbs(self):
        self.assertEqual(pbs_rules_tripped(self.pbs_polls(1), ncpus=1), set())

    def test_a_run_on_two_cores_trips_them(self):
        polls = self.pbs_polls(2)
        wall, cpu = polls[-1]
        if cpu / wall < 1.85:
            self.skipTest(f"needs hardware: two idle cores, and the run got only {cpu / wall:.2f}")
        self.assertEqual(pbs_rules_tripped(polls, ncpus=1), {"burst", "average"})
        self.assertEqual(pbs_rules_tripped(polls, ncpus=2), set())


class PbsRules(unittest.TestCase):
    def test_the_limits_lie_where_openpbs_puts_them(self):
        times = list(itertools.islice(pbs_poll_times(), 60))
        for cores, tripped in {4.59: set(), 4.61: {"average"}, 4.71: {"average", "burst"}}.items():
            self.assertEqual(pbs_rules_tripped([(wall, cores * wall) for wall in times], ncpus=4), tripped)

    def test_idling_earns_no_credit_against_a_burst(self):
        polls = [*((120.0 * poll, 4 * 120.0) for poll in range(1, 50)), (6000.0, 4 * 120.0 + 6 * 120.0)]
        self.assertEqual(pbs_rules_tripped(polls, ncpus=4), {"burst"})


@unittest.skipIf(CORES < 2, "needs hardware: two cores, since every default is 1 on one")
class Defaults(ProgramTest):
    def budget(self, *flags, **environment):
        result = self.trainer("info", "--json", *flags, environment=environment)
        info = json.loads(result.stdout)
        return info["threads"], info["threads_source"], result.stderr

    def test_the_default_follows_each_scheduler(self):
        for name, environment in {
            "PBS": {"PBS_JOBID": "1.s", "NCPUS": "1", "OMP_NUM_THREADS": "64"},
            "Torque": {"PBS_JOBID": "1.s", "PBS_NUM_PPN": "1"},
            "Slurm": {"SLURM_JOB_ID": "1", "SLURM_CPUS_PER_TASK": "1", "NCPUS": "64"},
            "SGE": {"JOB_ID": "1", "NSLOTS": "1"},
            "LSF": {"LSB_JOBID": "1", "LSB_DJOB_NUMPROC": "1"},
            "OMP_NUM_THREADS": {"OMP_NUM_THREADS": "1"},
        }.items():
            with self.subTest(name):
                threads, source, _ = self.budget(**environment)
                self.assertEqual(threads, 1)
                self.assertIn(name, source)

    def test_stale_variables_and_thread_binding_change_nothing(self):
        self.assertEqual(self.budget(NCPUS="1", SLURM_CPUS_PER_TASK="1", OMP_PROC_BIND="true"), self.budget())

    def test_the_flag_wins_and_warns_above_the_allocation(self):
        threads, source, warnings = self.budget("--threads", 2, PBS_JOBID="1.s", NCPUS="1")
        self.assertEqual((threads, source), (2, "--threads"))
        self.assert_says(warnings, "warning", "above the allocation")
