"""Traces a step: each operator, the storages that it uses and makes, and the memory it takes."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from types import FunctionType
from typing import Any

from heapgraph._guard import Hidden, Suspension, guarded, guarded_with_exit
from heapgraph.adapters.torch.api import Api
from heapgraph.adapters.torch.oom import is_out_of_memory
from heapgraph.adapters.torch.recording import copies
from heapgraph.adapters.torch.recording._operands import Operands
from heapgraph.adapters.torch.recording.allocations import LIFT_FRESH, STORAGE_SITES, operator_name
from heapgraph.adapters.torch.recording.mode import dispatch_mode
from heapgraph.adapters.torch.recording.sites import SiteFinder
from heapgraph.adapters.torch.recording.temporaries import MEASURED_TYPES, CpuBlock, TemporaryMeter
from heapgraph.capture.steps import (
    Look,
    LookResult,
    MemoryStep,
    OperatorSite,
    StepListener,
    StorageLifetime,
    Trace,
)
from heapgraph.graph.schema import COMPILED_REGION, Phase
from heapgraph.system._process import HeldSignals

UNMEASURED = ("aten::resize_", "aten::resize_as_", "aten::set_")  # they free their input's block
MIN_MEASURED_SHARE = 0.001  # of all memory; an operator with smaller inputs is not profiled
ABSENT = object()


def _call_holding(arguments: object, result: object, function: Callable[[], Any]) -> Any:
    """Call a function from a frame whose variables hold an operator's arguments and result."""
    return function()


@contextmanager
def _replaced(kind: type, name: str, method: object) -> Iterator[None]:
    """Replace a class's method for the length of the block."""
    own = vars(kind).get(name, ABSENT)
    setattr(kind, name, method)
    try:
        yield
    finally:
        if own is ABSENT:
            delattr(kind, name)
        else:
            setattr(kind, name, own)


