"""new(), train(), load(), and the model."""

from __future__ import annotations

import contextlib
import os
import sys
import weakref
from collections.abc import Iterator, Mapping, Sequence
from ctypes import POINTER, byref, c_char_p, c_int, c_void_p
from pathlib import Path
from typing import TYPE_CHECKING, Any, Union, overload

from cnn_trainer_program import ENVIRONMENT

from . import _header as c
from ._calls import Call, Error, UsageError, check, perform, post, saving_on_term
from ._header import library
from ._images import as_input, path_bytes
from ._results import ClassScore, Project, Result, Score, copy_of

FilePath = Union[str, "os.PathLike[str]"]
if TYPE_CHECKING:
    import numpy as np
    import PIL.Image

    Picture = Union[np.ndarray[Any, Any], PIL.Image.Image]

DEVICE_FLAGS = "threads device precision isa mem"
NETWORK_FLAGS = f"data set seed {DEVICE_FLAGS}"
TRAINING_FLAGS = "epochs out fresh walltime checkpoint_every keep_every validate_every patience folds trace layers"

SWITCHES = ("all", "explain", "fresh", "layers", "tile")
FOLDERS = {"save": "painted", "sort": "sorted", "labels": "labels"}  # what True stands for


def text_of(value: object) -> bytes:
    return path_bytes(
        value if isinstance(value, os.PathLike) else str(int(value) if isinstance(value, bool) else value)
    )


def values_of(name: str, value: object) -> list[object]:
    if name == "set" and isinstance(value, Mapping):
        return [f"{key}={text_of(one).decode()}" for key, one in value.items()]
    if isinstance(value, (list, tuple)):
        return list(value) if name == "set" else ["x".join(map(str, value))]
    if isinstance(value, bool) and name not in SWITCHES:
        if value and name not in FOLDERS:
            raise UsageError(f"{name} takes a value, not True")
        return [FOLDERS[name]] if value else []
    return [] if value is None else [value]


class Handle:
    """A Trainer. Only the worker's thread touches it."""

    def __init__(self, flags: Mapping[str, object], allowed: str) -> None:
        self.flags, self.address = flags, c_void_p(library.trainer_new())
        address = self.address
        weakref.finalize(self, post, lambda _: library.trainer_free(address)).atexit = False  # type: ignore[misc, unused-ignore]
        check(c.OK if address else c.ERROR)
        self.set(flags, allowed)

    def set(self, flags: Mapping[str, object], allowed: str) -> None:
        for name in flags.keys() - allowed.split():
            raise UsageError(
                f"there is no keyword {name!r} here; the library takes {', '.join(sorted(allowed.split()))}"
            )
        for name, value in flags.items():
            for one in values_of(name, value):
                check(library.trainer_set(self.address, name.replace("_", "-").encode(), text_of(one)))

    @contextlib.contextmanager
    def using(self, flags: Mapping[str, object], allowed: str) -> Iterator[c_void_p]:
        """These flags hold for one call, and then the model's own come back."""
        try:
            self.set(flags, allowed)
            yield self.address
        finally:
            for name in flags.keys() & allowed.split():
                check(library.trainer_set(self.address, name.replace("_", "-").encode(), None))
                self.set({name: self.flags.get(name)}, allowed)


class Findings:
    """What one call of predict() has found so far. `places` is for the table of counts (True) or of answers (False)."""

    call: Call

    def __init__(self, model: Model, sources: Sequence[object], inputs: Sequence[Any], places: dict[bool, Any]) -> None:
        self.model, self.places = model, places
        self.pictures = (source for source, one in zip(sources, inputs) if one.size)
        self.results: list[Result] = []
        self.rows: dict[bool, list[str]] = {counts: [] for counts in places}
        self.error: Exception | None = None

    def take(self, found: Any, _: int) -> int:
        try:
            is_picture = found.contents.size and found.contents.frame < 0
            self.results.append(Result(found.contents, self.model.names, next(self.pictures) if is_picture else None))
            for counts, lines in self.rows.items():
                text = c_char_p()
                check(library.trainer_csv_rows(self.model._handle.address, found, counts, not lines, byref(text)))
                lines.append((text.value or b"").decode())
        except Exception as error:  # ctypes would only print it.
            self.error = error
        return c.STOPPED if self.error or self.call.cancelled else c.OK

    def write_tables(self) -> None:
        for counts, place in self.places.items():
            if place is True:
                sys.stdout.write("".join(self.rows[counts]))
            elif self.results:
                Path(place).write_text("".join(self.rows[counts]), "utf-8")


