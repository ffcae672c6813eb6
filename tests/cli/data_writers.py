"""Writes one labelled set in every format and layout that trainer reads, and reads back what trainer made of it."""

from __future__ import annotations

import csv
import io
import json
import random
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple
from xml.sax.saxutils import escape, quoteattr

from support import write_png

WIDTH, HEIGHT = 20, 16
Box = tuple[str, int, int, int, int]  # the class, left, top, right and bottom


class Photo(NamedTuple):
    path: Path
    boxes: Sequence[Box]


def noise(path: Path, seed: object, width: int = WIDTH, height: int = HEIGHT) -> None:
    """A picture that is like no other."""
    write_png(path, width, height, random.Random(str(seed)).randbytes(3 * width * height))


def put(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")


def yolo_text(photo: Photo, names: Sequence[str]) -> str:
    return "".join(
        f"{names.index(name)} {(left + right) / 2 / WIDTH} {(top + bottom) / 2 / HEIGHT} "
        f"{(right - left) / WIDTH} {(bottom - top) / HEIGHT}\n"
        for name, left, top, right, bottom in photo.boxes
    )


def voc_text(photo: Photo, size: tuple[int, int] = (WIDTH, HEIGHT)) -> str:
    objects = "".join(
        f"<object><name>{escape(name)}</name><bndbox><xmin>{left}</xmin><ymin>{top}</ymin><xmax>{right}</xmax>"
        f"<ymax>{bottom}</ymax></bndbox></object>\n"
        for name, left, top, right, bottom in photo.boxes
    )
    return f"<annotation>\n<size><width>{size[0]}</width><height>{size[1]}</height></size>\n{objects}</annotation>\n"


def labelme_text(photo: Photo, size: tuple[int, int] = (WIDTH, HEIGHT)) -> str:
    shapes = [
        {"label": name, "points": [[right, top], [left, bottom]], "group_id": None, "shape_type": "rectangle"}
        for name, left, top, right, bottom in photo.boxes
    ]
    content = {"flags": {}, "shapes": shapes, "imagePath": photo.path.name, "imageData": "A" * 70000}
    return json.dumps({**content, "imageWidth": size[0], "imageHeight": size[1]}, indent=2, sort_keys=True)


Named = Sequence[tuple[str, Photo]]  # each with its path as the file writes it


def coco_text(photos: Named, size: tuple[int, int] = (WIDTH, HEIGHT)) -> str:
    names = sorted({box[0] for _, photo in photos for box in photo.boxes}, reverse=True)
    first = 20240131120000001  # A double cannot tell this from the next.
    images = [
        {"id": first + i, "file_name": name, "width": size[0], "height": size[1]} for i, (name, _) in enumerate(photos)
    ]
    annotations = [
        {"image_id": first + i, "category_id": names.index(name), "bbox": [left, top, right - left, bottom - top]}
        for i, (_, photo) in enumerate(photos)
        for name, left, top, right, bottom in photo.boxes
    ]
    categories = [{"id": i, "name": name} for i, name in enumerate(names)]
    return json.dumps({"images": images, "annotations": annotations, "categories": categories})


def cvat_text(photos: Named, size: tuple[int, int] = (WIDTH, HEIGHT)) -> str:
    images = "".join(
        f'<image name={quoteattr(path)} width="{size[0]}" height="{size[1]}">\n'
        + "".join(
            f'<box label={quoteattr(name)} xtl="{left}" ytl="{top}" xbr="{right}" ybr="{bottom}"/>\n'
            for name, left, top, right, bottom in photo.boxes
        )
        + "</image>\n"
        for path, photo in photos
    )
    return f"<annotations>\n<version>1.1</version>\n{images}</annotations>\n"


def table_text(rows: Sequence[Sequence[object]], delimiter: str = ",") -> str:
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows(rows)
    return text.getvalue()


def boxes_csv_text(photos: Named, size: tuple[int, int] = (WIDTH, HEIGHT)) -> str:
    heading = ["filename", "width", "height", "class", "xmin", "ymin", "xmax", "ymax"]
    return table_text([heading, *([path, *size, *box] for path, photo in photos for box in photo.boxes)])


SIDECARS: dict[str, tuple[str, Callable[..., str]]] = {"voc": (".xml", voc_text), "labelme": (".json", labelme_text)}
TABLES: dict[str, tuple[str, Callable[..., str]]] = {
    "coco": (".json", coco_text),
    "cvat": (".xml", cvat_text),
    "csv": (".csv", boxes_csv_text),
}


def recorded_sides(record: Path) -> dict[str, str]:
    """The side of each image that a .split file has, by its path, without those that are gone."""
    rows = (line.split(" ", 7) for line in record.read_text().splitlines())
    return {row[7]: row[0] for row in rows if len(row) == 8 and row[1] in "01" and row[0] != "#"}


def true_boxes(table: Path) -> dict[Path, list[Box]]:
    """From the eval.csv of a detector that found nothing."""
    found: dict[Path, list[Box]] = {}
    with table.open(encoding="utf-8-sig") as rows:
        for row in csv.DictReader(rows):
            boxes = found.setdefault(Path(row["file"]), [])
            if row["result"] == "missed":
                x, y, w, h = (float(row[f"true_{part}"]) for part in ("x", "y", "width", "height"))
                sides = ((x - w / 2) * WIDTH, (y - h / 2) * HEIGHT, (x + w / 2) * WIDTH, (y + h / 2) * HEIGHT)
                left, top, right, bottom = map(round, sides)
                boxes.append((row["true_name"], left, top, right, bottom))
    return {path: sorted(boxes) for path, boxes in found.items()}
