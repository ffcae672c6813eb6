"""Checks the CUDA back end on the GPU at hand, the most useful parts first.

Its status is 1 if a row misses its target, 75 if the time ran out before the first four parts had finished, and else 0.
"""

from __future__ import annotations

import argparse
import contextlib
import json
import logging
import math
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import speed_parts
import value_parts
from comparisons import ROOT, run
from rows import Row, format_table


class Part(NamedTuple):
    rows: Callable[[argparse.Namespace], Iterator[Row]]
    seconds: int  # its time limit


PARTS = {
    "step": Part(value_parts.check_first_step, 60),
    "values": Part(value_parts.check_values, 180),
    "speed": Part(speed_parts.check_speed, 360),
    "essential": Part(value_parts.check_essential_ops, 120),
    "loading": Part(speed_parts.check_loading, 90),
    "cpu": Part(speed_parts.check_cpu, 120),
    "training": Part(value_parts.check_training, 120),
    "vectors": Part(value_parts.check_vectors, 300),
    "ops": Part(value_parts.check_ops, 600),
    "sanitizer": Part(value_parts.check_sanitizer, 900),
}
FIRST_PARTS = list(PARTS)[:4]
SECONDS_TO_FINISH = 2


def serve_part(options: argparse.Namespace) -> None:
    """In a process of its own: rows go to standard output, and the log to standard error."""
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    for row in PARTS[options.serve].rows(options):
        print(json.dumps(row), flush=True)


def end_group(process: subprocess.Popen[str]) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)


def run_part(options: argparse.Namespace, name: str, seconds_left: float) -> tuple[list[Row], bool]:
    """Its rows, and whether --minutes cut it off. A part that breaks down or hangs costs only itself."""
    limit, rows, start = min(PARTS[name].seconds, seconds_left), [], time.monotonic()
    command = [sys.executable, "-B", *sys.argv, "--serve", name]
    print(f"== {name}, for at most {limit:.0f} s", flush=True)
    with (options.out / f"{name}.log").open("w") as log:
        process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, text=True, start_new_session=True)
        timer = threading.Timer(limit, end_group, [process])
        timer.start()
        try:
            for line in process.stdout or ():
                rows.append(Row(*json.loads(line)))
                print(f"{rows[-1].check}: {rows[-1].result}{' (MISSED)' * (rows[-1].met is False)}", flush=True)
            process.wait()
        finally:
            timer.cancel()
            end_group(process)
    seconds = time.monotonic() - start
    late = process.returncode != 0 and seconds >= limit
    cut_off = late and limit < PARTS[name].seconds
    if process.returncode != 0 and not cut_off:
        rows.append(Row(name, f"{'took too long' if late else 'broke down'}; see {name}.log", "finishes", False))
        print(*(options.out / f"{name}.log").read_text().splitlines()[-10:], sep="\n", file=sys.stderr)
    figures = {"finished": process.returncode == 0, "seconds": seconds, "rows": [row._asdict() for row in rows]}
    (options.out / f"{name}.json").write_text(json.dumps(figures, indent=1))
    return rows, cut_off


def find_cuda_libraries(options: argparse.Namespace) -> list[str]:
    """For a bundle. PyTorch's come first, since they belong together and suit the node's driver."""
    finder = [sys.executable, ROOT / "tools/nvidia_packages.py", "--python", options.peer_python, options.find_cuda]
    roots = run(*finder, "cudnn", "cublas", "cudart").stdout.split()
    roots += filter(None, map(os.environ.get, ("CUDNN_HOME", "CUDNN_ROOT", "EBROOTCUDNN", "CUDA_HOME", "CUDA_PATH")))
    folders = [f"{root}/{lib}" for root in [*roots, options.toolkit] for lib in ("lib64", "lib")]
    return [folder for folder in folders if Path(folder).is_dir()]


def read_options() -> argparse.Namespace:
    def path(text: str) -> Path:
        return Path(text).resolve()

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=path, help="holds the programs and the plug-in")
    parser.add_argument("--minutes", type=float, default=math.inf, help="stop by then, and list what was left")
    parser.add_argument("--out", type=path, default=path("gpu-check-results"), help="for each part's log and figures")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--cases", choices=("all", "essential"), default="all", help="of the part `ops`")
    parser.add_argument("--demo", type=path, default=ROOT / "cfg/net.cfg", help="the cfg whose accuracy is compared")
    parser.add_argument("--workloads", nargs="+", choices=speed_parts.WORKLOADS, default=speed_parts.WORKLOADS)
    parser.add_argument("--workload-folder", type=path, default=ROOT / "bench/workloads")
    parser.add_argument("--steps", type=int, help="timed steps of each workload")
    parser.add_argument("--jpegs", type=int, default=speed_parts.JPEG_COUNT, help="files for the part `loading`")
    parser.add_argument("--peer-python", default="python3", help="a Python that has PyTorch with CUDA")
    parser.add_argument(
        "--toolkit", default="/usr/local/cuda", help="where to look for compute-sanitizer and libraries"
    )
    parser.add_argument("--programs", type=path, help="take the programs from this folder, such as build/emulated")
    for private in ("--serve", "--find-cuda", "--libraries"):
        parser.add_argument(private, help=argparse.SUPPRESS)
    options = parser.parse_args()
    options.folder = options.programs or options.folder
    options.trainer = options.folder / "trainer"
    return options


def main() -> int:
    options = read_options()
    if options.serve:
        serve_part(options)
        return 0
    deadline = time.monotonic() + 60 * options.minutes - SECONDS_TO_FINISH
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(75))
    if options.find_cuda:
        folders = [options.libraries, *find_cuda_libraries(options), os.environ.get("LD_LIBRARY_PATH")]
        os.environ["LD_LIBRARY_PATH"] = ":".join(filter(None, folders))
    options.out.mkdir(parents=True, exist_ok=True)
    gpu = run(options.trainer, "info", "--device", "cuda")
    (options.out / "info.log").write_text(gpu.stdout + gpu.stderr)
    print(gpu.stdout + gpu.stderr, flush=True)
    if gpu.returncode != 0:
        return 1
    rows, left = [], []
    for name in (name for name in PARTS if name in options.parts):
        seconds_left = deadline - time.monotonic()
        part_rows, cut_off = run_part(options, name, seconds_left) if seconds_left > 0 else ([], True)
        rows += part_rows
        left += [name] * cut_off
    table = format_table(rows)
    (options.out / "table.md").write_text(table + "\n")
    summary = {"gpu": gpu.stdout, "rows": [row._asdict() for row in rows], "left": left}
    (options.out / "summary.json").write_text(json.dumps(summary, indent=1))
    print(f"\n{table}\n\nThe logs and figures are in {options.out}.")
    if left:
        print(f"The time ran out. To run what was left, give: --parts {' '.join(left)}")
    return 1 if any(row.met is False for row in rows) else 75 if set(left) & set(FIRST_PARTS) else 0


if __name__ == "__main__":
    sys.exit(main())
