"""The CUDA back end, through a copy of the program that lies beside the emulated plug-in."""

import json
import os
import re
import shutil
import subprocess
import sys
import unittest
from pathlib import Path

import scenes
from support import ROOT, TINY_CFG, ProgramTest, clean_environment

sys.path.insert(0, str(ROOT / "tests/cuda"))
import comparisons

if "TRAINER_EMULATED" not in os.environ:
    raise unittest.SkipTest("the emulated GPU needs a CUDA toolkit with cuDNN, and a C++ compiler")
EMULATED = Path(os.environ["TRAINER_EMULATED"])
PROGRAM = EMULATED / "trainer"
LIBRARY_PATH = ":".join(filter(None, (str(EMULATED), os.environ.get("LD_LIBRARY_PATH"))))


class EmulatedTest(ProgramTest):
    def run_program(self, *command, status=0, **environment):
        result = subprocess.run(
            [str(word) for word in command],
            cwd=self.folder,
            env=clean_environment(LD_LIBRARY_PATH=LIBRARY_PATH, **environment),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=600,
            check=False,
        )
        self.assertEqual(result.returncode, status, result.stdout + result.stderr)
        return result

    def answer(self, *arguments, **environment):
        return json.loads(self.run_program(PROGRAM, *arguments, "--json", **environment).stdout)


class Arithmetic(EmulatedTest):
    def test_the_ops_agree_with_the_reference_in_fp32(self):
        self.run_program(EMULATED / "check_ops", "fp32", "essential", EMULATED_ORDER="descending")

    def test_the_ops_agree_with_the_reference_in_mixed_precision(self):
        self.run_program(EMULATED / "check_ops", "mixed", "essential")

    def test_graphs_queues_and_loss_scaling(self):
        for order in ("ascending", "descending"):
            self.run_program(EMULATED / "check_pipeline", EMULATED_ORDER=order)

    def test_darknets_vectors_in_fp32(self):
        test = (sys.executable, ROOT / "tests/run.py", ROOT / "tests/cli/test_vectors.py")
        self.run_program(*test, TRAINER=str(PROGRAM), TRAINER_DEVICE="cuda")

    def test_darknets_vectors_in_mixed_precision(self):
        for case in comparisons.vector_cases():
            with self.subTest(case.name):
                self.assertLess(comparisons.mixed_vector_gap(PROGRAM, case), comparisons.MIXED_VECTOR_TOLERANCE)

    def test_a_short_run_follows_the_cpu(self):
        for precision, tolerance in comparisons.RUN_TOLERANCE.items():
            with self.subTest(precision):
                self.assertLess(comparisons.short_run_gap(PROGRAM, precision), tolerance)


class Runs(EmulatedTest):
    def counts(self, *arguments, **environment):
        self.run_program(PROGRAM, *arguments, "--device", "cuda", EMULATED_COUNTS="counts.json", **environment)
        return json.loads((self.folder / "counts.json").read_text())

    def test_a_step_is_replayed_and_neither_allocates_nor_copies_pageable_memory(self):
        self.write("net.cfg", TINY_CFG.replace("batch=8", "batch=8\nsubdivisions=2"))
        short, long = (self.counts("bench", "net.cfg", "--threads", 1, "--steps", steps) for steps in (5, 15))
        self.assertGreaterEqual(long["replays"] - short["replays"], 2 * 10)
        for kind in ("allocations", "graphs", "searches", "pageable_copies"):
            self.assertEqual(long[kind], short[kind], kind)
        self.assertEqual(long["leaks"], 0)

    def test_a_detector_changes_size_and_searches_each_shape_once(self):
        scenes.make_data(self.folder, detector=True, train=8, valid=2)
        cfg = scenes.detector_cfg(200, "resize_step=8", "random=1").replace("batch=8", "batch=1")
        self.write("scenes.cfg", cfg.replace("=64", "=32"))
        counts = self.counts("train", "scenes.cfg")
        # Four sizes train, with three searches for each layer but the first, and one validates. Each plan is recorded.
        layers = cfg.count("[convolutional]")
        self.assertGreater(counts["graphs"], 4 + 1)
        self.assertLessEqual(counts["searches"], 4 * (3 * layers - 1) + layers)
        self.assertEqual(counts["leaks"], 0)

    def test_a_library_that_refuses_to_be_recorded_costs_only_a_warning(self):
        job = [*self.tiny_job(), "--fresh", "--json", "--device", "cuda"]
        replayed = self.run_program(PROGRAM, *job)
        plain = self.run_program(PROGRAM, *job, EMULATED_NO_CAPTURE="1")
        self.assertIn("recording a CUDA graph failed", plain.stderr)
        self.assertEqual(json.loads(plain.stdout)["loss"], json.loads(replayed.stdout)["loss"])
        self.assertIn("GPU 97%", replayed.stderr)

    def test_a_fault_in_mid_run_leaves_files_that_resume_on_the_cpu(self):
        job = [*self.tiny_job(), "--keep-every", 5, "--checkpoint-every", 0.001]
        result = self.run_program(PROGRAM, *job, "--device", "cuda", status=1, EMULATED_FAULT_AFTER="20")
        self.assert_says(result.stderr, "CUDA error 700", "illegal memory access")
        self.answer("eval", "net.cfg", "out/net_last.weights", "--data", "colours", "--device", "cpu")
        resumed = self.answer(*job, "--device", "cpu")
        self.assertEqual(resumed["steps"], 30)
        self.assertLess(resumed["steps_trained"], 30)

    def test_too_little_memory_names_the_subdivisions_that_fit(self):
        cfg = TINY_CFG.replace("batch=8", "batch=512").replace("=16\nheight=16", "=96\nheight=96")
        job = [*self.tiny_job(cfg), "--device", "cuda"]
        result = self.run_program(PROGRAM, *job, status=1, EMULATED_MIB="500")
        self.assertNotIn("step 1", result.stderr)
        fitting = int(re.search(r"subdivisions=(\d+) is the smallest that fits", result.stderr)[1])
        pass_only = ["--set", f"batch={512 // fitting}", "--set", "max_batches=1"]
        self.run_program(PROGRAM, *job, *pass_only, EMULATED_MIB="500")


