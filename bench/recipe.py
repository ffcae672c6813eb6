"""Trains the cfg that `trainer new` writes, and variations of it, over several seeds. It prints the final scores.

Each run has one thread, and several run side by side. A variation is an edit of the cfg or of the starting weights.
"""

from __future__ import annotations

import argparse
import os
import re
import statistics
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from program import trainer, trainer_json

Edit = Callable[[Path], None]


def replacing(*pairs: tuple[str, str]) -> Edit:
    def edit(cfg: Path) -> None:
        text = cfg.read_text()
        for pattern, replacement in pairs:
            text, count = re.subn(pattern, replacement, text, flags=re.MULTILINE)
            if count == 0:
                raise ValueError(f"the cfg has no {pattern}")
        cfg.write_text(text)

    return edit


def freezing(last_layer: int) -> Edit:
    def edit(cfg: Path) -> None:
        sections = re.split(r"^(?=\[)", cfg.read_text().replace("stopbackward=1\n", ""), flags=re.MULTILINE)
        sections[last_layer + 2] = sections[last_layer + 2].replace("]\n", "]\nstopbackward=1\n", 1)
        cfg.write_text("".join(sections))

    return edit


def scaling_kept_layers_rate(factor: float) -> Edit:
    def edit(cfg: Path) -> None:
        start, rate, *layers = re.split(r"(?<=^learning_rate=)(\S+)", cfg.read_text(), flags=re.MULTILINE)
        layers[1::2] = [f"{float(multiplier) / factor:g}" for multiplier in layers[1::2]]
        cfg.write_text("".join([start, f"{float(rate) * factor:g}", *layers]))

    return edit


def zero_head_biases(cfg: Path) -> None:
    """Each of a head's three anchors has four zeros for the box, the objectness, and one equal value for each class."""
    weights = cfg.with_suffix(".start.weights")
    pattern = re.compile(rb"(\0{16}...\xc0(...[\xbe-\xc0])\2*)\1\1", re.DOTALL)
    values, count = pattern.subn(lambda biases: bytes(len(biases[0])), weights.read_bytes())
    if count != cfg.read_text().count("[yolo]"):
        raise ValueError("the heads' biases were not found")
    weights.write_bytes(values)


LAYER_RATES = r"multiplies the learning rate\.\nlearning_rate=.*"
VARIATIONS: dict[str, Edit] = {
    "default": replacing(),
    "nothing-frozen": freezing(0),
    "stage-3-frozen": freezing(24),
    "backbone-frozen": freezing(32),
    "half-rate": scaling_kept_layers_rate(1 / 2),
    "third-of-rate": scaling_kept_layers_rate(1 / 3),
    "triple-rate": scaling_kept_layers_rate(3),
    "one-rate": replacing((LAYER_RATES, "")),
    "sgd": replacing((LAYER_RATES, ""), ("^adam=1", "momentum=0.9"), ("^learning_rate=.*", "learning_rate=0.03")),
    "no-augmentation": replacing((r"^(min_crop|max_crop|aspect|saturation|exposure)=.*", ""), ("^flip=1", "flip=0")),
    "mosaic": replacing(("^flip=1", "flip=1\nmosaic=1")),
    "zero-biases": zero_head_biases,
}


def score(variations: list[str], seed: int, new_flags: list[str]) -> float:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        trainer("new", "net.cfg", *new_flags, "--seed", seed, cwd=folder)
        for variation in variations:
            VARIATIONS[variation](folder / "net.cfg")
        flags = ["--seed", seed, "--threads", 1, "--validate-every", 10**9, "--out", "out"]
        run = trainer_json("train", "net.cfg", *flags, cwd=folder)[0]
        return float(run.get("top1", run.get("map50")))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to `trainer new`, with full paths.")
    parser.add_argument("--variations", nargs="+", choices=VARIATIONS, default=["default"])
    parser.add_argument("--base", choices=VARIATIONS, default="default", help="an edit to make before each variation")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    options, new_flags = parser.parse_known_args()
    seeds = range(1, options.seeds + 1)
    with ThreadPoolExecutor(options.jobs) as pool:
        runs = {
            name: [pool.submit(score, [options.base, name], seed, new_flags) for seed in seeds]
            for name in options.variations
        }
        for name, futures in runs.items():
            scores = [future.result() for future in futures]
            each = " ".join(f"{one:.4f}" for one in scores)
            print(f"{name:16} mean {statistics.mean(scores):.4f}   {each}", flush=True)


if __name__ == "__main__":
    main()
