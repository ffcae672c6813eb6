"""Checks the CUDA back end on the GPU at hand, and prints one table. Its status is 1 if a row misses its target."""

from __future__ import annotations

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from comparisons import (
    MIXED_VECTOR_TOLERANCE,
    ROOT,
    RUN_TOLERANCE,
    answer,
    mixed_vector_gap,
    short_run_gap,
    vector_cases,
)

WORKLOADS = ROOT / "bench/workloads"
# The timed steps, enough for a second or more on an H100, and the least speed over eager PyTorch.
SPEED_TARGETS = {"small": (5000, 2.0), "vgg8": (1000, 1.2), "resnet18": (500, 1.2), "yolov4-tiny": (200, 1.2)}
HOST_WORKLOAD = "resnet18"
# The races and barriers of NVIDIA's own kernels are not ours to judge, and would take hours.
KERNELS_WITH_BARRIERS = (
    "sum_moments|finish_|reverse_epilogue|pool_means|delta_by_channel|classify|score_|total_box_loss"
)


class Row(NamedTuple):
    check: str
    result: str
    target: str = ""
    met: bool | None = None


def run(*command: object, **environment: str) -> subprocess.CompletedProcess[str]:
    result = subprocess.run(
        [str(word) for word in command],
        cwd=ROOT,
        env={**os.environ, **environment},
        capture_output=True,
        text=True,
        check=False,
    )
    if result.returncode != 0:
        print(result.stdout[-4000:], result.stderr[-4000:], file=sys.stderr)
    return result


def passes(check: str, *command: object, **environment: str) -> Row:
    passed = run(*command, **environment).returncode == 0
    return Row(check, "passed" if passed else "failed; see above", "passes", passed)


def check_ops(options: argparse.Namespace) -> Iterator[Row]:
    for precision, target in (("fp32", "1e-4, 1e-4"), ("mixed", "0.01, 0.1")):
        result = run(options.folder / "check_ops", precision, options.cases)
        if not result.stdout:
            raise RuntimeError(f"check_ops ended with status {result.returncode}")
        found = json.loads(result.stdout)
        summary = "{failures} of {cases} fail; errors {output_error:.1g}, {delta_error:.1g}".format(**found)
        yield Row(f"ops in {precision}: outputs, deltas", summary, target, result.returncode == 0)
    yield passes("graphs, queued batches, loss scaling", options.folder / "check_pipeline")


def check_vectors(options: argparse.Namespace) -> Iterator[Row]:
    test = (sys.executable, "tests/run.py", "tests/cli/test_vectors.py")
    yield passes("darknet's vectors in fp32", *test, TRAINER=str(options.trainer), TRAINER_DEVICE="cuda")
    gap = max(mixed_vector_gap(options.trainer, case) for case in vector_cases())
    yield Row("darknet's vectors in mixed", f"{gap:.1g}", f"{MIXED_VECTOR_TOLERANCE:g}", gap <= MIXED_VECTOR_TOLERANCE)


def check_training(options: argparse.Namespace) -> Iterator[Row]:
    for precision, tolerance in RUN_TOLERANCE.items():
        gap = short_run_gap(options.trainer, precision)
        yield Row(f"a short run in {precision} against the CPU", f"{gap:.1g}", f"{tolerance:g}", gap <= tolerance)
    scores = []
    for device in (("cpu",), ("cuda", "--precision", "mixed")):
        with tempfile.TemporaryDirectory() as out:
            result = answer(options.trainer, "train", options.demo, "--out", out, "--json", "--device", *device)
            scores.append(100 * result["top1"])
    cpu, mixed = scores
    yield Row("the demo's accuracy in mixed", f"{mixed:.1f}%; CPU {cpu:.1f}%", "within a point", mixed >= cpu - 1)


def peer_rows(options: argparse.Namespace, cfg: Path, speed: float, least: float) -> Iterator[Row]:
    peer = (options.peer_python, "bench/torch_peer.py", cfg, "--threads", 1, "--device", "cuda")
    for name, flags, target in (("eager PyTorch", (), least), ("torch.compile", ("--compile",), None)):
        result = run(*peer, "--precision", "fp16", "--layout", "nhwc", *flags)
        if result.returncode != 0:
            yield Row(f"  over {name}", "PyTorch failed; see above")
            continue
        theirs = json.loads(result.stdout)["images_per_second"]
        met = speed / theirs >= target if target else None
        yield Row(f"  over {name}", f"{speed / theirs:.2f}x ({theirs:.0f})", f"{target}x" if target else "", met)


def host_rows(timing: dict[str, Any]) -> Iterator[Row]:
    cores, busy = timing["cores_used"], timing.get("gpu_utilisation")
    yield Row("  host cores", f"{cores:.2f}", "under 0.3", cores < 0.3)
    if busy is None:
        yield Row("  GPU busy", "not measured", "95%")
    else:
        yield Row("  GPU busy", f"{busy:.0%}", "95%", busy >= 0.95)


