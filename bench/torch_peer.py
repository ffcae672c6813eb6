"""Time PyTorch training steps on the network that a darknet .cfg describes.

A step is forward, backward and an SGD update on a batch already in memory, so
the figure flatters PyTorch: it pays for no decoding or augmentation, and a
[yolo] head costs it only a mean square. Prints one JSON object.
"""

from __future__ import annotations

import argparse
import ctypes
import json
import resource
import statistics
import time
from typing import Any

import torch
from torch import nn
from torch.nn import functional

ACTIVATIONS = {
    "linear": nn.Identity,
    "relu": lambda: nn.ReLU(inplace=True),
    "relu6": lambda: nn.ReLU6(inplace=True),
    "leaky": lambda: nn.LeakyReLU(0.1, inplace=True),
    "logistic": nn.Sigmoid,
    "mish": nn.Mish,
    "swish": nn.SiLU,
}

Section = dict[str, str]


def read_cfg(path: str) -> list[Section]:
    sections: list[Section] = []
    with open(path, encoding="utf-8-sig") as lines:
        for text in lines:
            line = "".join(text.split("#")[0].split())
            if line.startswith("["):
                sections.append({"type": line.strip("[]")})
            elif "=" in line:
                key, value = line.split("=", 1)
                sections[-1].setdefault(key, value)
    return sections


def number(section: Section, key: str, default: int = 0) -> int:
    return int(section.get(key, default))


