"""`trainer new`, and training from what it writes. A local server stands in for the publisher."""

import http.server
import json
import random
import re
import resource
import shutil
import struct
import subprocess
import threading
import unittest
from array import array

import scenes
from support import CLASSES, ROOT, TINY_CFG, TRAINER, ProgramTest, clean_environment, write_colour_folders, write_png

NAMED_CFG = """\
[net]
width=16
height=16
channels=3
[convolutional]
filters=3
size=1
activation=linear
stopbackward=1
input_mean=0.5,0.25,0
input_std=0.5,1,2
[convolutional]
filters=2
size=3
batch_normalize=1
activation=linear
tensors=stem,norm
[avgpool]
[convolutional]
filters=2
size=1
activation=linear
tensors=fc
[softmax]
"""
TENSORS = {
    "stem.weight": ([2, 3, 3, 3], [(i % 7 - 3) / 8 for i in range(54)]),
    "norm.weight": ([2], [1, 2]),
    "norm.bias": ([2], [0.5, 0]),
    "norm.running_mean": ([2], [0.25, 0]),
    "norm.running_var": ([2], [1, 4]),
    "fc.weight": ([2, 2], [1, 0, 0, 1]),
    "fc.bias": ([2], [0, 0]),
}


def safetensors(tensors, kind="F32"):
    header, body = {"__metadata__": {"format": "pt"}}, b""
    for name, (shape, values) in tensors.items():
        code = {"F32": "f", "F16": "e", "F64": "d", "I64": "q"}[kind]
        data = struct.pack(f"<{len(values)}{code}", *values)
        header[name] = {"dtype": kind, "shape": shape, "data_offsets": [len(body), len(body) + len(data)]}
        body += data
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + body


class NewTest(ProgramTest):
    def keys(self, cfg, key):
        return re.findall(rf"^{key}=(.*)$", (self.folder / cfg).read_text(), re.MULTILINE)

    def files(self):
        return sorted(path.name for path in self.folder.iterdir() if path.name != ".trainer-files")

    def assert_loss_falls(self, cfg, *flags):
        self.trainer("train", cfg, "--out", "out", "--validate-every", 0, *flags)
        rows = (self.folder / "out" / cfg).with_suffix(".csv").read_text().splitlines()[1:]
        losses = [float(row.split(",")[3]) for row in rows]
        self.assertLess(sum(losses[-4:]), 0.9 * sum(losses[:4]), losses)


