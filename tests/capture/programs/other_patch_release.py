"""Pretends to be another patch release of Python than the one that heapgraph was built for."""

import atexit
import ctypes
import mmap
import os
import sys
import threading
import warnings

import numpy as np

import heapgraph

version = ctypes.c_ulong.in_dll(ctypes.pythonapi, "Py_Version")
page = ctypes.c_void_p(ctypes.addressof(version) // mmap.PAGESIZE * mmap.PAGESIZE)
assert not ctypes.CDLL(None).mprotect(page, mmap.PAGESIZE, 7)
version.value += 0x100
atexit.register(len, [np.zeros(1_000_000)])
sys.addaudithook(lambda *_, kept=np.zeros(500_000): None)  # noqa: B008


def look():
    snapshot = heapgraph.snapshot()
    answer = snapshot.retainers(snapshot.storages()[0])
    hooked = snapshot.retainers(snapshot.storages()[1])
    is_found = "atexit" in str(answer.paths) and "audit hooks" in str(hooked.paths)
    print(is_found, "another patch release" in str(answer.notes), flush=True)


def look_without_the_first_thread():
    if not (pid := os.fork()):
        look()
        os._exit(0)
    os.waitpid(pid, 0)


look()
(thread := threading.Thread(target=look_without_the_first_thread)).start()
thread.join()

# The interpreter keeps this in a field that is checked, as if another had moved there.
warnings.defaultaction = type("Action", (str,), {})("ignore")
warnings.resetwarnings()
warnings.warn("which has it read that", stacklevel=1)
look()
