"""Allocates, computes with vector registers and takes signals until a line comes, checking all.

It then prints the marks that scripts have left in sys.argv.
"""

import hashlib
import os
import select
import signal
import sys

import numpy as np

values, signals = np.linspace(0, 1, 20_000), []
signal.signal(signal.SIGRTMIN, lambda *_: signals.append(1))


def work():
    blocks = [bytes([size % 251]) * size for size in range(600, 3000, 7)]
    total = sum(x * 1.0000001 for x in range(3000))
    return hashlib.sha256(b"".join(blocks) + np.exp(np.sin(values) * 3).tobytes()).digest(), total


expected, sent, threads = work(), 0, len(os.listdir("/proc/self/task"))
print("ready")
while not select.select([0], [], [], 0)[0]:
    assert work() == expected
    os.kill(os.getpid(), signal.SIGRTMIN)
    sent += 1
assert len(signals) == sent
while len(os.listdir("/proc/self/task")) > threads:  # until every script has run
    assert work() == expected
print(*sys.argv[1:])
