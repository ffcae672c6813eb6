"""Shows notes and progress: as a bar in a notebook or a terminal, and as lines in a log."""

from __future__ import annotations

import html
import math
import os
import re
import shutil
import sys
import time
from typing import Any

from . import _header as c

BAR_SECONDS, LOG_SECONDS, QUIET_WORK_SECONDS = 0.2, 30, 0.5


def describe(progress: Any) -> tuple[str, Any]:
    """An event for Display.show(). It copies what it needs, since the struct lasts only for the call."""
    if progress.event == c.VALIDATED:
        score = progress.score.contents
        headline = f"mAP@0.5 {score.map50:.4f}" if score.detector else f"top-1 {score.top1:.4f}"
        return "note", f"validated step {progress.done}: {headline}{', the best so far' * progress.best}"
    if progress.event != c.STEPPED:
        return "work", (progress.done, progress.total, os.fsdecode(progress.what))
    left = f"  {math.ceil(progress.seconds_left / 60)} min left" if math.isfinite(progress.seconds_left) else ""
    text = f"loss {progress.average_loss:.4f}  {progress.images_per_second:.0f} images/s{left}"
    return "step", (progress.done, progress.total, text)


def is_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


class Display:
    def __init__(self, quiet: bool) -> None:
        self.quiet = quiet
        self.due = time.monotonic() + QUIET_WORK_SECONDS
        self.output: Any = None  # of the notebook's bar
        self.has_line = False  # The terminal shows a bar.

    def show(self, kind: str, value: Any) -> None:
        if self.quiet:
            return
        if kind == "note":
            self.close()
            print(re.sub("[\x00-\x08\x0b-\x1f\x7f\ud800-\udfff]", "?", value), flush=True)
        elif value[0] == value[1] or time.monotonic() >= self.due:
            self.draw(kind, *value)

    def draw(self, kind: str, done: int, total: int, text: str) -> None:
        if kind == "work" and done == total:
            return
        text, pause = f"{done}/{total}  {text}", BAR_SECONDS
        if is_notebook():
            bar = {
                "text/html": f'<progress value="{done}" max="{total}"></progress> {html.escape(text)}',
                "text/plain": text,
            }
            if self.output:
                self.output.update(bar, raw=True)
            else:
                self.output = sys.modules["IPython.display"].display(bar, raw=True, display_id=True)
        elif sys.stdout.isatty():
            line = f"[{'#' * (20 * done // max(total, 1)):20.20}] {text}"
            print(f"\r{line[: shutil.get_terminal_size().columns - 1]}\033[K", end="", flush=True)
            self.has_line = True
        else:
            print(text, flush=True)
            pause = LOG_SECONDS
        self.due = time.monotonic() + pause

    def close(self) -> None:
        if self.has_line:
            print("\r\033[K", end="", flush=True)
        self.has_line = False
