"""Runs the program as Open MPI's ranks, in a network of their own, since mpirun listens on every address."""

from __future__ import annotations

import array
import json
import math
import os
import shlex
import subprocess
import time
import unittest
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from support import TRAINER, ProgramTest, clean_environment

PRIVATE_NETWORK = ["unshare", "--net", "--map-root-user", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
MPIRUN = shlex.split("mpirun --allow-run-as-root --oversubscribe --mca btl self,vader --mca oob_tcp_if_include lo")
NOTE_PID = ["sh", "-c", 'echo $$ > "rank$OMPI_COMM_WORLD_RANK.pid" && exec "$@"', "sh"]
PATIENCE_SECONDS = 120


def why_mpi_cannot_run() -> str:
    if not Path(TRAINER).with_name("trainer-mpi.so").exists():
        return "there is no MPI plug-in"
    try:
        result = subprocess.run([*PRIVATE_NETWORK, "mpirun", "--version"], capture_output=True, text=True, check=False)
    except OSError as error:
        return str(error)
    return "" if "Open MPI" in result.stdout else f"no Open MPI in a private network: {result.stderr.strip()}"


def largest_difference(first: Path, second: Path) -> float:
    """Between two weights files, whose headers must be equal."""
    one, other = first.read_bytes(), second.read_bytes()
    if one[:20] != other[:20] or len(one) != len(other):
        return math.inf
    differences = [abs(a - b) for a, b in zip(array.array("f", one[20:]), array.array("f", other[20:]))]
    return math.inf if any(map(math.isnan, differences)) else max(differences)


class RanksTest(ProgramTest):
    program = TRAINER

    @classmethod
    def setUpClass(cls) -> None:
        if reason := why_mpi_cannot_run():
            raise unittest.SkipTest(reason)

    def start(
        self, commands: Sequence[Sequence[object]], environment: Mapping[str, str] | None = None, binding: str = "none"
    ) -> subprocess.Popen[bytes]:
        """Start a rank for each list of arguments."""
        line = [*PRIVATE_NETWORK, *MPIRUN, "--bind-to", binding]
        for arguments in commands:
            line += ["-n", "1", *NOTE_PID, self.program, *map(str, arguments), ":"]
        # Open MPI never frees all that it takes.
        sanitizer = {"ASAN_OPTIONS": os.environ.get("ASAN_OPTIONS", "") + ":detect_leaks=0"}
        with (self.folder / "stdout").open("w") as stdout, (self.folder / "stderr").open("w") as stderr:
            job = subprocess.Popen(
                line[:-1],
                cwd=self.folder,
                env=clean_environment(**sanitizer, **(environment or {})),
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
            )
        self.addCleanup(job.wait)
        self.addCleanup(job.terminate)
        return job

    def said(self) -> str:
        return (self.folder / "stdout").read_text() + (self.folder / "stderr").read_text()

    def ends(self, job: subprocess.Popen[bytes], status: int = 0) -> str:
        self.assertEqual(job.wait(PATIENCE_SECONDS), status, self.said())
        self.assertNotIn("MPI_ABORT", self.said())
        return self.said()

    def ranks_json(self, count: int, *arguments: object, environment: Mapping[str, str] | None = None) -> Any:
        self.ends(self.start([[*arguments, "--json"]] * count, environment))
        return json.loads((self.folder / "stdout").read_text())

    def pid(self, rank: int) -> int:
        return int((self.folder / f"rank{rank}.pid").read_text())

    def wait_until(self, condition: Callable[[], object]) -> None:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not condition():
            self.assertLess(time.monotonic(), deadline, self.said())
            time.sleep(0.005)

    def assert_weights_close(self, first: str, second: str, tolerance: float = 1e-4) -> None:
        paths = [self.folder / out / "net_final.weights" for out in (first, second)]
        self.assertLessEqual(largest_difference(*paths), tolerance)
