"""Takes out of a trace the copies that torch makes only because a dispatch mode is on.

Under any mode, autograd sums gradients out of place, some backward formulas fill a copy of their
zeros, and `linear` and attention add their bias to a copy of a product. Without one they work in
place. Such an operator is known by its first input, which is freed as soon as it has run.
"""

from typing import Any

from heapgraph._guard import Hidden
from heapgraph.adapters.torch.api import Api
from heapgraph.capture.steps import NEVER, MemoryStep, StorageLifetime, Trace
from heapgraph.graph.schema import Phase

SUM = "aten::add.Tensor"
FILLS = ("index_put", "index_add", "scatter.src", "scatter_add", "masked_scatter", "put")
OPERATORS = frozenset({SUM, *(f"aten::{name}" for name in FILLS)})
PRODUCTS = ("aten::_unsafe_view", "aten::mm", "aten::bmm")


class ModeCopies(Hidden):
    """Looks at each operator when it has run, and again when the next one starts."""

    def __init__(self, api: Api, trace: Trace) -> None:
        self._api, self._trace = api, trace
        self._suspected: tuple[StorageLifetime, StorageLifetime] | None = None  # input and copy

    def note_copy(
        self, first: Any, inputs: list[StorageLifetime], made: list[StorageLifetime]
    ) -> None:
        """Note if the latest operator, one of OPERATORS, may have copied its `first` argument."""
        api, site, previous = self._api, self._trace.sites[-1], self._trace.sites[-2:][0]
        if not inputs or not made or inputs[0].nbytes != made[0].nbytes:
            return
        if site.phase == Phase.BACKWARD and not api.call("is_grad_enabled")():
            with api.call("_C.DisableTorchFunction")():
                is_ours = len(inputs) > 1 and not api.call("_C.TensorBase._is_view")(first)
        else:  # one stack means one call from Python
            is_ours = previous.stack is site.stack and previous.operator in PRODUCTS
        self._suspected = (inputs[0], made[0]) if is_ours else None

    def discount(self) -> None:
        """Take the suspected copy's bytes out of the trace, if its original has been freed."""
        if self._suspected is not None:
            (original, copy), self._suspected = self._suspected, None
            if original.died != NEVER:
                steps = self._trace.steps[copy.device]
                time, before, after, highest = steps[-1]
                steps[-1] = MemoryStep(time, before, after - copy.nbytes, highest - copy.nbytes)
