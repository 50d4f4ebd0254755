"""The target's side of `heapgraph attach`.

The command may be of another release, so this function's name and its files stay as they are.
"""

import _thread
import json
import time
from contextlib import suppress
from pathlib import Path
from types import BuiltinFunctionType

from heapgraph._failures import explain
from heapgraph._guard import guarded
from heapgraph.capture.child import NoRoom
from heapgraph.graph.file import SUFFIX
from heapgraph.jobs.recorder import Recorder, within_room

SCRIPT_SECONDS = 0.05


def answer(folder: str) -> None:
    """Returns at once, so that the script which calls it is over and not in the snapshot."""
    if isinstance(_thread.start_new_thread, BuiltinFunctionType):
        _thread.start_new_thread(_save, (folder,))
    else:  # gevent's would make a greenlet, which this thread never gets to run
        _save(folder)


@guarded
def _save(folder: str) -> None:
    """The target pauses only to fork."""
    time.sleep(SCRIPT_SECONDS)
    try:
        request = json.loads(Path(folder, "claimed").read_text())
        output = request["output"]
        path = output if output.endswith(SUFFIX) else Recorder(output).new_path("attach")
        reply = {"path": str(within_room(path, request["redact"], request["compress"]).run())}
    except Exception as error:
        reply = {"error": str(error) if isinstance(error, NoRoom) else explain(error)}
    with suppress(OSError):  # the asker has gone
        Path(folder, "partial").write_text(json.dumps(reply))
        Path(folder, "partial").rename(Path(folder, "answer"))
