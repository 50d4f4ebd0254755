"""Has a forked child compute a value of any kind, and waits for it."""

import pickle
from collections.abc import Callable
from typing import Generic, TypeVar

from heapgraph._guard import Hidden
from heapgraph.system.fork import Attempt, Attempts, Failures

T = TypeVar("T")


class ForkedWork(Hidden, Generic[T]):
    """Work that starts at once in a child, which may take `seconds`. Raises CannotFork.

    The work may not import or take a lock, since the lock's holder does not exist in the child.
    """

    def __init__(
        self,
        work: Callable[[Attempt], T],
        seconds: int,
        failures: Failures | None = None,
        *,
        reads_gpus: bool = False,
    ) -> None:
        self._attempts = Attempts(
            lambda attempt: pickle.dumps(work(attempt)), seconds, failures, reads_gpus=reads_gpus
        )

    def cancel(self) -> None:
        """End the child, in place of asking for the result."""
        self._attempts.cancel()

    def result(self, *, retries: bool = True) -> T:
        """Wait for what the work returns. Raises its OSError or OverflowError, or ChildError."""
        try:
            while not self._attempts.poll(retries=retries):
                self._attempts.wait()
        finally:
            self._attempts.cancel()
        pickled, self._attempts.value = self._attempts.value, None
        value: T = pickle.loads(pickled)
        return value
