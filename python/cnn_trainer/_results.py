"""What the calls give. All of it is copied out of the library, so it lasts."""

from __future__ import annotations

import ctypes
import dataclasses
import os
import tempfile
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from . import _header as c
from ._calls import Error, check, perform
from ._images import as_input, path_bytes

if TYPE_CHECKING:
    from typing import TypeAlias

    from numpy.typing import NDArray

    Floats: TypeAlias = NDArray[np.float32]
T = TypeVar("T")


@dataclass(frozen=True)
class Project:
    cfg: str
    data: str
    weights: str
    detector: bool
    classes: int
    training_images: int
    validation_images: int
    width: int
    height: int
    batch: int
    steps: int
    epochs: float


@dataclass(frozen=True)
class ClassScore:
    name: str
    truths: int  # images, or boxes
    precision: float
    recall: float
    ap50: float
    ap50_95: float


@dataclass(frozen=True)
class Score:
    """Ratios are fractions. A figure of the other kind of network is NaN."""

    images: int
    top1: float
    balanced_accuracy: float
    macro_f1: float
    map50: float
    map50_95: float
    interval: tuple[float, float]  # of top1 or map50, at 95%
    trained_on: int
    classes: list[ClassScore] = field(repr=False)


def copy_of(struct: Any, kind: type[T], **given: object) -> T:
    fields: Any = kind
    values = {one.name: getattr(struct, one.name) for one in dataclasses.fields(fields)} | given
    return kind(**{name: os.fsdecode(value) if isinstance(value, bytes) else value for name, value in values.items()})


def floats_at(address: int | None, *shape: int) -> Floats:
    content = ctypes.string_at(address, 4 * int(np.prod(shape))) if address else b""
    return np.frombuffer(bytearray(content), np.float32).reshape(shape if address else (0, *shape[1:]))


class Result:
    """What a model found in one image. A detector's boxes come most confident first."""

    def __init__(self, found: Any, class_names: list[str], source: object) -> None:
        self._found = c.Prediction.from_buffer_copy(found)
        self._source = os.path.abspath(os.fsdecode(found.file)) if source is None else source
        self._detections = floats_at(found.detections, found.detection_count, 6)
        self.class_names = class_names
        self.file = os.fsdecode(found.file) if source is None else None
        self.width: int = found.width
        self.height: int = found.height
        self.frame: int | None = found.frame if found.frame >= 0 else None
        self.time: float | None = found.seconds if found.frame >= 0 else None
        self.saved, self.sorted, self.labels = (
            os.fsdecode(path) if path else None for path in (found.saved, found.sorted, found.labels)
        )
        self.unsure: bool = found.unsure
        self.probabilities = floats_at(found.probabilities, found.class_count)
        self.heat_map = floats_at(found.heat, found.heat_height, found.heat_width) if found.heat else None
        centres, halves = self._detections[:, 2:4], self._detections[:, 4:6] / 2
        corners = np.hstack([centres - halves, centres + halves]).clip(0, 1)
        self.boxes: Floats = corners * np.array([self.width, self.height] * 2, np.float32)
        if found.detector:
            self.classes, self.confidences = self._detections[:, 0].view(np.int32), self._detections[:, 1]
        else:
            self.classes = np.array([self.probabilities.argmax()], np.int32)
            self.confidences = self.probabilities[self.classes]
        self.names = [class_names[label] for label in self.classes]

    @property
    def name(self) -> str | None:
        """The likeliest class, or that of the most confident box."""
        return self.names[0] if self.names else None

    @property
    def counts(self) -> dict[str, int]:
        return dict.fromkeys(self.class_names, 0) | Counter(self.names)

    def __repr__(self) -> str:
        found = dict(Counter(self.names)) if self._found.detector else f"{self.name!r} at {self.confidences[0]:.0%}"
        return f"<Result of {self.file or 'an image'}{'' if self.frame is None else f', frame {self.frame}'}: {found}>"

    def __getstate__(self) -> dict[str, Any]:
        """For multiprocessing. ctypes pickles no struct with pointers, and save() sets all that it uses anew."""
        return {**self.__dict__, "_found": bytes(self._found)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state, _found=c.Prediction.from_buffer_copy(state["_found"]))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the picture with its boxes or its class, as a JPEG or a PNG."""
        if Path(path).suffix.lower() not in (".jpg", ".jpeg", ".png"):
            raise ValueError(f"a picture's name must end in .jpg or .png, and {path!r} does not")
        if self.frame is not None:
            raise Error("the frames of a video are not kept; give save=DIR to predict()")
        found, image = c.Prediction.from_buffer_copy(self._found), as_input(self._source)
        found.file, found.bytes, found.size = (
            image.path,
            ctypes.c_void_p.from_buffer(image, c.Input.bytes.offset),
            image.size,
        )
        found.names = (ctypes.c_char_p * len(self.class_names))(*map(os.fsencode, self.class_names))
        found.probabilities, found.detections = self.probabilities.ctypes.data, self._detections.ctypes.data
        found.heat = None if self.heat_map is None else self.heat_map.ctypes.data
        perform(lambda _: check(c.library.trainer_save_picture(ctypes.byref(found), path_bytes(path))))

    def _repr_jpeg_(self) -> bytes | None:
        if self.frame is not None:
            return None
        with tempfile.TemporaryDirectory() as folder:
            self.save(Path(folder, "result.jpg"))
            return Path(folder, "result.jpg").read_bytes()
