"""Writes one set of boxes in each of the formats that labelling tools export."""

from __future__ import annotations

import csv
import json
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple
from xml.sax.saxutils import escape


class Picture(NamedTuple):
    path: Path
    width: int
    height: int
    boxes: list[tuple[int, float, float, float, float]]  # the class, the centre and the size

    def corners(self) -> list[tuple[int, float, float, float, float]]:
        return [
            (
                label,
                (x - w / 2) * self.width,
                (y - h / 2) * self.height,
                (x + w / 2) * self.width,
                (y + h / 2) * self.height,
            )
            for label, x, y, w, h in self.boxes
        ]


Splits = Mapping[str, Sequence[Picture]]  # "train" and "val"


def put(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")


def copy_images(pictures: Sequence[Picture], folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for picture in pictures:
        shutil.copy(picture.path, folder)


def write_yaml(root: Path, splits: Splits, names: Sequence[str]) -> Path:
    """As Roboflow does."""
    for split, pictures in splits.items():
        copy_images(pictures, root / f"{split}/images")
        for picture in pictures:
            put(
                root / f"{split}/labels/{picture.path.stem}.txt",
                "\n".join(" ".join(map(str, box)) for box in picture.boxes),
            )
    put(root / "data.yaml", f"train: ../train/images\nval: ../val/images\n\nnc: {len(names)}\nnames: {list(names)}\n")
    return root / "data.yaml"


def voc_text(picture: Picture, names: Sequence[str], more: str = "") -> str:
    objects = "".join(
        f"<object>\n<name>{escape(names[label])}</name><difficult>0</difficult>\n<bndbox><xmin>{left}</xmin><ymin>{top}</ymin>"
        f"<xmax>{right}</xmax><ymax>{bottom}</ymax></bndbox>\n</object>\n"
        for label, left, top, right, bottom in picture.corners()
    )
    size = f"<size><width>{picture.width}</width><height>{picture.height}</height></size>"
    return f"<annotation>\n{size}\n{objects}{more}</annotation>\n"


def write_voc(root: Path, splits: Splits, names: Sequence[str]) -> Path:
    for split, pictures in splits.items():
        copy_images(pictures, root / "JPEGImages")
        put(root / f"ImageSets/Main/{split}.txt", "".join(f"{picture.path.stem}\n" for picture in pictures))
        for picture in pictures:
            put(root / f"Annotations/{picture.path.stem}.xml", voc_text(picture, names))
    return root


def write_coco(root: Path, splits: Splits, names: Sequence[str]) -> Path:
    """With gaps in the ids, the annotations out of order, and a crowd."""
    for split, pictures in splits.items():
        copy_images(pictures, root / f"{split}2017")
        images = [
            {"id": 900 - index, "file_name": picture.path.name, "width": picture.width, "height": picture.height}
            for index, picture in enumerate(pictures)
        ]
        annotations = [
            {
                "segmentation": [[left, top]],
                "image_id": image["id"],
                "bbox": [left, top, right - left, bottom - top],
                "category_id": 1 + 3 * label,
            }
            for image, picture in reversed(list(zip(images, pictures)))
            for label, left, top, right, bottom in picture.corners()
        ]
        annotations.append({"image_id": 900, "bbox": [1, 1, 9, 9], "category_id": 1, "iscrowd": 1})
        categories = [{"id": 1 + 3 * label, "name": name} for label, name in enumerate(names)][::-1]
        content = {"info": {"a": 'b\\"}'}, "annotations": annotations, "images": images, "categories": categories}
        put(root / f"annotations/instances_{split}2017.json", json.dumps(content, indent=1))
    return root


def true_boxes(table: Path) -> list[tuple[str, str, list[float]]]:
    """The file, the class and the box of each truth, from the eval.csv of a detector that found nothing."""
    with table.open(encoding="utf-8-sig") as rows:
        return [
            (
                Path(row["file"]).name,
                row["true_name"],
                [float(row[f"true_{part}"]) for part in ("x", "y", "width", "height")],
            )
            for row in csv.DictReader(rows)
            if row["result"] == "missed"
        ]
