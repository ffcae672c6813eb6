"""Times trainer beside PyTorch on the networks of networks.py, and prints one table.

The contenders take turns, round after round, so that a slow spell of the machine falls on all of them. Each ratio is
taken within a round, against whichever of PyTorch's two layouts was better in that round.
"""

from __future__ import annotations

import argparse
import json
import os
import re
import shlex
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import darknet_peer
from networks import SHIPPED, cfg_of

HERE = Path(__file__).parent
# Timed steps: enough for a second or more of each.
WORKLOADS = {"small": 200, "vgg8": 10, "resnet18": 4, "yolov4-tiny": 4, "yolo-fastest": 5}
WORKLOADS.update(dict.fromkeys(SHIPPED, 4))
SCALING_WORKLOAD = "vgg8"
LAYOUTS = ("nchw", "nhwc")
PEER_AVX2 = {"ATEN_CPU_CAPABILITY": "avx2", "ONEDNN_MAX_CPU_ISA": "AVX2", "MKL_ENABLE_INSTRUCTIONS": "AVX2"}


@dataclass(frozen=True)
class Timing:
    speed: float
    memory: float
    torch_version: str


Timings = dict[str, list[Timing]]  # for each contender, one for each round


def measure(command: list[str], environment: dict[str, str]) -> Timing:
    try:
        result = subprocess.run(command, env={**os.environ, **environment}, capture_output=True, text=True, check=False)
    except OSError as error:
        sys.exit(f"cannot run {command[0]}: {error.strerror}")
    if result.returncode != 0:
        sys.exit(f"{shlex.join(command)} ended with status {result.returncode}:\n{result.stderr}")
    answer = json.loads(result.stdout)
    row = answer[0] if isinstance(answer, list) else answer
    return Timing(row["images_per_second"], row["peak_rss_mib"], row.get("torch", ""))


def contenders(workload: str, options: argparse.Namespace) -> dict[str, list[str]]:
    job = [
        str(cfg_of(workload, options.folder)),
        "--steps",
        str(options.steps or WORKLOADS.get(workload, 3)),
        "--device",
        "cpu",
    ]
    ours = [options.trainer, "bench", *job, "--json", *(["--isa", "avx2"] if options.avx2 else [])]
    peer = [options.peer_python, str(HERE / "torch_peer.py"), *job, "--threads", str(options.threads)]
    commands = {"trainer": [*ours, "--threads", str(options.threads)]}
    if options.baseline and workload != "yolox-nano":  # An older build may lack its head.
        commands["baseline"] = [options.baseline, *commands["trainer"][1:]]
    if options.bf16:
        commands["bf16"] = [*peer, "--layout", "nhwc", "--precision", "bf16"]
    if workload == SCALING_WORKLOAD and options.threads > 1 and options.peer_python:
        commands["one thread"] = [*ours, "--threads", "1"]
    for layout in LAYOUTS if options.peer_python else ():
        commands[f"eager {layout}"] = [*peer, "--layout", layout]
        if options.compile:
            commands[f"compiled {layout}"] = [*peer, "--layout", layout, "--compile"]
    return commands


def time_workload(workload: str, options: argparse.Namespace) -> Timings:
    timings: Timings = defaultdict(list)
    commands = list(contenders(workload, options).items())
    for turn in range(options.rounds):
        for name, command in reversed(commands) if turn % 2 else commands:
            timings[name].append(measure(command, PEER_AVX2 if options.avx2 else {}))
        speeds = ", ".join(f"{name} {timings[name][-1].speed:.1f}" for name, _ in commands)
        print(f"{workload}, round {turn + 1} of {options.rounds}, images/s: {speeds}", file=sys.stderr)
    cfg = cfg_of(workload, options.folder)
    # Once, since a step can take a minute. That darknet is older than the detectors' layers, and would misread them.
    if options.darknet and "[yolo" not in cfg.read_text():
        timings["darknet"].append(measure([sys.executable, str(HERE / "darknet_peer.py"), str(cfg)], {}))
    return timings


def better_layout(timings: Timings, mode: str) -> list[Timing]:
    rounds = zip(*(timings[f"{mode} {layout}"] for layout in LAYOUTS))
    return [max(pair, key=lambda timing: timing.speed) for pair in rounds]


def ratios(timings: Timings, other: list[Timing]) -> list[float]:
    return [ours.speed / theirs.speed for ours, theirs in zip(timings["trainer"], other)]


def spread(values: list[float]) -> str:
    return f"{statistics.median(values):.2f}x ({min(values):.2f} to {max(values):.2f})"


