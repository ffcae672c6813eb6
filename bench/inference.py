"""Times `trainer predict` on a folder of 640x480 JPEGs, decoding included, beside bare passes of other programs.

Trainer's time is that of a long folder less that of a short one, so that starting up and loading the weights count for
no side. ONNX Runtime and OpenVINO get the network from `trainer export`, in fp32, and the better of batch 1 and 8.
The last column is the whole command for one image.
"""

# mypy: disable-error-code="import-not-found, import-untyped"

from __future__ import annotations

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy
import onnxruntime
import openvino
from networks import SHIPPED, cfg_of

# Images: a second or two of each.
WORKLOADS = {"resnet18": 96, "yolov4-tiny": 64, "yolo-fastest": 256, **dict.fromkeys(SHIPPED, 192)}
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
    data, detector = folder / cfg.stem, "[yolo" in cfg.read_text()
    for label in range(2 if detector else 1000):
        (data / str(label)).mkdir(parents=True)
        (data / str(label) / "a.jpg").hardlink_to(folder / "0.jpg")
        if detector:
            (data / str(label) / "a.txt").write_text("0 0.5 0.5 0.3 0.3\n")
    flags = ["--set=max_batches=1", "--set=batch=2", "--device=cpu", f"--out={folder}"]
    seconds_of(trainer, "train", cfg, "--data", data, *flags)
    return folder / f"{cfg.stem}_final.weights"


def passes_of_peers(model: Path, batch: int, threads: int) -> dict[str, Callable[[], object]]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.force_spinning_stop", "1")  # so that it does not slow the next program
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    images = numpy.random.default_rng(1).random((batch, *session.get_inputs()[0].shape[1:]), numpy.float32)
    core = openvino.Core()
    network = core.read_model(model)
    if batch == 1:  # OpenVINO 2026.5 cannot compile Yolo-Fastest for a fixed batch of 8.
        network.reshape(list(images.shape))
    settings = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32"}
    request = core.compile_model(network, "CPU", settings).create_infer_request()
    return {
        "ONNX Runtime": lambda: session.run(None, {"images": images}),
        "OpenVINO": lambda: request.infer(images, share_inputs=True, share_outputs=True),
    }


def passes_per_second(run: Callable[[], object]) -> float:
    for _ in range(2):
        run()
    start, passes = time.monotonic(), 0
    while time.monotonic() - start < PEER_SECONDS:
        run()
        passes += 1
    return passes / (time.monotonic() - start)


def compare(name: str, folder: Path, options: argparse.Namespace) -> None:
    cfg, model = cfg_of(name, folder), folder / f"{name}.onnx"
    weights = random_weights(options.trainer, cfg, folder)
    seconds_of(options.trainer, "export", cfg, weights, "--out", model)
    # With random weights every box scores about 0.25. This threshold leaves few, as a trained detector does.
    flags = ["--device=cpu", f"--threads={options.threads}", "--thresh=0.9", *options.flags]
    peers = {batch: passes_of_peers(model, batch, options.threads) for batch in (1, 8)}
    ratios: dict[str, list[float]] = {peer: [] for peer in peers[1]}
    speeds, latencies = [], []
    for _ in range(options.rounds):
        one, short, long = (
            seconds_of(options.trainer, "predict", cfg, weights, folder / str(images), *flags)
            for images in ("0.jpg", SHORT_FOLDER, SHORT_FOLDER + WORKLOADS[name])
        )
        speeds.append(WORKLOADS[name] / (long - short))
        latencies.append(1000 * one)
        for peer, own in ratios.items():
            own.append(speeds[-1] / max(batch * passes_per_second(runs[peer]) for batch, runs in peers.items()))
    cells = " | ".join(f"{statistics.median(own):.2f} ({min(own):.2f} to {max(own):.2f})" for own in ratios.values())
    print(f"| {name} | {statistics.median(speeds):.0f} | {cells} | {statistics.median(latencies):.0f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trainer")
    parser.add_argument("photographs", type=Path, help="a folder with some JPEG files")
    parser.add_argument("--workloads", nargs="+", default=list(WORKLOADS), choices=WORKLOADS)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--json", dest="flags", action="append_const", const="--json", default=[], help="for predict")
    options = parser.parse_args()
    print(f"ONNX Runtime {onnxruntime.__version__}; OpenVINO {openvino.__version__}; ", end="")
    print(f"{options.threads} threads; medians of {options.rounds} rounds\n")
    print("| network | images/s | over ONNX Runtime | over OpenVINO | one image, ms |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as name:
        write_folders(options.photographs, Path(name))
        for workload in options.workloads:
            compare(workload, Path(name), options)


if __name__ == "__main__":
    main()
