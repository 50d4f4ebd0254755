"""The target's side of `heapgraph attach`.

The command may be of another release, so this function's name and its files stay as they are.
"""

import _thread
import json
import time
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path

from heapgraph._failures import explain
from heapgraph._guard import guarded
from heapgraph.graph.file import SUFFIX
from heapgraph.jobs.recorder import Recorder, within_room

SCRIPT_SECONDS = 0.05


def answer(folder: str) -> None:
    """Returns at once, so that the script which calls it is over and not in the snapshot."""
    _thread.start_new_thread(_save, (folder,))


@guarded
def _save(folder: str) -> None:
    """The target pauses only to fork."""
    time.sleep(SCRIPT_SECONDS)

    def reply(**content: str) -> None:
        with suppress(OSError):  # the asker has gone
            Path(folder, "partial").write_text(json.dumps(content))
            Path(folder, "partial").rename(Path(folder, "answer"))

    def finished(future: Future[Path]) -> None:
        error = future.exception()
        reply(error=explain(error)) if error else reply(path=str(future.result()))

    try:
        request = json.loads(Path(folder, "claimed").read_text())
        output = request["output"]
        path = output if output.endswith(SUFFIX) else Recorder(output).new_path("attach")
        within_room(path, request["redact"], request["compress"]).future.add_done_callback(finished)
    except Exception as error:
        reply(error=explain(error))
