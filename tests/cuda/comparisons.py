"""End-to-end comparisons of a program's CUDA device, real or emulated, with the CPU and with darknet's vectors."""

from __future__ import annotations

import json
import logging
import math
import os
import shlex
import shutil
import struct
import subprocess
import tempfile
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from subprocess import PIPE
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
SMOOTH_RUN = ("train", ROOT / "tests/cuda/smooth.cfg", "--data", ROOT / "data/fashion-mnist")
WEIGHTS_HEADER_BYTES = 20
DETECTION_THRESHOLD = 0.25
# fp16 keeps 11 bits, so each stored value is off by up to 5e-4.
RUN_TOLERANCE = {"fp32": 1e-4, "mixed": 2e-3}
MIXED_VECTOR_TOLERANCE = 2e-2


def run(*command: object, cwd: Path = ROOT, **environment: str) -> subprocess.CompletedProcess[str]:
    """Logs the command and all that it prints."""
    words = [str(word) for word in command]
    logging.info("$ %s", shlex.join(words))
    settings = {**os.environ, **environment}
    with subprocess.Popen(words, cwd=cwd, env=settings, stdout=PIPE, stderr=PIPE, text=True) as process:
        assert process.stdout and process.stderr
        with ThreadPoolExecutor() as pool:
            stdout, stderr = pool.map(logged_lines, (process.stdout, process.stderr))
    return subprocess.CompletedProcess(words, process.returncode, stdout, stderr)


def logged_lines(stream: Iterable[str]) -> str:
    """Line by line, so that a command which is cut off has still left its output."""
    lines = []
    for line in stream:
        logging.info("%s", line.rstrip())
        lines.append(line)
    return "".join(lines)


def answer(*command: object, cwd: Path = ROOT) -> Any:
    """The JSON that a command prints."""
    result = run(*command, cwd=cwd)
    if result.returncode != 0:
        raise RuntimeError(f"{shlex.join(result.args)} ended with status {result.returncode}:\n{result.stderr}")
    return json.loads(result.stdout)


def read_weights(path: Path) -> list[float]:
    return [value for (value,) in struct.iter_unpack("<f", path.read_bytes()[WEIGHTS_HEADER_BYTES:])]


def largest_gap(ours: list[float], theirs: list[float]) -> float:
    if len(ours) != len(theirs) or not all(map(math.isfinite, ours)):
        return math.inf
    return max(abs(a - b) for a, b in zip(ours, theirs))


def short_run_gap(trainer: Path, precision: str) -> float:
    """The larger relative difference from the CPU, of the final weights and of the loss."""
    losses, weights = [], []
    for device in (("cpu",), ("cuda", "--precision", precision)):
        with tempfile.TemporaryDirectory() as out:
            losses.append(answer(trainer, *SMOOTH_RUN, "--out", out, "--json", "--device", *device)["loss"])
            weights.append(read_weights(Path(out, "smooth_final.weights")))
    return float(max(abs(losses[1] / losses[0] - 1), largest_gap(weights[1], weights[0]) / max(map(abs, weights[0]))))


def detection_gap(ours: list[list[float]], theirs: list[list[float]]) -> float:
    """Rows are class, confidence and box. Each is as far off as its nearest match, or as it is above the threshold."""
    return max(
        min([row[1] - DETECTION_THRESHOLD, *(largest_gap(row, other) for other in others)])
        for rows, others in ((ours, theirs), (theirs, ours))
        for row in rows
    )


def mixed_vector_gap(trainer: Path, case: Path) -> float:
    """Absolute for a prediction. For training, a fraction of the furthest that a weight moves."""
    flags = ("--json", "--device", "cuda", "--precision", "mixed")
    if case.name.startswith("train-"):
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(shutil.copytree(case, Path(scratch, "case")))
            answer(trainer, "train", "net.cfg", "net.weights", "--out", "out", *flags, cwd=folder)
            ours, after = read_weights(folder / "out/net_final.weights"), read_weights(case / "after.weights")
        return largest_gap(ours, after) / largest_gap(read_weights(case / "net.weights"), after)
    result = answer(trainer, "predict", "net.cfg", "net.weights", "input.png", *flags, cwd=case)
    expected = [[float(word) for word in line.split()] for line in (case / "expected.txt").read_text().splitlines()]
    if "detections" in result:
        return detection_gap([[box["class"], box["confidence"], *box["box"]] for box in result["detections"]], expected)
    return largest_gap(result["probabilities"], [value for row in expected for value in row])


def vector_cases() -> list[Path]:
    return sorted(path for path in (ROOT / "tests/vectors").iterdir() if path.is_dir())
