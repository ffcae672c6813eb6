"""Times the reading of a COCO file as large as COCO's own, and of one a tenth of that."""

from __future__ import annotations

import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

IMAGES, BOXES, CLASSES, POLYGON_NUMBERS = 120_000, 900_000, 80, 48


def write_file(folder: Path, images: int, boxes: int) -> Path:
    """Only the first image exists, since none is opened."""
    noise = random.Random(1)
    polygons = [json.dumps([[round(noise.uniform(0, 480), 2) for _ in range(POLYGON_NUMBERS)]]) for _ in range(100)]
    categories = [{"id": 2 * index, "name": f"class {index}"} for index in range(CLASSES)]
    listed = [{"id": index, "file_name": f"{index:012}.jpg", "width": 640, "height": 480} for index in range(images)]
    (folder / f"{0:012}.jpg").touch()
    with (folder / "boxes.json").open("w") as file:
        file.write(f'{{"images": {json.dumps(listed)}, "categories": {json.dumps(categories)}, "annotations": [')
        for index in range(boxes):
            box = [round(noise.uniform(1, 200), 2) for _ in range(4)]
            file.write(f'{"," * (index > 0)}{{"segmentation": {polygons[index % 100]}, "area": 9.5, ')
            file.write(f'"iscrowd": 0, "bbox": {box}, ')
            file.write(f'"image_id": {noise.randrange(images)}, "category_id": {index % CLASSES * 2}, "id": {index}}}')
        file.write("]}")
    return folder / "boxes.json"


def main(trainer: str) -> None:
    for share in (10, 1):
        with tempfile.TemporaryDirectory() as folder:
            path = write_file(Path(folder), IMAGES // share, BOXES // share)
            command = [
                trainer,
                "detector",
                "calc_anchors",
                str(path),
                "-width",
                "416",
                "-height",
                "416",
                "-num_of_clusters",
                "1",
            ]
            start = time.monotonic()
            process = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL)
            _, status, usage = os.wait4(process.pid, 0)
            if status != 0:
                sys.exit("trainer could not read the file")
            seconds = time.monotonic() - start
            print(f"{path.stat().st_size / 1e6:.0f} MB: {seconds:.2f} s, at most {usage.ru_maxrss / 1024:.0f} MiB")


if __name__ == "__main__":
    main(sys.argv[1])
