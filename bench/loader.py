"""Times the loader beside Pillow and torchvision: 500x375 JPEGs to augmented 224x224, on one core, in CPU time."""

import argparse
import importlib
import statistics
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

# Imported by name, so that the linters need none of them installed.
Image = importlib.import_module("PIL.Image")
ImageOps = importlib.import_module("PIL.ImageOps")
torch = importlib.import_module("torch")
transforms = importlib.import_module("torchvision.transforms")

FILES, IMAGES, ROUNDS, QUALITY = 32, 320, 5, 90


def write_jpegs(photographs: Path, folder: Path) -> list[Path]:
    sources = sorted(photographs.glob("*.jp*g"))
    if not sources:
        raise SystemExit(f"{photographs}: no JPEGs; set PHOTOGRAPHS to a folder of photographs")
    paths = [folder / "train" / "photo" / f"{index}.jpg" for index in range(FILES)]
    paths[0].parent.mkdir(parents=True)
    (folder / "val").mkdir()
    for index, path in enumerate(paths):
        with Image.open(sources[index % len(sources)]) as source:
            ImageOps.fit(source.convert("RGB"), (500, 375)).save(path, quality=QUALITY)
    return paths


def peer_pipeline(colour: bool) -> Any:
    # Darknet's min_crop=224 and max_crop=448 show from 19% to 75% of a 4:3 photograph.
    steps = [transforms.RandomResizedCrop(224, scale=(0.19, 0.75)), transforms.RandomHorizontalFlip()]
    if colour:
        steps.append(transforms.ColorJitter(brightness=(1 / 1.5, 1.5), saturation=(1 / 1.5, 1.5), hue=0.1))
    return transforms.Compose([*steps, transforms.PILToTensor()])


def time_peer(paths: list[Path], colour: bool) -> float:
    pipeline = peer_pipeline(colour)
    start = time.process_time()
    for index in range(IMAGES):
        with Image.open(paths[index % FILES]) as image:
            pipeline(image)
    return 1e6 * (time.process_time() - start) / IMAGES


def time_ours(program: str, folder: Path, recipe: str, images: int = IMAGES) -> float:
    output = subprocess.run([program, folder, recipe, str(images)], stdout=subprocess.PIPE, text=True, check=True)
    return float(output.stdout.split()[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program")
    parser.add_argument("photographs", type=Path)
    parser.add_argument("idx_folder", type=Path)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        paths = write_jpegs(arguments.photographs, folder)
        size = statistics.mean(path.stat().st_size for path in paths)
        print(f"JPEGs of {size / 1000:.0f} kB. Microseconds per image, the median of {ROUNDS} rounds.")
        print(f"{'recipe, with flip':<20}{'trainer':>9}{'peer':>9}{'ratio':>7}{'cached':>9}")
        for recipe in ("crop colour", "crop"):
            rounds = [
                (
                    time_ours(arguments.program, folder, recipe),
                    time_peer(paths, "colour" in recipe),
                    time_ours(arguments.program, folder, f"{recipe} cached"),
                )
                for _ in range(ROUNDS)
            ]
            ours, peer, cached = (statistics.median(column) for column in zip(*rounds))
            print(f"{recipe:<20}{ours:>9.0f}{peer:>9.0f}{peer / ours:>7.2f}{cached:>9.0f}")
    for recipe in ("tiny", "tiny crop"):
        times = [time_ours(arguments.program, arguments.idx_folder, recipe, 100000) for _ in range(ROUNDS)]
        print(f"{'IDX ' + recipe:<20}{statistics.median(times):>9.2f}")


if __name__ == "__main__":
    main()
