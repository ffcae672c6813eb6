"""trainer.h, for ctypes. A test compares each struct with the compiler's."""

from __future__ import annotations

import contextlib
import ctypes
import os
from collections.abc import Iterator, Mapping
from ctypes import CFUNCTYPE, POINTER, c_bool, c_char_p, c_double, c_float, c_int, c_int64, c_size_t, c_void_p
from typing import Any

OK, ERROR, USAGE, STOPPED = 0, 1, 2, 75
STEPPED, VALIDATED = 0, 1
WARNING = 1
STRUCTS: dict[str, Any] = {}


def struct(name: str, *groups: tuple[Any, str]) -> Any:
    fields = [(field, kind) for kind, names in groups for field in names.split()]
    STRUCTS[name] = type(name, (ctypes.Structure,), {"_fields_": fields})
    return STRUCTS[name]


# fmt: off
Project = struct(
    "TrainerProject", (c_char_p, "cfg data weights"), (c_bool, "detector"),
    (c_int, "classes classes_kept layers_kept layers_new"), (c_int64, "training_images validation_images"),
    (c_int, "width height batch steps"), (c_double, "epochs learning_rate"))
ClassScore = struct(
    "TrainerClassScore", (c_char_p, "name"), (c_int64, "truths true_positives false_positives"),
    (c_double, "precision recall"), (c_int64, "detections"), (c_double, "ap ap50 ap50_95 mean_iou"))
Score = struct(
    "TrainerScore", (c_bool, "detector"), (c_int64, "images"), (c_double, "loss top1 top_k"), (c_int, "k"),
    (c_double, "map50 map50_95"), (ClassScore, "total"), (c_int, "class_count"), (POINTER(ClassScore), "classes"),
    (c_void_p, "confusion"), (c_double, "best_thresh best_f1"), (c_void_p, "curves"), (c_double * 2, "interval"),
    (c_double, "balanced_accuracy macro_f1"), (c_void_p, "thresholds best_thresholds"), (c_int64, "trained_on"))
Run = struct(
    "TrainerRun", (c_int64, "steps steps_trained"), (c_double, "loss seconds images_per_second cores_used"),
    (POINTER(Score), "score"), (c_char_p, "weights bottleneck verdict"), (c_double * 18, "split"), (c_int, "ranks"),
    (c_int64, "score_step"), (c_char_p, "best_weights"), (c_int64, "best_step"), (c_double, "best_score"),
    (c_char_p, "learning learning_verdict model"), (c_int, "fold_count"), (c_void_p, "fold_scores"),
    (c_double, "fold_mean fold_spread"), (c_double * 2, "fold_interval"), (c_char_p, "suspects_page suspects_table"))
Detection = struct("TrainerDetection", (c_int, "class_index"), (c_float, "confidence x y w h"))
Prediction = struct(
    "TrainerPrediction", (c_char_p, "file"), (c_int, "width height"), (c_bool, "detector"), (c_int, "class_count"),
    (POINTER(c_char_p), "names"), (c_void_p, "probabilities"), (c_int, "detection_count"), (c_void_p, "detections"),
    (c_int, "top"), (c_void_p, "bytes"), (c_size_t, "size"), (c_bool, "unsure has_frames"), (c_int64, "frame"),
    (c_double, "seconds"), (c_char_p, "saved sorted labels"), (c_void_p, "heat"), (c_int, "heat_width heat_height"),
    (c_float * 4, "heat_box"))
Input = struct("TrainerInput", (c_char_p, "path bytes"), (c_size_t, "size"))
Progress = struct(
    "TrainerProgress", (c_int, "event"), (c_char_p, "what"), (c_int64, "done total"),
    (c_double, "loss average_loss rate"), (c_int64, "images"),
    (c_double, "epochs step_seconds images_per_second cores_used seconds_left gpu_utilisation"),
    (c_size_t, "gpu_bytes"), (POINTER(Score), "score"), (c_bool, "best"))
# fmt: on
MessageHandler = CFUNCTYPE(None, c_int, c_char_p, c_void_p)
ProgressHandler = CFUNCTYPE(None, POINTER(Progress), c_void_p)
PredictionHandler = CFUNCTYPE(c_int, POINTER(Prediction), c_void_p)


@contextlib.contextmanager
def variables(values: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.pop(name) for name in values if name in os.environ}
    os.environ.update({name: value for name, value in values.items() if value})
    try:
        yield
    finally:
        for name in values:
            os.environ.pop(name, None)
        os.environ.update(before)


# The library has its own copy of OpenMP, which reads these once, as it loads. They are the program's settings, and no
# setting that was meant for PyTorch pins its threads.
with variables({"OMP_WAIT_POLICY": "passive", "GOMP_SPINCOUNT": "4000", "OMP_PROC_BIND": "false"}):
    library = ctypes.CDLL(os.path.join(os.path.dirname(__file__), "lib", "libtrainer.so"))
library.trainer_version.restype = library.trainer_error.restype = c_char_p
library.trainer_new.restype = c_void_p