class Projects(NewTest):
    def test_two_commands_train_a_classifier_and_the_others_need_no_data_flag(self):
        write_colour_folders(self.folder / "my photos")
        said = self.trainer("new", "a.cfg", "--data", "my photos", "--from", "scratch", "--size", 16, "--epochs", 20)
        self.assert_says(said.stdout, "3 classes", "16x16", "20 epochs", "train a.cfg")
        self.assertEqual(self.files(), ["a.cfg", "a.data", "a.start.weights", "my photos"])
        self.assertEqual(self.trainer("check", "a.cfg").stderr.count("warning"), 0)
        self.assert_says(self.trainer("submit", "a.cfg", "--dry-run", "--scheduler", "pbs").stdout, "a.cfg")
        last_lines = self.trainer("train", "a.cfg").stdout.splitlines()[-2:]
        self.assert_says(last_lines[0], "backup/a.safetensors")
        self.assert_says(last_lines[1], "predict backup/a.safetensors")
        self.assertEqual(self.trainer_json("eval", "a.cfg", "backup/a_best.weights")["top1"], 1)
        answer = self.trainer_json("predict", "backup/a.safetensors", "my photos/val/red/0.png")
        self.assertEqual(answer["name"], "red")

    def test_boxes_give_a_detector_with_its_filters_and_anchors(self):
        scenes.make_data(self.folder, detector=True)
        project = self.trainer_json("new", "a.cfg", "--data", "scenes.data", "--from", "scratch", "--size", "96x64")
        self.assertEqual((project["detector"], project["classes"], project["width"]), (True, 3, 96))
        self.assertEqual(self.keys("a.cfg", "classes"), ["3", "3"])
        self.assertEqual(self.keys("a.cfg", "filters").count("24"), 2)
        sides = [int(side) for side in self.keys("a.cfg", "anchors")[0].split(",")]
        self.assertTrue(len(sides) == 12 and min(sides) >= 14 and max(sides) <= 39, sides)
        self.assertEqual(self.keys("a.cfg", "mosaic"), [])
        self.assert_loss_falls("a.cfg", "--epochs", 30)

    def test_a_folder_without_validation_images_keeps_a_tenth(self):
        write_colour_folders(self.folder / "all", train=10, valid=0)
        project = self.trainer_json("new", "deep/a.cfg", "--data", "all/train", "--from", "scratch", "--size", 16)
        self.assertEqual((project["training_images"], project["validation_images"]), (27, 3))
        self.assertEqual(self.trainer_json("train", "deep/a.cfg", "--epochs", 1)["images"], 3)

    def test_idx_files_are_taken(self):
        project = self.trainer_json("new", "a.cfg", "--data", ROOT / "data/fashion-mnist", "--from", "scratch")
        self.assertEqual((project["classes"], project["training_images"]), (10, 10000))

    def test_wide_pictures_get_a_wide_network(self):
        noise = random.Random(1)
        for index in range(24):
            pixels = bytes(noise.randrange(100) + 150 * (index % 2) for _ in range(3 * 120 * 20))
            write_png(self.folder / "wide" / "ab"[index % 2] / f"{index}.png", 120, 20, pixels)
        project = self.trainer_json("new", "a.cfg", "--data", "wide", "--from", "scratch", "--epochs", 12)
        self.assertGreaterEqual(project["width"], 4 * project["height"])
        self.assert_loss_falls("a.cfg")

    def test_no_file_is_replaced(self):
        write_colour_folders(self.folder / "colours")
        for name in ("a.cfg", "a.data", "a.start.weights"):
            mine = self.write(name, "mine")
            said = self.trainer("new", "a.cfg", "--data", "colours", "--from", "scratch", status=1).stderr
            self.assert_says(said, f"{name} exists already")
            self.assertEqual((mine.read_text(), self.files()), ("mine", [name, "colours"]))
            mine.unlink()

    def test_a_network_of_the_wrong_kind_and_a_single_class_are_refused(self):
        scenes.make_data(self.folder, detector=True)
        write_colour_folders(self.folder / "one", names=["blue"])
        for flags, phrase in (
            (["--data", "scenes.data", "--from", "resnet50"], "the data has boxes"),
            (["--data", "scenes.data", "--from", "scratch", "--size", 100], "multiples of 32"),
            (["--data", "one", "--from", "scratch"], "only one class"),
            (["--data", "one", "--from", "resnet19"], "resnet18, resnet50"),
        ):
            self.assert_says(self.trainer("new", "a.cfg", *flags, status=1).stderr, phrase)
        self.assertNotIn("a.cfg", self.files())

    def test_a_run_goes_on_without_its_starting_weights(self):
        write_colour_folders(self.folder / "colours")
        self.trainer("new", "a.cfg", "--data=colours", "--from=scratch", "--size=16", "--epochs=1")
        self.trainer("train", "a.cfg")
        (self.folder / "a.start.weights").unlink()
        self.assertGreater(self.trainer_json("train", "a.cfg", "--epochs=2")["steps_trained"], 0)
        self.assertIn("cannot find the starting", self.trainer("train", "a.cfg", "--fresh", status=1).stderr)

    def test_a_full_disk_leaves_no_file(self):
        write_colour_folders(self.folder / "colours")
        result = subprocess.run(
            [TRAINER, "new", "a.cfg", "--data", "colours", "--from", "scratch"],
            cwd=self.folder,
            env=clean_environment(),
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (10000, 10000)),
            capture_output=True,
            text=True,
            check=False,
        )
        self.assertEqual((result.returncode, self.files()), (1, ["colours"]))
        self.assert_says(result.stderr, "a.start.weights: cannot write")

    def test_epochs_scale_the_whole_schedule(self):
        job = self.tiny_job(TINY_CFG.replace("hue=.02", "burn_in=6\npolicy=steps\nsteps=15,24\nscales=.1,.1"))
        said = self.trainer(*job, "--epochs", 20).stdout
        self.assert_says(said, "max_batches=90", "burn_in=18", "steps=45,72")
        self.assert_says(self.trainer("submit", *job[1:], "--epochs", 20, "--dry-run").stdout, "--epochs 20")


