"""Records a release's checkpoints, weights and runs.json. TRAINER must name the released program."""

from __future__ import annotations

import json
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from replay import RELEASE, replay
from support import TRAINER

INPUTS = RELEASE / "inputs"
CLASSIFIER, DETECTOR, IMAGE = "classifier.cfg classifier.weights", "detector.cfg detector.weights", "valid/blue_0.png"
# Each command with its words. It is run with every flag in its help, once for text and once for JSON.
COMMANDS = [
    ("info", ""),
    ("train", "classifier.cfg"),
    ("train", DETECTOR),
    ("eval", CLASSIFIER),
    ("eval", DETECTOR),
    ("predict", f"{CLASSIFIER} {IMAGE}"),
    ("predict", f"{DETECTOR} valid"),
    ("check", "classifier.cfg"),
    ("check", DETECTOR),
    ("bench", "classifier.cfg"),
    ("submit", CLASSIFIER),
    ("classifier train", "classifier.data classifier.cfg"),
    ("classifier valid", f"classifier.data {CLASSIFIER}"),
    ("classifier predict", f"classifier.data {CLASSIFIER} {IMAGE}"),
    ("detector train", f"detector.data {DETECTOR}"),
    ("detector map", f"detector.data {DETECTOR}"),
    ("detector test", f"detector.data {DETECTOR} {IMAGE}"),
    ("detector calc_anchors", "detector.data"),
    ("detect", f"{DETECTOR} {IMAGE}"),
    ("partial", f"{DETECTOR} backbone.2 2"),
]
VALUES = {
    "set": "max_batches=4",
    "seed": "7",
    "out": "results",
    "walltime": "01:00:00",
    "checkpoint-every": "60",
    "keep-every": "3",
    "validate-every": "2",
    "patience": "5",
    "trace": "steps.trace",
    "threads": "1",
    "device": "cpu",
    "precision": "fp32",
    "isa": "portable",
    "mem": "2gb",
    "top": "3",
    "thresh": "0.1",
    "save": "pictures",
    "preview": "preview.png",
    "steps": "3",
    "gpus": "0",
    "nodes": "2",
    "chain": "2",
    "scheduler": "pbs",
    "queue": "long",
    "account": "lab",
    "resource": "gpu_cap=cuda61",
    "setup": "'module load cuda'",
    "i": "-1",
    "mjpeg_port": "8090",
    "t": "3",
    "mAP_epochs": "2",
    "points": "11",
    "iou_thresh": "0.4",
    "num_of_clusters": "2",
    "width": "64",
    "height": "64",
}
# These change what a command does, so each has runs of its own.
MODES = ("help", "json", "compare", "bench", "dry-run")
OTHER_RUNS = [
    "trainer --help",
    "trainer --version",
    "trainer bench --compare bench.json bench.json",
    "trainer bench --compare bench.json bench.json --json",
    "trainer bench classifier.cfg --device cpu --threads 1,2 --steps 3 --json",
    "trainer submit classifier.cfg --bench --scheduler torque --gpus 1 --device cuda --json",
    "trainer submit classifier.cfg --dry-run --scheduler slurm --json",
    "PBS_JOBID=1 NCPUS=1 trainer info --device auto --precision auto --isa auto --json",
    "trainer info --threads=1 --precision=mixed --json",
    "trainer train detector.cfg --out validated --threads 1 --json",
    f"trainer detector map detector.data {DETECTOR} -i -1",
    f"trainer classifier valid classifier.data {CLASSIFIER} -nogpu -gpus 0",
    f"trainer detector test detector.data {DETECTOR} -out found.json < valid.txt",
    f"trainer classifier predict classifier.data {CLASSIFIER} < valid.txt",
]
FAILING_RUNS = {
    "trainer train absent.cfg": 1,
    "trainer check detector.cfg classifier.weights --threads 1 --json": 1,
    "trainer train classifier.cfg --no-such-flag": 2,
    "trainer train classifier.cfg --threads none": 2,
    "trainer eval classifier.cfg": 2,
    "trainer detector train detector.data detector.cfg -gpus 0,1": 2,
    "trainer train classifier.cfg --set max_batches=100000000 --validate-every 0 --walltime 00:00:01": 75,
}


def runs_with_every_flag(command: str, words: str) -> Iterator[str]:
    usage = subprocess.check_output([TRAINER, *command.split(), "--help"], text=True)
    flags = {flag: VALUES.get(flag, "") for flag in re.findall(r"^  --(\S+)", usage, re.MULTILINE) if flag not in MODES}
    if "data" in flags:
        flags["data"] = "classifier.data" if "classifier" in words else "detector.data"
    if "save_labels" in flags:
        flags["out"] = "found.json"

    def spell(dashes: str) -> str:
        return " ".join(f"trainer {command} {words}".split() + [f"{dashes}{f} {v}".strip() for f, v in flags.items()])

    yield f"trainer {command} --help"
    yield spell("-" if "dont_show" in flags else "--")
    if "save_labels" in flags:  # --json goes with neither.
        del flags["save_labels"], flags["out"]
    yield spell("--") + " --json"


def record_files(folder: Path) -> None:
    def run(arguments: str, status: int = 0) -> None:
        result = subprocess.run([TRAINER, *arguments.split(), "--threads", "1"], cwd=folder, check=False)
        assert result.returncode == status, arguments

    def keep(source: str, name: str) -> None:
        (INPUTS / name).parent.mkdir(exist_ok=True)
        shutil.copyfile(folder / source, INPUTS / name)

    # A folder in the way of a snapshot ends the run just after the checkpoint that its validation made.
    (folder / "a/classifier_1076.weights").mkdir(parents=True)
    run("train classifier.cfg --out a --validate-every 1075 --keep-every 1076", status=1)
    keep("a/classifier.checkpoint", "averaging/classifier.checkpoint")
    run("train classifier.cfg --out b")
    keep("b/classifier_final.weights", "classifier.weights")
    run("train detector.cfg --out c --validate-every 10")
    keep("c/detector.checkpoint", "validated/detector.checkpoint")
    run("train detector.cfg --out d --set max_batches=210")
    keep("d/detector_final.weights", "detector.weights")
    run("bench classifier.cfg --device cpu --steps 3 --out e")
    rows = json.loads((folder / "e/classifier_bench.json").read_text())
    (INPUTS / "bench.json").write_text(json.dumps([{**row, "host": "node"} for row in rows], indent=1) + "\n")


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        record_files(shutil.copytree(INPUTS, Path(scratch, "inputs")))
    commands = [run for command, words in COMMANDS for run in runs_with_every_flag(command, words)] + OTHER_RUNS
    recorded = {}
    for command, status in {**dict.fromkeys(commands, 0), **FAILING_RUNS}.items():
        facts, output = replay(command)
        assert f"status {status}" in facts, (command, output)
        if status == 75:  # A slow machine may stop before it has a step to save.
            facts = {"status 75"}
        # `.a object` already says that `.a` is there.
        recorded[command] = sorted(fact for fact in facts if not any(other.startswith(f"{fact} ") for other in facts))
    (RELEASE / "runs.json").write_text(json.dumps(recorded, indent=1) + "\n")


if __name__ == "__main__":
    main()
