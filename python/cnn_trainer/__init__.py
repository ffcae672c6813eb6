"""Trains and runs image classifiers and YOLO detectors. Keyword arguments are the flags of the `trainer` program.

trainer.new("cells.cfg", data="cells/")
model = trainer.train("cells.cfg", threads=4)
print(model.predict("new.jpg").names)
"""

from ._calls import Error, Stopped, TrainerWarning, UsageError
from ._header import library
from ._model import Model, load, new, train
from ._results import ClassScore, Project, Result, Score

__version__: str = library.trainer_version().decode()
__all__ = [
    "ClassScore",
    "Error",
    "Model",
    "Project",
    "Result",
    "Score",
    "Stopped",
    "TrainerWarning",
    "UsageError",
    "load",
    "new",
    "train",
]
