"""Several ranks on emulated GPUs, with a double of NCCL."""

import json
import os
import shutil
import signal
import unittest
from pathlib import Path

from launcher import RanksTest, largest_difference
from support import TINY_CFG

if "TRAINER_EMULATED_RANKS" not in os.environ:
    raise unittest.SkipTest("emulated GPUs under MPI need MPI, NCCL's header and the emulated GPU")
EMULATED = Path(os.environ["TRAINER_EMULATED_RANKS"])
TWO_CARDS = {"EMULATED_CARDS": "2", "EMULATED_COUNTS": "counts.json"}
SMALL_CFG = TINY_CFG.replace("max_batches=30", "max_batches=6").replace("=16\nheight=16", "=8\nheight=8")


class Gpus(RanksTest):
    program = str(EMULATED / "trainer")

    def job(self, cfg=SMALL_CFG):
        return [*self.tiny_job(cfg), "--device", "cuda", "--threads", 1]

    def counts(self):
        return json.loads((self.folder / "counts.json").read_text())

    def assert_as_on_one_card(self, job, subdivisions, **environment):
        """Ranks make the same passes as one GPU does with twice the subdivisions."""
        job = [*job, "--set", f"subdivisions={subdivisions}"]
        self.ranks_json(1, *job)
        said = self.ends(self.start([[*job, "--out", "ranks"]] * 2, {**TWO_CARDS, **environment}))
        self.assert_weights_close("out", "ranks", 0 if subdivisions == 2 else 1e-5)
        return said

    def test_a_small_network_is_replayed_and_summed_once_an_update(self):
        said = self.assert_as_on_one_card([*self.job(), "--precision", "fp32", "--validate-every", 0], 4)
        self.assertIn("summed by NCCL", said)
        self.assertEqual([self.counts()[kind] for kind in ("sums", "replays", "leaks")], [6, 11, 0])

    def test_a_large_network_is_summed_in_buckets_during_its_last_pass(self):
        wide = "[connected]\noutput=1024\nactivation=tanh\n" * 2
        job = [*self.job(SMALL_CFG.replace("[avgpool]\n", "[avgpool]\n" + wide)), "--precision", "fp32"]
        job += ["--set", "max_batches=2", "--validate-every", 0, "--fresh"]
        self.assert_as_on_one_card(job, 4)
        self.assertEqual([self.counts()[kind] for kind in ("sums", "replays")], [4, 1])

    def test_sums_wait_for_the_deltas_even_when_they_could_run_early(self):
        self.assert_as_on_one_card(self.job(), 2, EMULATED_ORDER="ascending")
        shutil.rmtree(self.folder / "ranks")
        early = {**TWO_CARDS, "EMULATED_ORDER": "descending"}
        self.ranks_json(2, *self.job(), "--out", "ranks", environment=early)
        self.assert_weights_close("out", "ranks", 5e-3)

    def test_all_ranks_skip_the_updates_that_overflow_on_any(self):
        job = [*self.job(SMALL_CFG + "[cost]\nscale=4e5\n"), "--set", "learning_rate=1e-7", "--set", "max_batches=16"]
        self.assert_as_on_one_card([*job, "--precision", "mixed"], 2)
        self.ranks_json(2, *job, "--precision", "fp32", "--out", "unskipped", environment=TWO_CARDS)
        self.ranks_json(1, *job, "--set", "learning_rate=0", "--out", "untrained")
        for other in ("unskipped", "untrained"):
            paths = [self.folder / out / "net_final.weights" for out in ("ranks", other)]
            self.assertGreater(largest_difference(*paths), 0.02)

    def test_without_nccl_the_sum_goes_through_the_host(self):
        for name in ("trainer", "trainer-cuda.so", "trainer-mpi.so"):
            shutil.copy(EMULATED / name, self.folder)
        self.program = str(self.folder / "trainer")
        self.assert_says(self.assert_as_on_one_card(self.job(), 2), "without NCCL", "summed by MPI")

    def test_a_failed_join_falls_back_to_the_host(self):
        said = self.assert_as_on_one_card(self.job(), 2, EMULATED_NCCL_REFUSES_RANK="1")
        self.assert_says(said, "without NCCL", "summed by MPI")

    def test_a_lost_sum_ends_both_ranks_without_spinning(self):
        lost = {**TWO_CARDS, "EMULATED_NCCL_LOSES_SUM": "3", "OMPI_MCA_odls_base_sigkill_timeout": "0"}
        said = self.ends(self.start([[*self.job(), "--validate-every=0"]] * 2, lost), 1)
        self.assertIn("NCCL error", said)
        self.assertNotIn("misuse", said)
        self.assertTrue(0 < self.counts()["vain_queries"] < 5000)
        self.assertFalse((self.folder / "out/net.checkpoint").exists())

    def test_a_signal_to_one_rank_stops_both(self):
        launcher = self.start([[*self.job(), "--set", "max_batches=100000"]] * 2, TWO_CARDS)
        self.wait_until(lambda: "\nstep " in self.said())
        os.kill(self.pid(1), signal.SIGUSR1)
        self.assert_says(self.ends(launcher, 75), "stopped on request")

    def test_failures_end_both(self):
        job, quick = self.job(), {"OMPI_MCA_odls_base_sigkill_timeout": "0"}
        for other, environment, phrase in (
            (job, {"EMULATED_CARDS": "1"}, "rank 1: cuda:0 is rank 0's GPU too"),
            ([*job, "--device", "cpu"], TWO_CARDS, "rank 1: its kind of device"),
            (job, {**TWO_CARDS, "EMULATED_NCCL_FAULT_AFTER": "3"}, "NCCL error"),
        ):
            with self.subTest(phrase):
                self.assertIn(phrase, self.ends(self.start([job, other], {**quick, **environment}), 1))