class Model:
    """A trained network, from train() or load()."""

    def __init__(self, path: FilePath, weights: FilePath | None, flags: Mapping[str, object]) -> None:
        self.path = os.path.abspath(path)
        files = path_bytes(self.path), path_bytes(os.path.abspath(weights)) if weights else None

        def work(_: Call) -> tuple[Handle, list[str]]:
            handle, names, count = Handle(flags, f"thresh nms tile {NETWORK_FLAGS}"), POINTER(c_char_p)(), c_int()
            check(library.trainer_load(handle.address, *files))
            check(library.trainer_class_names(handle.address, byref(names), byref(count)))
            return handle, [os.fsdecode(name) for name in names[: count.value]]

        self._handle, self.names = perform(work)
        self._arguments = self.path, files[1] and os.fsdecode(files[1]), flags

    def __repr__(self) -> str:
        return f"<Model {self.path}, with {len(self.names)} classes>"

    def __reduce__(self) -> tuple[Any, ...]:
        return Model, self._arguments

    @overload
    def predict(self, images: Picture, **flags: Any) -> Result: ...
    @overload
    def predict(self, images: list[Any] | tuple[Any, ...] | Iterator[Any], **flags: Any) -> list[Result]: ...
    @overload
    def predict(self, images: FilePath, **flags: Any) -> Any: ...
    def predict(self, images: object, **flags: Any) -> Any:
        """Takes a path, a PIL image or an RGB array, and gives a Result. A list, a folder or a video gives a list.

        `csv` and `counts` name a file for that table, or print it if they are True.
        """
        is_list = isinstance(images, (list, tuple, Iterator))
        sources = list(images) if isinstance(images, (list, tuple, Iterator)) else [images]
        inputs = [as_input(source) for source in sources]
        places = {kind == "counts": place for kind in ("csv", "counts") if (place := flags.pop(kind, None))}
        found, quiet = Findings(self, sources, inputs, places), flags.pop("quiet", False)

        def work(call: Call) -> None:
            found.call, array = call, (c.Input * len(inputs))(*inputs)
            with self._handle.using(flags, f"save sort labels explain thresh nms tile {DEVICE_FLAGS}") as trainer:
                status = library.trainer_predict_all(trainer, array, len(inputs), c.PredictionHandler(found.take), None)
                if found.error:
                    raise found.error
                check(status)

        try:
            perform(work, quiet)
        except Error as error:
            error.results = found.results
            raise
        finally:
            found.write_tables()
        results = found.results
        is_one = (
            not is_list and results[0].frame is None and (results[0].file is None or os.path.isfile(inputs[0].path))
        )
        return results[0] if is_one else results

    def eval(self, *, save: FilePath | None = None, **flags: Any) -> Score:
        """Scores the model on the validation images of its run, or on those of `data`."""

        def work(_: Call) -> Score:
            found = POINTER(c.Score)()
            with self._handle.using(flags, f"split all top thresh nms points tile {NETWORK_FLAGS}") as trainer:
                if save is None:
                    check(library.trainer_evaluate(trainer, byref(found)))
                else:
                    check(library.trainer_save_evaluation(trainer, path_bytes(save), byref(found)))
                score = found.contents
                classes = [copy_of(one, ClassScore) for one in score.classes[: score.class_count]]
                return copy_of(score, Score, interval=tuple(score.interval), classes=classes)

        return perform(work)

    def export(self, out: FilePath | None = None, *, with_resize: bool = False, **flags: Any) -> str:
        """Writes the model as ONNX, and gives the file's path."""

        if out is not None and Path(out).suffix != ".onnx":
            raise UsageError(f"export() takes the name of a file that ends in .onnx, not {out!r}")

        def work(_: Call) -> str:
            written = c_char_p()
            with self._handle.using(flags, "data set thresh nms threads mem") as trainer:
                check(library.trainer_export(trainer, out and path_bytes(out), bool(with_resize), byref(written)))
                return os.fsdecode(written.value or b"")

        return perform(work)


def load(model: FilePath, weights: FilePath | None = None, **flags: Any) -> Model:
    """Opens a .safetensors model, or a cfg and its weights. The flags hold for all of the model's calls."""
    return Model(model, weights, flags)


def new(
    cfg: FilePath, data: FilePath, *, from_: FilePath | None = None, weights: FilePath | None = None,
    quiet: bool = False, **flags: Any,
) -> Project:  # fmt: skip
    """Writes a cfg that fits the data, with pretrained weights to start from. `from_` is the flag --from."""

    def work(_: Call) -> Project:
        handle, found = Handle({"data": data, **flags}, "data epochs size seed threads"), POINTER(c.Project)()
        files = [None if path is None else path_bytes(path) for path in (cfg, from_, weights)]
        with c.variables(ENVIRONMENT):
            check(library.trainer_new_project(handle.address, *files, byref(found)))
        return copy_of(found.contents, Project)

    return perform(work, quiet)


def train(cfg: FilePath, weights: FilePath | None = None, *, quiet: bool = False, **flags: Any) -> Model:
    """Trains, or resumes, and gives the run's model. Ctrl-C saves before it raises KeyboardInterrupt."""

    def work(call: Call) -> str:
        handle, found = Handle(flags, f"{TRAINING_FLAGS} {NETWORK_FLAGS}"), POINTER(c.Run)()
        check(library.trainer_load(handle.address, path_bytes(cfg), weights and path_bytes(weights)))
        call.trains = True
        check(library.trainer_train(handle.address, byref(found)))
        run = found.contents
        if run.fold_count:
            call.events.put(
                ("note", f"folds     the mean is {run.fold_mean:.4f}; see {os.fsdecode(run.suspects_page)}")
            )
        call.events.put(("note", f"model     {os.fsdecode(run.model)}"))
        return os.fsdecode(run.model)

    with saving_on_term():
        path = perform(work, quiet)
    return Model(path, None, {name: value for name, value in flags.items() if name in DEVICE_FLAGS.split()})
