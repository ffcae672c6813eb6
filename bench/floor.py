"""Sets a one-thread step against its floor, for each kind of layer.

A layer's floor is the longer of its operations at the core's peak and its bytes at the memory's bandwidth. Only layers
with weights have one: pools, joins, heads and the update count as pure loss.
"""

from __future__ import annotations

import argparse
import json
import math
import re
import subprocess
from collections import defaultdict
from pathlib import Path
from typing import Any

CONVOLUTION = re.compile(r"convolutional (\d+) (\d+x\d+)/(\d+)( g\d+)?( bn)?.* on (\d+)x(\d+)x(\d+)")
INPUT_PASSES = 3  # read forward, read for the weights' deltas, and its own delta written
OUTPUT_PASSES = 3  # written, then read with its delta
NORMALISED_OUTPUT_PASSES = 7  # Batch norm needs whole sums in each direction, so adds three reads and a write.


def winograd_saving(size: int, stride: int) -> float:
    """With whole tiles and free transforms. In one dimension, 4 places take 3 points more than a piece's taps."""
    pieces = sum(math.ceil(len(range(phase, size, stride)) / 3) for phase in range(stride))
    return (4 * size / (size + 3 * pieces)) ** 2


def kind_and_floor(layer: dict[str, Any], batch: int, peak: float, bandwidth: float) -> tuple[str, float]:
    """The floor is in ms, from GFLOP/s and GB/s."""
    arithmetic = layer["gflops"] * (layer["forward_ms"] + layer["backward_ms"]) / peak
    match = CONVOLUTION.fullmatch(layer["description"])
    if not match:
        return "other layers", arithmetic
    filters, size, stride, groups, normalised, height, width, channels = match.groups()
    if not groups:
        arithmetic /= winograd_saving(int(size.split("x")[0]), int(stride))
    if groups:
        kind = "depthwise and grouped"
    elif layer["index"] == 0:
        kind = "first layer"
    elif (size, stride) == ("3x3", "1"):
        kind = "3x3, stride 1"
    else:
        kind = "1x1" if size == "1x1" else "other convolution"
    inputs = int(height) * int(width) * int(channels)
    outputs = math.ceil(int(height) / int(stride)) * math.ceil(int(width) / int(stride)) * int(filters)
    passes = NORMALISED_OUTPUT_PASSES if normalised else OUTPUT_PASSES
    if "maxpool" in layer["description"]:  # Fused, so only the raw output is full size: written, and read back.
        passes = 3
    return kind, max(arithmetic, 4 * batch * (INPUT_PASSES * inputs + passes * outputs) / bandwidth / 1e6)


def report(trainer: str, cfg: Path, peak: float, bandwidth: float) -> None:
    command = [trainer, "bench", str(cfg), "--device=cpu", "--threads=1", "--steps=6", "--set=subdivisions=1"]
    (row,) = json.loads(subprocess.check_output([*command, "--layers", "--json"]))
    times: dict[str, float] = defaultdict(float)
    floors: dict[str, float] = defaultdict(float)
    for layer in row["layers"]:
        kind, floor = kind_and_floor(layer, row["batch"], peak, bandwidth)
        times[kind] += layer["forward_ms"] + layer["backward_ms"]
        floors[kind] += floor
    total, floor = sum(times.values()), sum(floors.values())
    print(f"{cfg.stem}: {total:.1f} ms, {total / floor:.2f} times its floor of {floor:.1f}")
    for kind in sorted(times, key=lambda kind: floors[kind] - times[kind]):
        print(f"  {kind:<24}{times[kind]:8.1f} ms, floor {floors[kind]:.1f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trainer")
    parser.add_argument("ceilings", help="the program that measures the core")
    parser.add_argument("cfgs", type=Path, nargs="+")
    arguments = parser.parse_args()
    peak, bandwidth = map(float, subprocess.check_output([arguments.ceilings]).split())
    print(f"One core: {peak} GFLOP/s, {bandwidth} GB/s")
    for cfg in arguments.cfgs:
        report(arguments.trainer, cfg, peak, bandwidth)


if __name__ == "__main__":
    main()