class DarknetWeights(NewTest):
    def test_a_run_that_gains_a_class_keeps_what_it_learnt_for_the_others(self):
        self.trainer(*self.tiny_job())
        write_colour_folders(self.folder / "more")
        for split in ("train", "val"):
            write_png(self.folder / "more" / split / "black" / "0.png", 20, 18, bytes(20 * 18 * 3))
        project = self.trainer_json(
            "new", "b.cfg", "--data", "more", "--from", "net.cfg", "--weights", "out/net_final.weights"
        )
        self.assertEqual((project["classes"], project["classes_kept"], project["layers_new"]), (4, 3, 0))
        old = array("f", (self.folder / "out/net_final.weights").read_bytes()[20:])
        new = array("f", (self.folder / "b.start.weights").read_bytes()[20:])
        shared = len(old) - 3 * 17
        self.assertEqual(old[:shared], new[:shared])
        self.assertEqual((old[shared : shared + 3], old[-48:]), (new[shared + 1 : shared + 4], new[-48:]))
        said = self.trainer("train", "b.cfg", "out/net_final.weights", status=1).stderr
        self.assert_says(said, "3 classes", "trainer new")

    def test_a_detector_keeps_all_but_its_heads(self):
        scenes.make_data(self.folder, detector=True)
        self.write("old.cfg", scenes.detector_cfg(2).replace("filters=16\nsize=1", "filters=14\nsize=1"))
        self.write("old.cfg", (self.folder / "old.cfg").read_text().replace("classes=3", "classes=2"))
        write_png(self.folder / "two" / "a.png", 8, 8, bytes(192))
        self.write("two/a.txt", "1 .5 .5 .5 .5\n")
        self.trainer("train", "old.cfg", "--data", "two", "--validate-every", 0)
        project = self.trainer_json(
            "new", "b.cfg", "--data", "scenes.data", "--from", "old.cfg", "--weights", "backup/old_final.weights"
        )
        self.assertEqual((project["classes_kept"], project["layers_kept"], project["layers_new"]), (0, 5, 1))
        self.assert_loss_falls("b.cfg", "--epochs", 8)


