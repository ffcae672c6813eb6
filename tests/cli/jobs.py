"""A training job from JPEG files, for the checks that watch or interrupt the program while it runs."""

from __future__ import annotations

import csv
import os
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from support import ROOT, TRAINER, clean_environment

MAKE_JPEGS = Path(os.environ.get("TRAINER_BUILD", ROOT / "build")) / "tests/cluster/make_jpegs"
ENDLESS = ("--set", "max_batches=100000000")
PATIENCE_SECONDS = 120
BATCH = 16

# It has everything that resuming must get right: augmentation, batch norm, dropout, momentum and a moving rate. Its
# connected layers are what calls OpenBLAS.
CFG = f"""\
[net]
width=32
height=32
channels=3
batch={BATCH}
subdivisions=2
max_batches=60
learning_rate=0.005
burn_in=20
hue=.05
exposure=1.3
angle=10
min_crop=32
max_crop=44

[convolutional]
filters=16
size=3
pad=1
batch_normalize=1
activation=leaky

[maxpool]
size=2
stride=2

[convolutional]
filters=32
size=3
pad=1
batch_normalize=1
activation=relu

[maxpool]
size=2
stride=2

[connected]
output=128
activation=relu

[dropout]
probability=.3

[connected]
output=4
activation=linear

[softmax]
"""


def write_job(folder: Path, images: int = 100, side: int = 64) -> list[str]:
    """Writes net.cfg and its photographs, and returns the arguments that name them."""
    subprocess.run([str(MAKE_JPEGS), str(folder / "photos"), str(images), str(side)], check=True)
    (folder / "net.cfg").write_text(CFG)
    return [str(folder / "net.cfg"), "--data", str(folder / "photos"), "--device", "cpu"]


@contextmanager
def running(command: list[str], log: Path, extra: Mapping[str, str] | None = None) -> Iterator[subprocess.Popen[bytes]]:
    """Starts the command with its output in `log`, and kills it if it outlasts the block."""
    with log.open("w") as output:
        process = subprocess.Popen(
            command, env=clean_environment(**(extra or {})), stdin=subprocess.DEVNULL, stdout=output, stderr=output
        )
    try:
        yield process
    finally:
        process.kill()
        process.wait()


def train_command(job: list[str], out: Path, *flags: object) -> list[str]:
    return [TRAINER, "train", *job, "--out", str(out), *map(str, flags)]


def wait_until(condition: Callable[[], object], process: subprocess.Popen[bytes], log: Path) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        if process.poll() is not None or time.monotonic() > deadline:
            raise AssertionError(f"the awaited moment never came; status {process.returncode}:\n{log.read_text()}")
        time.sleep(0.0002)


def wait_for_a_step(process: subprocess.Popen[bytes], log: Path) -> None:
    wait_until(lambda: log.exists() and "\nstep " in log.read_text(), process, log)


def saved_step(out: Path) -> int:
    """From the count of images in the header of the last weights."""
    return int.from_bytes((out / "net_last.weights").read_bytes()[12:20], "little") // BATCH


def logged_steps(out: Path) -> list[int]:
    with (out / "net.csv").open(newline="") as rows:
        return [int(row["step"]) for row in csv.DictReader(rows)]
