"""train, eval, predict and info, end to end."""

import csv
import json
import math
import os
import pty
import struct
import subprocess
from unittest import mock

from support import CLASSES, ROOT, TINY_CFG, TRAINER, ProgramTest, clean_environment


class Usage(ProgramTest):
    def test_help_and_version(self):
        self.assertRegex(self.trainer("--version").stdout, r"^trainer \d+\.\d+\.\d+\n$")
        overview = self.trainer("--help").stdout
        for command in ("train", "eval", "predict", "bench", "info"):
            self.assertIn(f"trainer {command}", overview)
            self.assert_says(self.trainer(command, "--help").stdout, f"Usage: trainer {command}", "--threads", "--json")

    def test_wrong_usage_has_status_2_and_a_hint(self):
        for arguments, hint in [
            ([], "Usage"),
            (["trian"], "did you mean train?"),
            (["train"], "CFG"),
            (["train", "a.cfg", "--thread", "2"], "did you mean --threads?"),
            (["train", "a.cfg", "--threads"], "takes N"),
            (["train", "a.cfg", "--threads", "0"], "from 1 to"),
            (["train", "a.cfg", "--threads=two"], "whole number"),
            (["train", "a.cfg", "--device", "gpu"], "auto, cpu, cuda"),
            (["train", "a.cfg", "--walltime", "soon"], "HH:MM:SS"),
            (["train", "a.cfg", "--set", "batch"], "KEY=VALUE"),
            (["train", "a.cfg", "--mem", "15"], "15gb"),
            (["train", "a.cfg", "--fresh=1"], "no value"),
            (["info", "--isa", "sse"], "portable"),
        ]:
            with self.subTest(arguments):
                result = self.trainer(*arguments, status=2)
                self.assertIn(hint, result.stderr)
                self.assertEqual(result.stdout, "")

    def test_info_shows_how_the_budget_binds(self):
        info = self.trainer_json("info", "--threads", 1)
        self.assertEqual((info["threads"], info["threads_source"], info["device"]), (1, "--threads", "cpu"))
        self.assertNotEqual(info["fallback_reason"], "")
        self.assert_says(self.trainer("info").stdout, "OpenMP", "loader", "BLAS", "OpenBLAS")
        self.assertIn("above the allocation", self.trainer("info", "--threads", 1000).stderr)
        self.assertIn("cannot use cuda", self.trainer("info", "--device", "cuda", status=1).stderr)

    def test_the_isa_switch_forces_openblas_too(self):
        if self.trainer_json("info")["isa"] == "portable":
            self.skipTest("needs hardware: a CPU with AVX2")
        for isa, core in (("avx2", "Haswell"), ("portable", "Nehalem")):
            with mock.patch.dict(os.environ):
                os.environ.pop("OPENBLAS_CORETYPE", None)
                libraries = self.trainer_json("info", "--isa", isa)["libraries"]
            self.assert_says(libraries, f"{isa} kernels", f"{core} kernels")


