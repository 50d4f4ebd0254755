"""The failure of a leak assertion."""

from typing import Any

from heapgraph._snapshot import Snapshot


class LeakError(AssertionError):
    """A leak assertion failed. `snapshot` is the heap at the failure, to save or to query."""

    __module__ = "heapgraph"
    snapshot: Snapshot | None

    def __init__(self, message: str, snapshot: Snapshot | None = None) -> None:
        super().__init__(message)
        self.snapshot = snapshot

    def __reduce__(self) -> Any:
        return type(self), self.args  # a live snapshot cannot leave its process
