"""Turns what a user may give to predict() into the library's input: a path, or the bytes of an image file."""

from __future__ import annotations

import io
import os
import sys
from typing import Any

import numpy as np

from . import _header as c

# PNG keeps the transparency and the palette of these. TIFF keeps the others' deep values.
PNG_MODES = ("1", "L", "LA", "P", "RGBA")


def path_bytes(path: str | os.PathLike[str]) -> bytes:
    text = os.fsencode(path)
    if b"\0" in text:
        raise ValueError(f"{path!r} has a null character, so it cannot be a path or a flag's value")
    return text


def array_bytes(array: Any) -> bytes:
    """As a PGM or PPM file."""
    if array.dtype.kind != "u" or array.itemsize > 2:
        raise TypeError(
            f"an image's array must be uint8 or uint16, not {array.dtype}; for values from 0 to 1, "
            "use (array * 255).round().astype('uint8')"
        )
    if array.ndim not in (2, 3) or array.shape[2:] not in ((), (1,), (3,)) or array.size == 0:
        raise ValueError(
            f"an image's array must be height x width x 3 (RGB) or height x width (grey), not {array.shape}; "
            "give several images as a list, and one with transparency as a PIL image"
        )
    kind = 6 if array.shape[2:] == (3,) else 5
    header = b"P%d %d %d %d\n" % (kind, array.shape[1], array.shape[0], 256**array.itemsize - 1)
    return b"".join((header, np.ascontiguousarray(array, array.dtype.newbyteorder(">")).data))


def pil_bytes(image: Any) -> bytes:
    from PIL import ImageOps

    image = ImageOps.exif_transpose(image)
    is_deep = image.mode.startswith(("I", "F"))
    if not is_deep and image.mode not in PNG_MODES and "transparency" not in image.info:
        return array_bytes(np.asarray(image.convert("RGB")))
    file = io.BytesIO()
    image.save(file, "TIFF" if is_deep else "PNG", compress_level=0, compression="raw")
    return file.getvalue()


def as_input(image: object) -> Any:
    if isinstance(image, (str, os.PathLike)):
        return c.Input(path_bytes(image))
    pil = sys.modules.get("PIL.Image")
    if isinstance(image, np.ndarray):
        content = array_bytes(image)
    elif pil and isinstance(image, pil.Image):
        content = pil_bytes(image)
    else:
        raise TypeError(f"each image must be a path, a PIL image or a NumPy array, not {type(image).__name__}")
    return c.Input(b"image", content, len(content))
