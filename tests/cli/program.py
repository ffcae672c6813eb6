"""Runs the program under test: $TRAINER, or else ./trainer."""

from __future__ import annotations

import json
import os
import subprocess
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
PROGRAM = os.environ.get("TRAINER", str(ROOT / "trainer"))
DEVICE = os.environ.get("TRAINER_DEVICE", "cpu")


def trainer(
    *arguments: object, cwd: Path, status: int = 0, stdin: str = "", timeout: float = 600
) -> subprocess.CompletedProcess[str]:
    command = [PROGRAM, *map(str, arguments)]
    result = subprocess.run(command, cwd=cwd, input=stdin, capture_output=True, text=True, timeout=timeout, check=False)
    if result.returncode != status:
        raise AssertionError(f"{command} ended with {result.returncode}, not {status}:\n{result.stdout}{result.stderr}")
    return result


def trainer_json(*arguments: object, cwd: Path) -> list[Any]:
    """A value for each line of output. It runs on $TRAINER_DEVICE, or else the CPU, in fp32."""
    result = trainer(*arguments, "--json", "--device", DEVICE, "--precision", "fp32", cwd=cwd)
    return [json.loads(line) for line in result.stdout.splitlines()]
