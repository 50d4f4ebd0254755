"""The target's side of `heapgraph attach`.

The command may be of another release, so this function's name and its files stay as they are.
Nothing here may print or raise: a failure goes to the command, or nowhere if that has gone.
"""

import _thread
import errno
import json
import os
import time
from contextlib import suppress
from pathlib import Path
from types import BuiltinFunctionType

from heapgraph._failures import explain
from heapgraph._guard import guarded
from heapgraph.graph.file import SUFFIX
from heapgraph.jobs.recorder import (
    PendingSnapshot,
    SnapshotRequest,
    SnapshotSaver,
    describe_failure,
)
from heapgraph.system.cpython import forget_dummy_thread

SCRIPT_SECONDS = 0.05


def answer(folder: str) -> None:
    """Start a thread that answers the request for a snapshot in a folder.

    It returns at once if it can, so that the calling script is over and not in the snapshot.
    """
    # gevent's function would make a greenlet, which this thread never gets to run.
    if isinstance(_thread.start_new_thread, BuiltinFunctionType):
        with suppress(RuntimeError):  # there is no room for another thread, so this one does it
            _thread.start_new_thread(_save_and_reply, (folder,))
            return
    _save_and_reply(folder)


def _save_and_reply(folder: str) -> None:
    with suppress(BaseException):  # the command has gone, or reports that no answer came
        try:
            reply = {"path": _save(folder)}
        except BaseException as error:
            reply = {"error": _describe_in_one_line(error)}
        forget_dummy_thread(is_ours=True)
        _send(folder, reply)


@guarded
def _save(folder: str) -> str:
    """Save the snapshot that was asked for. The target pauses only to fork."""
    time.sleep(SCRIPT_SECONDS)
    request = json.loads(Path(folder, "claimed").read_bytes())
    output = request["output"]
    recorder = SnapshotSaver(output, request["redact"], request["compress"])
    path = output if output.endswith(SUFFIX) else recorder.new_path("attach")
    if os.path.lexists(path):
        raise FileExistsError(errno.EEXIST, "it exists already; choose another name", output)
    pending = PendingSnapshot(recorder, SnapshotRequest("attach"), path)
    pending.run()
    if pending.error is not None:
        raise pending.error
    return path


def _describe_in_one_line(error: BaseException) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {explain(error)}"
    return describe_failure(error).partition("\n")[0]


def _send(folder: str, reply: dict[str, str]) -> None:
    """Write the reply into the folder. Failing that, put the outcome in a file's name."""
    try:
        Path(folder, "partial").write_bytes(json.dumps(reply).encode())
        Path(folder, "partial").rename(Path(folder, "answer"))
    except OSError as error:  # a rename needs no descriptor and no space
        outcome = "the file was written" if "path" in reply else reply["error"][-100:]
        why = f"it cannot reply in the temporary directory ({explain(error)}); {outcome}"
        name = why.encode("ascii", "ignore")[:200].decode().replace("/", "|")
        Path(folder, "claimed").rename(Path(folder, f"failed {name}"))
