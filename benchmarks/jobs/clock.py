"""How long a job of this folder works, after its imports.

With ASSERTED_CALLS set, it works for as long as `assert_no_leak` calls for another turn of its
loop, in rounds of so many. Each process that does so leaves its verdict in a file, `PID.verdict`.
"""

import os
import threading
import time
from pathlib import Path

SECONDS = float(os.environ.get("JOB_SECONDS", "15"))
CALLS = int(os.environ.get("ASSERTED_CALLS", "0"))
_end = []
_may_go_on, _has_turned = threading.Semaphore(0), threading.Semaphore(0)


def _one_turn():
    _may_go_on.release()
    _has_turned.acquire()


def _assert_no_leak(verdict):
    import heapgraph

    _has_turned.acquire()
    try:
        heapgraph.assert_no_leak(_one_turn, CALLS)
    except heapgraph.LeakError:
        verdict.write_text("problems")
    else:
        verdict.write_text("healthy")
    _end[0] = 0.0
    _may_go_on.release()


def _is_asserted():
    """Wait for the assertion's next call, or tell whether every rank's assertion has ended."""
    if not _end:
        _end.append(float("inf"))
        verdict = Path(f"{os.getpid()}.verdict")
        verdict.touch()
        threading.Thread(target=_assert_no_leak, args=(verdict,), daemon=True).start()
    if not _end[0]:
        return all(path.read_text() for path in Path().glob("*.verdict"))
    _has_turned.release()
    _may_go_on.acquire()
    return False


def is_over():
    """Tell whether the time is up, which starts at the first call."""
    if CALLS:
        return _is_asserted()
    _end[:] = _end or [time.monotonic() + SECONDS]
    return time.monotonic() > _end[0]
