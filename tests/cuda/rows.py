"""A row of the table that gpu_check.py prints."""

from __future__ import annotations

from typing import Any, NamedTuple

from comparisons import ROOT, run


class Row(NamedTuple):
    check: str
    result: str
    target: str = ""
    met: bool | None = None
    figures: Any = None  # for the JSON file


def passes(check: str, *command: object, **environment: str) -> Row:
    passed = run(*command, cwd=ROOT, **environment).returncode == 0
    return Row(check, "passed" if passed else "failed; see the log", "passes", passed)


def format_table(rows: list[Row]) -> str:
    lines = [("check", "result", "target", "")]
    lines += [(row.check, row.result, row.target, {True: "ok", False: "MISSED", None: ""}[row.met]) for row in rows]
    widths = [max(3, *map(len, column)) for column in zip(*lines)]
    return "\n".join(
        "| " + " | ".join(cell.ljust(width) for cell, width in zip(line, widths)) + " |"
        for line in (lines[0], ["-" * width for width in widths], *lines[1:])
    )