class Network(nn.Module):
    def __init__(self, sections: list[Section]) -> None:
        super().__init__()
        net, *self.sections = sections
        self.shape = (number(net, "channels"), number(net, "height"), number(net, "width"))
        self.blocks = nn.ModuleList()
        self.sources: list[list[int]] = []
        self.forward_flop = 0
        outputs: list[torch.Tensor] = []
        x = torch.zeros(2, *self.shape)
        for index, section in enumerate(self.sections):
            names = section.get("layers", section.get("from", ""))
            self.sources.append([int(n) % index for n in names.split(",") if n])
            self.blocks.append(self.make_block(section, x))
            with torch.no_grad():
                x = self.run(index, x, outputs)
            outputs.append(x)
            for module in self.blocks[-1].modules():
                if isinstance(module, (nn.Conv2d, nn.Linear)):
                    self.forward_flop += 2 * module.weight.numel() * x[0, 0].numel()
        frozen = max((i + 1 for i, section in enumerate(self.sections) if number(section, "stopbackward")), default=0)
        self.blocks[:frozen].requires_grad_(False).eval()
        self.kept = {i for sources in self.sources for i in sources}

    @staticmethod
    def make_block(section: Section, x: torch.Tensor) -> nn.Module:
        kind, norm = section["type"], number(section, "batch_normalize")
        activation = ACTIVATIONS[section.get("activation", "linear")]()
        size, stride = number(section, "size", 1), number(section, "stride", 1)
        if kind == "convolutional":
            filters = number(section, "filters")
            padding = size // 2 if number(section, "pad") else number(section, "padding")
            groups, dilation = number(section, "groups", 1), number(section, "dilation", 1)
            conv = nn.Conv2d(x.shape[1], filters, size, stride, padding * dilation, dilation, groups, bias=not norm)
            return nn.Sequential(conv, nn.BatchNorm2d(filters) if norm else nn.Identity(), activation)
        if kind == "connected":
            width = number(section, "output")
            linear = nn.Linear(x[0].numel(), width, bias=not norm)
            return nn.Sequential(nn.Flatten(), linear, nn.BatchNorm1d(width) if norm else nn.Identity(), activation)
        if kind == "maxpool":
            before = (size - 1) // 2
            if size % 2 == 0 and stride == 1:
                edges = (before, size - 1 - before) * 2
                return nn.Sequential(nn.ConstantPad2d(edges, float("-inf")), nn.MaxPool2d(size, 1))
            return nn.MaxPool2d(size, stride, before, ceil_mode=size % 2 == 0)
        if kind == "avgpool":
            return nn.AdaptiveAvgPool2d(1)
        if kind == "dropout":
            return nn.Dropout(float(section.get("probability", 0.5)))
        if kind == "upsample":
            return nn.Upsample(scale_factor=number(section, "stride", 2))
        if kind in ("route", "shortcut", "scale_channels", "softmax", "yolo", "yolox", "cost"):
            return activation
        raise SystemExit(f"section [{kind}] is not supported")

    def run(self, index: int, x: torch.Tensor, outputs: list[Any]) -> torch.Tensor:
        section = self.sections[index]
        sources = [outputs[i] for i in self.sources[index]]
        if section["type"] == "route":
            parts = [s.chunk(number(section, "groups", 1), 1)[number(section, "group_id")] for s in sources]
            x = torch.cat(parts, 1) if len(parts) > 1 else parts[0]
        elif section["type"] == "shortcut":
            other = sources[0]
            if other.shape != x.shape:  # darknet subsamples, and adds the channels that both have
                step = other.shape[2] // x.shape[2]
                other = other[:, : x.shape[1], ::step, ::step]
                other = functional.pad(other, (0, 0, 0, 0, 0, x.shape[1] - other.shape[1]))
            x = x + other
        elif section["type"] == "scale_channels":
            x = x * sources[0]
        return self.blocks[index](x)

    def forward(self, x: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        outputs: list[torch.Tensor | None] = []
        losses = []
        for index, section in enumerate(self.sections):
            x = self.run(index, x, outputs)
            outputs.append(x if index in self.kept else None)
            if section["type"] == "softmax":
                losses.append(functional.cross_entropy(x.flatten(1), labels))
            elif section["type"] in ("yolo", "yolox"):
                losses.append(x.float().square().mean())
        return torch.stack(losses).sum()


def keep_freed_memory() -> None:
    """Stop glibc returning tensors to the kernel, which costs PyTorch up to a fifth of its CPU speed."""
    trim_threshold, mmap_max = -1, -4
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(trim_threshold, 2**31 - 1)
    mallopt(mmap_max, 0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cfg")
    parser.add_argument("--threads", type=int, required=True)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--steps", type=int, default=10)
    parser.add_argument("--layout", choices=["nchw", "nhwc"], default="nhwc")
    parser.add_argument("--precision", choices=["fp32", "fp16", "bf16"], default="fp32")
    parser.add_argument(
        "--compile", nargs="?", const="default", help="a mode of torch.compile, such as reduce-overhead"
    )
    parser.add_argument("--wait", action="store_true", help="when warm, print a line and wait for one before timing")
    args = parser.parse_args()

    keep_freed_memory()
    torch.set_num_threads(args.threads)
    torch.backends.cudnn.benchmark = True
    sections = read_cfg(args.cfg)
    batch = number(sections[0], "batch") // number(sections[0], "subdivisions", 1)
    layout = torch.channels_last if args.layout == "nhwc" else torch.contiguous_format
    network = Network(sections).to(args.device, memory_format=layout)
    model = torch.compile(network, mode=args.compile) if args.compile else network
    optimizer = torch.optim.SGD(network.parameters(), lr=1e-4, momentum=0.9, weight_decay=5e-4, fused=True)
    images = torch.rand(batch, *network.shape, device=args.device).contiguous(memory_format=layout)
    labels = torch.randint(2, (batch,), device=args.device)
    half = torch.float16 if args.precision == "fp16" else torch.bfloat16
    on_gpu = args.device != "cpu"
    burst = 20 if on_gpu else 1  # steps between synchronisations

    def seconds_per_step() -> float:
        start = time.perf_counter()
        for _ in range(burst):
            if args.compile == "reduce-overhead":
                torch.compiler.cudagraph_mark_step_begin()
            optimizer.zero_grad()
            with torch.autocast("cuda" if on_gpu else "cpu", half, enabled=args.precision != "fp32"):
                loss = model(images, labels)
            loss.backward()
            optimizer.step()
        if on_gpu:
            torch.cuda.synchronize()
        return (time.perf_counter() - start) / burst

    for _ in range(2):
        seconds_per_step()
    if args.wait:
        input("ready\n")
    seconds = statistics.median([seconds_per_step() for _ in range(args.steps)])
    print(
        json.dumps(
            {
                "torch": torch.__version__,
                "images_per_second": round(batch / seconds, 2),
                "gflops": round(3 * network.forward_flop * batch / seconds / 1e9, 1),
                "peak_rss_mib": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024,
            }
        )
    )


if __name__ == "__main__":
    main()
