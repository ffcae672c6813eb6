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
from launcher import largest_difference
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

    def test_a_head_without_anchors_trains_as_on_the_cpu(self):
        scenes.make_data(self.folder, detector=True, train=8, valid=2)
        self.write("labels/train/1.txt", "".join(f"{i % 3} {i / 100 + 0.1} .5 .1 .2\n" for i in range(80)))
        self.write("scenes.cfg", scenes.yolox_cfg(3).replace("adam=1\n", "").replace("burn_in=20\n", ""))
        job = ("train", "scenes.cfg", "--validate-every=0")
        cpu = self.answer(*job, "--device=cpu", "--out=cpu")
        for precision, order, most in (("fp32", "descending", 1e-4), ("mixed", "ascending", 0.03)):
            gpu = self.answer(*job, "--device=cuda", "--precision", precision, "--out", precision, EMULATED_ORDER=order)
            self.assertAlmostEqual(gpu["loss"] / cpu["loss"], 1, delta=most)
            self.assertLess(largest_difference(self.folder / gpu["weights"], self.folder / cpu["weights"]), most)

    def test_graphs_queues_and_loss_scaling(self):
        for order in ("ascending", "descending"):
            self.run_program(EMULATED / "check_pipeline", EMULATED_ORDER=order, EMULATED_CARDS="2")

    def test_the_ops_can_share_one_opening_of_the_libraries(self):
        self.run_program(EMULATED / "check_ops", "mixed", "essential", "once", EMULATED_COUNTS="counts.json")
        counts = json.loads((self.folder / "counts.json").read_text())
        self.assertLessEqual(counts["handles"], 3)  # A case that is drawn again opens them again.
        self.assertEqual(counts["leaks"], 0)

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
        # Four sizes train, with three searches for each layer but the first, and one validates.
        # Each plan is recorded once.
        layers = cfg.count("[convolutional]")
        self.assertEqual(counts["graphs"], 4 + 1)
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

    def test_automatic_subdivisions_fit_the_gpu(self):
        cfg = TINY_CFG.replace("batch=8", "batch=512").replace("=16\nheight=16", "=96\nheight=96")
        job = [*self.tiny_job(cfg), "--device", "cuda"]
        refusal = self.run_program(PROGRAM, *job, status=1, EMULATED_MIB="500").stderr
        fitting = re.search(r"subdivisions=(\d+) is the smallest", refusal)[1]
        result = self.run_program(
            PROGRAM, *job, "--set=subdivisions=auto", "--walltime=1", status=75, EMULATED_MIB="500"
        )
        self.assertIn(f"subdivisions=auto chose {fitting},", result.stdout)


