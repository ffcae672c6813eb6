"""Measures what data costs: JPEG files against random pixels, and ten times the images, the batch and the list."""

from __future__ import annotations

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

VGG8 = Path(__file__).parent / "workloads/vgg8.cfg"
SMALL = Path(__file__).parent / "workloads/small.cfg"
CLASSES = 4  # that make_jpegs writes


def write_cfg(source: Path, folder: Path) -> Path:
    cfg = folder / source.name
    cfg.write_text(source.read_text().replace("output=10\n", f"output={CLASSES}\n"))
    return cfg


def bench(trainer: str, *arguments: object) -> tuple[float, float]:
    command = [trainer, "bench", "--device=cpu", "--threads=2", "--json", *map(str, arguments)]
    row = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)[0]
    return row["images_per_second"], row["peak_rss_mib"]


def compare(title: str, trainer: str, rounds: int, base: list[object], other: list[object]) -> None:
    pairs = [(bench(trainer, *base), bench(trainer, *other)) for _ in range(rounds)]
    ratios = [second[0] / first[0] for first, second in pairs]
    speed = f"{statistics.median(ratios):.3f} ({min(ratios):.3f} to {max(ratios):.3f})"
    print(f"{title:<44} speed {speed}; {pairs[-1][0][1]:.1f} MiB, then {pairs[-1][1][1]:.1f}", flush=True)


def start_with_list(trainer: str, folder: Path, cfg: Path, count: int) -> None:
    """Paths are as long as ImageNet's. They repeat a thousand real files."""
    home = folder / "datasets/imagenet/ILSVRC/Data/CLS-LOC/train"
    if not home.exists():
        home.parent.mkdir(parents=True)
        home.symlink_to(folder / "few")
    (folder / "list.txt").write_text("".join(f"{home}/tint{i % CLASSES}/{i % 1000}.jpg\n" for i in range(count)))
    (folder / "list.names").write_text("".join(f"tint{i}\n" for i in range(CLASSES)))
    (folder / "list.data").write_text("train=list.txt\nlabels=list.names\n")
    # A small process in between, since a child's peak memory starts from its parent's.
    measured = "import os; print(os.wait4(os.posix_spawn(os.sys.argv[1], os.sys.argv[1:], os.environ), 0)[2].ru_maxrss)"
    command = [trainer, "train", str(cfg), f"--data={folder / 'list.data'}", "--device=cpu", "--set=max_batches=1"]
    start = time.monotonic()
    output = subprocess.run(
        [
            sys.executable,
            "-c",
            measured,
            *command,
            "--validate-every=0",
            "--fresh",
            "--json",
            f"--out={folder / 'out'}",
        ],
        capture_output=True,
        text=True,
        check=True,
    ).stdout.splitlines()
    seconds = time.monotonic() - start
    if json.loads(output[0])["steps"] != 1:
        sys.exit(f"the run did not take its step: {output}")
    size = (folder / "list.txt").stat().st_size / 2**20
    print(
        f"A list of {count:,} images, {size:.0f} MiB: one step in {seconds:.2f} s and {int(output[1]) / 1024:.0f} MiB"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trainer")
    parser.add_argument("make_jpegs")
    parser.add_argument("--rounds", type=int, default=21)
    options = parser.parse_args()
    trainer, rounds = options.trainer, options.rounds
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for data, count in (("few", 5000), ("many", 50000)):
            subprocess.run([options.make_jpegs, folder / data, str(count), "32"], check=True)
        vgg8, small = write_cfg(VGG8, folder), write_cfg(SMALL, folder)
        few, many = f"--data={folder / 'few'}", f"--data={folder / 'many'}"
        compare("vgg8 from JPEGs, over random data", trainer, rounds, [vgg8, "--steps=8"], [vgg8, "--steps=8", many])
        steps = [small, "--steps=60"]  # inside the first epoch of both, so that neither gains from the cache
        compare("small, 50,000 images over 5,000", trainer, rounds, [*steps, few], [*steps, many])
        tenfold: list[object] = [small, "--steps=6", many, "--set=batch=640", "--set=subdivisions=10"]
        compare("small, batch 640 in 10 passes over 64", trainer, rounds, [*steps, many], tenfold)
        for count in (130000, 1300000):
            start_with_list(trainer, folder, small, count)


if __name__ == "__main__":
    main()
