"""Waits in each way that Python can, for a line or a time, and checks that none ends early."""

import _thread
import ctypes
import os
import select
import sys
import time

SECONDS = 0.25
never, _ = os.pipe()
lock, poller, epoller = _thread.allocate_lock(), select.poll(), select.epoll()
lock.acquire()
poller.register(never)
epoller.register(never)
libc = ctypes.CDLL(None, use_errno=True)

print("ready")
for wait, expected in (
    (lambda: time.sleep(SECONDS), None),
    (lambda: select.select([never], [], [], SECONDS), ([], [], [])),
    (lambda: poller.poll(SECONDS * 1000), []),
    (lambda: epoller.poll(SECONDS), []),
    (lambda: lock.acquire(timeout=SECONDS), False),
    (lambda: (libc.usleep(int(SECONDS * 1e6)), ctypes.get_errno()), (0, 0)),  # which is not retried
):
    start, before = time.monotonic(), len(sys.argv)
    assert wait() == expected and time.monotonic() - start >= SECONDS
    assert len(sys.argv) > before, "no script has run meanwhile"
print("reading")
print(os.read(0, 100))
