"""The parts of gpu_check.py that ask how fast the GPU and its node are."""

from __future__ import annotations

import json
import math
import os
import shutil
import subprocess
import tempfile
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from comparisons import ROOT, answer, run
from rows import Row
from value_parts import graph_row

WORKLOADS = ("small", "vgg8", "resnet18", "yolov4-tiny", "yolo-fastest")
OVER_EAGER, OVER_GRAPHS, MOST_HOST_CORES, LEAST_BUSY = 1.5, 1.0, 0.3, 0.95
BUSY_WORKLOAD = "resnet18"
# The driver averages its figure for the GPU's use over up to a second.
TIMED_SECONDS = 4
LOADER_THREADS = (1, 2, 4, 8)
JPEG_COUNT, JPEG_SIDE = 2000, 256


def cores() -> int:
    return len(os.sched_getaffinity(0))


def cfg_of(options: Namespace, name: str) -> Path:
    return Path(options.workload_folder, f"{name}.cfg")


def bench(options: Namespace, cfg: Path, *flags: object) -> Any:
    steps = ("--steps", options.steps) if options.steps else ()
    return answer(options.trainer, "bench", cfg, "--json", *steps, *flags)


def time_on_gpu(options: Namespace, name: str) -> dict[str, Any]:
    flags = ("--device", "cuda", "--precision", "mixed", "--threads", 1)
    (trial,) = bench(options, cfg_of(options, name), *flags, "--steps", options.steps or 20)
    steps = options.steps or math.ceil(1000 * TIMED_SECONDS / trial["step_ms"])
    return dict(bench(options, cfg_of(options, name), *flags, "--steps", steps)[0])


def own_rows(name: str, timing: dict[str, Any]) -> Iterator[Row]:
    host, busy = timing["cores_used"], timing.get("gpu_utilisation")
    yield Row(f"{name}, images/s", f"{timing['images_per_second']:.0f}", figures=timing)
    yield graph_row(timing["graph_replayed"])
    yield Row("  host cores", f"{host:.2f}", f"under {MOST_HOST_CORES}", host < MOST_HOST_CORES)
    if busy is None:
        yield Row("  GPU busy", "not measured")
    elif name == BUSY_WORKLOAD:
        yield Row("  GPU busy", f"{busy:.0%}", f"{LEAST_BUSY:.0%}", busy >= LEAST_BUSY)
    else:
        yield Row("  GPU busy", f"{busy:.0%}")


def peer_command(options: Namespace, name: str, *flags: str) -> list[str]:
    job = [str(cfg_of(options, name)), "--threads", "1", "--device", "cuda", "--precision", "fp16", "--layout", "nhwc"]
    return [options.peer_python, str(ROOT / "bench/torch_peer.py"), *job, *flags]


def peer_row(name: str, peer: str, speed: float, output: str, target: float) -> Row:
    lines = [line for line in output.splitlines() if line.startswith("{")]
    if not lines:
        return Row(f"{name} over {peer}", "PyTorch failed; see the log", f"{target}x")
    theirs = json.loads(lines[-1])
    ratio = speed / theirs["images_per_second"]
    return Row(
        f"{name} over {peer}",
        f"{ratio:.2f}x ({theirs['images_per_second']:.0f})",
        f"{target}x",
        ratio >= target,
        theirs,
    )


def graph_peer_rows(options: Namespace, speeds: dict[str, float]) -> Iterator[Row]:
    """Compiling takes minutes and little of the GPU, so the peers do it together. They are then timed in turn."""
    names, together = list(speeds), max(1, cores() // 2)
    for group in (names[first : first + together] for first in range(0, len(names), together)):
        commands = [peer_command(options, name, "--compile", "reduce-overhead", "--wait") for name in group]
        peers = [subprocess.Popen(each, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) for each in commands]
        first_lines = [peer.stdout.readline() if peer.stdout else "" for peer in peers]
        for name, peer, first_line in zip(group, peers, first_lines):
            output = first_line + peer.communicate("\n")[0]
            yield peer_row(name, "PyTorch with CUDA graphs", speeds[name], output, OVER_GRAPHS)


def check_speed(options: Namespace) -> Iterator[Row]:
    speeds = {}
    for name in options.workloads:
        timing = time_on_gpu(options, name)
        speeds[name] = timing["images_per_second"]
        yield from own_rows(name, timing)
    probe = "import torch; assert torch.cuda.is_available()"
    if not shutil.which(options.peer_python) or run(options.peer_python, "-c", probe).returncode != 0:
        yield Row("PyTorch", f"not run: {options.peer_python} has none with CUDA; give --peer-python")
        return
    for name, speed in speeds.items():
        yield peer_row(name, "eager PyTorch", speed, run(*peer_command(options, name)).stdout, OVER_EAGER)
    yield from graph_peer_rows(options, speeds)


def write_jpeg_data(options: Namespace, folder: Path, classes: int) -> Path:
    """make_jpegs fills four class folders. The network's other classes stay empty."""
    if run(options.folder / "make_jpegs", folder / "images", options.jpegs, JPEG_SIDE).returncode != 0:
        raise RuntimeError("the JPEG files could not be written")
    names = sorted(path.name for path in (folder / "images").iterdir())
    names += [f"unused{index}x" for index in range(classes - len(names))]
    (folder / "set.names").write_text("\n".join(names))
    (folder / "set.data").write_text("train = images\nnames = set.names\n")
    return folder / "set.data"


def check_loading(options: Namespace) -> Iterator[Row]:
    """There are more images than the timed steps take, so that each is decoded, as in a first epoch."""
    cfg = cfg_of(options, BUSY_WORKLOAD)
    settings = dict(line.replace(" ", "").split("=", 1) for line in cfg.read_text().splitlines() if "=" in line)
    steps = options.steps or options.jpegs // int(settings["batch"]) - 2
    with tempfile.TemporaryDirectory() as folder:
        data = write_jpeg_data(options, Path(folder), int(settings.get("output", settings["filters"])))
        for threads in (count for count in LOADER_THREADS if count <= cores()):
            (timing,) = bench(options, cfg, "--device", "cuda", "--threads", threads, "--data", data, "--steps", steps)
            result = f"{timing['images_per_second']:.0f} on {timing['cores_used']:.1f} cores"
            yield Row(f"{BUSY_WORKLOAD} from JPEG files, {threads} threads, images/s", result, figures=timing)


def check_cpu(options: Namespace) -> Iterator[Row]:
    threads = answer(options.trainer, "info", "--device", "cpu", "--json")["threads"]
    for name in options.workloads:
        timings = bench(options, cfg_of(options, name), "--device", "cpu", "--threads", f"1,{threads}")
        one, every = (timing["images_per_second"] for timing in timings)
        yield Row(
            f"{name} on {threads} CPU threads, images/s", f"{every:.1f}, {every / one:.1f}x one thread", figures=timings
        )
