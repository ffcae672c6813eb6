"""Trains random networks on random data, threads and --mem, under ulimit -d, and checks that the plan is the peak.

Each run must be refused before its first step, or finish with its peak at or under --mem. With the memory that `submit`
asks for, none may be refused.
"""

from __future__ import annotations

import argparse
import random
import re
import shutil
import struct
import subprocess
import sys
import tempfile
import zlib
from dataclasses import dataclass
from pathlib import Path

from jobs import MAKE_JPEGS
from support import TRAINER, clean_environment, write_png


@dataclass
class Ending:
    status: int
    peak: float  # MiB
    said: str


def run(folder: Path, arguments: list[object], limit: int | None = None) -> Ending:
    """`limit` is in MiB. The peak is asked of a small parent, since a process starts with its parent's."""
    shell = f'ulimit -d {limit * 1024 if limit else "unlimited"}; exec "$@"'
    measure = "import os, sys; _, s, u = os.wait4(os.spawnvp(1, sys.argv[1], sys.argv[1:]), 0); "
    measure += "print('\\n', os.waitstatus_to_exitcode(s), u.ru_maxrss)"
    command = [sys.executable, "-S", "-c", measure, "bash", "-c", shell, "bash", TRAINER, *map(str, arguments)]
    said = subprocess.check_output(command, cwd=folder, env=clean_environment(), stderr=subprocess.STDOUT, text=True)
    status, kibibytes = map(int, said.split()[-2:])
    return Ending(status, kibibytes / 1024, said)


def write_blank_png(path: Path, side: int, kind: int, depth: int = 8) -> None:
    def chunk(name: bytes, body: bytes) -> bytes:
        return struct.pack(">I", len(body)) + name + body + struct.pack(">I", zlib.crc32(name + body))

    rows = bytes(side * (1 + side * {0: 1, 2: 3, 6: 4}[kind] * depth // 8))
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", side, side, depth, kind, 0, 0, 0))
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(rows, 1)) + chunk(b"IEND", b""))


def write_data(folder: Path, rng: random.Random, classes: int, detector: bool) -> None:
    subprocess.run([MAKE_JPEGS, folder / "jpegs", "4", str(rng.choice([40, 300, 900]))], check=True)
    sources = sorted(folder.glob("jpegs/**/*.jpg"))
    write_png(folder / "small.png", 30, 20, rng.randbytes(1800))
    write_blank_png(folder / "large.png", rng.choice([200, 1500, 2500]), rng.choice([0, 2, 6]), rng.choice([8, 16]))
    for split in ("train", "val"):
        for index in range(max(rng.choice([12, 60]), 1 if detector else classes)):
            source = rng.choices([rng.choice(sources), folder / "small.png", folder / "large.png"], [12, 12, 1])[0]
            path = folder / "data" / split / ("" if detector else f"c{index % classes}") / f"{index}{source.suffix}"
            path.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(source, path)
            if detector:
                boxes = [
                    f"{rng.randrange(classes)} {rng.random():.3f} .5 .1 .2\n" for _ in range(rng.choice([1, 5, 200]))
                ]
                path.with_suffix(".txt").write_text("".join(boxes))


def random_cfg(rng: random.Random, classes: int, detector: bool) -> str:
    side = 32 * rng.randint(1, 4)
    keys = rng.sample(["adam=1", "mosaic=1", "antialias=1", "blur=3", "letter_box=1", "subdivisions=2"], 2)
    text = f"[net]\nwidth={side}\nheight={side}\nchannels={rng.choice([1, 3])}\nbatch={rng.choice([2, 8, 16])}\n"
    text += "max_batches=4\nlearning_rate=0.00001\n" + "\n".join(keys) + "\n"
    for index in range(rng.randint(2, 5)):
        stride, filters = 2 if index < 2 else rng.choice([1, 2]), rng.choice([8, 32, 64, 64 * index + 16])
        text += f"[convolutional]\nfilters={filters}\nsize={rng.choice([1, 3, 5])}\nstride={stride}\npad=1\n"
        text += f"batch_normalize=1\nactivation=leaky\nstopbackward={rng.choice([0, 0, 0, 0, 1, 3])}\n"
    if detector:
        text += f"[convolutional]\nfilters={2 * (classes + 5)}\nactivation=linear\n"
        return text + f"[yolo]\nclasses={classes}\nnum=2\nanchors=4,4,12,12\nrandom={rng.choice([0, 1])}\n"
    ending = [
        "[avgpool]\n[connected]\noutput",
        "[connected]\noutput=16\n[connected]\noutput",
        "[avgpool]\n[conv]\nfilters",
    ]
    return text + f"{rng.choice(ending)}={classes}\nactivation=linear\n[softmax]\n"


def mebibytes(text: str, pattern: str) -> float:
    found = re.search(pattern, text)
    if not found:
        raise AssertionError(f"no {pattern} in:\n{text}")
    return float(found[1]) * (1024 if found[2] in "gG" else 1)


def check_case(seed: int) -> tuple[float, int]:
    """Returns the highest peak as a share of its --mem, and how many runs were refused."""
    rng = random.Random(seed)
    detector = rng.random() < 0.5
    classes = rng.choice([2, 20, 80])
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_data(folder, rng, classes, detector)
        (folder / "net.cfg").write_text(random_cfg(rng, classes, detector))
        job = ["net.cfg", "--data", "data", "--threads", rng.choice([1, 2, 3, 8]), "--device", "cpu"]
        asked = int(
            mebibytes(run(folder, ["submit", *job, "--dry-run", "--scheduler", "torque"]).said, r"mem=(\d+)(.)")
        )
        roomy = run(folder, ["train", *job, "--mem", f"{asked}mb"], asked)
        if roomy.status != 0 or roomy.peak > asked:
            raise AssertionError(f"seed {seed}: with submit's {asked} MiB: {roomy}")
        plan = mebibytes(roomy.said, r"memory    ([\d.]+) (.)iB")
        tight, between = int(plan + (1.5 if plan < 1024 else 60)), int(rng.uniform(0.8 * plan, asked))
        trials = [(["train", *job, "--fresh"], size, limit) for size, limit in ((tight, None), (between, between))]
        size = int(rng.uniform(0.5, 1.2) * plan)
        trials.append((["eval", job[0], "backup/net_final.weights", *job[1:], "--save", "shown"], size, None))
        worst, refusals = 0.0, 0
        for arguments, size, limit in trials:
            ending = run(folder, [*arguments, "--mem", f"{size}mb"], limit)
            refused = ending.status == 1 and "the network needs" in ending.said and "\nstep " not in ending.said
            if (refused and size == tight and arguments[0] == "train" and not limit) or not (
                refused or (ending.status == 0 and ending.peak <= size)
            ):
                raise AssertionError(f"seed {seed}: {arguments} in {size} MiB, with the limit {limit}: {ending}")
            worst, refusals = max(worst, 0 if refused else ending.peak / size), refusals + refused
        return worst, refusals


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", type=int)
    results = [check_case(seed) for seed in range(parser.parse_args().cases)]
    worst, refusals = max(result[0] for result in results), sum(result[1] for result in results)
    print(f"{4 * len(results)} runs: {refusals} were refused, and the highest peak was {worst:.0%} of its --mem")


if __name__ == "__main__":
    main()
