"""Plants each leak in a fork, asks about its rows, and prints the answers and the truth as JSON.

`python tests/leaks/ask_rows.py FOLDER [NAME ...]`. The rows are those of the holders and of a diff.
The cut of each row that the case has made is really dropped, in a further fork where all that it
frees is measured.
"""

import contextlib
import gc
import importlib
import json
import multiprocessing
import re
import sys
from pathlib import Path

import torch
from drop import drop_cut, gone_since, owners_of_cut
from marker import NBYTES, WATCH

import heapgraph
from heapgraph._wording import format_bytes
from heapgraph.analysis.holders.objects import ObjectAttribution
from heapgraph.analysis.index.subtrees import charged_to
from heapgraph.results.base import details_of

LIBRARIES = ("transformers.trainer", "accelerate", "lightning", "peft", "matplotlib.pyplot")
DYNAMO = re.compile(r"torch\.(optim|compile|utils\.checkpoint)")  # what imports it


def in_fork(function, *arguments):
    """Return what a function returns in a fork, which leaves this process as it was."""
    ours, theirs = multiprocessing.Pipe()
    context = multiprocessing.get_context("fork")
    child = context.Process(target=lambda: theirs.send(function(*arguments)))
    child.start()
    theirs.close()
    with contextlib.suppress(EOFError):
        return ours.recv()
    return None


def is_about_the_case(snapshot, row):
    """Tell whether a row has storages, or Python objects that hold the planted ones."""
    heap = details_of(snapshot).heap
    below = charged_to(heap, details_of(row).object_ids.astype("int32"))
    return bool(row.storages) or NBYTES in heap.memory.nbytes(below[heap.memory.is_storage(below)])


def object_rows(snapshot):
    """List the rows of Python objects that the paths to the planted storages lead through."""
    heap = details_of(snapshot).heap
    storages = heap.memory.storages()
    above, _ = heap.path_tree(storages[heap.memory.nbytes(storages) == NBYTES])
    objects = ObjectAttribution(details_of(snapshot).attribution())
    numbers = set(objects.rows_of(above.nodes[~heap.hubs[above.nodes]]).tolist())
    return [objects.holder(number) for number in sorted(numbers - {-1})]


def planted_freed(snapshot, answer):
    """Drop an answer's cut here, collect once, and count the planted storages that are freed."""
    before = sum(each.expired() for each in WATCH)
    try:
        drop_cut(snapshot, answer)
    except NotImplementedError:
        return None
    gc.collect()
    return sum(each.expired() for each in WATCH) - before


def truth(snapshot, answer, control):
    """Drop an answer's cut in a fork, and return the bytes that are gone beyond `control`."""
    owners = owners_of_cut(snapshot, answer)  # or the fork would free those of other threads

    def measure():
        try:
            drop_cut(snapshot, answer)
        except NotImplementedError as error:
            return {"cannot": str(error)}
        owners.clear()
        freed = gone_since(snapshot, answer)
        return {**freed, "python": freed["python"] - control}

    return in_fork(measure) or {"failed": True}


def examine(name):
    try:
        case = importlib.import_module(name)
    except ModuleNotFoundError as error:
        return {"skip": f"needs {error.name}"}
    if not getattr(case, "APPLIES", True):
        return {"skip": "no such leak on this interpreter"}
    gc.collect()
    gc.disable()
    earlier = heapgraph.snapshot()
    case.plant()
    if case.VERDICTS != ["garbage"]:
        gc.collect()
        gc.collect()
    snapshot = heapgraph.snapshot()
    # Libraries' constants are the same in every case, and there may be hundreds.
    constants = {(row.fingerprint, len(row.storages)) for row in earlier.holders()}
    rows = [
        row for row in snapshot.holders() if (row.fingerprint, len(row.storages)) not in constants
    ]
    rows += object_rows(snapshot)
    rows += [row for row in snapshot.diff(earlier).grown if is_about_the_case(snapshot, row)]
    answers, truths = list(map(snapshot.retainers, rows)), {}
    cuts = [details_of(answer).cut_edges.tobytes() for answer in answers]
    # What goes although nothing is dropped, such as the caches of abstract classes after an import.
    control = in_fork(gone_since, snapshot)["python"] if any(cuts) else 0
    for cut, answer in zip(cuts, answers, strict=True):
        if cut and cut not in truths:
            truths[cut] = truth(snapshot, answer, control)
    return {
        "rows": [
            {
                "row": str(row),
                "figure": format_bytes(row.retained_bytes),
                "nbytes": row.retained_bytes,
                "text": str(answer),
                "is_enough": details_of(answer).outcome.frees_target,
                "staying": details_of(answer).outcome.staying,
                "promised": answer.freed_bytes,
                "freed": truths.get(cut),
            }
            for row, answer, cut in zip(rows, answers, cuts, strict=True)
        ],
        "planted_in_largest": sum(each.nbytes == NBYTES for each in rows[0].storages),
        "planted_freed": planted_freed(snapshot, answers[0]) if cuts[0] else None,
    }


def report(name, pages):
    if pages:
        touch(pages)
    print("\n" + json.dumps({"case": name} | examine(name)), flush=True)


if __name__ == "__main__":
    folder = Path(__file__).parent / sys.argv[1]
    sys.path[:0] = str(folder), str(Path(__file__).parents[1] / "programs")
    from fork_server import resident_file_pages, touch

    importlib.import_module("networkx")  # once for all the forks, like the rest
    for library in LIBRARIES if folder.name == "library_cases" else ():
        with contextlib.suppress(ModuleNotFoundError):
            importlib.import_module(library)
    with_a_tensor = torch.ones(1), heapgraph.snapshot()  # calibrates
    del with_a_tensor
    names = sys.argv[2:] or sorted(path.stem for path in folder.glob("*.py"))
    late = {name for name in names if DYNAMO.search((folder / f"{name}.py").read_text())}
    for name in sorted(names, key=late.__contains__):
        if name in late:
            importlib.import_module("torch._dynamo")
        gc.collect()
        gc.freeze()  # so that a case's collections walk only what it made
        pages = resident_file_pages() if sys.platform == "linux" else []
        arguments = name, pages
        child = multiprocessing.get_context("fork").Process(target=report, args=arguments)
        child.start()
        child.join()
