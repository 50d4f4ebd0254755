"""Plants a row of the kind that the argument names, and checks its answer in every way of asking."""

import atexit
import contextlib
import ctypes
import gc
import io
import json
import random
import signal
import sys
import tracemalloc
import types

import numpy as np

import heapgraph
from heapgraph._wording import format_bytes
from heapgraph.analysis.holders.printed import target_for
from heapgraph.cli.main import main
from heapgraph.results.base import details_of

COUNT = 80
kept, index = [], {}


class Trial:
    def __init__(self, payload):
        self.payload = payload

    def save(self, *_): ...


class Peer:
    __slots__ = ("data", "other")


class Route:
    __slots__ = ()


def text(size=20_000):
    return random.randbytes(size // 2).hex()


def peers(payload, size):
    """Make a ring of like objects, in any order in memory."""
    ring = [Peer() for _ in range(size)]
    random.shuffle(ring)
    for at, peer in enumerate(ring):
        peer.other = ring[at - 1]
    ring[0].data = payload


def shared_text():
    kept.append({"id": len(kept), "body": text()})
    index.setdefault("by", {}).setdefault("text", Trial({})).payload[len(kept)] = kept[-1]["body"]


def deep(payload):
    for name in "abcdefgh":
        payload = types.SimpleNamespace(**{f"a_long_name_for_the_part_{name}": payload})
    return payload


def in_signal_handler():
    if not isinstance(handler := signal.getsignal(signal.SIGUSR1), types.MethodType):
        signal.signal(signal.SIGUSR1, handler := Trial([]).save)
    handler.__self__.payload.append(text())


def array():
    return np.ones(4000)


# What adds one entry, words of the answer, and the size of its cut.
KINDS = {
    "atexit arrays": (lambda: atexit.register(Trial(array()).save), "atexit", COUNT),
    "atexit objects": (lambda: atexit.register(Trial(text()).save), ".payload", None),
    "native": (
        lambda: ctypes.pythonapi.Py_IncRef(ctypes.py_object(Trial(text()))),
        "native",
        COUNT,
    ),
    "signal": (in_signal_handler, "SIGUSR1", None),
    "pairs": (lambda: peers(array(), 2), f"{COUNT} times", COUNT),
    "rings": (lambda: peers(array(), 5), f"{COUNT} times", COUNT),
    "rings of objects": (lambda: peers(text(), 3), ".data", COUNT),
    "records": (lambda: kept.append({"id": 1, "reply": Trial(text())}), ".payload", COUNT),
    "nested": (lambda: kept.append([text(200) for _ in range(100)]), "str", COUNT),
    "distinctive": (lambda: kept.extend((1, [Route()]) for _ in range(50)), "Route", 50 * COUNT),
    "floats": (lambda: kept.extend(random.random() for _ in range(500)), "[*]", 500 * COUNT),
    "one value": (lambda: kept.extend([None] * 2000), ".kept", 1),
    "shared": (shared_text, ".index", 2 * COUNT),
    "abridged": (lambda: kept.append(deep(array())), ".kept", COUNT),
}


def command(*arguments):
    with contextlib.redirect_stdout(io.StringIO()) as output:
        assert main(["retainers", "file", *map(str, arguments)]) == 0
    return output.getvalue()


def check(row, answer):
    assert format_bytes(row.retained_bytes) in str(answer).partition("\n")[0], f"{row}\n{answer}"
    for device, nbytes in row.retained_bytes.items():
        assert answer.freed_bytes.get(device, 0) >= 0.9 * nbytes, f"{row}\n{answer}"
    assert str(answer).count("\n") < 30, answer


add, words, cut_size = KINDS[sys.argv[1]]
gc.collect()
gc.disable()
earlier = heapgraph.snapshot()
tracemalloc.start()
for _ in range(COUNT):
    add()
allocated, _ = tracemalloc.get_traced_memory()
tracemalloc.stop()
live = heapgraph.snapshot()
live.save("file")
loaded = heapgraph.load("file")

grown = live.diff(earlier).grown[0]
answer = live.retainers(grown)
check(grown, answer)
assert words in str(answer), answer
assert 0.8 < sum(answer.freed_bytes.values()) / allocated < 1.2, (allocated, answer)
assert str(loaded.retainers(loaded.diff(earlier).grown[0])) == str(answer)
said = json.loads(command(target_for(details_of(live).attribution(), grown), "--json"))
for device, nbytes in grown.retained_bytes.items():
    assert said["freed_bytes"][device] >= 0.9 * nbytes, said["paths"][0]["expression"]

start = details_of(grown.path).expression()
rows = live.holders(None if grown.storages else "python")
row = next(row for row in rows if details_of(row.path).expression().startswith(start))
check(row, answer := live.retainers(row))
assert cut_size in (None, len(answer.cut)), answer
assert command(details_of(row.path).expression()) == f"{answer}\n", answer
print(answer)
