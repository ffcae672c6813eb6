"""How `trainer new` grows with the number of files, and how well it finds copies. Prints two Markdown tables."""

from __future__ import annotations

import argparse
import json
import os
import random
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

from PIL import Image


def write_set(folder: Path, files: int, detector: bool) -> None:
    """Pictures of 16x16 random pixels. Half of a detector's files are labels."""
    chance = random.Random(1)
    for index in range(files // 2 if detector else files):
        part, name = f"{index % 100}", f"{index // 100}"
        if index < 100:
            for top in ("images", "labels") if detector else ("",):
                (folder / top / part).mkdir(parents=True)
        image = folder / ("images" if detector else "") / part / f"{name}.pgm"
        image.write_bytes(b"P5 16 16 255 " + chance.randbytes(256))
        if detector:
            (folder / "labels" / part / f"{name}.txt").write_text(f"{index % 7} .5 .5 .2 .3\n" * 2 + "0 .2 .2 .1 .1")


def time_new(trainer: str, folder: Path) -> tuple[float, float, float]:
    """The seconds, those of the CPU outside the kernel, and the peak memory in MiB."""
    command = [trainer, "new", "net.cfg", "--data=set", "--from=scratch", "--size=32", "--threads=2"]
    start = time.monotonic()
    process = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit("trainer new failed")
    return time.monotonic() - start, usage.ru_utime, usage.ru_maxrss / 1024


def count_copies(trainer: str, photos: Path, folder: Path, seed: int) -> tuple[int, int, int]:
    """Add 40 resized copies. Count the photographs, the copies that were parted, and the others joined."""
    chance = random.Random(seed)
    originals = sorted(shutil.copytree(photos, folder / "set").glob("*/*.jpg"))
    for path in chance.sample(originals, 40):
        with Image.open(path) as image:
            scale = chance.choice([0.25, 0.33, 0.5, 0.7, 0.9, 1.5])
            copy = image.resize((int(image.width * scale), int(image.height * scale)), chance.randrange(5))
        copy.save(path.with_suffix(".copy.jpg"), quality=chance.choice([40, 60, 75, 90]))
    time_new(trainer, folder)
    checked = json.loads(
        subprocess.check_output([trainer, "check", "net.cfg", "--json"], cwd=folder, stderr=subprocess.DEVNULL)
    )
    groups = [[name.replace(".copy", "") for name in group["files"]] for group in checked["copies"]]
    found = sum(len(group) - len(set(group)) for group in groups)
    return len(originals), 40 - found, sum(len(set(group)) for group in groups if len(set(group)) > 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trainer", type=os.path.abspath, default="trainer")
    parser.add_argument("--files", type=int, nargs="*", default=[100_000, 1_000_000])
    parser.add_argument("--photos", type=Path, default=Path("../shared/data/flowers/train"))
    options = parser.parse_args()
    print("| Data | Files | Seconds | User seconds | MiB |\n|---|---|---|---|---|")
    for detector in (False, True):
        for files in options.files:
            with tempfile.TemporaryDirectory() as scratch:
                write_set(Path(scratch) / "set", files, detector)
                seconds, user, memory = time_new(options.trainer, Path(scratch))
            kind = "YOLO" if detector else "Class folders"
            print(f"| {kind} | {files:,} | {seconds:.1f} | {user:.1f} | {memory:.0f} |", flush=True)
    print("\n| Seed | Photographs | Copies parted, of 40 | Photographs joined |\n|---|---|---|---|")
    for seed in range(5):
        with tempfile.TemporaryDirectory() as scratch:
            print(
                "| {} | {} | {} | {} |".format(
                    seed, *count_copies(options.trainer, options.photos, Path(scratch), seed)
                )
            )


if __name__ == "__main__":
    main()