class Safetensors(NewTest):
    def setUp(self):
        super().setUp()
        self.write("named.cfg", NAMED_CFG)
        write_colour_folders(self.folder / "colours")

    def new(self, content, status=1):
        (self.folder / "w.safetensors").write_bytes(content)
        return self.trainer(
            "new", "a.cfg", "--data", "colours", "--from", "named.cfg", "--weights", "w.safetensors", status=status
        )

    def test_each_number_type_gives_the_values_worked_out_here(self):
        write_png(self.folder / "plain.png", 16, 16, bytes([255, 51, 102]) * 256)
        colours, weights = [(1 - 0.5) / 0.5, 0.2 - 0.25, 0.4 / 2], TENSORS["stem.weight"][1]
        raw = [sum(weights[27 * f + i] * colours[i // 9] for i in range(27)) for f in range(2)]
        lead = (raw[0] - 0.25) / 1.00001**0.5 + 0.5 - 2 * raw[1] / 4.00001**0.5
        for kind in ("F32", "F16", "F64"):
            (self.folder / "w.safetensors").write_bytes(safetensors(TENSORS, kind))
            answer = self.trainer_json("predict", "named.cfg", "w.safetensors", "plain.png")
            self.assertAlmostEqual(answer["probabilities"][0], 1 / (1 + 2.718281828**-lead), 5)

    def test_the_new_cfg_is_plain_darknet_and_trains(self):
        self.new(safetensors(TENSORS), status=0)
        self.assertEqual(self.keys("a.cfg", "(?:tensors|input_mean|input_std)"), [])
        self.assertEqual(self.trainer_json("train", "a.cfg")["classes"][2]["name"], CLASSES[2])

    def test_a_cut_foreign_or_wrong_file_is_named_and_nothing_is_written(self):
        whole = safetensors(TENSORS)
        without = {name: tensor for name, tensor in TENSORS.items() if name != "norm.running_var"}
        for content, phrase in (
            (b"", "empty or cut short"),
            (whole[:100], "cut short, inside its header"),
            (whole[:-4], "cut short, before the end of the tensor fc.bias"),
            (b"<!doctype html><title>Sign in</title>", "not a safetensors file"),
            (b"PK\3\4\0\0\10\10" + bytes(99), "not a safetensors file"),
            (safetensors(without), "the tensor norm.running_var is missing"),
            (
                safetensors({**TENSORS, "stem.weight": ([2, 3, 1, 9], [0] * 54)}),
                "stem.weight has the shape [2, 3, 1, 9]",
            ),
            (safetensors({**TENSORS, "norm.bias": ([2], [0, float("nan")])}), "norm.bias holds NaN"),
            (safetensors({**TENSORS, "deeper.weight": ([1, 1, 1, 1], [0])}), "no layer for the tensor deeper.weight"),
        ):
            self.assert_says(self.new(content).stderr, "w.safetensors", phrase)
            self.assertEqual(self.files(), ["colours", "named.cfg", "w.safetensors"])


class Publisher(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        status, promised = self.server.answer
        self.server.requests += 1
        self.send_response(404 if status == 429 and self.server.requests > 1 else status)
        self.send_header("Content-Length", str(promised))
        self.end_headers()
        self.wfile.write(bytes(1000))

    def log_message(self, *_):
        pass


@unittest.skipUnless(shutil.which("curl"), "needs curl")
class Downloads(NewTest):
    def setUp(self):
        super().setUp()
        write_colour_folders(self.folder / "colours")
        self.server = http.server.HTTPServer(("127.0.0.1", 0), Publisher)
        threading.Thread(target=self.server.serve_forever, daemon=True).start()
        self.addCleanup(self.server.server_close)
        self.addCleanup(self.server.shutdown)
        self.address = f"http://127.0.0.1:{self.server.server_port}"
        self.cached = self.folder / "cache/trainer/efficientnet_b0.ra_in1k.safetensors"
        self.server.requests = 0

    def new(self, **environment):
        environment |= {"HF_ENDPOINT": self.address, "XDG_CACHE_HOME": str(self.folder / "cache"), "no_proxy": "*"}
        said = self.trainer("new", "a.cfg", "--data", "colours", status=1, environment=environment).stderr
        self.assertEqual(self.files(), ["cache", "colours"])
        return said

    def test_a_failed_download_gives_the_address_and_the_place_and_leaves_no_file(self):
        for self.server.answer, phrase in (((404, 1000), "404"), ((200, 5000), "curl"), ((200, 1000), "SHA-256")):
            self.assert_says(
                self.new(), phrase, f"{self.address}/timm/efficientnet_b0.ra_in1k/", str(self.cached), "--weights"
            )
            self.assertEqual(list(self.cached.parent.iterdir()), [])

    def test_a_detectors_failed_download_names_both_other_ways(self):
        scenes.make_data(self.folder, detector=True, train=4, valid=2)
        environment = {"TRAINER_GITHUB": self.address, "XDG_CACHE_HOME": str(self.folder / "cache"), "no_proxy": "*"}
        self.server.answer = (200, 1000)
        said = self.trainer("new", "a.cfg", "--data=scenes.data", status=1, environment=environment).stderr
        address = f"{self.address}/Megvii-BaseDetection/YOLOX/releases/download/0.1.1rc0/yolox_nano.onnx"
        self.assert_says(said, "SHA-256", address, "--weights", "--from resnet18")

    def test_the_hub_is_asked_again_after_too_many_requests_and_never_when_offline(self):
        self.server.answer = (429, 1000)
        self.assert_says(self.new(), "404")
        self.assert_says(self.new(HF_HUB_OFFLINE="1"), "HF_HUB_OFFLINE", "--weights")
        self.assertEqual(self.server.requests, 2)

    def test_a_wrong_file_in_the_cache_is_refused_and_kept(self):
        self.write(str(self.cached), "something else")
        self.assert_says(self.new(), "not the published file")
        self.assertEqual(self.cached.read_text(), "something else")
