"""Repeats one kind of step between two default snapshots, and prints their diff as JSON."""

import ctypes
import faulthandler
import gc
import json
import os
import sqlite3
import sys
import zlib

import numpy as np

import heapgraph

STEPS, STEP_BYTES = 30, 300_000
libc = ctypes.CDLL(None)
libc.malloc.restype = ctypes.c_void_p
kept = []


def database(steps=0):
    connection = sqlite3.connect(":memory:")
    connection.execute("create table notes(text)")
    for _ in range(steps):
        insert(connection)
    return connection


def insert(connection):
    connection.executemany("insert into notes values(?)", [("x" * 1000,)] * (STEP_BYTES // 1000))


def leak():
    ctypes.memset(libc.malloc(STEP_BYTES), 1, STEP_BYTES)
    kept.append([])


def leak_and_replace():
    global large
    leak()
    large = None
    gc.collect()
    large = database(40)


def compress():
    kept.append(zlib.compressobj())
    kept[-1].compress(os.urandom(STEP_BYTES))


def insert_beside_a_stale_pointer():
    """Leave a pointer to the database in faulthandler's stack, as the block's last user might."""
    faulthandler.enable()
    stack = (ctypes.c_void_p * 3)()
    assert not libc.sigaltstack(None, stack)
    ctypes.memmove(stack[0] + 448, id(log) + object.__basicsize__, 8)
    insert(log)


def ask():
    if not kept:
        kept.append(np.ones(100))
        print(earlier, earlier.cycles(), earlier.to_networkx(globals()), file=sys.stderr)
        earlier.to_html("report.html")


KINDS = {
    "one database": lambda: insert(log),
    "signal stack": insert_beside_a_stale_pointer,
    "each database": lambda: [insert(each) for each in shards[:: len(shards) // 2]],
    "new databases": lambda: kept.append(database(1)),
    "compressors": compress,
    "compressors and leak": lambda: (compress(), leak()),
    "leak": leak,
    "leak and replace": leak_and_replace,
    "idle": lambda: None,
    "questions": ask,
    "small arrays": lambda: kept.extend(np.ones(2) for _ in range(3000)),
    "larger arrays": lambda: (leak(), kept.append(np.ones(STEP_BYTES))),
}

log, large = database(), database(40) if "leak" in sys.argv[1] else None
shards = [database() for _ in range(4)] if sys.argv[1] == "each database" else []
gc.collect()
earlier = heapgraph.snapshot()
for _ in range(STEPS):
    KINDS[sys.argv[1]]()
gc.collect()
later = heapgraph.snapshot()
searches = [each.graph.facts.search for each in (earlier, later, heapgraph.snapshot())]
earlier.save("earlier")
later.save("later")
diff = later.diff(earlier)
assert str(heapgraph.load("later").diff(heapgraph.load("earlier"))) == str(diff)
guessed = {node for node, nbytes in later.graph.possible_gains.tolist() if nbytes > 2**20}
shard_numbers = {later.at(f"__main__.shards[{at}]").id: at for at in range(len(shards))}
facts = {"searches": searches, "guessed_shards": [shard_numbers.get(node) for node in guessed]}
print(json.dumps({"text": str(diff)} | facts | diff.to_dict()))
