"""Model a training step on many workers, from the task times in a one-thread trace. It is a model, not a measurement.

Within a phase each task goes, in order, to the worker that is free first. A barrier ends the phase, and the time
between phases stays serial. Tasks are taken to last as long as they did alone. So neither memory bandwidth is
modelled, nor what a task gains from following its neighbour on the same worker.
"""

from __future__ import annotations

import argparse
import heapq
import json
import subprocess
import tempfile
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path


@dataclass
class Phase:
    name: str
    gap: float  # the serial time before it; all times are in microseconds
    tasks: list[float] = field(default_factory=list)

    def length(self, workers: int, barrier: float) -> float:
        free = [0.0] * workers
        for task in self.tasks:
            heapq.heapreplace(free, free[0] + task)
        return self.gap + max(free) + (barrier if workers > 1 and len(self.tasks) > 1 else 0)


def read_steps(trace: Path) -> list[list[Phase]]:
    """The trace's phases, cut where a pass takes its input."""
    steps: list[list[Phase]] = []
    number, end = None, 0.0
    for event in json.loads(trace.read_text())["traceEvents"]:
        if "phase" not in event.get("args", {}):
            continue
        if event["args"]["phase"] != number:
            number = event["args"]["phase"]
            if event["name"] == "input":
                steps.append([])
            if steps:
                steps[-1].append(Phase(event["name"], event["ts"] - end))
        if steps:
            steps[-1][-1].tasks.append(event["dur"])
        end = event["ts"] + event["dur"]
    return steps


def undisturbed(steps: list[list[Phase]]) -> list[Phase]:
    """Each task and gap at its fastest, since a task that another program interrupted would hold up a whole phase."""
    # A nearly constant channel adds phases to some steps, which then no longer line up with the rest.
    alike = [step for step in steps if [phase.name for phase in step] == [phase.name for phase in steps[-1]]]
    return [
        Phase(same[0].name, min(p.gap for p in same), [min(times) for times in zip(*(p.tasks for p in same))])
        for same in zip(*alike)
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cfg", type=Path)
    parser.add_argument("--trainer", default="./trainer")
    parser.add_argument("--batch", type=int, default=64)
    parser.add_argument("--workers", type=int, nargs="+", default=[8, 16, 32])
    parser.add_argument("--barrier", type=float, default=10, help="microseconds to start and end a phase")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        trace = Path(folder) / "trace.json"
        # The first few steps also make their random images, which is no part of a step.
        flags = ["--device=cpu", "--threads=1", "--steps=8", f"--set=batch={args.batch}", "--set=subdivisions=1"]
        subprocess.run([args.trainer, "bench", args.cfg, *flags, f"--trace={trace}"], check=True, capture_output=True)
        step = undisturbed(read_steps(trace))

    alone = sum(phase.length(1, 0) for phase in step)
    print(f"{args.cfg.name}, batch {args.batch}: {alone / 1e3:.1f} ms on one thread, in {len(step)} phases")
    for workers in args.workers:
        lost: Counter[str] = Counter()
        for phase in step:
            lost[phase.name] += round(phase.length(workers, args.barrier) - phase.length(1, 0) / workers)
        total = sum(phase.length(workers, args.barrier) for phase in step)
        losses = ", ".join(f"{name} {time / total:.1%}" for name, time in lost.most_common(5))
        print(f"{workers:3d} workers: modelled efficiency {alone / workers / total:.0%}; most is lost in {losses}")


if __name__ == "__main__":
    main()
