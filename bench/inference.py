"""Times `trainer predict` on a folder of 640x480 JPEGs, decoding included, beside ONNX Runtime's bare pass.

Trainer's time is that of a long folder less that of a short one, so that starting up and loading the weights count for
neither side. ONNX Runtime gets the network from `trainer export`, and the better of batch 1 and 8.
"""

from __future__ import annotations

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cv2
import numpy
import onnxruntime

HERE = Path(__file__).parent
WORKLOADS = {"resnet18": 192, "yolov4-tiny": 96, "yolo-fastest": 384}  # images: a second or two of each
SHORT_FOLDER = 16
PEER_SECONDS = 0.7


def write_folders(photographs: Path, folder: Path) -> None:
    sources = sorted(photographs.rglob("*.jpg"))[:SHORT_FOLDER]
    for index, source in enumerate(sources):
        picture = cv2.resize(cv2.imread(str(source)), (640, 480))
        cv2.imwrite(str(folder / f"{index}.jpg"), picture, [cv2.IMWRITE_JPEG_QUALITY, 90])
    for count in {SHORT_FOLDER, *(SHORT_FOLDER + count for count in WORKLOADS.values())}:
        (folder / str(count)).mkdir()
        for index in range(count):
            (folder / str(count) / f"{index}.jpg").hardlink_to(folder / f"{index % len(sources)}.jpg")


def seconds_of(*command: str | Path) -> float:
    start = time.monotonic()
    result = subprocess.run(command, check=False, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
    if result.returncode != 0:
        sys.exit(result.stderr)
    return time.monotonic() - start


def random_weights(trainer: str, cfg: Path, folder: Path) -> Path:
    """Trains for one step, on one picture in each class."""
    data, detector = folder / cfg.stem, "[yolo]" in cfg.read_text()
    for label in range(2 if detector else 1000):
        (data / str(label)).mkdir(parents=True)
        (data / str(label) / "a.jpg").hardlink_to(folder / "0.jpg")
        if detector:
            (data / str(label) / "a.txt").write_text("0 0.5 0.5 0.3 0.3\n")
    flags = ["--set=max_batches=1", "--set=batch=2", "--device=cpu", f"--out={folder}"]
    seconds_of(trainer, "train", cfg, "--data", data, *flags)
    return folder / f"{cfg.stem}_final.weights"


def peer_speed(model: Path, batch: int, threads: int) -> float:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    images = numpy.random.default_rng(1).random((batch, *session.get_inputs()[0].shape[1:]), numpy.float32)
    for _ in range(2):
        session.run(None, {"images": images})
    start, passes = time.monotonic(), 0
    while time.monotonic() - start < PEER_SECONDS:
        session.run(None, {"images": images})
        passes += 1
    return passes * batch / (time.monotonic() - start)


def compare(name: str, folder: Path, options: argparse.Namespace) -> None:
    cfg, model = HERE / "workloads" / f"{name}.cfg", folder / f"{name}.onnx"
    weights = random_weights(options.trainer, cfg, folder)
    seconds_of(options.trainer, "export", cfg, weights, "--out", model)
    # With random weights every box scores about 0.25. This threshold leaves few, as a trained detector does.
    flags = ["--device=cpu", f"--threads={options.threads}", "--thresh=0.9", "--json"]
    ours, theirs = [], []
    for _ in range(options.rounds):
        short, long = (
            seconds_of(options.trainer, "predict", cfg, weights, folder / str(count), *flags)
            for count in (SHORT_FOLDER, SHORT_FOLDER + WORKLOADS[name])
        )
        ours.append(WORKLOADS[name] / (long - short))
        theirs.append(max(peer_speed(model, batch, options.threads) for batch in (1, 8)))
    ratios = [a / b for a, b in zip(ours, theirs)]
    print(f"| {name} | {statistics.median(ours):.0f} | {statistics.median(theirs):.0f} | ", end="")
    print(f"{statistics.median(ratios):.2f}x ({min(ratios):.2f} to {max(ratios):.2f}) |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trainer")
    parser.add_argument("photographs", type=Path, help="a folder with some JPEG files")
    parser.add_argument("--workloads", nargs="+", default=list(WORKLOADS), choices=WORKLOADS)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--threads", type=int, default=2)
    options = parser.parse_args()
    print(f"ONNX Runtime {onnxruntime.__version__}; {options.threads} threads; medians of {options.rounds} rounds\n")
    print("| network | images/s | ONNX Runtime | ratio (range) |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as name:
        write_folders(options.photographs, Path(name))
        for workload in options.workloads:
            compare(workload, Path(name), options)


if __name__ == "__main__":
    main()
