"""Stages each bottleneck, and checks the verdict, the accounting and its cost: verdicts.py TRAINER SLOW_READS.so."""

from __future__ import annotations

import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any

from PIL import Image

WORKLOADS = Path(__file__).parent / "workloads"
IN_MEMORY = ["--data", "data/fashion-mnist"]
TINY_CFG = """[net]\nwidth=32\nheight=32\nchannels=3\nbatch=16
[convolutional]\nfilters=8\nsize=3\npad=1\nactivation=relu\n[avgpool]\n[connected]\noutput=2\nactivation=linear\n[softmax]\n"""


def write_jpegs(folder: Path, size: tuple[int, int]) -> list[str]:
    """Returns the flags that train on them. They are too many to be cached within a short run."""
    picture = Image.merge("RGB", [Image.effect_noise(size, 40) for _ in range(3)])
    for name in ("a", "b"):
        (folder / name).mkdir(parents=True)
        picture.save(folder / name / "0.jpg")
        for index in range(1, 2000):
            os.link(folder / name / "0.jpg", folder / name / f"{index}.jpg")
    return ["--data", str(folder)]


def train(folder: Path, cfg: Path, steps: int, *flags: str, preload: str = "") -> Any:
    """The run's JSON, with the wall time and the cores that the kernel saw the whole process use."""
    command = [sys.argv[1], "train", str(cfg), "--set", f"max_batches={steps}", "--out", str(folder / "out"), *flags]
    command += ["--threads", "2", "--device", "cpu", "--validate-every", "0", "--fresh", "--json"]
    before, start = resource.getrusage(resource.RUSAGE_CHILDREN), time.monotonic()
    result = subprocess.run(command, env={**os.environ, "LD_PRELOAD": preload}, capture_output=True, check=False)
    wall, after = time.monotonic() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
    if result.returncode:
        sys.exit(result.stderr.decode())
    cpu = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return {**json.loads(result.stdout), "wall": wall, "kernel_cores": cpu / wall}


def staged_runs(folder: Path) -> list[tuple[str, str, Any]]:
    tiny, small = folder / "tiny.cfg", WORKLOADS / "small.cfg"
    tiny.write_text(TINY_CFG)
    large, slow = write_jpegs(folder / "large", (2000, 1500)), write_jpegs(folder / "slow", (32, 32))
    runs = [
        ("large JPEGs, tiny network", "decoding", train(folder, tiny, 80, *large)),
        ("slow reads", "storage", train(folder, tiny, 100, *slow, preload=os.path.abspath(sys.argv[2]))),
        ("vgg8.cfg, data in memory", "compute", train(folder, WORKLOADS / "vgg8.cfg", 80, *IN_MEMORY)),
        ("tiny network, batch=1", "underused", train(folder, tiny, 100000, *slow, "--set", "batch=1")),
    ]
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as rival:
        try:
            runs.append(("a competing busy process", "contention", train(folder, small, 300, *IN_MEMORY)))
        finally:
            rival.kill()
    return runs


def measure_costs(folder: Path) -> bool:
    """Runs short enough that all of each is traced, in turns, so that both meet the same machine."""
    run = partial(train, folder, WORKLOADS / "small.cfg", 150, *IN_MEMORY)
    pairs = [(run(), run("--trace", str(folder / "trace.json"))) for _ in range(9)]
    # Progress, the history and the figures are all that a run does outside its other parts.
    always = statistics.median(plain["split"]["other"] / plain["seconds"] for plain, _ in pairs)
    costs = sorted(traced["wall"] / plain["wall"] - 1 for plain, traced in pairs)
    print(f"accounting takes {always:.2%} of small.cfg's time (target: under 1%)")
    print(f"--trace adds {costs[4]:.1%}, with quartiles {costs[2]:.1%} and {costs[6]:.1%} (target: under 5%)")
    return bool(always < 0.01 and costs[4] < 0.05)


def main() -> int:
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    with tempfile.TemporaryDirectory() as folder:
        print(f"{'case':26} {'verdict':11} cores_used  the kernel's  split / wall")
        good = True
        for name, expected, run in staged_runs(Path(folder)):
            covered = sum(run["split"].values()) / run["wall"]
            met = run["bottleneck"] == expected and abs(covered - 1) < 0.05
            met &= abs(run["cores_used"] / run["kernel_cores"] - 1) < 0.05
            good &= met
            print(
                f"{name:26} {run['bottleneck']:11} {run['cores_used']:10.3f} {run['kernel_cores']:13.3f}"
                f" {covered:13.3f}{'' if met else '  MISSED'}\n    {run['verdict']}"
            )
        return 0 if measure_costs(Path(folder)) and good else 1


if __name__ == "__main__":
    sys.exit(main())
