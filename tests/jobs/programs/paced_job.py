"""A job for `heapgraph diagnose`: `paced_job.py WHERE SECONDS [END]`.

WHERE is the place of its leak: none, main, fork or spawn. END is how it ends.
"""

import atexit
import multiprocessing
import os
import signal
import sys
import time

import numpy as np


def work(seconds, leaks):
    results, deadline = [], time.monotonic() + seconds
    while time.monotonic() < deadline:
        batch = np.ones(2**15)
        if leaks:
            results.append(batch)  # the leak
        time.sleep(0.02)
    return results


def end(how):
    if how == "raise":
        raise ValueError("a bug")
    if how == "memory":
        np.ones(2**50, np.uint8)
    if how == "bare-memory":
        bytes(2**50)
    if how == "kill":
        os.kill(os.getpid(), signal.SIGKILL)
    if how == "quick":
        os._exit(0)
    if how == "slow":
        atexit.register(time.sleep, 2)


def main(where, seconds, how=""):
    print("ready", os.getpid(), flush=True)
    if where in ("fork", "spawn"):
        context = multiprocessing.get_context(where)
        workers = [
            context.Process(target=work, args=(float(seconds), True), name="leaky"),
            context.Process(target=time.sleep, args=(float(seconds),), name="idle"),
        ]
        for worker in workers:
            worker.start()
        for worker in workers:
            worker.join()
    results = work(0 if where in ("fork", "spawn") else float(seconds), where == "main")
    end(how)
    print("done", len(results) > 0)


if __name__ == "__main__":
    main(*sys.argv[1:])