class Choice(EmulatedTest):
    def assert_refused(self, *reasons, program=PROGRAM, **environment):
        info = json.loads(self.run_program(program, "info", "--json", **environment).stdout)
        self.assertEqual(info["device"], "cpu")
        self.assert_says(info["fallback_reason"], *reasons)
        insisting = self.run_program(program, "info", "--device", "cuda", status=1, **environment)
        self.assert_says(insisting.stderr, *reasons)

    def test_no_plug_in(self):
        self.assert_refused("no plug-in", program=shutil.copy(PROGRAM, self.folder))

    def test_no_driver(self):
        self.assert_refused("no NVIDIA driver", EMULATED_DRIVER="0")

    def test_an_old_driver(self):
        self.assert_refused("driver is too old", "supports CUDA 11.4", EMULATED_DRIVER="11040")

    def test_no_visible_device(self):
        self.assert_refused("no CUDA device is visible", 'CUDA_VISIBLE_DEVICES is ""', EMULATED_CARDS="0")

    def test_without_a_card_the_plug_in_is_not_even_loaded(self):
        for cards, loaded in (("0", False), ("1", True)):
            self.answer("info", EMULATED_CARDS=cards, EMULATED_COUNTS="counts.json")
            self.assertEqual((self.folder / "counts.json").exists(), loaded)

    def test_no_code_for_the_card(self):
        self.assert_refused("no code for the Tesla K80", "3.7", EMULATED_CARD="3.7 Tesla K80")

    def test_a_v100_is_served_or_told_which_build_to_use(self):
        if re.search(r"CUDA 12.*cuDNN 9\.(10|\d)\.", self.answer("info")["libraries"]):
            self.assertIn("sm_70, mixed", self.answer("info", EMULATED_CARD="7.0 Tesla V100")["libraries"])
        else:
            self.assert_refused("no code for the Tesla V100", "make cuda12", EMULATED_CARD="7.0 Tesla V100")

    def test_a_card_that_is_not_there(self):
        self.assertEqual(self.answer("info", "--device", "cuda:1", EMULATED_CARDS="2")["device"], "cuda:1")
        result = self.run_program(PROGRAM, "info", "--device", "cuda:2", status=1, EMULATED_CARDS="2")
        self.assertIn("there is no cuda:2", result.stderr)

    def test_a_job_that_was_granted_a_gpu_is_warned_loudly(self):
        job = {"SLURM_JOB_ID": "1", "SLURM_CPUS_PER_TASK": "1", "SLURM_JOB_GPUS": "0"}
        result = self.run_program(PROGRAM, *self.tiny_job(), EMULATED_DRIVER="0", **job)
        self.assert_says(result.stderr, "GRANTED A GPU", "no NVIDIA driver")

    def test_only_cards_with_tensor_cores_get_mixed_precision(self):
        cards = {
            "7.5 Tesla T4": "mixed precision",
            "7.5 Quadro RTX 4000": "mixed precision",
            "7.5 NVIDIA GeForce GTX 1660 SUPER": "fp32",
            "7.5 Quadro T1000": "fp32",
        }
        for card, precision in cards.items():
            self.assertIn(precision, self.answer("info", EMULATED_CARD=card)["libraries"], card)


class GpuCheck(EmulatedTest):
    """The script behind `make gpu-check`, with stand-ins for PyTorch and compute-sanitizer."""

    def table(self, *flags, status):
        script = (sys.executable, ROOT / "tests/cuda/gpu_check.py", EMULATED)
        lines = self.run_program(*script, *flags, status=status).stdout.splitlines()
        rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines if line.startswith("|")]
        return {row[0]: row[-1] for row in rows}

    def script(self, name, body):
        path = self.write(name, f"#!/bin/sh\n{body}\n")
        path.chmod(0o755)
        return path

    def test_speed_is_judged_against_the_peer(self):
        self.write("vgg8.cfg", TINY_CFG)
        flags = ("--parts", "speed", "--workloads", "vgg8", "--workload-folder", self.folder, "--steps", 2)
        for speed, verdict, status in ((1e-3, "ok", 0), (1e9, "MISSED", 1)):
            peer = self.script("python", f"""echo '{{"images_per_second": {speed}}}'""")
            self.assertEqual(self.table(*flags, "--peer-python", peer, status=status)["over eager PyTorch"], verdict)

    def test_a_finding_of_the_sanitizer_fails_the_check(self):
        self.script("bin/compute-sanitizer", 'case "$*" in *racecheck*) exit 9 ;; esac')
        table = self.table("--parts", "sanitizer", "--toolkit", self.folder, status=1)
        self.assertEqual((table["racecheck of the ops"], table["synccheck of the ops"]), ("MISSED", "ok"))
