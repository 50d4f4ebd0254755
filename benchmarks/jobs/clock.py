"""How long a job of this folder works, after its imports."""

import os
import time

SECONDS = float(os.environ.get("JOB_SECONDS", "15"))
_end = []


def is_over():
    """Tell whether the time is up, which starts at the first call."""
    _end[:] = _end or [time.monotonic() + SECONDS]
    return time.monotonic() > _end[0]
