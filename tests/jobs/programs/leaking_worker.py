"""One of two workers leaks, inside main(), until each has saved so many snapshots."""

import glob
import multiprocessing
import os
import sys
import time

import numpy as np


def has_saved(count):
    return bool(glob.glob(f"*/*-{os.getpid()}-*-{count:03}-interval.heapgraph"))


def work(number, count):
    seen = []
    while not has_saved(count):
        seen.append(np.ones(2**16 * number, np.uint8))
        time.sleep(0.01)


def main(method, count):
    context = multiprocessing.get_context(method)
    workers = [context.Process(target=work, args=(n, count), name=f"w{n}") for n in range(2)]
    for each in workers:
        each.start()
    for each in workers:
        each.join()
    for _ in range(3):
        brief = context.Process(target=int)
        brief.start()
        brief.join()
    print([each.exitcode for each in (*workers, brief)])


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
