"""The networks that the benchmarks time: those in workloads/, and the shipped ones that `trainer new` starts from."""

from __future__ import annotations

import re
from pathlib import Path

HERE = Path(__file__).parent
# The classifiers train all their layers, and the detector keeps its frozen ones.
SHIPPED = ("mobilenetv2", "efficientnet-b0", "yolox-nano")
FREEZING = re.compile(r"^stopbackward=1\n(?!input_mean)", re.MULTILINE)


def cfg_of(workload: str, folder: Path) -> Path:
    """`workload` is a name, or the path of a cfg. A shipped network is written into `folder`."""
    if workload not in SHIPPED:
        own = HERE / "workloads" / f"{workload}.cfg"
        return own if own.exists() else Path(workload)
    text = (HERE.parent / "cfg" / f"{workload}.cfg").read_text().replace("[net]", "[net]\nbatch=16")
    cfg = folder / f"{workload}.cfg"
    cfg.write_text(text if "[yolox]" in text else FREEZING.sub("", text))
    return cfg
