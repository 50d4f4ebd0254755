"""Stores arrays in many ways, and prints the lines that each one's reference is traced to.

An array is known by its size. The line that stores it ends in "# stores SIZE".
"""

import collections
import dataclasses
import heapq
import json
import queue
import sys
import threading
import types

import app
import numpy as np

import heapgraph


def array(size):
    return np.zeros(size, "b")


class Encoder:
    shared = []  # noqa: RUF012

    def __init__(self):
        self.outputs = []
        self.last = None
        self.state = {"train": [], "valid": []}

    def run(self):
        self.outputs.append(array(1001))  # stores 1001
        self.last = array(1002)  # stores 1002
        self.state["train"].append(array(1003))  # stores 1003
        self.state["valid"].append(array(1004))  # stores 1004
        self.shared.append(array(1005))  # stores 1005

    def never_called(self):
        self.last = array(1)
        self.outputs.append(array(1))

    def reset(self):
        self.last = None


class Decoder:
    def __init__(self):
        self.outputs = []

    def run(self):
        outputs = self.outputs
        outputs += [array(1010)]  # stores 1010


class Tuned(Decoder):
    def run(self):
        self.outputs.extend([array(1011)])  # stores 1011
        self.outputs.append(len(self.outputs))


@dataclasses.dataclass
class Result:
    logits: object


class Registry(dict):
    def register(self, name):
        self[name] = array(1020)  # stores 1020


BY_KEY, SEEN, HEAP, GROUPS = {}, set(), [], collections.defaultdict(list)
RECENT, PENDING, LOCAL = collections.deque(), queue.Queue(), threading.local()
NESTED, FILLED, OPTIONS, LATEST, RESULT = {}, [], types.SimpleNamespace(), None, None
MIXED, COUNTS, FIRST = [], {}, types.SimpleNamespace()


def fill(container):
    container.append(array(1030))  # stores 1030


def collect():
    found = []
    for _ in range(2):
        found.append(array(1031))  # stores 1031
    return found


def with_default(cache={}):  # noqa: B006
    cache["a"] = array(1032)  # stores 1032


def make_counter():
    total = None

    def add():
        nonlocal total
        total = array(1033)  # stores 1033

    add()
    return add


def store(key):
    global LATEST, RESULT
    BY_KEY[key] = array(1040)  # stores 1040
    SEEN.add(array(1041).copy)  # stores 1041
    heapq.heappush(HEAP, (0, array(1042)))  # stores 1042
    GROUPS[key].append(array(1043))  # stores 1043
    RECENT.appendleft(array(1044))  # stores 1044
    PENDING.put(array(1045))  # stores 1045
    NESTED.setdefault(key, []).append(array(1046))  # stores 1046
    LOCAL.scratch, other = array(1047), None  # stores 1047
    setattr(OPTIONS, key, array(1048) if key else other)  # stores 1048
    try:
        LATEST = array(1049)  # stores 1049
    finally:
        RESULT = Result(logits=array(1050))  # stores 1050


VISITED, INBOX = {}, queue.SimpleQueue()


class Key:
    def __init__(self, content):
        self.content = content


def log(number):
    MIXED.append(array(1051))  # stores 1051
    MIXED.append(f"{number}")
    MIXED.append(float(number) * 2)
    COUNTS[number] = array(1052)  # stores 1052
    COUNTS[number + 1] = COUNTS.get(number + 1, 0) + 1
    FIRST.logits = array(1053)  # stores 1053
    VISITED[Key(array(1054))] = True  # stores 1054
    INBOX.put(array(1055))  # stores 1055
    return types.SimpleNamespace(logits=array(1))


def look():
    batch = array(1)
    batch = array(1060)  # stores 1060
    for number in range(2):
        if number:
            snapshot = heapgraph.snapshot()
            break
        carried = array(1061)  # stores 1061
    batch = carried = array(1)
    return snapshot, batch, carried


encoder, decoder, tuned, registry = Encoder(), Decoder(), Tuned(), Registry()
for each in (encoder, decoder, tuned):
    each.run()
registry.register("a")
fill(FILLED)
collected, counter = collect(), make_counter()
with_default()
store("key")
log(1)
encoder.patched = array(1070)  # stores 1070
literal = {"a": [array(1071)]}  # stores 1071
vars(decoder)["hidden".upper()] = array(1080)  # no line can be known for 1080

live = look()[0]
live.save(sys.argv[1])
found = []
for snapshot in (live, heapgraph.load(sys.argv[1])):
    answers = [snapshot.retainers(s) for s in snapshot.storages() if 1000 < s.nbytes < 1100]
    found.append({a.target.nbytes: [r.stored_at for r in a.cut] for a in answers})
print(json.dumps([*found, len(app.TABLE)]))
