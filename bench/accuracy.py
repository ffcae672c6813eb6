"""Runs `trainer new` and `trainer train` on every shared data set, and prints one table of scores and CPU times.

Each run has one thread, and several run side by side. The scores are medians over the seeds, on `test` where a set has
that. The PyTorch scripts in the shared folder get the same input size and the same epochs.
"""

from __future__ import annotations

import argparse
import json
import os
import shlex
import statistics
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

SHARED = Path(__file__).resolve().parents[2] / "shared"
CLASSIFIERS, DETECTORS = ("flowers", "grocery", "coffee", "signs"), ("aquarium", "cards", "bccd")
WITHOUT_TEST = ("flowers", "bccd")


@dataclass(frozen=True)
class Result:
    scores: tuple[float, float]  # top-1 and balanced accuracy, or mAP@0.5 and mAP@0.5:0.95
    seconds: float
    size: str
    epochs: int


def run(command: list[str], folder: str) -> tuple[str, float]:
    """Its output, and its CPU seconds."""
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        child = subprocess.Popen(command, cwd=folder, stdout=output, stderr=errors)
        _, child.returncode, usage = os.wait4(child.pid, 0)
        for stream in (output, errors):
            stream.seek(0)
        if child.returncode != 0:
            sys.exit(f"{shlex.join(command)} failed:\n{errors.read()}")
        return output.read(), usage.ru_utime + usage.ru_stime


def ours(name: str, seed: int, options: argparse.Namespace) -> Result:
    common = [f"--seed={seed}", "--threads=1", "--json"]
    start = [f"--weights={SHARED}/models/yolox-nano/yolox_nano.onnx"] if name in DETECTORS else []
    split = "val" if name in WITHOUT_TEST else options.split
    with tempfile.TemporaryDirectory() as folder:
        new = [options.trainer, "new", "a.cfg", f"--data={SHARED}/data/{name}", *start, *shlex.split(options.new)]
        project, preparing = run([*new, *common], folder)
        answer, training = run([options.trainer, "train", "a.cfg", *shlex.split(options.train), *common], folder)
        model = json.loads(answer)["model"]
        score = json.loads(run([options.trainer, "eval", model, f"--split={split}", *common[1:]], folder)[0])
    first, second = ("map50", "map50_95") if name in DETECTORS else ("top1", "balanced_accuracy")
    facts = json.loads(project)
    size = f"{facts['width']}x{facts['height']}"
    result = Result((score[first], score[second]), preparing + training, size, round(facts["epochs"]))
    print(f"{name}, seed {seed}: {result}", file=sys.stderr, flush=True)
    return result


def theirs(name: str, like: Result, python: str) -> str:
    """The script's last line: its scores and its CPU seconds."""
    if not python or name in WITHOUT_TEST:
        return "-"
    script, network = ("yolox_peer.py", []) if name in DETECTORS else ("timm_peer.py", ["efficientnet_b0.ra_in1k"])
    job = [f"{SHARED}/data/{name}", *network, like.size, str(like.epochs)]
    output, seconds = run([python, f"{SHARED}/peers/{script}", *job], str(SHARED))
    return f"{output.splitlines()[-1].partition(' test ')[2].partition(' cpu')[0]} in {seconds:.0f} s"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trainer")
    parser.add_argument("--sets", nargs="+", choices=CLASSIFIERS + DETECTORS, default=CLASSIFIERS + DETECTORS)
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3])
    parser.add_argument("--split", choices=("val", "test"), default="test", help="choose a recipe on val")
    parser.add_argument("--new", default="", help="more flags for `trainer new`, such as --new='--from resnet18'")
    parser.add_argument("--train", default="", help="more flags for `trainer train`, such as --train='--set flip=0'")
    parser.add_argument("--peer-python", default="", help="a Python with timm, onnx and pycocotools; empty for none")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    options = parser.parse_args()
    if not SHARED.is_dir():
        parser.error(f"the data sets must be in {SHARED}")
    with ThreadPoolExecutor(options.jobs) as pool:
        jobs = {name: [pool.submit(ours, name, seed, options) for seed in options.seeds] for name in options.sets}
        runs = {name: [job.result() for job in own] for name, own in jobs.items()}
        peers = {name: pool.submit(theirs, name, own[0], options.peer_python) for name, own in runs.items()}
        print("| set | input | top-1, or mAP@0.5 | balanced, or mAP@0.5:0.95 | CPU s | PyTorch, one seed |")
        print("|---|---|---|---|---|---|")
        for name, own in runs.items():
            scores = " | ".join(f"{statistics.median(one.scores[i] for one in own):.3f}" for i in range(2))
            seconds = statistics.median(one.seconds for one in own)
            print(f"| {name} | {own[0].size} | {scores} | {seconds:.0f} | {peers[name].result()} |")


if __name__ == "__main__":
    main()
