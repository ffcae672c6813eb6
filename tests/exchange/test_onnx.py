"""Exported models pass ONNX's checker, and give `predict`'s answers in ONNX Runtime, OpenCV and OpenVINO."""

import json
import math
import re
import subprocess
import sys
import unittest
from typing import ClassVar

import cv2
import numpy as np
import onnx
import onnxruntime
import openvino
from published import CLASSIFIERS, DETECTORS, YOLO_FASTEST, published_cfg, small_side
from support import ROOT, ProgramTest

ACTIVATIONS = (
    "relu leaky relie logistic swish mish hard_mish tanh relu6 hardtan elu selu gelu loggy ramp lhtan plse stair"
)
SMALL_NET = "[net]\nwidth=12\nheight=12\nchannels=3\n"
LAYER = re.compile(
    r"(?P<kind>convolutional|connected) (?P<outputs>\d+) ?(?P<window>\d+x\d+)?(?P<details>.*?)"
    r" on (?P<input>\d+x\d+)x(?P<channels>\d+)"
)
PLAIN, RESIZING = 1e-4, 1e-3


def convolution(filters, keys=""):
    return f"[convolutional]\nfilters={filters}\n{keys}\nactivation=linear\n"


def picture(width, height, channels):
    """Smooth shapes with some noise, so that both a wrong place and a wrong filter show."""
    random = np.random.default_rng(width)
    shapes = cv2.resize(random.uniform(0, 255, (5, 6, 3)), (width, height), interpolation=cv2.INTER_CUBIC)
    return np.uint8((shapes + random.normal(0, 25, shapes.shape)).clip(0, 255))[..., :channels]


