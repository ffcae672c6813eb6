"""Our detections beside OpenCV's, and our mAP beside that of pycocotools."""

# mypy: disable-error-code="import-not-found, import-untyped"

from __future__ import annotations

import contextlib
import io
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from program import ROOT, trainer_json
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

SHARED = ROOT.parent / "shared"
DARKNET = Path("/usr/share/darknet")
THRESHOLD = 0.25
# What each adds to the variance in batch norm. Ours is darknet's.
OUR_EPSILON, OPENCV_EPSILON = 1e-5, 1e-6


def corner_box(box: Any) -> list[float]:
    x, y, width, height = map(float, box)
    return [x - width / 2, y - height / 2, width, height]


def greedy_overlap(a: Any, b: Any) -> float:
    """What nms_kind=greedynms compares. OpenCV has only plain IoU."""
    lows = np.array([a[:2] - a[2:] / 2, b[:2] - b[2:] / 2])
    highs = np.array([a[:2] + a[2:] / 2, b[:2] + b[2:] / 2])
    both = np.prod(np.maximum(highs.min(0) - lows.max(0), 0))
    separation = np.sum((a[:2] - b[:2]) ** 2) / np.sum((highs.max(0) - lows.min(0)) ** 2)
    return float(both / (np.prod(a[2:]) + np.prod(b[2:]) - both) - separation**0.6)


def opencv_detections(network: Any, pixels: Any, greedy: bool) -> list[list[float]]:
    """Rows of class, confidence and box."""
    network.setInput(cv2.dnn.blobFromImage(pixels, 1 / 255, swapRB=True))
    rows = np.concatenate(network.forward(network.getUnconnectedOutLayersNames()))
    found = []
    for label in range(rows.shape[1] - 5):
        candidates = rows[rows[:, 5 + label] > THRESHOLD]
        scores = candidates[:, 5 + label]
        kept: list[int] = []
        if greedy:
            for index in np.argsort(-scores):
                if all(greedy_overlap(candidates[index, :4], candidates[other, :4]) <= 0.45 for other in kept):
                    kept.append(index)
        else:
            kept = list(cv2.dnn.NMSBoxes([corner_box(row[:4]) for row in candidates], scores, THRESHOLD, 0.45))
        found += [[label, scores[index], *candidates[index, :4]] for index in kept]
    return found


def read_with_our_epsilon(cfg: Path, weights: Path, scratch: Path) -> Any:
    """OpenCV's epsilon cannot be set, so it reads a copy of the weights whose variances make up the difference."""
    network = cv2.dnn.readNetFromDarknet(str(cfg), str(weights))
    data, end = bytearray(weights.read_bytes()), 0
    for name in network.getLayerNames():
        if network.getLayer(name).type == "BatchNorm":
            means, variances = network.getParam(name, 0), network.getParam(name, 1)
            start = data.index(means.tobytes() + variances.tobytes(), end) + means.nbytes
            end = start + variances.nbytes
            data[start:end] = (variances + np.float32(OUR_EPSILON - OPENCV_EPSILON)).tobytes()
    (scratch / "opencv.weights").write_bytes(data)
    return cv2.dnn.readNetFromDarknet(str(cfg), str(scratch / "opencv.weights"))


def compare_with_opencv(cfg: Path, weights: Path, images: list[Path], side: int, scratch: Path) -> dict[str, float]:
    """Both read the same PNG files of the network's size, since each has its own decoder and its own resizing."""
    greedy = "nms_kind=greedynms" in cfg.read_text().replace(" ", "")
    scratch.mkdir(exist_ok=True)
    network = read_with_our_epsilon(cfg, weights, scratch)
    for image in images:
        cv2.imwrite(str(scratch / f"{image.stem}.png"), cv2.resize(cv2.imread(str(image)), (side, side)))
    tally = {"matched": 0, "only ours": 0, "only OpenCV's": 0, "confidence gap": 0.0, "box gap": 0.0}
    for result in trainer_json("predict", cfg, weights, scratch, "--thresh", THRESHOLD, cwd=scratch):
        theirs = opencv_detections(network, cv2.imread(result["file"]), greedy)
        for ours in result["detections"]:
            gaps = [np.abs(np.array(row) - [ours["class"], ours["confidence"], *ours["box"]]) for row in theirs]
            nearest = min(range(len(gaps)), key=[gap.max() for gap in gaps].__getitem__, default=None)
            if nearest is None or gaps[nearest][1] > 0.02 or np.delete(gaps[nearest], 1).max() > 0.005:
                tally["only ours"] += 1
                continue
            del theirs[nearest]
            tally["matched"] += 1
            tally["confidence gap"] = max(tally["confidence gap"], float(gaps[nearest][1]))
            tally["box gap"] = max(tally["box gap"], float(gaps[nearest][2:].max()))
        tally["only OpenCV's"] += len(theirs)
    return tally


def pycocotools_map(cfg: Path, weights: Path, labelled: dict[Path, Path], classes: int) -> tuple[float, float]:
    """mAP@0.5 and mAP@0.5:0.95 of our detections on images, given with their label files. No cap on their number."""
    truths: list[dict[str, Any]] = []
    detections = []
    results = trainer_json("predict", cfg, weights, *labelled, "--thresh", 0.005, cwd=cfg.parent)
    for image, (result, labels) in enumerate(zip(results, labelled.values())):
        for label, *box in (map(float, line.split()) for line in labels.read_text().splitlines()):
            if box[2] * box[3] > 0:
                truth = {"image_id": image, "category_id": int(label), "bbox": corner_box(box), "iscrowd": 0}
                truths.append({**truth, "id": len(truths) + 1, "area": box[2] * box[3]})
        for found in result["detections"]:
            detection = {"image_id": image, "category_id": found["class"], "bbox": corner_box(found["box"])}
            detections.append({**detection, "score": found["confidence"]})
    with contextlib.redirect_stdout(io.StringIO()):
        coco = COCO()
        coco.dataset = {
            "info": {},
            "images": [{"id": image} for image in range(len(labelled))],
            "categories": [{"id": label} for label in range(classes)],
            "annotations": truths,
        }
        coco.createIndex()
        evaluation = COCOeval(coco, coco.loadRes(detections), "bbox")
        evaluation.params.maxDets = [len(detections)]
        evaluation.params.areaRng = evaluation.params.areaRng[:1]
        evaluation.evaluate()
        evaluation.accumulate()
    precision = evaluation.eval["precision"]
    return float(precision[0].mean()), float(precision.mean())
