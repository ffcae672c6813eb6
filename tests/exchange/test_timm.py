"""The shipped ImageNet cfgs beside timm and torchvision, and the two commands with the real default weights."""

import gzip
import os
import sys
from pathlib import Path

import numpy as np
import timm
import torch
import torchvision
from huggingface_hub import hf_hub_download
from PIL import Image
from safetensors.torch import load_file, save_file
from support import ROOT, ProgramTest

MEAN, DEVIATION = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "trainer"


def fashion(prefix, count):
    folder = ROOT / "data/fashion-mnist"
    pixels = gzip.decompress((folder / f"{prefix}-images-idx3-ubyte.gz").read_bytes())[16:]
    labels = gzip.decompress((folder / f"{prefix}-labels-idx1-ubyte.gz").read_bytes())[8:]
    return zip(np.frombuffer(pixels, np.uint8).reshape(-1, 28, 28)[:count], labels)


def tinted(grey, width, height):
    colours = (grey[..., None] * np.array([1, 0.7, 0.4])).astype(np.uint8)
    return Image.fromarray(colours).resize((width, height), Image.BICUBIC)


def as_input(pixels):
    return torch.from_numpy((np.float32(pixels) / 255 - MEAN) / DEVIATION).permute(0, 3, 1, 2)


class Networks(ProgramTest):
    def setUp(self):
        super().setUp()
        self.pictures = [tinted(grey, 224, 224) for grey, _ in fashion("t10k", 3)]

    def assert_agrees(self, name, model, weights, pixels=None):
        for index, picture in enumerate(self.pictures):
            picture.save(self.folder / f"{index}.png")
        with torch.inference_mode():
            theirs = model.eval()(as_input(self.pictures if pixels is None else pixels)).softmax(1).numpy()
        cfg = ROOT / "cfg" / f"{name}.cfg"
        ours = [self.trainer_json("predict", cfg, weights, f"{i}.png")["probabilities"] for i in range(len(theirs))]
        gap = np.abs(ours - theirs).max()
        print(f"{name}, {Path(weights).name}: the probabilities differ by {gap:.1e}", file=sys.stderr)
        self.assertLess(gap, 1e-4)
        self.assertGreater(theirs.max(), 0.02, "an even spread over 1000 classes would hide any difference")

    def published(self, name, model_name):
        for label in "ab":
            for index in range(2):
                (self.folder / "set" / label).mkdir(parents=True, exist_ok=True)
                self.pictures[0].save(self.folder / "set" / label / f"{index}.png")
        self.trainer("new", f"{name}.cfg", "--data", "set", "--from", name)
        weights = CACHE / f"{model_name}.safetensors"
        model = timm.create_model(model_name)
        model.load_state_dict(load_file(weights))
        return model, weights

    def with_random_weights(self, model):
        """Batch norm gets statistics that keep the values in range, and the last layer prefers a class."""
        torch.manual_seed(1)
        for module in model.modules():
            if isinstance(module, torch.nn.BatchNorm2d):
                module.momentum = 1
                torch.nn.init.uniform_(module.weight, 0.3, 1)
                torch.nn.init.normal_(module.bias, 0, 0.3)
            elif isinstance(module, torch.nn.Linear):
                torch.nn.init.normal_(module.weight, 0, 0.3)
        with torch.no_grad():
            model.train()(as_input(self.pictures))
        save_file(model.state_dict(), self.folder / "random.safetensors")
        return model, "random.safetensors"

    def test_the_published_resnets_give_timms_probabilities(self):
        for name in ("resnet18", "resnet50"):
            self.assert_agrees(name, *self.published(name, f"{name}.a1_in1k"))

    def test_the_published_light_networks_give_timms_probabilities(self):
        self.assert_agrees("mobilenetv2", *self.published("mobilenetv2", "mobilenetv2_100.ra_in1k"))
        self.assert_agrees("efficientnet-b0", *self.published("efficientnet-b0", "efficientnet_b0.ra_in1k"))

    def test_a_copy_in_the_hubs_own_cache_is_used(self):
        self.published("mobilenetv2", "mobilenetv2_100.ra_in1k")
        hf_hub_download("timm/mobilenetv2_100.ra_in1k", "model.safetensors", cache_dir=self.folder / "own/hub")
        offline = {"HF_HUB_OFFLINE": "1", "XDG_CACHE_HOME": str(self.folder / "empty")}
        job = ["new", "b.cfg", "--data=set", "--from=mobilenetv2"]
        self.trainer(*job, environment={**offline, "HF_HOME": str(self.folder / "other")}, status=1)
        self.trainer(*job, environment={**offline, "HF_HOME": str(self.folder / "own")})

    def test_torchvisions_names_are_read(self):
        self.assert_agrees("resnet18", *self.with_random_weights(torchvision.models.resnet18()))
        self.assert_agrees("mobilenetv2", *self.with_random_weights(torchvision.models.mobilenet_v2()))
        self.assert_agrees("efficientnet-b0", *self.with_random_weights(torchvision.models.efficientnet_b0()))

    def test_a_large_picture_is_shrunk_as_pytorch_shrinks_it(self):
        model, weights = self.published("resnet18", "resnet18.a1_in1k")
        noise = np.random.default_rng(1).integers(-60, 60, (1120, 1680, 3))
        self.pictures = [Image.fromarray(np.uint8((self.pictures[0].resize((1680, 1120)) + noise).clip(0, 255)))]
        whole = torch.from_numpy(np.float32(self.pictures)).permute(0, 3, 1, 2)
        small = torch.nn.functional.interpolate(whole, (224, 336), mode="bilinear", antialias=True)
        self.assert_agrees("resnet18", model, weights, small[..., 56:280].permute(0, 2, 3, 1).numpy())


class TwoCommands(ProgramTest):
    def test_the_default_weights_learn_from_twenty_images_of_each_class(self):
        for split, prefix in (("train", "train"), ("val", "t10k")):
            for index, (grey, label) in enumerate(fashion(prefix, 200)):
                (self.folder / "clothes" / split / str(label)).mkdir(parents=True, exist_ok=True)
                Image.fromarray(grey).save(self.folder / "clothes" / split / str(label) / f"{index}.png")
        self.assert_says(
            self.trainer("new", "a.cfg", "--data", "clothes").stdout, "timm/efficientnet_b0.ra_in1k", "Apache-2.0"
        )
        self.assertGreater(self.trainer_json("train", "a.cfg")["top1"], 0.7)
