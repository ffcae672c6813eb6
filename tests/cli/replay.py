"""Runs a command on a copy of the release's inputs, and describes what a user's script could rely on."""

from __future__ import annotations

import json
import re
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from support import ROOT, TRAINER, clean_environment

RELEASE = ROOT / "tests/fixtures/release-0.1.0"
# The values of these keys show that a flag had its effect, and are the same on every machine.
EXACT_KEYS = {"steps", "steps_trained", "finished", "score_step", "threads", "k", "images", "scheduler", "name"}
DARKNET_LINE = re.compile(
    r"hours left|: top 1: |detections_count|class_id =|conf_thresh|IoU threshold|mean average precision|Predicted in"
    r"|^(red|green|blue): |Enter Image Path|num_of_clusters|loaded \d+ boxes|avg IoU|anchors"
)
QUEUE = "#!/bin/sh\necho 101\n"


def describe_json(value: Any, path: str = "") -> Iterator[str]:
    """Each key with its type, such as `.classes[].name string`. A null says only that the key is there."""
    yield path or "."
    if isinstance(value, dict):
        yield f"{path or '.'} object"
        for key, member in value.items():
            yield from describe_json(member, f"{path}.{key}")
    elif isinstance(value, list):
        yield f"{path or '.'} array"
        for element in value:
            yield from describe_json(element, f"{path}[]")
    elif value is not None:
        yield f"{path} {'boolean' if isinstance(value, bool) else 'string' if isinstance(value, str) else 'number'}"
        if path.rpartition(".")[2] in EXACT_KEYS:
            yield f"{path} = {json.dumps(value)}"


def line_shape(line: str) -> str:
    """Keeps the words, the spaces and the count of decimals. Every digit becomes 0."""
    return re.sub(r"\d", "0", re.sub(r"-?\d+(?=\.\d)", "0", line))


def describe_file(path: Path, name: str) -> Iterator[str]:
    yield f"file {name}"
    if path.suffix == ".json":
        yield from (f"{name} {fact}" for fact in describe_json(json.loads(path.read_text())))
    elif path.suffix == ".csv":
        columns = path.read_text().splitlines()[0].split(",")
        yield from (f"{name} column {number} {column}" for number, column in enumerate(columns, 1))
    elif path.suffix == ".txt":
        yield from (f"{name} line {line_shape(line)}" for line in path.read_text().splitlines())


def files_in(folder: Path) -> dict[Path, bytes]:
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def replay(command: str) -> tuple[set[str], str]:
    """Returns the facts about one run, and its output. The command is shell text, in which `trainer` is the program."""
    with tempfile.TemporaryDirectory() as scratch:
        folder, programs = Path(scratch, "inputs"), Path(scratch, "bin")
        shutil.copytree(RELEASE / "inputs", folder)
        # Only these are on PATH, so that `submit` cannot reach a real scheduler.
        programs.mkdir()
        for name in ("qsub", "sbatch"):
            (programs / name).write_text(QUEUE)
            (programs / name).chmod(0o755)
        before = files_in(folder)
        result = subprocess.run(
            command.replace("trainer", shlex.quote(TRAINER), 1),
            shell=True,
            cwd=folder,
            env=clean_environment(PATH=str(programs)),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=300,
            check=False,
        )
        facts = {f"status {result.returncode}"}
        for line in result.stdout.splitlines() if "--help" not in command else []:
            if "-json" in command:
                facts.update(f"json {fact}" for fact in describe_json(json.loads(line)))
            elif DARKNET_LINE.search(line):
                facts.add(f"line {line_shape(line)}")
        for path, contents in files_in(folder).items():
            # Whether there is an earlier checkpoint depends on the machine's speed.
            if before.get(path) != contents and path.suffix != ".previous":
                facts.update(describe_file(path, str(path.relative_to(folder))))
    return facts, result.stdout + result.stderr
