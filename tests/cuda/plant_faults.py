"""Shows that the emulated tests can fail: plants one fault at a time in a copy of the CUDA sources.

Usage: plant_faults.py EMULATED_FOLDER MAKE
"""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

OPS = ("check_ops", "mixed", "essential")
WINDOWS = ("check_ops", "fp32", "any window")
PIPELINE = ("check_pipeline",)


@dataclass(frozen=True)
class Fault:
    name: str
    file: str
    right: str
    wrong: str
    test: tuple[str, ...]
    layer: str = ""  # For a fault that changes a layer's values: what `trainer check` must say of it.


FAULTS = [
    Fault("swapped tensor dimensions", "convolution.c", "shape->h, shape->w", "shape->w, shape->h", OPS, "layer 0:"),
    Fault("swapped strides", "convolution.c", "pad, window->stride_y", "pad, window->stride_x", WINDOWS, "layer 0:"),
    Fault("a wrong beta in cuDNN", "convolution.c", "beta = add ? 1 : 0", "beta = 0", OPS, "layer 1,"),
    Fault("a wrong beta in cuBLAS", "connected.c", "beta = add ? 1 : 0", "beta = 1", OPS, "[connected]"),
    Fault("a lost math type", "convolution.c", "? candidates[i].math :", "? CUDNN_DEFAULT_MATH :", OPS),
    Fault(
        "a route's padding left stale",
        "convolution.c",
        "in->stride != in->c; earlier",
        "false; earlier",
        OPS,
        "layer 4,",
    ),
    Fault("a missing barrier", "heads.cu", "mine;\n    __syncthreads();", "mine;", OPS, "[softmax]"),
    Fault(
        "a barrier missing before reuse",
        "heads.cu",
        "__syncthreads();\n    return result;",
        "return result;",
        OPS,
        "[softmax]",
    ),
    Fault("deltas left scaled", "parameters.cu", "delta * (1 / control->loss_scale)", "delta", OPS, "[connected]"),
    Fault("stale fp16 weights", "pass.c", "device->filters_owner = NULL;", "", PIPELINE, "layer 1,"),
    Fault("a stale graph", "memory.c", "device->generation++;", "(void)0;", PIPELINE),
    Fault(
        "no wait for the upload",
        "pass.c",
        "CUDA(cudaStreamWaitEvent(device->stream, slot->marks[MARK_UPLOADED], 0))",
        "true",
        PIPELINE,
    ),
    Fault(
        "a batch refilled too early",
        "pass.c",
        "!wait_for_event(device, slot->marks[MARK_COMPUTED]) || !report_pass(device, slot)",
        "false",
        PIPELINE,
    ),
    Fault("a host that spins", "device.c", "cudaEventBlockingSync));", "cudaEventDefault));", PIPELINE),
]


def first_complaint(folder: Path, test: tuple[str, ...]) -> str | None:
    """What the test says when it fails, or None if it passes with the threads in both orders."""
    for order in ("ascending", "descending"):
        result = subprocess.run(
            [str(folder / test[0]), *test[1:]],
            env={**os.environ, "EMULATED_ORDER": order},
            capture_output=True,
            text=True,
            check=False,
        )
        if result.returncode != 0:
            return (result.stderr.splitlines() or [f"status {result.returncode}"])[0]
    return None


def check_names_layer(folder: Path, fault: Fault) -> bool:
    """`trainer check` must name the layer, and the whole check of a GPU must fail."""
    here = Path(__file__).parent
    check: list[str | Path] = [
        folder / "trainer",
        "check",
        here / "faults/small.cfg",
        "--device",
        "cuda",
        "--precision",
        "mixed",
    ]
    whole: list[str | Path] = [
        sys.executable,
        here / "gpu_check.py",
        folder,
        "--parts",
        "values",
        "--workloads",
        "small",
    ]
    whole += ["--workload-folder", here / "faults", "--out", folder / "results"]
    for order in ("ascending", "descending"):
        environment = {**os.environ, "EMULATED_ORDER": order}
        said = subprocess.run(check, env=environment, capture_output=True, text=True, check=False).stderr
        if re.search(r"^fault .*layer \d", said, re.MULTILINE):
            status = subprocess.run(whole, env=environment, capture_output=True, check=False).returncode
            return fault.layer in said and status == 1
    return False


def build(folder: Path, make: str, file: str, text: str) -> None:
    (folder / "sources" / file).write_text(text)
    settings = [f"EMULATED={folder}", f"EMULATED_SOURCES={folder}/sources", "WERROR="]
    subprocess.run([make, "-s", *settings, str(folder / "trainer-cuda.so")], check=True, stderr=subprocess.DEVNULL)


def main(emulated: Path, make: str) -> int:
    folder = emulated.with_name("faulty")
    shutil.rmtree(folder, ignore_errors=True)
    shutil.copytree(emulated, folder, ignore=shutil.ignore_patterns("*.d"))
    shutil.copytree("src/backends/cuda", folder / "sources")
    for test in (OPS, WINDOWS, PIPELINE):
        if complaint := first_complaint(folder, test):
            sys.exit(f"{test[0]} fails with no fault planted: {complaint}")
    if check_names_layer(folder, Fault("none", "", "", "", OPS)):
        sys.exit("`trainer check` blames a layer with no fault planted")
    missed = 0
    for fault in FAULTS:
        original = Path("src/backends/cuda", fault.file).read_text()
        if original.count(fault.right) != 1:
            sys.exit(f"src/backends/cuda/{fault.file} no longer holds exactly one {fault.right!r}; update {__file__}")
        build(folder, make, fault.file, original.replace(fault.right, fault.wrong))
        complaint = first_complaint(folder, fault.test)
        if fault.layer and not check_names_layer(folder, fault):
            print(f"MISSED  {fault.name:32} by `trainer check`, which should name {fault.layer}")
            missed += 1
        print(f"{'caught' if complaint else 'MISSED'}  {fault.name:32} {(complaint or '')[:100]}", flush=True)
        missed += complaint is None
        shutil.copy2(Path("src/backends/cuda", fault.file), folder / "sources")
        shutil.copy2(emulated / "objects" / f"{fault.file}.o", folder / "objects")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), sys.argv[2]))