class Check(EmulatedTest):
    def test_a_classifier_and_a_detector_agree_with_the_cpu(self):
        scenes.make_data(self.folder, detector=True, train=8, valid=2)
        self.write("scenes.cfg", scenes.detector_cfg(10).replace("batch=8", "batch=2"))
        for job in (self.tiny_job()[1:], ["scenes.cfg"]):
            for precision, most in (("fp32", 1e-4), ("mixed", 1e-2)):
                found = self.answer("check", *job, "--device", "cuda", "--precision", precision)
                self.assertTrue(0 < found["gpu_error"] < most and found["graph_replayed"], found)
        self.assertIsNone(self.answer("check", "scenes.cfg", "--device", "cpu")["gpu_error"])

    def test_a_refused_graph_is_reported_with_its_layer(self):
        result = self.run_program(PROGRAM, "check", *self.tiny_job()[1:], "--json", EMULATED_NO_CAPTURE="1")
        self.assertIn("recording a CUDA graph failed: layer 0", result.stderr)
        self.assertFalse(json.loads(result.stdout)["graph_replayed"])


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

    def test_a_limit_on_address_space_is_named(self):
        limited = ("bash", "-c", 'ulimit -v 8000000; exec "$@"', "bash", PROGRAM, "info", "--device", "cuda")
        self.assert_says(self.run_program(*limited, status=1).stderr, "out of memory", "7.6 GiB", "ulimit -v")

    def test_the_parts_of_another_cudnn_are_not_mixed_in(self):
        for part in ("engines_precompiled", "engines_runtime_compiled", "heuristic"):
            shutil.copy(EMULATED / "libcuda.so.1", self.folder / f"libcudnn_{part}.so.9")
        other_first = ("env", f"LD_LIBRARY_PATH={self.folder}:{LIBRARY_PATH}", PROGRAM, "info", "--device", "cuda")
        self.run_program(*other_first, EMULATED_CUDNN_PARTS="1")

    def test_submit_says_which_gpus_the_build_serves(self):
        said = self.run_program(PROGRAM, "submit", *self.tiny_job()[1:], "--gpus=1", "--dry-run").stderr
        on_v100 = self.answer("info", EMULATED_CARD="7.0 Tesla V100")["device"]
        self.assertIn("cannot drive a V100" if on_v100 == "cpu" else "includes the V100", said)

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

    def table(self, *flags, status, **environment):
        script = (sys.executable, ROOT / "tests/cuda/gpu_check.py", EMULATED)
        self.said = self.run_program(*script, *flags, status=status, **environment).stdout
        rows = [
            [cell.strip() for cell in line.split("|")[1:-1]] for line in self.said.splitlines() if line.startswith("|")
        ]
        return {row[0]: row[-1] for row in rows}

    def script(self, name, body):
        path = self.write(name, f"#!/bin/sh\n{body}\n")
        path.chmod(0o755)
        return path

    def test_speed_is_judged_against_both_peers(self):
        self.write("vgg8.cfg", TINY_CFG)
        flags = ("--parts", "speed", "--workloads", "vgg8", "--workload-folder", self.folder, "--steps", 2)
        answers = """case "$*" in *reduce-overhead*) speed=1e9 ;; *) speed=1e-3 ;; esac"""
        peer = self.script("python", answers + """\necho "{\\"images_per_second\\": $speed}" """)
        table = self.table(*flags, "--peer-python", peer, status=1)
        self.assertEqual(
            (table["vgg8 over eager PyTorch"], table["vgg8 over PyTorch with CUDA graphs"]), ("ok", "MISSED")
        )

    def test_a_graph_that_was_not_replayed_fails(self):
        self.assertEqual(self.table("--parts", "step", status=1, EMULATED_NO_CAPTURE="1")["CUDA graph"], "MISSED")

    def test_parts_leave_logs_and_figures(self):
        self.write("resnet18.cfg", TINY_CFG.replace("output=3", "output=6"))
        flags = ("--workloads", "resnet18", "--workload-folder", self.folder, "--steps", 2, "--jpegs", 40)
        table = self.table("--parts", "cpu", "loading", "values", *flags, status=0)
        self.assertEqual(list(table.items())[2], ("resnet18 in mixed, layer by layer", "ok"))
        for part in ("values", "loading", "cpu"):
            self.assertTrue(
                json.loads((self.folder / f"gpu-check-results/{part}.json").read_text())["rows"][0]["figures"]
            )
            self.assertIn("resnet18.cfg", (self.folder / f"gpu-check-results/{part}.log").read_text())

    def test_it_stops_in_time_and_lists_what_was_left(self):
        self.table("--minutes", 0.05, "--parts", "values", "speed", "ops", status=75)
        self.assertIn("--parts values speed ops", self.said)

    def test_a_sanitizer_that_refuses_the_device_is_skipped(self):
        self.script("bin/compute-sanitizer", 'echo "========= Error: Device not supported."')
        self.assertEqual(
            self.table("--parts", "sanitizer", "--toolkit", self.folder, status=0)["compute-sanitizer"], ""
        )

    def test_a_finding_of_the_sanitizer_fails_the_check(self):
        self.script("bin/compute-sanitizer", 'case "$*" in *racecheck*) exit 9 ;; esac')
        table = self.table("--parts", "sanitizer", "--toolkit", self.folder, status=1)
        self.assertEqual((table["racecheck of the ops"], table["synccheck of the ops"]), ("MISSED", "ok"))
