"""What the end-to-end tests share: running the program, and small networks and data sets."""

from __future__ import annotations

import json
import os
import random
import struct
import subprocess
import tempfile
import unittest
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
TRAINER = os.environ.get("TRAINER", str(ROOT / "trainer"))
SHARED = ROOT.parent / "shared"
CLASSES = ["blue", "green", "red"]

TINY_CFG = """\
[net]
width=16
height=16
channels=3
batch=8
max_batches=30
learning_rate=0.02
hue=.02

[convolutional]
filters=8
size=3
pad=1
batch_normalize=1
activation=leaky

[maxpool]
size=2
stride=2

[convolutional]
filters=16
size=3
pad=1
batch_normalize=1
activation=relu

[dropout]
probability=.1

[avgpool]

[connected]
output=3
activation=linear

[softmax]
"""


def clean_environment(**extra: str) -> dict[str, str]:
    """This process's environment without what would size the budget, and with no GPU visible."""
    prefixes = ("PBS_", "SLURM_", "LSB_", "SGE_", "OMP_", "GOMP_", "NCPUS", "NSLOTS", "JOB_ID", "OMPI_", "PMI")
    kept = {name: value for name, value in os.environ.items() if not name.startswith(prefixes)}
    return {**kept, "CUDA_VISIBLE_DEVICES": "", **extra}


def write_png(path: Path, width: int, height: int, pixels: bytes) -> None:
    """Write 8-bit RGB pixels."""

    def chunk(kind: bytes, body: bytes) -> bytes:
        return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))

    rows = b"".join(b"\0" + pixels[3 * width * y : 3 * width * (y + 1)] for y in range(height))
    header = struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(
        b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")
    )


def write_colour_folders(folder: Path, train: int = 12, valid: int = 4, names: Sequence[str] = CLASSES) -> Path:
    """Class folders of noisy 20x18 pictures, each brightest in its class's channel: blue, green, then red."""
    noise = random.Random(1)
    for split, count in (("train", train), ("val", valid)):
        for label, name in enumerate(names):
            for index in range(count):
                pixels = bytes(noise.randrange(100) + 150 * (i % 3 == 2 - label) for i in range(20 * 18 * 3))
                write_png(folder / split / name / f"{index}.png", 20, 18, pixels)
    return folder


class ProgramTest(unittest.TestCase):
    """Gives each test an empty folder, `self.folder`, in which the program runs."""

    def setUp(self) -> None:
        scratch = tempfile.TemporaryDirectory()
        self.addCleanup(scratch.cleanup)
        self.folder = Path(scratch.name)

    def write(self, name: str, text: str) -> Path:
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def tiny_job(self, cfg: str = TINY_CFG) -> list[str]:
        """Write net.cfg and its data, and return the arguments that train them into out/."""
        self.write("net.cfg", cfg)
        if not (self.folder / "colours").exists():
            write_colour_folders(self.folder / "colours")
        return ["train", "net.cfg", "--data", "colours", "--out", "out"]

    def trainer(
        self, *arguments: object, status: int = 0, environment: Mapping[str, str] | None = None
    ) -> subprocess.CompletedProcess[str]:
        """Run the program, which must end with this status."""
        result = subprocess.run(
            [TRAINER, *map(str, arguments)],
            cwd=self.folder,
            env=clean_environment(**(environment or {})),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=300,
            check=False,
        )
        self.assertEqual(result.returncode, status, result.stdout + result.stderr)
        return result

    def trainer_json(self, *arguments: object, status: int = 0) -> Any:
        return json.loads(self.trainer(*arguments, "--json", status=status).stdout)

    def assert_says(self, text: str, *phrases: str) -> None:
        for phrase in phrases:
            self.assertIn(phrase, text)
