"""Allocates, computes with vector registers and takes signals until a line comes, checking all."""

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


expected, sent = work(), 0
print("ready")
while not select.select([0], [], [], 0)[0]:
    assert work() == expected
    os.kill(os.getpid(), signal.SIGRTMIN)
    sent += 1
assert len(signals) == sent
least = int(input())
while len(sys.argv) - 1 < least:
    work()
print(len(sys.argv) - 1)
