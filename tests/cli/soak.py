"""Trains from JPEG files for a long time, and fails unless cores, threads, open files and memory stay flat."""

from __future__ import annotations

import argparse
import statistics
import sys
import tempfile
import time
from pathlib import Path

from jobs import ENDLESS, running, saved_step, train_command, write_job
from watch import Sample, cores, take_sample

WINDOWS = 6  # The first is the warm-up.
SAMPLES_IN_A_WINDOW = 100
TOLERANCE = 0.02


def summarise(window: list[Sample]) -> dict[str, float]:
    """Images are open, and a save holds memory, for moments at a time. A leak raises the level between them."""
    return {
        "cores": cores(window[0], window[-1]),
        "threads": max(len(sample.threads) for sample in window),
        "open files": statistics.quantiles([sample.files for sample in window], n=10)[0],
        # A leak is anonymous memory. The pages of the program and its libraries come and go as the kernel chooses.
        "anonymous MiB": statistics.median(sample.anonymous_bytes for sample in window) / 2**20,
    }


def soak(folder: Path, seconds: float, threads: int) -> list[dict[str, float]]:
    # Too little memory to cache every image, so that decoding goes on throughout.
    job, log = write_job(folder, images=20000, side=96), folder / "log"
    flags = ("--threads", threads, "--mem", "100mb", "--checkpoint-every", seconds / WINDOWS / 4)
    rows = []
    with running(train_command(job, folder / "out", *ENDLESS, *flags), log) as process:
        start = time.monotonic()
        for index in range(WINDOWS):
            window = []
            for _ in range(SAMPLES_IN_A_WINDOW):
                time.sleep(seconds / WINDOWS / SAMPLES_IN_A_WINDOW)
                window.append(take_sample(process.pid, start) or sys.exit(f"the run ended:\n{log.read_text()}"))
            rows.append(summarise(window))
            figures = "  ".join(f"{name} {value:.4g}" for name, value in rows[-1].items())
            print(f"to {window[-1].wall:5.0f} s, step {saved_step(folder / 'out'):8}:  {figures}", end="")
            print("" if index else "  (warm-up)", flush=True)
    return rows[1:]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--threads", type=int, default=2)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        rows = soak(Path(folder), 60 * options.minutes, options.threads)
    drifts = {name: max(abs(row[name] / first - 1) for row in rows) for name, first in rows[0].items()}
    for name, drift in drifts.items():
        print(f"{name}: within {drift:.2%} of the first window after warm-up{'' if drift <= TOLERANCE else ': FAILED'}")
    return int(max(drifts.values()) > TOLERANCE)


if __name__ == "__main__":
    sys.exit(main())
