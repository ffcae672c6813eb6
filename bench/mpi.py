"""Measures ranks against one process: speed, accuracy, weights and waiting. Exits 1 if a target is missed."""

from __future__ import annotations

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from launcher import MPIRUN, PRIVATE_NETWORK, largest_difference, why_mpi_cannot_run
from support import ROOT, TRAINER, clean_environment

LAUNCHER = [*PRIVATE_NETWORK, *MPIRUN, "--bind-to", "none"]
VGG8 = ["bench/workloads/vgg8.cfg", "--data", "cfg/net.data", "--validate-every", "0"]


def train(flags: list[str], *ranks: list[str]) -> Any:
    """One process, or else a rank for each list of words to put before the program."""
    with tempfile.TemporaryDirectory() as out:
        command = [TRAINER, "train", "--device", "cpu", "--threads", "1", "--out", out, "--json", *flags]
        line = [*LAUNCHER, *(word for prefix in ranks for word in (":", "-n", "1", *prefix, *command))]
        del line[len(LAUNCHER) : len(LAUNCHER) + 1]
        result = subprocess.run(
            line if ranks else command, cwd=ROOT, env=clean_environment(), capture_output=True, text=True, check=False
        )
    if result.returncode != 0:
        sys.exit(result.stderr)
    return json.loads(result.stdout)


def measure_speed(options: argparse.Namespace) -> bool:
    flags, ratios = [*VGG8, "--set", f"max_batches={options.steps}"], []
    for _ in range(options.rounds):
        one, two = train(flags)["images_per_second"], train(flags, [], [])["images_per_second"]
        ratios.append(two / one)
        print(f"vgg8: one rank {one:.0f} images/s, two {two:.0f}, {two / one:.2f}x", flush=True)
    print(f"speed: a median of {statistics.median(ratios):.2f}x (target: 1.7x)")
    return bool(statistics.median(ratios) >= 1.7)


def measure_accuracy(_: argparse.Namespace) -> bool:
    one, two = train(["cfg/net.cfg"])["top1"], train(["cfg/net.cfg"], [], [])["top1"]
    print(f"accuracy: the demo's top-1 is {one:.4f} on one rank, and {two:.4f} on two (target: within 0.01)")
    return bool(abs(one - two) <= 0.01)


def measure_weights(_: argparse.Namespace) -> bool:
    differences = []
    for seed in (1, 2, 3):
        flags = ["bench/smooth.cfg", "--data", "cfg/net.data", "--validate-every", "0", "--seed", str(seed)]
        with tempfile.TemporaryDirectory() as out:
            one, two, three = (
                Path(train([*flags, "--out", f"{out}/{count}"], *[[]] * count)["weights"]) for count in (0, 2, 3)
            )
            differences += [largest_difference(one, two), largest_difference(one, three)]
        print(f"seed {seed}: two ranks differ by {differences[-2]:.1e}, three by {differences[-1]:.1e}", flush=True)
    print(f"weights: after 20 steps, at most {max(differences):.1e} from those of one process (target: 1e-4)")
    return max(differences) <= 1e-4


def measure_waiting(_: argparse.Namespace) -> bool:
    """The second rank is stopped for nineteen twentieths of the time, so the first works for a twentieth."""
    stutter = '"$@" & while kill -STOP $! 2>/dev/null; do sleep .95; kill -CONT $!; sleep .05; done; wait $!'
    cores = train([*VGG8, "--set", "max_batches=10"], [], ["sh", "-c", stutter, "sh"])["cores_used"]
    print(f"waiting: a rank beside a slow one uses {cores:.3f} cores, its own work included (target: 0.2)")
    return bool(cores < 0.2)


def main() -> int:
    rows = {
        "speed": measure_speed,
        "accuracy": measure_accuracy,
        "weights": measure_weights,
        "waiting": measure_waiting,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", nargs="+", choices=rows, default=list(rows))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--steps", type=int, default=60)
    options = parser.parse_args()
    if reason := why_mpi_cannot_run():
        sys.exit(reason)
    met = [rows[row](options) for row in options.rows]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
