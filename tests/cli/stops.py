"""Stops a run at random moments by TERM and KILL, on changing thread counts, and compares it with an unbroken one."""

from __future__ import annotations

import argparse
import json
import random
import signal
import subprocess
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import Any

from jobs import (
    ENDLESS,
    PATIENCE_SECONDS,
    logged_steps,
    running,
    saved_step,
    train_command,
    wait_for_a_step,
    wait_until,
    write_job,
)
from support import clean_environment

FLAGS = ("--validate-every", 7)
MOMENTS = ("in a save", "in training", "in a save", "in training", "at start-up")


def require(condition: bool, problem: str) -> None:
    if not condition:
        raise AssertionError(problem)


def stop_once(job: list[str], out: Path, moment: str, how: signal.Signals, chance: random.Random) -> str:
    log = out.parent / "log"
    for left_over in out.glob("*.partial"):
        left_over.unlink()
    command = train_command(job, out, *FLAGS, *ENDLESS, "--checkpoint-every", 0.02, "--threads", chance.randint(1, 4))
    with running(command, log) as process:
        if moment != "at start-up":
            wait_for_a_step(process, log)
        time.sleep(chance.uniform(0, 0.03 if moment == "at start-up" else 0.15))
        while moment == "in a save":
            # Frozen, the run cannot leave the save between our look and our signal.
            wait_until(lambda: any(out.glob("*.partial")), process, log)
            process.send_signal(signal.SIGSTOP)
            time.sleep(0.005)
            if any(out.glob("*.partial")):
                break
            process.send_signal(signal.SIGCONT)
        process.send_signal(how)
        process.send_signal(signal.SIGCONT)
        status = process.wait(PATIENCE_SECONDS)
    allowed = {-how} if how == signal.SIGKILL else {75, -how} if moment == "at start-up" else {75}
    require(status in allowed, f"{how.name} {moment} gave status {status}:\n{log.read_text()}")
    require("damaged" not in log.read_text(), f"a stop damaged a checkpoint:\n{log.read_text()}")
    return f"{how.name} {moment}"


def finish(job: list[str], out: Path, steps: int) -> Any:
    command = train_command(job, out, *FLAGS, "--set", f"max_batches={steps}", "--json")
    result = subprocess.run(command, env=clean_environment(), capture_output=True, text=True, check=False)
    require(result.returncode == 0, result.stderr)
    return json.loads(result.stdout)


def check_stops(folder: Path, count: int, seed: int) -> str:
    """The rate does not depend on max_batches, so the run goes on without end until the last stop is over."""
    job, broken, whole, chance = write_job(folder), folder / "broken", folder / "whole", random.Random(seed)
    signals = (signal.SIGKILL, signal.SIGTERM)
    hits = Counter(stop_once(job, broken, MOMENTS[i % len(MOMENTS)], signals[i % 2], chance) for i in range(count))
    steps = saved_step(broken) + 20
    resumed = finish(job, broken, steps)
    finish(job, whole, steps)
    require(0 < resumed["steps_trained"] < steps, "the last run did not resume")
    for name in ("net_final.weights", "net_best.weights"):
        require((broken / name).read_bytes() == (whole / name).read_bytes(), f"{name} differs from an unbroken run's")
    rows = logged_steps(broken)
    require(rows == sorted(set(rows)) and rows[-1] == steps, f"the CSV repeats or loses rows: {rows}")
    return f"{count} stops in {steps} steps, and an unbroken run's weights: {dict(sorted(hits.items()))}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stops", type=int, default=100)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        print(check_stops(Path(folder), options.stops, options.seed))


if __name__ == "__main__":
    main()
