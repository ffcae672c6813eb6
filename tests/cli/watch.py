"""Watches a process from outside, as a scheduler does, and applies OpenPBS's rules to what it saw."""

from __future__ import annotations

import itertools
import os
import re
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Sample:
    wall: float  # seconds since the process was started
    cpu: float  # user and system seconds of all its threads
    threads: frozenset[str]
    files: int
    anonymous_bytes: int  # resident, and not backed by a file


def take_sample(pid: int, start: float) -> Sample | None:
    """None once the process has ended."""
    process_clock = (~pid << 3) | 2  # What clock_getcpuclockid() gives. /proc counts only in ticks of 10 ms.
    try:
        anonymous = re.search(r"^RssAnon:\s*(\d+) kB", Path(f"/proc/{pid}/status").read_text(), re.MULTILINE)
        if not anonymous:  # A process that has exited has no memory, even before its parent has waited for it.
            return None
        return Sample(
            cpu=time.clock_gettime(process_clock),
            wall=time.monotonic() - start,
            threads=frozenset(os.listdir(f"/proc/{pid}/task")),
            files=len(os.listdir(f"/proc/{pid}/fd")),
            anonymous_bytes=1024 * int(anonymous[1]),
        )
    except OSError:
        return None


def cores(earlier: Sample, later: Sample) -> float:
    return (later.cpu - earlier.cpu) / (later.wall - earlier.wall)


def pbs_poll_times() -> Iterator[float]:
    """A node polls 10 s after a job starts, then 6 s less often each time, up to 120 s."""
    return itertools.accumulate(min(10 + 6 * poll, 120) for poll in itertools.count())


def pbs_rules_tripped(polls: list[tuple[float, float]], ncpus: int) -> set[str]:
    """Which of OpenPBS's two checks would kill a job, from its (wall, CPU) seconds at each poll."""
    tripped = set()
    smoothed = None
    for (wall_before, cpu_before), (wall, cpu) in zip([(0.0, 0.0), *polls], polls):
        interval = wall - wall_before
        mean = (cpu - cpu_before) / interval
        if smoothed is None:
            smoothed = min(mean, ncpus)
        weight = (0.4 if mean > smoothed else 0.1) * min(1, interval / 120)
        smoothed = max(smoothed + weight * (mean - smoothed), min(smoothed, ncpus))
        if smoothed > 1.05 * ncpus + 0.5:
            tripped.add("burst")
        if wall > 120 and cpu / wall > 1.025 * ncpus + 0.5:
            tripped.add("average")
    return tripped
