"""Runs cmocka programs and Python unittest files, and ends with one line of totals.

Where TRAINER_FORBID_SKIPS is set, as in CI, a skipped test fails, unless its whole reason has one of these forms:

    needs hardware: two cores
    needs ../shared/models/yolo-fastest-1.1

The path in the second must really be missing. A skip in cmocka has no reason, so it always fails there.
"""

from __future__ import annotations

import argparse
import importlib
import os
import re
import subprocess
import sys
import time
import traceback
import unittest
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

PROGRAM_TIME_LIMIT = 900
ROOT = Path(__file__).resolve().parents[1]


def may_skip(reason: str) -> bool:
    if not os.environ.get("TRAINER_FORBID_SKIPS") or reason.startswith("needs hardware: "):
        return True
    shared = re.fullmatch(r"needs (\.\./shared/\S+)", reason)
    return shared is not None and not (ROOT / shared[1]).exists()


@dataclass
class Outcome:
    passed: int = 0
    failed: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    details: str = ""

    def add_skip(self, name: str, reason: str) -> None:
        if may_skip(reason):
            self.skipped.append(f"{name}: {reason}")
        else:
            self.failed.append(f"{name} was skipped, which TRAINER_FORBID_SKIPS forbids: {reason}")

    def totals(self) -> str:
        skipped = f", {len(self.skipped)} skipped" if self.skipped else ""
        return f"{self.passed} passed, {len(self.failed)} failed{skipped}"


def read_tap(output: str, status: int) -> Outcome:
    """Counts a program's tests. One that crashed, leaked or left early has failed, whatever it printed before."""
    outcome = Outcome(details=output)
    for verdict, name in re.findall(r"^(ok|not ok) \d+ (?:- )?(.*)$", output, re.MULTILINE):
        if name.startswith("# SKIP"):
            outcome.add_skip(name[len("# SKIP") :].strip(), "cmocka gives no reason")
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


def each_test(suite: unittest.TestSuite) -> Iterator[unittest.TestCase]:
    for test in suite:
        yield from each_test(test) if isinstance(test, unittest.TestSuite) else [test]


def run_script(path: Path, without: tuple[str, ...]) -> Outcome:
    sys.path.insert(0, str(path.parent.absolute()))
    result = CountingResult()
    try:
        suite = unittest.defaultTestLoader.loadTestsFromModule(importlib.import_module(path.stem))
        unittest.TestSuite(test for test in each_test(suite) if not test.id().startswith(without)).run(result)
    except unittest.SkipTest as reason:
        outcome = Outcome()
        outcome.add_skip(path.stem, str(reason))
        return outcome
    except (Exception, SystemExit):
        return Outcome(failed=["could not be run"], details=traceback.format_exc())
    problems = result.failures + result.errors
    outcome = Outcome(
        passed=result.passed,
        failed=[str(test) for test, _ in problems] + [str(test) for test in result.unexpectedSuccesses],
        details="\n".join(f"{test}\n{trace}" for test, trace in problems),
    )
    for test, why in result.skipped:
        outcome.add_skip(test.id(), why)
    if not (outcome.passed or outcome.failed or outcome.skipped):
        outcome.failed.append("holds no tests")
    return outcome


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("paths", nargs="*", type=Path, metavar="PROGRAM_OR_SCRIPT")
    parser.add_argument(
        "--without", default="", help="leave out each FILE.Class.test that starts with one of these words"
    )
    options = parser.parse_args()
    without = tuple(options.without.split())
    paths = [path for path in options.paths if not path.stem.startswith(without)]
    total = Outcome()
    for path in paths:
        print(f"{path.name:<32}", end="", flush=True)
        start = time.monotonic()
        outcome = run_script(path, without) if path.suffix == ".py" else run_program(path)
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
    sys.exit(main())
