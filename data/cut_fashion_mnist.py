"""Cuts the demo's images from the whole of Fashion-MNIST. With one zlib, every run writes the same bytes."""

from __future__ import annotations

import argparse
import gzip
import math
import struct
import sys
from pathlib import Path

COUNTS = {"train": 10_000, "t10k": 2_000}


def first_items(idx: bytes, count: int) -> bytes:
    """An IDX file is a type, a number of dimensions, each dimension's size, and then the items."""
    dimensions = idx[3]
    _, *item_shape = struct.unpack_from(f">{dimensions}I", idx, 4)
    end = 4 + 4 * dimensions + count * math.prod(item_shape)
    if idx[:3] != b"\0\0\x08" or len(idx) < end:
        raise ValueError(f"this is not an IDX file of at least {count} items of bytes")
    return idx[:4] + struct.pack(">I", count) + idx[8:end]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--source", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    parser.add_argument("--out", type=Path, default=Path(__file__).parent / "fashion-mnist")
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    for split, count in COUNTS.items():
        for name in (f"{split}-images-idx3-ubyte.gz", f"{split}-labels-idx1-ubyte.gz"):
            try:
                cut = first_items(gzip.decompress((options.source / name).read_bytes()), count)
            except (OSError, EOFError, ValueError) as error:
                sys.exit(f"{options.source / name}: {error}; install Debian's dataset-fashion-mnist, or give --source")
            with gzip.GzipFile(options.out / name, "wb", mtime=0) as stream:
                stream.write(cut)


if __name__ == "__main__":
    main()
