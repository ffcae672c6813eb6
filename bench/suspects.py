"""Changes 24 labels of the flowers at random, and counts them among the first 40 suspects of `train --folds 3`."""

from __future__ import annotations

import argparse
import csv
import json
import os
import random
import shutil
import subprocess
import tempfile
import time
from pathlib import Path


def count_found(trainer: str, photos: Path, folder: Path, seed: int) -> str:
    chance = random.Random(seed)
    images = sorted(shutil.copytree(photos, folder / "set").glob("*/*.jpg"))
    classes = sorted({path.parent for path in images})
    changed = set()
    for path in chance.sample(images, 24):
        other = chance.choice([place for place in classes if place != path.parent])
        changed.add(path.rename(other / f"{path.parent.name}-{path.name}"))
    subprocess.run([trainer, "new", "net.cfg", "--data=set"], cwd=folder, check=True, capture_output=True)
    start = time.monotonic()
    command = [trainer, "train", "net.cfg", "--folds=3", "--json"]
    folds = json.loads(subprocess.run(command, cwd=folder, check=True, capture_output=True).stdout)["folds"]
    with (folder / folds["suspects"]).open(encoding="utf-8-sig") as table:
        first = [folder / row["file"] for row in csv.DictReader(table)][:40]
    return f"| {seed} | {len(changed.intersection(first))} | {folds['mean']:.3f} | {time.monotonic() - start:.0f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trainer", type=os.path.abspath, default="trainer")
    parser.add_argument("--photos", type=Path, default=Path("../shared/data/flowers/train"))
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    print("| Seed | Changed labels among the first 40, of 24 | Mean accuracy | Seconds |\n|---|---|---|---|")
    for seed in range(options.seeds):
        with tempfile.TemporaryDirectory() as scratch:
            print(count_found(options.trainer, options.photos, Path(scratch), seed), flush=True)


if __name__ == "__main__":
    main()
