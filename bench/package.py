"""Measures the installed Python package: starting, one array at a time beside ONNX Runtime, its speed beside the
program that `make` builds, and the cores and the memory that it uses.

ONNX Runtime gets the same 640x480 array, and the model from `export --with-resize`. For its bare pass, both get an
image of the network's size, and only trainer converts that and decodes the boxes.
"""

# mypy: disable-error-code="import-not-found, import-untyped"

from __future__ import annotations

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import cnn_trainer as trainer
import numpy
import onnxruntime
from PIL import Image

PROGRAM = Path(sys.executable).with_name("trainer")
ROUNDS, ROUND_SECONDS = 5, 0.7


def measure(*command: str | Path) -> tuple[float, float, float]:
    """Its seconds, its cores with those of its children, and its own peak MiB, which rusage would mix with ours."""
    start, peak = time.monotonic(), 0
    child = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    while not (ending := os.wait4(child.pid, os.WNOHANG))[0]:
        found = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{child.pid}/status").read_text())
        peak = int(found[1]) if found else peak
        time.sleep(0.01)
    _, child.returncode, usage = ending
    if child.returncode != 0:
        sys.exit(f"{command} failed")
    seconds = time.monotonic() - start
    return seconds, (usage.ru_utime + usage.ru_stime) / seconds, peak / 1024


def calls_per_second(call: Callable[[], object]) -> float:
    call()
    start, calls = time.monotonic(), 0
    while time.monotonic() - start < ROUND_SECONDS:
        call()
        calls += 1
    return calls / (time.monotonic() - start)


def spread(values: list[float]) -> str:
    return f"{statistics.median(values):.2f} ({min(values):.2f} to {max(values):.2f})"


def beside_onnx_runtime(path: Path, image: Path, threads: int, with_resize: bool, folder: Path) -> str:
    model, options = trainer.load(path, threads=threads), onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.force_spinning_stop", "1")  # so that it does not slow the next program
    session = onnxruntime.InferenceSession(model.export(folder / "a.onnx", with_resize=with_resize), options)
    array = numpy.asarray(Image.open(image).resize((640, 480) if with_resize else session.get_inputs()[0].shape[:1:-1]))
    given = array if with_resize else numpy.ascontiguousarray(array.transpose(2, 0, 1)[None] / 255, numpy.float32)
    ours, theirs = lambda: model.predict(array), lambda: session.run(None, {"images": given})
    return spread([calls_per_second(ours) / calls_per_second(theirs) for _ in range(ROUNDS)])


def training_speed(program: Path, cfg: Path) -> float:
    answer = subprocess.check_output([program, "bench", cfg, "--threads=2", "--json"], stderr=subprocess.DEVNULL)
    return float(json.loads(answer)[0]["images_per_second"])


def show_videos(model: Path, folder: Path) -> None:
    for frames, threads, flags in ((1000, 2, []), (10000, 2, []), (500, 1, [f"--save={folder}/painted"])):
        video = folder / f"in/{frames}.mp4"
        video.parent.mkdir(exist_ok=True)
        source = ["-f", "lavfi", "-i", "testsrc=s=320x240", "-frames:v", str(frames), "-preset", "ultrafast"]
        subprocess.run(["ffmpeg", "-v", "error", *source, video], check=True)
        _, cores, memory = measure(PROGRAM, "predict", model, video, f"--threads={threads}", "--counts", *flags)
        print(f"{frames} frames, --threads {threads}{', saved' * len(flags)}: {cores:.2f} cores, {memory:.0f} MiB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trainer", type=Path, help="the program that `make` builds")
    parser.add_argument("image", type=Path)
    parser.add_argument("models", type=Path, nargs="+", help="the videos use the first")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        for model in options.models:
            script = "import sys, cnn_trainer; cnn_trainer.load(sys.argv[1]).predict(sys.argv[2])"
            starts = [measure(sys.executable, "-c", script, model, options.image)[0] for _ in range(ROUNDS)]
            print(f"{model}\n  Python, the import and the first prediction: {spread(starts)} s")
            for threads in (1, 2):
                whole, bare = (
                    beside_onnx_runtime(model, options.image, threads, on, Path(name)) for on in (True, False)
                )
                print(
                    f"  one array, threads={threads}, over ONNX Runtime: {whole}; over its bare pass: {bare}",
                    flush=True,
                )
        for workload in ("small", "yolo-fastest"):
            cfg = Path(__file__).parent / f"workloads/{workload}.cfg"
            ratios = [training_speed(PROGRAM, cfg) / training_speed(options.trainer, cfg) for _ in range(ROUNDS)]
            print(f"training {workload}, over the program from make: {spread(ratios)}", flush=True)
        show_videos(options.models[0], Path(name))


if __name__ == "__main__":
    main()
