"""Runs cmocka programs and Python unittest files, and ends with one line of totals.

Usage: run.py PROGRAM_OR_SCRIPT...
"""

from __future__ import annotations

import importlib
import os
import re
import subprocess
import sys
import time
import traceback
import unittest
from dataclasses import dataclass, field
from pathlib import Path

PROGRAM_TIME_LIMIT = 900


@dataclass
class Outcome:
    passed: int = 0
    failed: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    details: str = ""

    def totals(self) -> str:
        skipped = f", {len(self.skipped)} skipped" if self.skipped else ""
        return f"{self.passed} passed, {len(self.failed)} failed{skipped}"


def read_tap(output: str, status: int) -> Outcome:
    """Counts a program's tests. One that crashed, leaked or left early has failed, whatever it printed before."""
    outcome = Outcome(details=output)
    for verdict, name in re.findall(r"^(ok|not ok) \d+ (?:- )?(.*)$", output, re.MULTILINE):
        if name.startswith("# SKIP"):
            outcome.skipped.append(name[len("# SKIP") :].strip())
        elif verdict == "ok":
            outcome.passed += 1
        else:
            outcome.failed.append(name)
    planned = sum(int(count) for count in re.findall(r"^1\.\.(\d+)$", output, re.MULTILINE))
    reported = outcome.passed + len(outcome.failed) + len(outcome.skipped)
    if not outcome.failed and (status != 0 or reported != planned or planned == 0):
        outcome.failed.append(f"ended with status {status} after {reported} of {planned} tests")
    return outcome


def run_program(path: Path) -> Outcome:
    try:
        result = subprocess.run(
            [str(path.absolute())],
            env={**os.environ, "CMOCKA_MESSAGE_OUTPUT": "TAP"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            timeout=PROGRAM_TIME_LIMIT,
            check=False,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return Outcome(failed=[str(error)])
    return read_tap(result.stdout, result.returncode)


class CountingResult(unittest.TestResult):
    passed = 0

    def addSuccess(self, test: unittest.TestCase) -> None:  # noqa: N802 - unittest's name
        super().addSuccess(test)
        self.passed += 1


def run_script(path: Path) -> Outcome:
    sys.path.insert(0, str(path.parent.absolute()))
    result = CountingResult()
    try:
        unittest.defaultTestLoader.loadTestsFromModule(importlib.import_module(path.stem)).run(result)
    except unittest.SkipTest as reason:
        return Outcome(skipped=[str(reason)])
    except (Exception, SystemExit):
        return Outcome(failed=["could not be run"], details=traceback.format_exc())
    problems = result.failures + result.errors
    outcome = Outcome(
        passed=result.passed,
        failed=[str(test) for test, _ in problems] + [str(test) for test in result.unexpectedSuccesses],
        skipped=[f"{test.id()}: {reason}" for test, reason in result.skipped],
        details="\n".join(f"{test}\n{trace}" for test, trace in problems),
    )
    if not (outcome.passed or outcome.failed or outcome.skipped):
        outcome.failed.append("holds no tests")
    return outcome


def main(paths: list[Path]) -> int:
    total = Outcome()
    for path in paths:
        print(f"{path.name:<32}", end="", flush=True)
        start = time.monotonic()
        outcome = run_script(path) if path.suffix == ".py" else run_program(path)
        print(f"{'FAILED' if outcome.failed else 'ok':<7}{time.monotonic() - start:6.1f} s  ({outcome.passed} good)")
        for name in outcome.skipped:
            print(f"    skipped {name}")
        if outcome.failed:
            print(outcome.details, flush=True)
        total.passed += outcome.passed
        total.failed += [f"{path.name}: {name}" for name in outcome.failed]
        total.skipped += outcome.skipped
    if not paths:
        total.failed.append("no test file was chosen")
    for name in total.failed:
        print(f"FAILED {name}")
    print(total.totals())
    return 1 if total.failed else 0


if __name__ == "__main__":
    sys.exit(main([Path(argument) for argument in sys.argv[1:]]))
