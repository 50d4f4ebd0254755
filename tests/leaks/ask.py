"""Plants each leak in a fork of its own, and prints heapgraph's answers and the truth as JSON.

A case has plant(), release(), the VERDICTS that are right for it, and EXPECT, the names that a
readable answer must mention. It may have REJECT, words that would mislead. The line that stores
what should be dropped ends in "# stored here". `python tests/leaks/ask.py FOLDER NAME` shows one.
"""

import contextlib
import gc
import importlib
import json
import multiprocessing
import re
import sys
import tempfile
from pathlib import Path

import torch
from marker import NBYTES, WATCH

import heapgraph

LIBRARIES = ("transformers.trainer", "accelerate", "lightning", "peft", "matplotlib.pyplot")
DYNAMO = re.compile(r"torch\.(optim|compile|utils\.checkpoint)")  # what imports it


def answers(snapshot):
    leaked = [storage for storage in snapshot.storages() if storage.nbytes == NBYTES]
    return [
        {
            "verdict": answer.verdict,
            "text": str(answer),
            "cut": [reference.name for reference in answer.cut],
            "stored_at": [place for reference in answer.cut for place in reference.stored_at[:1]],
            "freed": answer.freed_bytes.get("cpu", 0),
        }
        for answer in map(snapshot.retainers, leaked)
    ]


def examine(name, scratch):
    try:
        case = importlib.import_module(name)
    except ModuleNotFoundError as error:
        return {"skip": f"needs {error.name}"}
    if not getattr(case, "APPLIES", True):
        return {"skip": "no such leak on this interpreter"}
    gc.collect()
    gc.disable()
    case.plant()
    if case.VERDICTS != ["garbage"]:
        gc.collect()
        gc.collect()
    live = heapgraph.snapshot()
    live.save(scratch / "case.heapgraph")
    found = {"live": answers(live), "loaded": answers(heapgraph.load(scratch / "case.heapgraph"))}
    alive = sum(not reference.expired() for reference in WATCH)
    planted = len(WATCH)
    case.release()
    gc.collect()
    return found | {
        "verdicts": case.VERDICTS,
        "expect": case.EXPECT,
        "reject": getattr(case, "REJECT", []),
        "planted": planted,
        "alive_after_looking": alive,
        "alive_after_release": sum(not reference.expired() for reference in WATCH),
    }


def report(name, pages):
    if pages:
        touch(pages)
    with tempfile.TemporaryDirectory() as scratch:
        print("\n" + json.dumps({"case": name} | examine(name, Path(scratch))), flush=True)


if __name__ == "__main__":
    folder = Path(__file__).parent / sys.argv[1]
    sys.path[:0] = str(folder), str(Path(__file__).parents[1] / "programs")
    from fork_server import resident_file_pages, touch

    for library in LIBRARIES if folder.name == "library_cases" else ():  # once for all the forks
        with contextlib.suppress(ModuleNotFoundError):
            importlib.import_module(library)
    with_a_tensor = torch.ones(1), heapgraph.snapshot()  # calibrates, once for all the forks
    del with_a_tensor
    names = sys.argv[2:] or sorted(path.stem for path in folder.glob("*.py"))
    late = {name for name in names if DYNAMO.search((folder / f"{name}.py").read_text())}
    for name in sorted(names, key=late.__contains__):
        if name in late:  # once for those forks; it would slow the others' snapshots
            importlib.import_module("torch._dynamo")
        gc.collect()
        gc.freeze()  # so that a case's collections walk only what it made
        arguments = name, resident_file_pages() if sys.platform == "linux" else []
        child = multiprocessing.get_context("fork").Process(target=report, args=arguments)
        child.start()
        child.join()
