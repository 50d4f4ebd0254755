"""A process that is forked during another thread's snapshot still collects."""

import gc
import os
import threading

from heapgraph.system import _process

inside, forked = threading.Event(), threading.Event()
threading.Thread(target=_process.paused, args=(lambda _: inside.set() or forked.wait(), 0)).start()
inside.wait()
if not (pid := os.fork()):
    phases = []
    gc.callbacks.append(lambda *_: phases.append(1))
    junk = [[] for _ in range(50_000)]
    os._exit(not phases)
forked.set()
assert os.waitpid(pid, 0)[1] == 0
