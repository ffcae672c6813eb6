"""The `trainer` command of the wheel, and the two tools that `trainer new` takes from Python.

This file is outside the package, so that it starts without NumPy and its threads.
"""

from __future__ import annotations

import os
import signal
import sys

PACKAGE = os.path.join(os.path.dirname(os.path.abspath(__file__)), "cnn_trainer")
ENVIRONMENT = {"TRAINER_PYTHON": sys.executable, "TRAINER_PYTHON_TOOLS": os.path.abspath(__file__)}
BUSY = (408, 429, 500, 502, 503, 504)
TRIES, LONGEST_WAIT = 3, 100


def main() -> None:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and the program would inherit that.
    os.execve(os.path.join(PACKAGE, "bin", "trainer"), sys.argv, {**os.environ, **ENVIRONMENT})


def sha256(path: str) -> None:
    import hashlib

    with open(path, "rb") as file:
        print(hashlib.sha256(file.read()).hexdigest())


def download(address: str, path: str, size: str) -> None:
    import time
    import urllib.error
    import urllib.request

    for attempt in range(1, TRIES + 1):
        try:
            with urllib.request.urlopen(address, timeout=120) as answer, open(path, "wb") as file:
                file.write(answer.read(int(size) + 1))  # A longer file then fails its checksum.
            return
        except urllib.error.HTTPError as error:
            if error.code not in BUSY or attempt == TRIES:
                raise
            wait = error.headers.get("Retry-After", "")
            time.sleep(min(int(wait), LONGEST_WAIT) if wait.isdecimal() else attempt)


if __name__ == "__main__":
    try:
        sha256(*sys.argv[2:]) if sys.argv[1] == "sha256" else download(*sys.argv[2:])
    except Exception as problem:  # trainer puts this line into its own error.
        sys.exit(str(problem))