class ExportTest(ProgramTest):
    worst: ClassVar = {}

    @classmethod
    def tearDownClass(cls):
        print({name: f"{gap:.1e}" for name, gap in cls.worst.items()}, file=sys.stderr)

    def random_weights(self, cfg, flags, gain=1.0):
        job = ["--set", "batch=1", "--set", "subdivisions=1", "--threads", 1, "--steps", 1, "--layers", *flags]
        random, arrays = np.random.default_rng(1), [np.int32([0, 2, 5, 0, 0])]
        for layer in self.trainer_json("bench", cfg, *job)[0]["layers"]:
            found = LAYER.fullmatch(layer["description"])
            if not found:
                continue
            kind, outputs, has_norm = found["kind"], int(found["outputs"]), "bn" in found["details"].split()
            groups = int((re.findall(r"\bg(\d+)", found["details"]) or [1])[0])
            window = found["window"] if kind == "convolutional" else found["input"]
            inputs = math.prod(map(int, window.split("x"))) * int(found["channels"]) // groups
            biases = random.normal(0, 0.1, outputs)
            norm = [
                random.uniform(0.8, 1.2, outputs),
                random.normal(0, 0.1, outputs),
                random.uniform(0.8, 1.2, outputs),
            ]
            weights = random.standard_normal(outputs * inputs, np.float32) * gain / inputs**0.5
            weights *= 8 if outputs == 1000 else 1  # so that ImageNet's classes do not all get the same answer
            parts = [weights, *norm * has_norm] if kind == "connected" else [*norm * has_norm, weights]
            arrays += [np.float32(part) for part in (biases, *parts)]
        with (self.folder / "random.weights").open("wb") as file:
            for array in arrays:
                array.tofile(file)
        return "random.weights"

    def assert_same(self, outputs, answer, tolerance, runtime):
        if "probabilities" in answer:
            ours = np.float32(answer["probabilities"])
            gap = np.abs(outputs[0][0] - ours).max() / max(1, np.abs(ours).max())
            self.assertGreater(np.ptp(ours), 5 * tolerance, "answers that are all alike would hide any difference")
        else:
            boxes, scores = outputs[0][0], outputs[1][0]
            self.assertEqual((boxes.shape[1], len(boxes)), (4, len(scores)))
            self.assertGreater(len(answer["detections"]), 0)
            self.assertAlmostEqual(len(answer["detections"]), (scores > answer["thresh"]).sum(), delta=2)
            gap = 0
            for found in answer["detections"]:
                box_gaps = (np.abs(boxes - found["box"]) / np.maximum(1, np.abs(found["box"]))).max(1)
                gap = max(gap, np.maximum(box_gaps, np.abs(scores[:, found["class"]] - found["confidence"])).min())
        self.worst[runtime] = max(self.worst.get(runtime, 0), gap)
        self.assertLess(gap, tolerance, runtime)

    def export(self, cfg, weights, *flags):
        self.trainer("export", cfg, weights, "--out", "m.onnx", *flags)
        path = str(self.folder / "m.onnx")
        onnx.checker.check_model(path, full_check=True)
        return onnxruntime.InferenceSession(path)

    def predict(self, cfg, weights, flags, pixels, outputs):
        """Without suppression, and with a threshold that leaves about 40 boxes."""
        write_pixels(self.folder / "in.png", pixels)
        scores = np.sort(outputs[-1][0], axis=None)[::-1]
        thresh = float(np.clip(scores[min(40, len(scores) - 1)] - 1e-6, 0, 1))
        answer = self.trainer_json("predict", cfg, weights, "in.png", "--nms", 1, "--thresh", thresh, *flags)
        return {**answer, "thresh": thresh}

    def check(self, cfg, weights, flags=(), others=False):
        session = self.export(cfg, weights, *flags)
        _, channels, height, width = session.get_inputs()[0].shape
        pixels = picture(width, height, channels)
        images = np.float32([pixels, pixels[::-1]]).transpose(0, 3, 1, 2) / 255
        outputs = session.run(None, {"images": images})
        answer = self.predict(cfg, weights, flags, pixels, outputs)
        self.assert_same(outputs, answer, PLAIN, "ONNX Runtime")
        self.assertEqual(len(outputs[0]), 2)
        if others:
            network = cv2.dnn.readNetFromONNX(str(self.folder / "m.onnx"))
            network.setInput(images)
            self.assert_same(network.forward([one.name for one in session.get_outputs()]), answer, PLAIN, "OpenCV")
            self.assert_same(self.run_openvino(images), answer, PLAIN, "OpenVINO")
        del session
        session = self.export(cfg, weights, "--with-resize", *flags)
        for size in ((3 * width + 7, 2 * height + 1), (width // 2 + 1, height - 1)):
            pixels = picture(*size, channels)
            outputs = session.run(None, {"images": pixels})
            answer = self.predict(cfg, weights, flags, pixels, outputs)
            self.assert_same(outputs, answer, RESIZING, "with resizing")
            if others:
                self.assert_same(self.run_openvino(pixels), answer, RESIZING, "OpenVINO with resizing")

    def run_openvino(self, images):
        model = openvino.Core().compile_model(self.folder / "m.onnx", "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
        return model(np.ascontiguousarray(images)).to_tuple()

    def check_layers(self, layers, net=SMALL_NET, gain=1.0, others=False):
        self.write("a.cfg", net + layers)
        self.check("a.cfg", self.random_weights("a.cfg", [], gain), others=others)


def write_pixels(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    cv2.imwrite(str(path), pixels[..., ::-1])


class Models(ExportTest):
    def test_every_inference_vector(self):
        cases = [case for case in (ROOT / "tests/vectors").iterdir() if (case / "expected.txt").exists()]
        self.assertEqual(len(cases), 24)
        for case in cases:
            with self.subTest(case.name):
                self.check(case / "net.cfg", case / "net.weights")

    def test_every_activation(self):
        for name in ACTIVATIONS.split():
            with self.subTest(name):
                self.check_layers(convolution(2).replace("linear", name) + "[cost]\n", gain=8)

    def test_uneven_padding_and_shortcuts_of_other_shapes(self):
        pool = "[maxpool]\nsize=2\nstride=2\n"
        for layers in (
            convolution(3, "size=3\ndilation=2"),
            convolution(3, "size=3\ndilation=3\npadding=5\nstride_x=2"),
            convolution(3, "size=2\nstride=3\npad=1"),
            convolution(5) + pool + convolution(3) + "[shortcut]\nfrom=0\n",
            convolution(2, "size=2") + pool + pool + "[route]\nlayers=0\n" + convolution(4) + "[shortcut]\nfrom=2\n",
        ):
            with self.subTest(layers):
                self.check_layers(layers + "[cost]\n")

    def test_each_way_of_resizing_with_the_filter(self):
        head = convolution(7, "size=3\nstride=2") + "[yolo]\nclasses=2\nanchors=5,7\n"
        net = "[net]\nwidth=21\nheight=16\nchannels=3\nantialias=1\n"
        self.check_layers(convolution(1) + "[cost]\n", net, others=True)
        self.check_layers(head, net, others=True)
        self.check_layers(head, net + "letter_box=1\n", others=True)

    def test_the_shipped_cfgs(self):
        for cfg in sorted((ROOT / "cfg").glob("*.cfg")):
            with self.subTest(cfg.name):
                self.check(cfg, self.random_weights(cfg, []), others=True)

    @unittest.skipUnless(YOLO_FASTEST.is_dir(), f"needs ../shared/models/{YOLO_FASTEST.name}")
    def test_yolo_fastest(self):
        stem = YOLO_FASTEST / YOLO_FASTEST.name
        self.check(f"{stem}.cfg", f"{stem}.weights", others=True)

    def check_published(self, name):
        cfg, side = published_cfg(name), small_side(name)
        flags = ["--set", f"width={side}", "--set", f"height={side}"]
        self.check(cfg, self.random_weights(cfg, flags, GAINS.get(name, 1)), flags)

    def test_the_metadata_and_the_manuals_example(self):
        self.trainer(*self.tiny_job())
        self.trainer("export", "net.cfg", "out/net_best.weights", "--with-resize", "--out", "flowers.onnx")
        (self.folder / "new.jpg").write_bytes((self.folder / "colours/val/green/0.png").read_bytes())
        examples = re.findall(r"```python\n(.*?)```", (ROOT / "docs/export.md").read_text(), re.DOTALL)
        self.assertIn("green", subprocess.check_output([sys.executable, "-c", examples[0]], cwd=self.folder, text=True))
        for name, last_key, flags in (
            ("yolo-two-heads", "", []),
            ("yolo-two-heads", "nms_kind=voting", []),
            ("yolo-greedynms-scale-xy", "", ["--set=pixel_range=9000,30000"]),
        ):
            case = ROOT / "tests/vectors" / name
            model = [self.write("a.cfg", f"{(case / 'net.cfg').read_text()}\n{last_key}"), case / "net.weights", *flags]
            self.trainer("export", *model, "--with-resize", "--out", "cells.onnx")
            pixels = cv2.imread(str(case / "input.png"))
            cv2.imwrite(str(self.folder / "new.png"), np.uint16(9000 + 80.0 * pixels) if flags else pixels)
            said = subprocess.check_output([sys.executable, "-c", examples[1]], cwd=self.folder, text=True)
            theirs = sorted([float(word) for word in line.split()] for line in said.splitlines())
            found = self.trainer_json("predict", *model, "new.png")["detections"]
            self.assertGreater(len(found), 1)
            np.testing.assert_allclose(
                theirs, sorted([one["class"], one["confidence"], *one["box"]] for one in found), atol=1e-3
            )
        metadata = self.export(case / "net.cfg", case / "net.weights", "--nms", 0.3).get_modelmeta().custom_metadata_map
        self.assertEqual(json.loads(metadata["names"])[:2], ["0", "1"])
        self.assertEqual(
            [metadata[key] for key in ("resize", "interpolation", "nms_kind", "nms_threshold", "nms_beta")],
            ["stretch", "bilinear_align_corners", "greedynms", "0.3", "0.6"],
        )


# Without shortcuts, the values would fade from one rectifier to the next.
GAINS = dict.fromkeys(("alexnet", "vgg-16", "darknet19", "densenet201", "yolov2-tiny", "yolov3-tiny"), 1.3)


def add_test(name):
    setattr(Models, f"test_{name.replace('-', '_')}", lambda self: self.check_published(name))


for published in (*CLASSIFIERS, *DETECTORS):
    add_test(published)
