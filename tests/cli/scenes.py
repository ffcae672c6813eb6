"""Synthetic pictures of coloured rectangles, and small networks that learn them in seconds."""

from __future__ import annotations

import random
import struct
import zlib
from pathlib import Path

NAMES = ("red", "green", "dark blue")
COLOURS = ((220, 40, 40), (40, 200, 60), (30, 30, 190))
WIDTH, HEIGHT = 80, 60


def convolution(filters: int, stride: int = 1) -> str:
    return f"[convolutional]\nfilters={filters}\nsize=3\nstride={stride}\npad=1\nbatch_normalize=1\nactivation=leaky\n"


def detector_cfg(steps: int, net: str = "", head: str = "") -> str:
    """The lines of `net` and `head` come first, so they may not repeat a key."""
    return (
        f"[net]\n{net}\nwidth=64\nheight=64\nchannels=3\nbatch=8\nmax_batches={steps}\n"
        "learning_rate=.005\nburn_in=20\npolicy=sgdr\n"
        f"{convolution(8, 2)}{convolution(16, 2)}{convolution(32, 2)}{convolution(32, 2)}{convolution(32)}"
        "[convolutional]\nfilters=16\nsize=1\nactivation=linear\n"
        f"[yolo]\n{head}\nclasses=3\nnum=2\nanchors=14,18,22,28\nignore_thresh=.7\njitter=.1\nscale_x_y=1.1\n"
    )


def yolox_cfg(steps: int, net: str = "") -> str:
    """Two levels without anchors, on layers 3 and 5."""
    text = (
        f"[net]\n{net}\nwidth=64\nheight=64\nchannels=3\nbatch=8\nmax_batches={steps}\n"
        "adam=1\nlearning_rate=.005\nburn_in=20\npower=1\npolicy=sgdr\n"
        f"{convolution(8, 2)}{convolution(16, 2)}{convolution(32, 2)}{convolution(32)}"
        f"{convolution(32, 2)}{convolution(32)}"
    )
    for source in (3, 5):
        for filters in (5, 3):
            text += f"[route]\nlayers={source}\n[convolutional]\nfilters={filters}\nactivation=linear\n"
        text += "[route]\nlayers=-3,-1\n[yolox]\nclasses=3\njitter=.1\n"
    return text


def classifier_cfg(steps: int) -> str:
    return (
        f"[net]\nwidth=24\nheight=24\nchannels=3\nbatch=8\nmax_batches={steps}\nlearning_rate=.02\n"
        f"{convolution(8)}[maxpool]\nsize=2\nstride=2\n{convolution(8)}[shortcut]\nfrom=-2\nactivation=linear\n"
        "[connected]\noutput=3\nactivation=linear\n[softmax]\n"
    )


def write_png(path: Path, rows: list[bytearray]) -> None:
    def chunk(kind: bytes, body: bytes) -> bytes:
        return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))

    header = struct.pack(">IIBBBBB", len(rows[0]) // 3, len(rows), 8, 2, 0, 0, 0)
    pixels = zlib.compress(b"".join(b"\0" + row for row in rows))
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", pixels) + chunk(b"IEND", b""))


def paint_scene(path: Path, labels: list[int], rng: random.Random) -> str:
    """Paints a rectangle for each label, side by side, and returns the text of their label file."""
    rows = [bytearray(byte // 4 + 100 for byte in rng.randbytes(3 * WIDTH)) for _ in range(HEIGHT)]
    lane, lines = WIDTH // max(len(labels), 1), ""
    for place, label in enumerate(labels):
        width, height = rng.randint(14, 32), rng.randint(14, 30)
        left, top = place * lane + rng.randint(0, lane - width), rng.randint(0, HEIGHT - height)
        for row in rows[top : top + height]:
            row[3 * left : 3 * (left + width)] = bytes(COLOURS[label]) * width
        x, y = (left + width / 2) / WIDTH, (top + height / 2) / HEIGHT
        lines += f"{label} {x} {y} {width / WIDTH} {height / HEIGHT}\n"
    write_png(path, rows)
    return lines


def make_data(folder: Path, *, detector: bool, train: int = 64, valid: int = 24) -> None:
    """Writes scenes.data, its lists, and images/SPLIT/ with labels/SPLIT/. A classifier's are named by their class."""
    rng = random.Random(1)
    for split, count in (("train", train), ("valid", valid)):
        paths = []
        for kind in ("images", "labels"):
            (folder / kind / split).mkdir(parents=True)
        for index in range(count):
            if detector:
                stem, labels = str(index), [rng.randrange(3) for _ in range(0 if index % 8 == 7 else 1 + index % 2)]
            else:
                stem, labels = f"{index}_{NAMES[index % 3]}", [index % 3] * 2
            paths.append(f"images/{split}/{stem}.png")
            (folder / "labels" / split / f"{stem}.txt").write_text(paint_scene(folder / paths[-1], labels, rng))
        (folder / f"{split}.txt").write_text("\n".join(paths) + "\n")
    (folder / "scenes.names").write_text("\n".join(NAMES) + "\n")
    (folder / "scenes.data").write_text(
        "classes=3\ntrain=train.txt\nvalid=valid.txt\nbackup=backup\n"
        + ("names=scenes.names\n" if detector else "labels=scenes.names\ntop=2\n")
    )


def read_boxes(path: Path) -> list[list[float]]:
    return [[float(field) for field in line.split()] for line in path.read_text().splitlines()]
