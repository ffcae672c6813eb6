"""Makes a network for a folder of images, trains it and exports it, through the installed C library.

python3 example.py PREFIX/lib/libtrainer.so my.cfg photos/ [NETWORK]
"""

import ctypes
import os
import sys

path, cfg, data, *network = map(os.fsencode, sys.argv[1:])
library = ctypes.CDLL(os.fsdecode(os.path.abspath(path)))
# Without these two lines, ctypes would cut the pointers to 32 bits.
library.trainer_new.restype = ctypes.c_void_p
library.trainer_error.restype = ctypes.c_char_p
trainer = ctypes.c_void_p(library.trainer_new())


def check(status: int) -> None:
    if status != 0:
        sys.exit(os.fsdecode(library.trainer_error()))


result, written = ctypes.c_void_p(), ctypes.c_char_p()
check(library.trainer_set(trainer, b"data", data))
check(library.trainer_new_project(trainer, cfg, network[0] if network else None, None, ctypes.byref(result)))
check(library.trainer_load(trainer, cfg, None))
check(library.trainer_train(trainer, ctypes.byref(result)))
check(library.trainer_export(trainer, None, True, ctypes.byref(written)))
print("wrote", os.fsdecode(written.value or b""))
library.trainer_free(trainer)
