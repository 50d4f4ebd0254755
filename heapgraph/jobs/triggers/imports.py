"""Tells when a program's imports are over, before which a snapshot is no fair baseline."""

import sys
from time import monotonic

from heapgraph.system.cpython import is_any_import_running

QUIET_SECONDS, QUIET_IN_IMPORT_SECONDS = 0.2, 5.0
MAX_IMPORT_SECONDS = 300.0  # that are waited for


class ImportWatch:
    """Notices new modules, as long as it is asked often."""

    def __init__(self) -> None:
        self._module_count, self._imported_at = -1, 0.0

    def is_quiet(self) -> bool:
        """Return whether no module has been imported for a while."""
        # One import can take seconds, but a program may also do all its work inside one.
        if self._module_count != len(sys.modules):
            self._module_count, self._imported_at = len(sys.modules), monotonic()
        quiet = QUIET_IN_IMPORT_SECONDS if is_any_import_running() else QUIET_SECONDS
        return monotonic() - self._imported_at >= quiet
