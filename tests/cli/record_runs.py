"""Records unfinished runs of a released program, for test_migration.py.

TRAINER=/path/to/the/released/trainer python3 tests/cli/record_runs.py tests/fixtures/runs-COMMIT
"""

from __future__ import annotations

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from data_writers import Photo, noise, put, yolo_text
from support import TRAINER

STOP, END = 4, 8
BODY = "[net]\nwidth=16\nheight=16\nchannels=3\nbatch=8\nmax_batches=8\nlearning_rate=0.01\n"
BODY += "[convolutional]\nfilters=4\nsize=3\nstride=4\npad=1\nbatch_normalize=1\nactivation=leaky\n"
CLASSIFIER = "[connected]\noutput=3\nactivation=linear\n[softmax]\n"
DETECTOR = "[convolutional]\nfilters=7\nsize=1\nactivation=linear\n[yolo]\nclasses=2\nnum=1\nanchors=6,10\n"
# Each has a pattern for its images' folders, and the count in each of them.
CASES = {
    "flat": {"{}": 12},
    "own": {"train/{}": 6, "test/{}": 3, "val2017/{}": 2},
    "nested": {"{}/train": 8, "{}/val": 4},
    "boxes": {"export/images/train": 16, "export/images/val": 6},
    "repeats": {"images": 24},
}


def write_case(folder: Path, case: str) -> list[str]:
    """Write the cfg and the data, and return the arguments that train them."""
    detector = case in ("boxes", "repeats")
    put(folder / "net.cfg", BODY + (DETECTOR if detector else CLASSIFIER))
    for pattern, count in CASES[case].items():
        for name in ["ant"] if detector else ["ant", "bee", "cow"]:
            for index in range(count):
                path = folder / "set" / pattern.format(name) / f"{index}.png"
                noise(path, (pattern, name, index // 2 if case == "flat" else index))
                row = yolo_text(Photo(path, [(name, index % 9, 2, index % 9 + 8, 12)]), ["bee", name])
                if detector:
                    put(
                        Path(str(path.with_suffix(".txt")).replace("/images/", "/labels/")),
                        row * (1 + (case == "repeats")),
                    )
    if case == "flat":  # No release read this.
        (folder / "set/ant/late.pgm").write_bytes(b"P5 1 1 255 a")
    return ["train", "net.cfg", "--data", "set", "--seed", "3", "--threads", "1", "--json"]


def record(fixtures: Path, case: str) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        job = write_case(folder, case)

        def run(steps: int) -> bytes:
            return subprocess.check_output(
                ["trainer", *job, f"--set=max_batches={steps}"], executable=TRAINER, cwd=folder
            )

        run(STOP)
        (fixtures / case).mkdir(parents=True)
        for path in (folder / "backup").iterdir():
            if path.suffix in (".checkpoint", ".split", ".names", ".csv", ".json") or "_best" in path.name:
                shutil.copy(path, fixtures / case)
        put(fixtures / case / "validated.json", json.dumps(json.loads(run(END))["images"]))
        shutil.copy(folder / "backup/net_final.weights", fixtures / case / "finished.weights")


if __name__ == "__main__":
    for each in CASES:
        record(Path(sys.argv[1]), each)
