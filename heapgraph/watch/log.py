"""The watchers' logger, and the wrapper that keeps their failures from reaching the program."""

import logging
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from heapgraph._failures import is_debugging
from heapgraph.capture._walker import call_with_signals

logger = logging.getLogger("heapgraph")


class SafeCallback:
    """Calls a function from inside the collector. Its first failure is logged, and none escapes.

    The user's functions run as any other code does. Ours run with signal handlers held.
    """

    def __init__(
        self, function: Callable[[Any], object], title: str, *, is_users: bool = True
    ) -> None:
        self._function, self._title, self._is_users = function, title, is_users
        self._has_failed = False

    def __call__(self, argument: Any) -> None:
        try:
            if self._is_users:
                call_with_signals(self._function, argument)
            else:
                self._function(argument)
        except KeyboardInterrupt:
            raise  # the hook delivers it again when the collection is over
        except BaseException:
            if is_debugging() and not self._is_users:
                raise
            level = logging.DEBUG if self._has_failed else logging.ERROR
            self._has_failed = True
            # As text: a record that held the exception would hold the garbage through its frames.
            with suppress(Exception):  # logging has failed too, and nothing is left to tell
                details = traceback.format_exc().rstrip()
                logger.log(level, "%s failed; the program goes on.\n%s", self._title, details)
