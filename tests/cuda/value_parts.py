"""The parts of gpu_check.py that ask whether the GPU's results are right."""

from __future__ import annotations

import json
import math
import shutil
import sys
import tempfile
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

from comparisons import (
    MIXED_VECTOR_TOLERANCE,
    ROOT,
    RUN_TOLERANCE,
    answer,
    mixed_vector_gap,
    run,
    short_run_gap,
    vector_cases,
)
from rows import Row, passes

PRECISIONS = ("mixed", "fp32")
# The races and barriers of NVIDIA's own kernels are not ours to judge, and would take hours.
KERNELS_WITH_BARRIERS = (
    "sum_moments|finish_|reverse_epilogue|pool_means|delta_by_channel|classify|score_|total_box_loss"
)


def graph_row(replayed: bool) -> Row:
    return Row("  CUDA graph", "replayed" if replayed else "not replayed", "replayed", replayed)


def check_first_step(options: Namespace) -> Iterator[Row]:
    smooth = ROOT / "tests/cuda/smooth.cfg"
    (timing,) = answer(options.trainer, "bench", smooth, "--device", "cuda", "--threads", 1, "--steps", 3, "--json")
    yield Row("a training step", f"{timing['step_ms']:.2f} ms", "runs", True, timing)
    yield graph_row(timing["graph_replayed"])
    for precision, tolerance in RUN_TOLERANCE.items():
        gap = short_run_gap(options.trainer, precision)
        yield Row(f"a short run in {precision} against the CPU", f"{gap:.1g}", f"{tolerance:g}", gap <= tolerance, gap)


def check_values(options: Namespace) -> Iterator[Row]:
    """`trainer check` on random pixels. It also reports that there is no data, which is no fault of the GPU."""
    for precision in PRECISIONS:
        for name in options.workloads:
            with tempfile.TemporaryDirectory() as out:
                cfg, missing = options.workload_folder / f"{name}.cfg", Path(out, "no-data")
                flags = ("--data", missing, "--out", out, "--device", "cuda", "--precision", precision, "--json")
                found = json.loads(run(options.trainer, "check", cfg, *flags).stdout or "{}")
            faults = [fault for fault in found.get("faults", ["no answer"]) if str(missing) not in fault]
            error = math.inf if found.get("gpu_error") is None else found["gpu_error"]
            met = not faults and math.isfinite(error)
            yield Row(
                f"{name} in {precision}, layer by layer", faults[0] if faults else f"{error:.1g}", "agrees", met, found
            )
            if met and not found["graph_replayed"]:
                yield graph_row(False)


def ops_rows(options: Namespace, cases: str) -> Iterator[Row]:
    for precision, target in (("fp32", "1e-4, 1e-4"), ("mixed", "0.01, 0.1")):
        result = run(options.folder / "check_ops", precision, cases, "once")
        if not result.stdout:
            raise RuntimeError(f"check_ops ended with status {result.returncode}")
        found = json.loads(result.stdout)
        summary = "{failures} of {cases} fail; errors {output_error:.1g}, {delta_error:.1g}".format(**found)
        yield Row(f"{cases} ops in {precision}: outputs, deltas", summary, target, result.returncode == 0, found)


def check_essential_ops(options: Namespace) -> Iterator[Row]:
    yield from ops_rows(options, "essential")
    yield passes("graphs, queued batches, loss scaling", options.folder / "check_pipeline")


def check_ops(options: Namespace) -> Iterator[Row]:
    yield from ops_rows(options, "all") if options.cases == "all" else check_essential_ops(options)


def check_vectors(options: Namespace) -> Iterator[Row]:
    test = (sys.executable, "tests/run.py", "tests/cli/test_vectors.py")
    yield passes("darknet's vectors in fp32", *test, TRAINER=str(options.trainer), TRAINER_DEVICE="cuda")
    gap = max(mixed_vector_gap(options.trainer, case) for case in vector_cases())
    met = gap <= MIXED_VECTOR_TOLERANCE
    yield Row("darknet's vectors in mixed", f"{gap:.1g}", f"{MIXED_VECTOR_TOLERANCE:g}", met, gap)


def check_training(options: Namespace) -> Iterator[Row]:
    scores = []
    for device in (("cpu",), ("cuda", "--precision", "mixed")):
        with tempfile.TemporaryDirectory() as out:
            result = answer(options.trainer, "train", options.demo, "--out", out, "--json", "--device", *device)
            scores.append(100 * result["top1"])
    cpu, mixed = scores
    yield Row(
        "the demo's accuracy in mixed", f"{mixed:.1f}%; CPU {cpu:.1f}%", "within a point", mixed >= cpu - 1, scores
    )


def why_no_sanitizer(options: Namespace, sanitizer: str | None) -> str:
    if not sanitizer:
        return "it is not installed"
    trial = run(sanitizer, "--report-api-errors", "no", options.trainer, "info", "--device", "cuda")
    refused = trial.returncode != 0 or "not supported" in trial.stdout + trial.stderr
    return "it refuses this device" if refused else ""


def check_sanitizer(options: Namespace) -> Iterator[Row]:
    sanitizer = shutil.which("compute-sanitizer", path=f"{options.toolkit}/bin") or shutil.which("compute-sanitizer")
    if reason := why_no_sanitizer(options, sanitizer):
        yield Row("compute-sanitizer", f"not run: {reason}", "no finding")
        return
    # The libraries make calls that they expect to fail, and the plug-in checks its own.
    common = (sanitizer, "--error-exitcode", 9, "--report-api-errors", "no")
    ours = ("--kernel-name", f"regex={KERNELS_WITH_BARRIERS}")
    ops = options.folder / "check_ops"
    for precision in PRECISIONS:
        yield passes(
            f"memcheck of the ops in {precision}", *common, "--tool", "memcheck", ops, precision, "essential", "once"
        )
    yield passes("memcheck of the graphs", *common, "--tool", "memcheck", options.folder / "check_pipeline")
    for tool in ("racecheck", "synccheck"):
        yield passes(f"{tool} of the ops", *common, "--tool", tool, *ours, ops, "mixed", "essential", "once")
