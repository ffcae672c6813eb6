"""Fine-tunes timm's ResNet-18 on class folders in the usual way, with timm's loader, and prints the result as JSON."""

# mypy: disable-error-code="import-not-found, import-untyped"

from __future__ import annotations

import argparse
import json
import math
from typing import Any

import timm
import torch
from timm.data import create_dataset, create_loader

FIRST_STAGES = ("conv1", "bn1", "layer1", "layer2")


def loader(options: argparse.Namespace, split: str) -> Any:
    """The augmentation is close to trainer's. timm's own, which crops to as little as 8%, needs far more epochs."""
    return create_loader(
        create_dataset("", root=options.data, split=split),
        input_size=(3, options.size, options.size),
        batch_size=options.batch,
        is_training=split == "train",
        scale=(0.5, 1.0),
        color_jitter=0.3,
        crop_pct=1.0,
        num_workers=options.workers,
        persistent_workers=options.workers > 0,
        use_prefetcher=False,
    )


def optimiser_for(options: argparse.Namespace, model: Any) -> Any:
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    if options.optimiser in ("sgd", "nesterov"):
        return torch.optim.SGD(parameters, options.rate, 0.9, nesterov=options.optimiser == "nesterov", fused=True)
    return torch.optim.AdamW(parameters, options.rate, weight_decay=0.05 * (options.optimiser == "adamw"), fused=True)


def train(options: argparse.Namespace, model: Any, batches: Any) -> None:
    frozen = [getattr(model, name).requires_grad_(False) for name in FIRST_STAGES if options.freeze]
    norms = [one for one in model.modules() if options.frozen_statistics and isinstance(one, torch.nn.BatchNorm2d)]
    model.train()
    for module in frozen + norms:
        module.eval()
    optimiser, steps = optimiser_for(options, model), options.epochs * len(batches)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimiser, lambda step: min(10 * (step + 1) / steps, 1) * (1 + math.cos(math.pi * step / steps)) / 2
    )
    for _ in range(options.epochs):
        for images, labels in batches:
            optimiser.zero_grad()
            outputs = model(images.contiguous(memory_format=torch.channels_last))
            torch.nn.functional.cross_entropy(outputs, labels).backward()
            optimiser.step()
            schedule.step()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="a folder with train/ and val/")
    parser.add_argument("--optimiser", choices=("adam", "adamw", "sgd", "nesterov"), default="adamw")
    parser.add_argument("--rate", type=float, default=1e-3)
    parser.add_argument("--freeze", action="store_true", help="freeze the layers that trainer freezes")
    parser.add_argument("--frozen-statistics", action="store_true", help="keep all of batch norm's means and variances")
    for name, default in (("size", 224), ("batch", 16), ("epochs", 10), ("seed", 1), ("threads", 2), ("workers", 1)):
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    torch.manual_seed(options.seed)
    training, validation = loader(options, "train"), loader(options, "val")
    classes = len(training.dataset.reader.class_to_idx)
    model = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=classes)
    train(options, model.to(memory_format=torch.channels_last), training)
    model.eval()
    with torch.inference_mode():
        right = sum(int((model(images).argmax(1) == labels).sum()) for images, labels in validation)
    print(json.dumps({"top1": right / len(validation.dataset), "torch": torch.__version__, "timm": timm.__version__}))


if __name__ == "__main__":
    main()
