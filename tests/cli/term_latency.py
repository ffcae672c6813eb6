"""Times TERM to exit at random moments of training vgg8.cfg, and fails at 2 s or more."""

from __future__ import annotations

import random
import statistics
import sys
import tempfile
import time
from pathlib import Path

from jobs import ENDLESS, PATIENCE_SECONDS, running, train_command, wait_for_a_step, write_job
from support import ROOT

TRIES = 10
LIMIT_SECONDS = 2


def seconds_to_exit(job: list[str], folder: Path) -> float:
    log = folder / "log"
    with running(train_command(job, folder / "out", *ENDLESS), log) as process:
        wait_for_a_step(process, log)
        time.sleep(random.uniform(0, 0.5))
        start = time.monotonic()
        process.terminate()
        if process.wait(PATIENCE_SECONDS) != 75:
            sys.exit(f"the status was {process.returncode}, not 75:\n{log.read_text()}")
        return time.monotonic() - start


def main() -> int:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        job = write_job(folder)
        cfg = (ROOT / "bench/workloads/vgg8.cfg").read_text()
        (folder / "net.cfg").write_text(cfg.replace("output=10\n", "output=4\n"))
        times = [seconds_to_exit(job, folder) for _ in range(TRIES)]
    print(f"TERM to exit with status 75: median {statistics.median(times):.2f} s, longest {max(times):.2f} s")
    return int(max(times) >= LIMIT_SECONDS)


if __name__ == "__main__":
    sys.exit(main())
