"""Makes every call of the library on one thread.

The library takes one call at a time, and OpenMP would start a team for each thread that calls it. The caller's own
thread only waits, so it can show the progress and feel Ctrl-C.
"""

from __future__ import annotations

import contextlib
import os
import queue
import signal
import threading
import warnings
from collections.abc import Iterator, Sequence
from typing import Any, Callable, TypeVar

from . import _header as c
from ._display import Display, describe

T = TypeVar("T")


class Error(Exception):
    """What the program would print after `trainer: error:`."""

    results: Sequence[Any] = ()  # those that predict() did get


class UsageError(Error, ValueError):
    """An unknown keyword, or a value that it cannot take."""


class Stopped(Error):  # noqa: N818
    """Training ended early, as at a job's time limit, and has saved. The same call resumes it."""


class TrainerWarning(UserWarning):
    """What the program would print after `trainer: warning:`."""


def check(status: int) -> None:
    if status == c.STOPPED:
        raise Stopped("training has stopped early, and has saved; the same call resumes it")
    if status != c.OK:
        raise (UsageError if status == c.USAGE else Error)(os.fsdecode(c.library.trainer_error()))


class Call:
    def __init__(self, work: Callable[[Call], Any]) -> None:
        self.work = work
        self.events: queue.SimpleQueue[tuple[str, Any]] = queue.SimpleQueue()
        self.cancelled = self.trains = False


class Worker:
    def __init__(self, refusal: str = "") -> None:
        self.calls: queue.SimpleQueue[Call] = queue.SimpleQueue()
        self.current: Call | None = None
        self.refusal = refusal
        self.start = threading.Lock()

    def serve(self) -> None:
        while True:
            self.run(self.calls.get())

    def run(self, call: Call) -> None:
        self.current = call
        try:
            event = ("result", None if call.cancelled else call.work(call))
        except Exception as error:  # The caller raises it.
            event = ("error", error)
        self.current = None
        call.events.put(event)


worker = Worker()


def after_fork() -> None:
    """The child has none of the threads. A new worker gets a new team."""
    global worker  # noqa: PLW0603
    busy = "this process was forked during a call of trainer; fork between calls, or use multiprocessing's 'spawn'"
    worker = Worker(busy if worker.current else worker.refusal)


def on_message(level: int, text: bytes, _: int) -> None:
    if worker.current:
        worker.current.events.put(("warning" if level == c.WARNING else "note", os.fsdecode(text)))


def on_progress(progress: Any, _: int) -> None:
    if call := worker.current:
        if call.cancelled and call.trains:  # From here, the request cannot outlast the run and stop the next one.
            c.library.trainer_stop()
        call.events.put(describe(progress.contents))


LISTENERS = c.MessageHandler(on_message), c.ProgressHandler(on_progress)
c.library.trainer_listen(*LISTENERS, None)
os.register_at_fork(after_in_child=after_fork)


def post(work: Callable[[Call], Any]) -> Call:
    """Never waits, so the garbage collector may call it."""
    call = Call(work)
    if not worker.refusal:
        if worker.start.acquire(blocking=False):
            threading.Thread(target=worker.serve, name="trainer", daemon=True).start()
        worker.calls.put(call)
    return call


@contextlib.contextmanager
def saving_on_term() -> Iterator[None]:
    """A scheduler ends a job with TERM, which would otherwise end Python at once."""

    def stop(*_: object) -> None:
        raise Stopped("the signal TERM has stopped training, which has saved; the same call resumes it")

    is_ours = (
        threading.current_thread() is threading.main_thread() and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    )
    if is_ours:
        signal.signal(signal.SIGTERM, stop)
    try:
        yield
    finally:
        if is_ours:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)


def perform(work: Callable[[Call], T], quiet: bool = False) -> T:
    if worker.refusal:
        raise Error(worker.refusal)
    call, display, kind = post(work), Display(quiet), ""
    try:
        while kind not in ("result", "error"):
            kind, value = call.events.get()
            if kind == "warning":
                warnings.warn(value, TrainerWarning, stacklevel=4)
            elif kind not in ("result", "error"):
                display.show(kind, value)
    except BaseException:  # Such as Ctrl-C. Training saves first, unless a second one comes.
        call.cancelled = True
        while kind not in ("result", "error"):
            kind, _ = call.events.get()
        raise
    finally:
        display.close()
    if kind == "error":
        raise value
    result: T = value
    return result
