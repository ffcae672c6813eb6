"""Changes one thing at a time in a small network, and prints what is far slower than its work explains.

The plain network is a block of MobileNet's kind. A step's work is its arithmetic at the speed of a wide 1x1 layer, plus
its tensors' bytes at the speed that makes the plain network's ratio 1.
"""

from __future__ import annotations

import argparse
import json
import math
import re
import subprocess
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

ACTIVATIONS = (
    "linear leaky relie logistic swish mish hard_mish tanh relu6 hardtan elu selu gelu loggy ramp lhtan plse stair"
)
SHAPE = re.compile(r" on (\d+)x(\d+)x(\d+)")


@dataclass(frozen=True)
class Block:
    activation: str = "relu"
    channels: int = 96
    middle: str = "groups=96\nsize=3"
    after: str = ""
    normalised: int = 1
    frozen: int = 0

    def text(self) -> str:
        start = f"[convolutional]\nbatch_normalize={self.normalised}\nactivation={self.activation}\npad=1\n"
        return (
            f"[net]\nbatch=16\nwidth=56\nheight=56\nchannels=3\n{start}filters=24\nsize=3\n"
            f"{start}filters={self.channels}\nsize=1\n{start}filters={self.channels}\n{self.middle}\n{self.after}\n"
            f"{start}filters=24\nsize=1\nstopbackward={self.frozen}\n"
            "[avgpool]\n[convolutional]\nfilters=4\nsize=1\nactivation=linear\n[softmax]\n"
        )


def changes() -> dict[str, Block]:
    plain = Block()
    blocks = {f"activation={name}": replace(plain, activation=name) for name in ACTIVATIONS.split()}
    blocks |= {f"frozen, {name}": Block(activation=name, frozen=1) for name in ("relu", "swish", "gelu")}
    blocks |= {f"{count} channels": Block(channels=count, middle=f"groups={count}\nsize=3") for count in (13, 97, 128)}
    middles = [f"groups={groups}\nsize=3" for groups in (1, 2, 3, 6, 8, 12, 16, 24, 32, 48)]
    middles += [f"groups={groups}\nsize={size}" for groups in (1, 96) for size in (1, 2, 5, 7)]
    for key in ("stride=2", "stride=3", "dilation=2", "dilation=4", "stride_x=2"):
        middles += [f"groups={groups}\nsize=3\n{key}" for groups in (1, 96)]
    blocks |= {middle.replace("\n", " "): Block(middle=middle) for middle in middles}
    layers = [f"[maxpool]\nsize={size}\nstride={stride}" for size in (2, 3, 5, 13) for stride in (1, 2)]
    layers += ["[dropout]", "[batchnorm]", "[upsample]", "[reorg]\nstride=2"]
    layers += [f"[{kind}]\nfrom=-2\nactivation={name}" for kind in ("shortcut", "sam") for name in ("linear", "mish")]
    layers += ["[route]\nlayers=-1,-2", "[route]\nlayers=-1,-1", "[avgpool]\n[scale_channels]\nfrom=-2"]
    blocks |= {layer.replace("\n", " "): Block(after=layer) for layer in layers}
    return blocks | {"no batch norm": Block(normalised=0)}


def measure(trainer: str, block: Block, folder: Path, flags: list[str]) -> tuple[float, float, float]:
    """A step's milliseconds, its MFLOP, and the floats that its layers read."""
    (folder / "net.cfg").write_text(block.text())
    command = [trainer, "bench", "net.cfg", "--device=cpu", "--threads=1", "--steps=3", "--layers", "--json", *flags]
    rows = [json.loads(subprocess.check_output(command, cwd=folder))[0] for _ in range(2)]
    row = max(rows, key=lambda one: one["images_per_second"])  # Other work on the machine only ever slows a run.
    operations = floats = 0.0
    for layer in row["layers"]:
        operations += (layer["gflops"] or 0) * (layer["forward_ms"] + layer["backward_ms"])
        if shape := SHAPE.search(layer["description"]):
            floats += math.prod(map(int, shape.groups())) * (3 if layer["backward_ms"] else 1)
    return 1000 * row["batch"] / row["images_per_second"], operations, floats


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to `trainer bench`.")
    parser.add_argument("trainer")
    parser.add_argument("--limit", type=float, default=2, help="print the changes whose ratio is above this")
    options, flags = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as name:
        wide, operations, _ = measure(options.trainer, Block(channels=256, middle="size=1"), Path(name), flags)
        per_operation = wide / operations
        plain, operations, floats = measure(options.trainer, Block(), Path(name), flags)
        per_float = (plain - operations * per_operation) / floats
        ratios = {}
        for change, block in changes().items():
            taken, operations, floats = measure(options.trainer, block, Path(name), flags)
            ratios[change] = taken / (operations * per_operation + floats * per_float)
    slow = sorted((change for change in ratios if ratios[change] > options.limit), key=lambda change: -ratios[change])
    for change in slow:
        print(f"{ratios[change]:5.1f}  {change}")
    print(f"{len(slow)} of {len(ratios)} changes take over {options.limit:g} times as long as their work explains.")


if __name__ == "__main__":
    main()
