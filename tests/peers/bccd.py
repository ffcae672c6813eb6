"""Fine-tunes Yolo-Fastest on BCCD with darknet's commands, in a fresh folder, and prints each result beside its target.

Usage: bccd.py FOLDER
"""

from __future__ import annotations

import re
import shutil
import sys
import tempfile
import time
from pathlib import Path

from peers import SHARED, compare_with_opencv, pycocotools_map
from program import trainer, trainer_json

MODEL = SHARED / "models/yolo-fastest-1.1/yolo-fastest-1.1"
CFG = SHARED / "workloads/bccd-finetune.cfg"


def fine_tune(folder: Path) -> list[tuple[str, str, str, bool]]:
    trainer("partial", f"{MODEL}.cfg", f"{MODEL}.weights", "backbone.109", 109, cwd=folder)
    start = time.monotonic()
    flags = ("-dont_show", "-map", "--threads", 2, "--device", "cpu")
    log = trainer("detector", "train", "bccd.data", CFG, "backbone.109", *flags, cwd=folder, timeout=3600).stdout
    seconds = time.monotonic() - start
    (folder / "train.log").write_text(log)
    logged = float(re.findall(r"\(mAP@0\.50\) = ([\d.]+)", log)[-1])
    return [
        ("final mAP@0.5", f"{logged:.4f}", "at least 0.80", logged >= 0.8),
        ("seconds on two threads", f"{seconds:.0f}", "under 300", seconds < 300),
    ]


def compare(folder: Path) -> list[tuple[str, str, str, bool]]:
    weights = folder / "backup/bccd-finetune_final.weights"
    images = [folder / line for line in (folder / "valid.txt").read_text().split()]
    (ours,) = trainer_json("eval", CFG, weights, "--data", "bccd.data", cwd=folder)
    theirs = pycocotools_map(CFG, weights, {image: image.with_suffix(".txt") for image in images}, 3)
    rows = [
        (f"{key}, ours and pycocotools'", f"{ours[key]:.4f}, {value:.4f}", "within 0.01", abs(ours[key] - value) < 0.01)
        for key, value in zip(("map50", "map50_95"), theirs)
    ]
    tally = compare_with_opencv(CFG, weights, images, 320, folder / "resized")
    text = ", ".join(f"{key} {value:.4g}" for key, value in tally.items())
    return [*rows, ("boxes in OpenCV", text, "the same", tally["only ours"] + tally["only OpenCV's"] == 0)]


def main(parent: Path) -> int:
    if not (SHARED / "data/bccd").is_dir():
        sys.exit(f"{SHARED / 'data/bccd'} is missing: this check needs BCCD in darknet's layout, and Yolo-Fastest")
    parent.mkdir(parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(dir=parent)).resolve()
    for source in (SHARED / "data/bccd").iterdir():
        if source.name == "images":
            (folder / "images").symlink_to(source)
        elif source.is_file():
            shutil.copyfile(source, folder / source.name)
    print(f"Training in {folder}", flush=True)
    rows = fine_tune(folder) + compare(folder)
    for what, value, target, met in rows:
        print(f"{'ok' if met else 'MISSED':<7}{what}: {value} (target: {target})")
    return 0 if all(met for *_, met in rows) else 1


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
