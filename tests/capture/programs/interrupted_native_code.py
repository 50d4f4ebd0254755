"""Ctrl-C stops the walk and the kernels."""

import _thread
import functools
import operator
import signal
import sys

import numpy as np

from heapgraph.capture import _walker
from heapgraph.graph._structure import strong_components

signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it


def interrupted(call):
    # No bytecode runs between the two, so only the native code can notice the signal.
    finished = []
    try:
        finished.extend(map(operator.call, [_thread.interrupt_main, call]))
        [0 for _ in range(10)]
    except KeyboardInterrupt:
        return len(finished) == 1


assert interrupted(
    functools.partial(_walker.walk, [], np.ndarray, True, sys.modules, 2**30, True, 0, b"/lib/")
)
indptr = np.arange(3_000_001, dtype=np.int32)
assert interrupted(functools.partial(strong_components, indptr, np.roll(indptr[:-1], -1)))
