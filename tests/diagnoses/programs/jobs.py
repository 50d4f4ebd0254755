"""Small jobs, each of which saves six snapshots from a forked process of its own."""

import collections
import ctypes
import functools
import gc
import hashlib
import io
import os
import queue
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy

import heapgraph

MIB = 2**20
KEPT, SERIES, RECENT = [], {}, collections.deque(maxlen=777)
LATEST, NEVER = collections.OrderedDict(), threading.Event()
SEEN, WEIGHTS, LABELS, INBOX = {}, {}, [], queue.SimpleQueue()
RECEIVED, WRITTEN, VOTES = bytearray(), io.BytesIO(), collections.deque(maxlen=10**7)
M_MMAP_THRESHOLD = -3
LIBC = ctypes.CDLL(None)
LIBC.malloc.restype = ctypes.c_void_p


def array(mebibytes):
    return numpy.ones(int(mebibytes * MIB), numpy.uint8)


class Net:
    def __init__(self):
        self.weights, self.moments = array(1), array(2)


def log(name, value):
    SERIES.setdefault(name, []).append(value)


@functools.lru_cache(maxsize=100)
def embedding(number):
    return array(1)


def responses(step):
    if step == 1:
        SERIES["model"] = array(20)
    KEPT.append(bytes([step]) * 2 * MIB)  # the line of responses


def padded_blocks(step):
    LIBC.mallopt(M_MMAP_THRESHOLD, 2**17)
    for _ in range(600):
        KEPT.append(array(1 / 8))  # the line of padded_blocks


def small_native_parts(step):
    for _ in range(20_000):
        KEPT.append(hashlib.sha256())  # the line of small_native_parts


def deques(step):
    for _ in range(6000):
        KEPT.append(collections.deque([step]))  # the line of deques


def classes(step):
    for _ in range(4000):
        KEPT.append(type("Schema", (), {}))  # the line of classes


def seen_keys(step):
    """The dict's table doubles before the second and the fourth snapshot, and then no more."""
    for key in range(100_000 * step, 100_000 * (step + 1)):
        SEEN[key] = True  # the line of seen_keys


def one_value(step):
    weight = next(iter(WEIGHTS.values()), step + 0.5)
    for key in range(60_000 * (step + 1), 60_000 * (step + 2)):
        WEIGHTS[key] = weight  # the line of one_value


def small_integers(step):
    for number in range(200_000):
        LABELS.append(number % 10)  # the line of small_integers


def simple_queue(step):
    for _ in range(20):
        INBOX.put(array(1 / 8))  # the line of simple_queue


def buffer(step):
    RECEIVED.extend(bytes(2 * MIB))  # the line of buffer


def stream(step):
    WRITTEN.write(bytes(2 * MIB))  # the line of stream


def filling_with_booleans(step):
    VOTES.extend([True] * 200_000)


def small_after_large(step):
    """The entries keep coming, and the memory has stopped."""
    KEPT.extend(bytes([n]) * (MIB if step < 3 else 2) for n in range(10))


def wait_for_ever():
    buffer = bytearray(2000)
    NEVER.wait()
    return buffer


def threads(step):
    for _ in range(400):
        threading.Thread(target=wait_for_ever, daemon=True).start()  # the line of threads


def idle_threads(step):
    for _ in range(30):
        threading.Timer(3600, print).start()  # the line of idle_threads


def threads_at_start(step):
    for _ in range(100 * (step in (1, 3))):
        threading.Thread(target=NEVER.wait, daemon=True).start()


class Prefetcher:
    def __init__(self):
        self.batches, self.full = queue.Queue(2), threading.Event()
        threading.Thread(target=self.fill, daemon=True).start()  # the line of prefetchers
        self.full.wait()

    def fill(self):
        self.batches.put(array(0.25)), self.batches.put(array(0.25))
        self.full.set()
        self.batches.put(None)


def prefetchers(step):
    for _ in range(3 * bool(step)):
        Prefetcher()


class Reader(threading.Thread):
    def run(self):
        batch = array(0.5)
        INBOX.put(None)
        return NEVER.wait(), batch


def subclassed_threads(step):
    for _ in range(3):
        Reader(daemon=True).start()  # the line of subclassed_threads
        INBOX.get()


def hold(batch):
    INBOX.put(None)
    return NEVER.wait(), batch


def lambda_threads(step):
    for _ in range(3):
        threading.Thread(target=lambda: hold(array(0.5))).start()  # the line of lambda_threads
        INBOX.get()


def pools(step):
    for _ in range(3):
        pool = ThreadPoolExecutor(1)  # the line of pools
        pool.submit(hold, array(0.5)), INBOX.get()


def collect(orders):
    results = []
    while orders.get():
        results.append(array(0.25))  # the line of growing_in_threads
        INBOX.put(None)


def growing_in_threads(step):
    """There are ever more threads, but each would grow without the others."""
    KEPT.append(queue.SimpleQueue())
    threading.Thread(target=collect, args=KEPT[-1:], daemon=True).start()
    for orders in KEPT:
        orders.put(True), INBOX.get()


def native_beside_arrays(step):
    KEPT.append(array(16))
    ctypes.memset(LIBC.malloc(3 * MIB), 1, 3 * MIB)


def leave_gaps(step):
    if step == 0:
        SERIES["blocks"] = [LIBC.malloc(100_000) for _ in range(4800)]  # not yet resident
    for block in SERIES["blocks"][800 * step : 800 * (step + 1) : 2]:
        LIBC.free(ctypes.c_void_p(ctypes.memset(block, 1, 100_000)))


def gaps(step):
    leave_gaps(step)
    KEPT.append(array(2))  # the line of gaps


def filling_with_gaps(step):
    """The objects around the arrays are enough for a leak, too."""
    leave_gaps(step)
    SERIES.setdefault("replay", collections.deque(maxlen=10**6)).extend(
        (array(2**-11), *[None] * 40) for _ in range(8000)
    )


def trials(step):
    log("score", float(step))
    log("net", Net())  # the line of trials


def cycles(step):
    if step % 2:
        gc.collect()
    gc.disable()
    for _ in range(3):
        net = Net()
        net.owner = net  # the line of cycles


def evicting(step):
    LATEST[step] = array(1)
    if len(LATEST) > 50:
        LATEST.popitem(last=False)


def warm_up(step):
    if step == 1:
        KEPT.append(array(20))


def working_memory(step):
    SERIES["batch"] = array([3, 1, 2, 1, 4, 9][step])


def filling_deque(step):
    RECENT.append(array(1))


def filling_cache(step):
    embedding(step)


def log_of_numbers(step):
    KEPT.extend(map(float, range(3000)))


JOBS = responses, trials, cycles, evicting, warm_up, working_memory, filling_deque, filling_cache
IN_MALLOC = gaps, filling_with_gaps, padded_blocks, small_native_parts, native_beside_arrays
TABLES = seen_keys, one_value, small_integers, simple_queue, small_after_large
TABLES += buffer, stream, filling_with_booleans
THREADS = threads, prefetchers, subclassed_threads, lambda_threads, pools, growing_in_threads
THREADS += idle_threads, threads_at_start
for job in (*JOBS, log_of_numbers, deques, classes, *THREADS, *IN_MALLOC, *TABLES):
    os.mkdir(job.__name__)
    if not os.fork():
        for number in range(6):
            job(number)
            heapgraph.snapshot_in_background(f"{job.__name__}/{number}.heapgraph").result()
        os._exit(0)
    assert not os.wait()[1]
