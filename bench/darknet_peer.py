"""Times training steps of a classifier in Debian's darknet, on a batch already in memory. Prints one JSON object."""

from __future__ import annotations

import argparse
import ctypes
import json
import os
import random
import resource
import time
from typing import Any

LIBRARY = "/usr/lib/darknet/libdarknet.so"


class Matrix(ctypes.Structure):
    _fields_ = (("rows", ctypes.c_int), ("columns", ctypes.c_int), ("values", ctypes.POINTER(ctypes.c_void_p)))


class Data(ctypes.Structure):
    _fields_ = (
        ("width", ctypes.c_int),
        ("height", ctypes.c_int),
        ("images", Matrix),
        ("labels", Matrix),
        ("shallow", ctypes.c_int),
        ("box_counts", ctypes.c_void_p),
        ("boxes", ctypes.c_void_p),
    )


def make_matrix(darknet: ctypes.CDLL, rows: list[list[float]]) -> Any:
    darknet.make_matrix.restype = Matrix
    matrix = darknet.make_matrix(len(rows), len(rows[0]))
    for index, row in enumerate(rows):
        (ctypes.c_float * len(row)).from_address(matrix.values[index])[:] = [*row]
    return matrix


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cfg")
    parser.add_argument("--seconds", type=float, default=5, help="take steps for at least this long")
    options = parser.parse_args()

    darknet = ctypes.CDLL(LIBRARY)
    darknet.parse_network_cfg.restype = ctypes.c_void_p
    network = ctypes.c_void_p(darknet.parse_network_cfg(os.fsencode(options.cfg)))
    batch = ctypes.cast(network, ctypes.POINTER(ctypes.c_int))[1]  # A network begins: int layer_count, batch.
    inputs, outputs = darknet.network_inputs(network), darknet.network_outputs(network)
    data = Data(
        images=make_matrix(darknet, [[random.random() for _ in range(inputs)] for _ in range(batch)]),
        labels=make_matrix(darknet, [[float(i == row % outputs) for i in range(outputs)] for row in range(batch)]),
    )
    steps, start = 0, time.perf_counter()
    while steps == 0 or time.perf_counter() - start < options.seconds:
        darknet.train_network(network, data)
        steps += 1
    speed = steps * batch / (time.perf_counter() - start)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
    print(json.dumps({"images_per_second": speed, "peak_rss_mib": peak}))


if __name__ == "__main__":
    main()
