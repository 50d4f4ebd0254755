"""Has CUDA's allocator record stacks for as long as they are wanted, if nobody else does."""

from collections.abc import Callable
from typing import Any

from heapgraph._guard import guarded
from heapgraph.adapters.torch.api import Api, imported_torch
from heapgraph.adapters.torch.cuda_start import CudaStart

MAX_ENTRIES = 100_000
SWITCHES = ("_cuda_record_memory_history", "_cuda_record_memory_history_legacy")  # in torch._C


class CudaHistory:
    """Turns the history on, and off again unless the program has set it since.

    torch cannot say who set it last. So while the history is ours, its two switches are wrapped;
    the first call from the program puts them back, and the history is then the program's.
    """

    def __init__(self) -> None:
        self._start: CudaStart | None = None
        self._api: Api | None = None  # set while the history is ours
        self._switches: dict[str, Any] = {}

    def start(self) -> None:
        self._start = self._start or CudaStart(self._turn_on)

    def stop(self) -> None:
        start, api, self._start = self._start, self._api, None
        if start is not None:
            start.cancel()
        if api is not None:
            self._disown()
            api.call("cuda.memory._record_memory_history")(enabled=None)

    def _turn_on(self) -> None:
        """Start CUDA's memory history unless it is on, and watch for the program's setting it."""
        api = imported_torch()
        assert api is not None
        is_on = api.find("_C._cuda_isHistoryEnabled")
        if is_on is None or api.call("cuda.get_allocator_backend")() != "native" or is_on():
            return
        api.call("cuda.memory._record_memory_history")(stacks="python", max_entries=MAX_ENTRIES)
        self._api, namespace = api, vars(api.find("_C"))
        self._switches = {name: namespace[name] for name in SWITCHES if name in namespace}
        namespace.update({name: self._wrap_switch(each) for name, each in self._switches.items()})

    def _wrap_switch(self, switch: Callable[..., Any]) -> Callable[..., Any]:
        """Wrap one of torch's switches, so that a call of it hands the history to the program."""

        def set_by_program(*arguments: object, **options: object) -> Any:
            self._disown()
            return switch(*arguments, **options)

        return guarded(set_by_program)

    def _disown(self) -> None:
        """Put back torch's own switches, and leave the history to the program."""
        api, self._api = self._api, None
        if api is not None:
            vars(api.find("_C")).update(self._switches)
