"""Prints the folders of NVIDIA's Python packages for one major version of CUDA. Each holds include/ and lib/."""

from __future__ import annotations

import argparse
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path


def site_folders(pythons: Iterable[str]) -> list[Path]:
    """Those of the other Pythons come first, and then this one's."""
    folders: list[str] = []
    for python in pythons:
        try:
            listing = [python, "-c", "import sys; print(*sys.path, sep='\\n')"]
            folders += subprocess.run(listing, capture_output=True, text=True, check=False).stdout.splitlines()
        except OSError:
            continue
    return [Path(folder) for folder in [*folders, *sys.path] if Path(folder, "nvidia").is_dir()]


def find_package(sites: Iterable[Path], major: int, name: str) -> Path | None:
    """`name` is cudnn, nccl, cublas or cudart."""
    for site in sites:
        if name in ("cudnn", "nccl"):  # Their folders and files have the same names for every CUDA.
            if any(site.glob(f"nvidia_{name}_cu{major}-*.dist-info")):
                return site / "nvidia" / name
        elif library := next(site.glob(f"nvidia/*/lib/lib{name}.so.{major}"), None):
            return library.parents[1]
    return None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("major", type=int)
    parser.add_argument("names", nargs="+", choices=("cudnn", "nccl", "cublas", "cudart"))
    parser.add_argument("--python", action="append", default=[], help="another Python to ask first")
    options = parser.parse_args()
    sites = site_folders(options.python)
    print(*filter(None, (find_package(sites, options.major, name) for name in options.names)))


if __name__ == "__main__":
    main()