def table_row(workload: str, timings: Timings, options: argparse.Namespace) -> dict[str, str]:
    peer = better_layout(timings, "eager")
    speed = statistics.median(timing.speed for timing in timings["trainer"])
    memory, peer_memory = (statistics.median(timing.memory for timing in side) for side in (timings["trainer"], peer))
    row = {
        "network": Path(workload).stem,
        "images/s": f"{speed:.1f}",
        "PyTorch": f"{statistics.median(timing.speed for timing in peer):.1f}",
        "ratio (range)": spread(ratios(timings, peer)),
        "peak MiB": f"{memory:.0f}",
        "PyTorch MiB": f"{peer_memory:.0f}",
        "memory ratio": f"{memory / peer_memory:.2f}",
    }
    for name in ("baseline", "bf16"):
        if getattr(options, name):
            row[f"over {name}"] = spread(ratios(timings, timings[name])) if timings[name] else "-"
    if options.compile:
        row["over torch.compile"] = spread(ratios(timings, better_layout(timings, "compiled")))
    if options.darknet:
        row["over darknet"] = f"{speed / timings['darknet'][0].speed:.0f}x" if timings["darknet"] else "-"
    return row


def print_results(results: dict[str, Timings], options: argparse.Namespace) -> None:
    processor = re.search(r"^model name\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    version = next(iter(results.values()))["eager nchw"][0].torch_version
    print(f"\n{processor[1] if processor else os.uname().machine}{', held to AVX2' if options.avx2 else ''}; ", end="")
    print(f"{options.threads} threads; PyTorch {version}; medians of {options.rounds} rounds\n")
    rows = [table_row(workload, timings, options) for workload, timings in results.items()]
    widths = {title: max(len(title), *(len(row[title]) for row in rows)) for title in rows[0]}
    for row in [{title: title for title in widths}, {title: "-" * widths[title] for title in widths}, *rows]:
        print("| " + " | ".join(row[title].ljust(width) for title, width in widths.items()) + " |")
    medians = [statistics.median(ratios(timings, better_layout(timings, "eager"))) for timings in results.values()]
    print(f"\nGeometric mean of the ratios: {statistics.geometric_mean(medians):.2f}x")
    scaling = results.get(SCALING_WORKLOAD)
    if scaling and scaling["one thread"]:
        print(
            f"{options.threads} threads over 1, on {SCALING_WORKLOAD}:", spread(ratios(scaling, scaling["one thread"]))
        )


def print_baseline_ratios(results: dict[str, Timings]) -> None:
    for workload, timings in results.items():
        speed = statistics.median(timing.speed for timing in timings["trainer"])
        gain = f", {spread(ratios(timings, timings['baseline']))} the baseline" if timings["baseline"] else ""
        print(f"{workload}: {speed:.1f} images/s{gain}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trainer", required=True)
    parser.add_argument("--peer-python", required=True, help="a Python that has PyTorch; empty for --baseline alone")
    parser.add_argument("--workloads", nargs="+", default=list(WORKLOADS), help="names, or the paths of other cfgs")
    parser.add_argument("--steps", type=int, help="timed steps, in place of each workload's own count")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--avx2", action="store_true", help="hold both sides to AVX2")
    parser.add_argument("--compile", action="store_true", help="also time torch.compile")
    parser.add_argument("--baseline", help="also time this other build of trainer")
    parser.add_argument("--bf16", action="store_true", help="also time PyTorch with bfloat16 autocast")
    parser.add_argument("--darknet", action="store_true", help="also time Debian's darknet, which has one thread")
    options = parser.parse_args()
    if options.rounds < 1 or options.threads < 1:
        parser.error("--rounds and --threads must be at least 1")
    for workload in options.workloads:
        if workload not in WORKLOADS and not Path(workload).is_file():
            parser.error(f"{workload} is neither a cfg nor one of {', '.join(WORKLOADS)}")
    if options.darknet and not Path(darknet_peer.LIBRARY).exists():
        parser.error(f"there is no {darknet_peer.LIBRARY}; install Debian's darknet package")
    if not options.peer_python and not options.baseline:
        parser.error("give --peer-python or --baseline")
    with tempfile.TemporaryDirectory() as name:
        options.folder = Path(name)
        results = {workload: time_workload(workload, options) for workload in options.workloads}
    if options.peer_python:
        print_results(results, options)
    else:
        print_baseline_ratios(results)


if __name__ == "__main__":
    main()