class Tracer(Hidden):
    """Fills in a `Trace` while its blocks run, and records allocations as well."""

    def __init__(self, api: Api, trace: Trace, listener: StepListener) -> None:
        self._api, self._trace, self._listener = api, trace, listener
        self._sites, self._meter = SiteFinder(api), TemporaryMeter(api)
        self._operands = Operands(api.tensor_base, api.has_storage, api.storage_identity_of)
        self._without_overrides = api.call("_C.DisableTorchFunction")
        self._next_node = api.call("_C._autograd._get_sequence_nr")
        self._forward_sites: dict[int, OperatorSite] = {}  # by the number of each one's node
        self._is_in_region = False
        self._copies = copies.ModeCopies(api, trace)
        # With torch's globals, this frame counts as a library's: its variables show, as in use.
        code = _call_holding.__code__.replace(
            co_name="<operator>", co_qualname="<operator>", co_filename="<torch>", co_firstlineno=0
        )
        self._call_holding = FunctionType(code, vars(api.torch))

    @contextmanager
    def block(self) -> Iterator[None]:
        """Trace this thread's operators for the length of the block."""
        # Resizing and compiled regions change memory past the dispatcher, so those are wrapped.
        self._sites.start_step()
        with ExitStack() as stack:
            storage = self._api.find("UntypedStorage")
            stack.enter_context(_replaced(storage, "resize_", self._traced_resize(storage.resize_)))
            if (output_code := sys.modules.get("torch._inductor.output_code")) is not None:
                region = output_code.CompiledFxGraph
                traced = self._traced_region(region.__call__)
                stack.enter_context(_replaced(region, "__call__", traced))
            stack.enter_context(dispatch_mode(self._run_operator))
            yield
        self._trace.settle()
        self._copies.discount()

    def _traced_resize(self, resize: Callable[[Any, int], Any]) -> Callable[[Any, int], Any]:
        """Wrap a storage's `resize_`, so that the trace hears of the new size."""

        def resize_(storage: Any, nbytes: int) -> Any:
            result, api = resize(storage, nbytes), self._api
            self._trace.settle()
            if (lifetime := self._trace.alive.get(api.storage_identity(storage))) is not None:
                self._trace.resize(lifetime, 0, nbytes)
            return result

        return guarded(resize_)

    def _traced_region(self, call: Callable[..., Any]) -> Callable[..., Any]:
        """Wrap the call of a compiled region, so that it is traced as one operator."""

        def run_region(outside: Suspension, region: Any, inputs: list[Any]) -> Any:
            whole = partial(outside, call, region, inputs)
            if self._is_in_region or not self._api.call("_C._len_torch_dispatch_stack")():
                return whole()  # nested, or on a thread that is not traced
            self._is_in_region = True
            try:
                return self._run(COMPILED_REGION, whole, inputs)
            finally:
                self._is_in_region = False

        return guarded_with_exit(run_region)

    def _run_operator(self, operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Run an operator, and trace it unless it is inside a compiled region."""
        if self._is_in_region:
            return operator(*args, **kwargs)
        call = partial(operator, *args, **kwargs)
        return self._run(operator_name(operator), call, (args, kwargs))

    def _run(self, name: str, call: Callable[[], Any], arguments: Any) -> Any:
        """Run an operator or a compiled region, and record its storages and memory in the trace."""
        # A region frees its inputs as it goes, so no variable here may have a tensor meanwhile.
        trace, listener, time = self._trace, self._listener, len(self._trace.sites)
        with HeldSignals(), self._without_overrides():
            inputs = self._start(name, arguments)
        before, made = dict(trace.levels), list[StorageLifetime]()
        listener.before(time, self._make_look(arguments, None))

        def finish_and_list_blocks(result: object) -> list[CpuBlock]:
            with HeldSignals(), self._without_overrides():
                made.extend(self._finish(name, result))
            kept = [each for each in inputs if each() is not None and name == COMPILED_REGION]
            return _cpu_blocks([*kept, *made])

        try:
            if self._should_measure(name, inputs):
                may_free = _cpu_blocks(inputs) if name == COMPILED_REGION else []
                result, added = self._meter.measure(call, may_free, finish_and_list_blocks)
            else:
                result, added = call(), {}
                finish_and_list_blocks(result)
        except Exception as error:
            if is_out_of_memory(error):
                listener.ran_out(time, self._make_look(arguments, None), error)
            raise
        for device in {lifetime.device for lifetime in (*inputs, *made)}:
            start, end = before.get(device, 0), trace.levels[device]
            highest = max(start + added.get(device.partition(":")[0], 0), start, end)
            trace.steps.setdefault(device, []).append(MemoryStep(time, start, end, highest))
        if name in copies.OPERATORS:
            self._copies.note_copy(arguments[0][0], inputs, made)
        listener.after(time, self._make_look(arguments, result))
        return result

    def _start(self, name: str, arguments: object) -> list[StorageLifetime]:
        """Enter an operator in the trace, and return the lifetimes of its inputs."""
        trace, inputs = self._trace, self._operands(arguments)
        trace.settle()
        self._copies.discount()
        site = self._sites.site(name, inputs.values())
        trace.sites.append(site)
        if site.phase != Phase.BACKWARD:  # an operator's node is made before it runs
            self._forward_sites.setdefault(self._next_node() - 1, site)
        lifetimes = self._record_uses(inputs)
        if name == LIFT_FRESH:
            self._record_as_made(lifetimes, inputs)
        return lifetimes

    def _finish(self, name: str, result: object) -> list[StorageLifetime]:
        """Enter an operator's results in the trace, and return the lifetimes of the new ones."""
        trace, outputs = self._trace, self._operands(result)
        trace.settle()
        known = len(trace.lives)
        self._record_uses(outputs)
        self._record_as_made(trace.lives[known:], outputs)
        return trace.lives[known:]

    def _record_as_made(self, lifetimes: list[StorageLifetime], tensors: dict[int, Any]) -> None:
        """Record that the latest operator has made these storages."""
        for lifetime in lifetimes:
            lifetime.is_made = True
            storage = self._api.storage(tensors[lifetime.key])
            STORAGE_SITES.record(lifetime.key, storage, self._trace.sites[-1])

    def _record_uses(self, tensors: dict[int, Any]) -> list[StorageLifetime]:
        """Record that the latest operator uses some tensors. Returns their storages' lifetimes."""
        # Fake tensors and wrappers have no memory, and are left out.
        api, trace, lifetimes = self._api, self._trace, []
        for position, (key, tensor) in enumerate(tensors.items()):
            lifetime, address = trace.alive.get(key), api.data_address(tensor)
            if lifetime is None and address:
                storage = api.storage(tensor)
                place = str(api.storage_device(storage)), address, api.storage_nbytes(storage)
                lifetime = trace.begin(storage, key, place, position)
            elif lifetime is None:
                continue
            elif address != lifetime.address:
                trace.resize(lifetime, address, api.storage_nbytes(lifetime()))
            trace.use(lifetime)
            lifetimes.append(lifetime)
        return lifetimes

    def _should_measure(self, name: str, inputs: list[StorageLifetime]) -> bool:
        """Return whether to profile an operator's temporaries. Notes why if that is impossible."""
        trace = self._trace
        if not trace.measures_temporaries or not inputs or name.startswith(UNMEASURED):
            return False
        device = max(inputs, key=lambda lifetime: lifetime.nbytes).device
        if sum(lifetime.nbytes for lifetime in inputs) < MIN_MEASURED_SHARE * trace.levels[device]:
            return False
        if not device.startswith(MEASURED_TYPES):
            trace.unmeasured[device] = "its allocator does not show them"
        elif not self._meter.is_ready():
            trace.unmeasured[device] = self._meter.obstacle
        return device not in trace.unmeasured

    def _make_look(self, arguments: object, result: object) -> Look:
        """Return a function that runs a callback while an operator's operands are held."""
        # A `partial` would be called through C, and so show in the snapshot as a native holder.
        return lambda function: self._look(arguments, result, function)

    def _look(self, arguments: object, result: object, function: Callable[[], Any]) -> LookResult:
        """Run a callback while holding the operands, and find the running node's forward site."""
        # This gives one node a Python object. A long chain of those could crash its freeing.
        node = self._api.call("_C._current_autograd_node")()
        number = None if node is None else node._sequence_nr()  # noqa: SLF001
        del node
        forward = None if number is None else self._forward_sites.get(number)
        return LookResult(self._call_holding(arguments, result, function), forward)


def _cpu_blocks(lifetimes: list[StorageLifetime]) -> list[CpuBlock]:
    on_cpu = (lifetime for lifetime in lifetimes if lifetime.device == "cpu")
    return [CpuBlock(lifetime.address, lifetime.nbytes) for lifetime in on_cpu if lifetime.nbytes]