class Training(ProgramTest):
    def final_weights(self, *flags):
        self.trainer(*self.tiny_job(), "--fresh", *flags)
        return (self.folder / "out/net_final.weights").read_bytes()

    def test_train_then_eval_then_predict(self):
        run = self.trainer_json(*self.tiny_job(), "--set", "max_batches=120")
        self.assertEqual((run["steps"], run["top1"], run["images"], run["device"]), (120, 1, 12, "cpu"))
        self.assertLess(run["loss"], 0.2)
        for key in ("seconds", "images_per_second", "cores_used"):
            self.assertGreater(run[key], 0)
        for name in ("net_last.weights", "net_best.weights", "net_final.weights", "net.names", "net.csv"):
            self.assertTrue((self.folder / "out" / name).exists(), name)
        self.assertEqual(struct.unpack_from("<3iQ", (self.folder / run["weights"]).read_bytes()), (0, 2, 5, 960))

        score = self.trainer_json("eval", "net.cfg", run["weights"], "--data", "colours")
        self.assertAlmostEqual(score["validation_loss"], run["validation_loss"], places=5)
        self.assertEqual(
            [(c["name"], c["images"], c["accuracy"]) for c in score["classes"]], [(n, 4, 1) for n in CLASSES]
        )
        self.assertRegex(
            self.trainer("eval", "net.cfg", run["weights"], "--data", "colours").stdout, r"4 +1\.0000 .* red"
        )

        lines = self.trainer("predict", "net.cfg", run["weights"], "colours/val", "--json").stdout.splitlines()
        self.assertEqual(len(lines), 12)
        for prediction in map(json.loads, lines):
            self.assertEqual(prediction["name"], prediction["file"].split("/")[2])
            self.assertAlmostEqual(sum(prediction["probabilities"]), 1, places=5)

    def test_eval_counts_mistakes_by_class(self):
        self.trainer(*self.tiny_job(), "--set", "max_batches=120")
        (self.folder / "colours/val/red/0.png").rename(self.folder / "colours/val/blue/red.png")
        score = self.trainer_json("eval", "net.cfg", "out/net_final.weights", "--data", "colours")
        self.assertAlmostEqual(score["top1"], 11 / 12)
        self.assertEqual([(c["accuracy"], c["precision"]) for c in score["classes"]], [(0.8, 1), (1, 1), (1, 0.75)])

    def test_predict_saves_apart_from_its_inputs(self):
        self.trainer(*self.tiny_job())
        predict = ["predict", "net.cfg", "out/net_final.weights"]
        self.trainer(*predict, "colours/val", "--save", "drawn")
        self.assertEqual(len(list((self.folder / "drawn").glob("*.png"))), 12)
        self.assertIn("overwrite", self.trainer(*predict, "drawn", "--save", "drawn", status=2).stderr)
        original = (self.folder / "colours/val/red/0.png").read_bytes()
        self.assertIn("overwrite", self.trainer(*predict, "colours", "--save", "colours/val/red", status=2).stderr)
        self.assertEqual((self.folder / "colours/val/red/0.png").read_bytes(), original)

    def test_an_images_result_does_not_depend_on_its_batch(self):
        def layer(filters, size, more=""):
            return (
                f"[convolutional]\nfilters={filters}\nsize={size}\npad=1\nbatch_normalize=1\nactivation=leaky\n{more}\n"
            )

        layers = [layer(16, 3), layer(24, 3), layer(24, 3, "groups=24"), layer(48, 1), layer(96, 3, "stride=2")]
        layers += [layer(136, 3), layer(136, 3, "groups=2"), layer(300, 1), "[maxpool]\nsize=2\nstride=2\n"]
        cfg = (
            TINY_CFG.split("[convolutional]")[0]
            + "".join(layers)
            + "[connected]\noutput=3\nactivation=linear\n[softmax]"
        )
        self.trainer(*self.tiny_job(cfg), "--set", "max_batches=2", "--set", "learning_rate=1e-4")
        predict = ["predict", "net.cfg", "out/net_final.weights"]
        together = json.loads(f"[{','.join(self.trainer(*predict, 'colours/train', '--json').stdout.splitlines())}]")
        self.assertEqual(len({tuple(result["probabilities"]) for result in together}), 36)
        for result in together[::7]:
            self.assertEqual(self.trainer_json(*predict, result["file"], "--threads=1"), result)

    def test_split_folders_in_any_case(self):
        job = self.tiny_job()
        (self.folder / "colours/train").rename(self.folder / "colours/Train")
        (self.folder / "colours/val").rename(self.folder / "colours/TEST")
        self.assertEqual([row["name"] for row in self.trainer_json(*job)["classes"]], CLASSES)
        result = self.trainer_json("eval", "net.cfg", "out/net_final.weights", "--data", "colours/TEST")
        self.assertEqual(result["images"], 12)

    def test_the_same_bits_for_any_thread_count(self):
        one = self.final_weights("--threads", 1)
        self.assertEqual(one, self.final_weights("--threads", 2))
        self.assertEqual(one, self.final_weights("--threads", 5))
        self.assertNotEqual(one, self.final_weights("--seed", 2))

    def test_a_log_gets_plain_lines_and_a_terminal_a_bar(self):
        log = self.trainer(*self.tiny_job()).stdout
        self.assert_says(log, "device    cpu", "budget", "7 layers", "36 training", "flip, hue", "memory", "step 30/30")
        self.assertNotRegex(log, r"[\x00-\x09\x0b-\x1f]")
        reader, terminal = pty.openpty()
        command = [TRAINER, *self.tiny_job(), "--fresh"]
        with subprocess.Popen(command, cwd=self.folder, stdout=terminal, env=clean_environment(TERM="xterm")):
            os.close(terminal)
            screen = b""
            with os.fdopen(reader, "rb", buffering=0) as stream:
                try:
                    while piece := stream.read(4096):
                        screen += piece
                except OSError:  # Linux's end of file for a terminal
                    pass
        self.assertRegex(screen.decode(), r"\r\[#+\] 30/30  loss [\d.]+  \d+ images/s  [\d.]+ cores  0 s left")

    def test_each_policy_gives_darknets_rates(self):
        for settings, rate_at in [
            ("burn_in=10 power=4", lambda n: min(n / 10, 1) ** 4),
            ("policy=step step=7 scale=.5", lambda n: 0.5 ** (n // 7)),
            ("policy=steps steps=5,20 scales=.1,3", lambda n: (0.1 if n >= 5 else 1) * (3 if n >= 20 else 1)),
            ("policy=poly power=2", lambda n: (1 - n / 30) ** 2),
            ("policy=exp gamma=.9", lambda n: 0.9**n),
            ("policy=sigmoid gamma=.5 step=15", lambda n: 1 / (1 + math.exp(0.5 * (n - 15)))),
            (
                "policy=sgdr sgdr_cycle=10 learning_rate_min=0",
                lambda n: (1 + math.cos(math.pi * (n / 10 if n <= 10 else (n - 10) / 20))) / 2,
            ),
        ]:
            with self.subTest(settings):
                self.final_weights(*(f"--set={setting}" for setting in settings.split()))
                with (self.folder / "out/net.csv").open() as table:
                    rates = [float(row["learning_rate"]) for row in csv.DictReader(table)]
                self.assertEqual(len(rates), 30)
                for step, rate in enumerate(rates, 1):
                    self.assertAlmostEqual(rate, 0.02 * rate_at(step), delta=1e-5 * rate + 1e-12)

    def test_the_average_replaces_the_weights_a_thousand_steps_before_the_end(self):
        def parameters(step):
            body = (self.folder / f"out/net_{step}.weights").read_bytes()[20:]
            return struct.unpack(f"<{len(body) // 4}f", body)

        # Steps 1002 to 1004 are averaged, and a decay of 1 keeps the average where it started: at step 1001.
        flags = ["--set=max_batches=2004", "--set=batch=2", "--set=ema_alpha=1", "--validate-every=0", "--threads=1"]
        self.final_weights(*flags, "--keep-every=1001")
        before, later = parameters(1001), parameters(2002)
        self.final_weights(*flags, "--keep-every=1004")
        self.assertEqual(parameters(1004), before)
        self.assertNotEqual(later, before)

    def test_a_frozen_layer_keeps_its_weights_until_its_step(self):
        def first_layer(cfg, steps):
            self.trainer(*self.tiny_job(cfg), "--fresh", "--set", f"max_batches={steps}")
            return (self.folder / "out/net_final.weights").read_bytes()[20 : 20 + 4 * (4 * 8 + 8 * 27)]

        for_good, for_ten = (TINY_CFG.replace("[maxpool]", f"[maxpool]\nstopbackward={n}") for n in (1, 10))
        untouched = first_layer(for_good, 1)
        self.assertEqual(first_layer(for_good, 20), untouched)
        self.assertEqual(first_layer(for_ten, 10), untouched)
        self.assertNotEqual(first_layer(for_ten, 11), untouched)

    def test_the_demo_network_learns_from_any_folder(self):
        run = self.trainer_json("train", ROOT / "cfg/net.cfg", "--set", "max_batches=100")
        self.assertEqual(run["images"], 2000)
        self.assertGreater(run["top1"], 0.8)
        self.assertEqual(run["weights"], "backup/net_final.weights")
