"""Darknet's published networks, from Debian's darknet package and from ../shared."""

from __future__ import annotations

import unittest
from pathlib import Path

from support import SHARED

DARKNET = Path("/usr/share/darknet")
YOLO_FASTEST = SHARED / "models/yolo-fastest-1.1"
CLASSIFIERS = ("alexnet", "vgg-16", "darknet19", "darknet53", "resnet50", "resnext50", "densenet201", "efficientnet_b0")
DETECTORS = ("yolov2-tiny", "yolov3", "yolov3-tiny", "yolov3-spp", "yolov4", "yolov4-csp")
NOT_IN_DEBIAN = ("efficientnet_b0", "yolov4", "yolov4-csp")


def published_cfg(name: str) -> Path:
    """It skips the test where the cfg is absent."""
    cfg = (SHARED / "darknet-cfgs" if name in NOT_IN_DEBIAN else DARKNET / "cfg") / f"{name}.cfg"
    if not cfg.exists():
        raise unittest.SkipTest(
            f"needs ../shared/darknet-cfgs/{cfg.name}" if name in NOT_IN_DEBIAN else "needs Debian's darknet"
        )
    return cfg


def small_side(name: str) -> int:
    """Two of them have unpadded windows or a fixed crop."""
    return {"alexnet": 99, "vgg-16": 224}.get(name, 64)