def check_speed(options: argparse.Namespace) -> Iterator[Row]:
    probe = [options.peer_python, "-c", "import torch; assert torch.cuda.is_available()"]
    has_peer = shutil.which(probe[0]) and subprocess.run(probe, capture_output=True, check=False).returncode == 0
    if not has_peer:
        yield Row("PyTorch", f"not run: {options.peer_python} has none with CUDA; set PEER_PYTHON")
    for name in options.workloads:
        cfg, (steps, least) = options.workload_folder / f"{name}.cfg", SPEED_TARGETS[name]
        job = ("bench", cfg, "--device", "cuda", "--threads", 1, "--steps", options.steps or steps, "--json")
        (timing,) = answer(options.trainer, *job)
        yield Row(f"{name}, images/s", f"{timing['images_per_second']:.0f}")
        if has_peer:
            yield from peer_rows(options, cfg, timing["images_per_second"], least)
        if name == HOST_WORKLOAD:
            yield from host_rows(timing)


def check_sanitizer(options: argparse.Namespace) -> Iterator[Row]:
    sanitizer = shutil.which("compute-sanitizer", path=f"{options.toolkit}/bin") or shutil.which("compute-sanitizer")
    if not sanitizer:
        yield Row("compute-sanitizer", "not run: it is not installed", "no finding")
        return
    if run(sanitizer, "--require-cuda-init", "no", "true").returncode != 0:
        yield Row("compute-sanitizer", "not run: it fails even on `true`", "no finding")
        return
    # The libraries make calls that they expect to fail, and the plug-in checks its own.
    common = (sanitizer, "--error-exitcode", 9, "--report-api-errors", "no")
    ours = ("--kernel-name", f"regex={KERNELS_WITH_BARRIERS}")
    ops = options.folder / "check_ops"
    yield passes("memcheck of the ops in fp32", *common, "--tool", "memcheck", ops, "fp32", "essential")
    yield passes("memcheck of the ops in mixed", *common, "--tool", "memcheck", ops, "mixed", "essential")
    yield passes("memcheck of the graphs", *common, "--tool", "memcheck", options.folder / "check_pipeline")
    for tool in ("racecheck", "synccheck"):
        yield passes(f"{tool} of the ops", *common, "--tool", tool, *ours, ops, "mixed", "essential")


PARTS: dict[str, Callable[[argparse.Namespace], Iterator[Row]]] = {
    "ops": check_ops,
    "vectors": check_vectors,
    "training": check_training,
    "speed": check_speed,
    "sanitizer": check_sanitizer,
}


def gather(options: argparse.Namespace) -> Iterator[Row]:
    """A part that breaks down costs one row, so that a short loan of a GPU still gives all the others."""
    for part in options.parts:
        try:
            for row in PARTS[part](options):
                print(f"{row.check}: {row.result}", file=sys.stderr)
                yield row
        except RuntimeError as error:
            print(error, file=sys.stderr)
            yield Row(part, "failed; see above", "", False)


def print_table(rows: list[Row]) -> None:
    lines = [("check", "result", "target", "")]
    lines += [(row.check, row.result, row.target, {True: "ok", False: "MISSED", None: ""}[row.met]) for row in rows]
    widths = [max(3, *map(len, column)) for column in zip(*lines)]
    for line in (lines[0], ["-" * width for width in widths], *lines[1:]):
        print("| " + " | ".join(cell.ljust(width) for cell, width in zip(line, widths)) + " |")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=lambda text: Path(text).resolve(), help="holds the programs and the plug-in")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--cases", choices=("all", "essential"), default="all", help="of the ops")
    parser.add_argument("--demo", default="cfg/net.cfg", help="the cfg whose accuracy is compared")
    parser.add_argument("--workloads", nargs="+", choices=SPEED_TARGETS, default=list(SPEED_TARGETS))
    parser.add_argument("--workload-folder", type=lambda text: Path(text).resolve(), default=WORKLOADS)
    parser.add_argument("--steps", type=int, help="timed steps of each workload")
    parser.add_argument("--peer-python", default="python3", help="a Python that has PyTorch with CUDA")
    parser.add_argument("--toolkit", default="/usr/local/cuda", help="where to look first for compute-sanitizer")
    options = parser.parse_args()
    options.trainer = options.folder / "trainer"
    gpu = run(options.trainer, "info", "--device", "cuda")
    if gpu.returncode != 0:
        return 1
    rows = list(gather(options))
    print(f"\n{gpu.stdout}")
    print_table(rows)
    return 1 if any(row.met is False for row in rows) else 0


if __name__ == "__main__":
    sys.exit(main())
