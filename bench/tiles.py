"""Pastes BCCD's images 6 by 6 into large ones, and scores a detector on those beside one on the small images."""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

from PIL import Image

SIDE, WIDTH, HEIGHT = 6, 640, 480


def paste(source: Path, folder: Path) -> None:
    """Writes small/ and large/, with the same images. The last few that fill no large image are left out of both."""
    for side, listing in (("train", "train.txt"), ("val", "valid.txt")):
        paths = [source / line for line in (source / listing).read_text().split()]
        for name in ("small", "large"):
            (folder / name / side).mkdir(parents=True)
        for number in range(len(paths) // SIDE**2):
            whole, rows = Image.new("RGB", (SIDE * WIDTH, SIDE * HEIGHT)), []
            for place, path in enumerate(paths[number * SIDE**2 : (number + 1) * SIDE**2]):
                down, across = divmod(place, SIDE)
                with Image.open(path) as image:
                    whole.paste(image, (across * WIDTH, down * HEIGHT))
                for own in (path, path.with_suffix(".txt")):
                    (folder / "small" / side / own.name).write_bytes(own.read_bytes())
                for line in path.with_suffix(".txt").read_text().splitlines():
                    label, x, y, w, h = map(float, line.split())
                    rows.append(f"{label:.0f} {(across + x) / SIDE} {(down + y) / SIDE} {w / SIDE} {h / SIDE}\n")
            whole.save(folder / f"large/{side}/{number}.jpg", quality=95)
            (folder / f"large/{side}/{number}.txt").write_text("".join(rows))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trainer", type=os.path.abspath, default="trainer")
    parser.add_argument("--data", type=Path, default=Path("../shared/data/bccd"))
    parser.add_argument("--weights", type=os.path.abspath, default="../shared/models/yolox-nano/yolox_nano.onnx")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        paste(options.data, Path(scratch))

        def run(*words: str) -> list[Any]:
            command = [options.trainer, *words, "--json", "--threads=1"]
            said = subprocess.run(command, cwd=scratch, check=True, capture_output=True).stdout
            return [json.loads(line) for line in said.splitlines()]

        print(
            "| Trained on | Seconds | Scored on | mAP@0.5 | mAP@0.5:0.95 | Objects found |\n|---|---|---|---|---|---|"
        )
        for name, cases in (("small", [("small", []), ("large", ["--tile"])]), ("large", [("large", [])])):
            run("new", f"{name}.cfg", "--data", name, "--weights", options.weights)
            start = time.monotonic()
            model = run("train", f"{name}.cfg")[0]["model"]
            seconds = time.monotonic() - start
            for data, flags in cases:
                score = run("eval", model, "--data", data, *flags)[0]
                count = sum(len(image["detections"]) for image in run("predict", model, f"{data}/val", *flags))
                figures = f"{score['map50']:.3f} | {score['map50_95']:.3f} | {count}"
                print(f"| {name} | {seconds:.0f} | {' '.join([data, *flags])} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
