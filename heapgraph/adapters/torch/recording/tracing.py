"""Traces a step: each operator, the storages that it uses and makes, and the memory it takes."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from types import FunctionType
from typing import Any

from heapgraph._guard import Hidden, Suspension, guarded, guarded_with_exit
from heapgraph.adapters.torch._operands import Operands
from heapgraph.adapters.torch.api import Api
from heapgraph.adapters.torch.oom import is_out_of_memory
from heapgraph.adapters.torch.recording import copies
from heapgraph.adapters.torch.recording.allocations import LEDGER, LIFT_FRESH, name_of
from heapgraph.adapters.torch.recording.mode import dispatch_mode
from heapgraph.adapters.torch.recording.sites import Sites
from heapgraph.adapters.torch.recording.temporaries import MEASURED_TYPES, Block, Meter
from heapgraph.capture._walker import HeldSignals
from heapgraph.capture.steps import Life, Look, Moment, Site, Step, StepListener, Trace
from heapgraph.graph.schema import COMPILED_REGION, Phase

UNMEASURED = ("aten::resize_", "aten::resize_as_", "aten::set_")  # they free their input's block
LEAST_MEASURED_SHARE = 0.001  # of all memory; an operator with smaller inputs is not profiled
ABSENT = object()


def _hold(arguments: object, result: object, function: Callable[[], Any]) -> Any:
    return function()


@contextmanager
def _replaced(kind: type, name: str, method: object) -> Iterator[None]:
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
        self._sites, self._meter = Sites(api), Meter(api)
        self._operands = Operands(api.tensor_base, api.has_storage, api.storage_identity_of)
        self._without_overrides = api.call("_C.DisableTorchFunction")
        self._next_node = api.call("_C._autograd._get_sequence_nr")
        self._forward_sites: dict[int, Site] = {}  # by the number of the node that each made
        self._is_in_region = False
        self._copies = copies.Copies(api, trace)
        # With torch's globals, this frame counts as a library's: its variables show, as in use.
        code = _hold.__code__.replace(
            co_name="<operator>", co_qualname="<operator>", co_filename="<torch>", co_firstlineno=0
        )
        self._hold = FunctionType(code, vars(api.torch))

    @contextmanager
    def block(self) -> Iterator[None]:
        """Two things change memory past the dispatcher, so for now their methods are wrapped."""
        self._sites.start_step()
        with ExitStack() as stack:
            storage = self._api.find("UntypedStorage")
            stack.enter_context(_replaced(storage, "resize_", self._watched(storage.resize_)))
            if (output_code := sys.modules.get("torch._inductor.output_code")) is not None:
                region = output_code.CompiledFxGraph
                stack.enter_context(_replaced(region, "__call__", self._as_one(region.__call__)))
            stack.enter_context(dispatch_mode(self._run_operator))
            yield
        self._trace.settle()
        self._copies.discount()

    def _watched(self, resize: Callable[[Any, int], Any]) -> Callable[[Any, int], Any]:
        def resize_(storage: Any, nbytes: int) -> Any:
            result, api = resize(storage, nbytes), self._api
            self._trace.settle()
            if (life := self._trace.alive.get(api.storage_identity(storage))) is not None:
                self._trace.resize(life, 0, nbytes)
            return result

        return guarded(resize_)

    def _as_one(self, call: Callable[[Any, list[Any]], Any]) -> Callable[[Any, list[Any]], Any]:
        def run(outside: Suspension, region: Any, inputs: list[Any]) -> Any:
            whole = partial(outside, call, region, inputs)
            if self._is_in_region or not self._api.call("_C._len_torch_dispatch_stack")():
                return whole()  # nested, or on a thread that is not traced
            self._is_in_region = True
            try:
                return self._run(COMPILED_REGION, whole, inputs)
            finally:
                self._is_in_region = False

        return guarded_with_exit(run)

    def _run_operator(self, operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self._is_in_region:
            return operator(*args, **kwargs)
        return self._run(name_of(operator), partial(operator, *args, **kwargs), (args, kwargs))

    def _run(self, name: str, call: Callable[[], Any], arguments: Any) -> Any:
        """A region frees its inputs as it goes, so no variable here may have a tensor meanwhile."""
        trace, listener, time = self._trace, self._listener, len(self._trace.sites)
        with HeldSignals(), self._without_overrides():
            inputs = self._start(name, arguments)
        before, made = dict(trace.levels), list[Life]()
        listener.before(time, self._looker(arguments, None))

        def blocks_left(result: object) -> list[Block]:
            with HeldSignals(), self._without_overrides():
                made.extend(self._finish(name, result))
            kept = [life for life in inputs if life() is not None and name == COMPILED_REGION]
            return _blocks([*kept, *made])

        try:
            if self._is_measured(name, inputs):
                may_free = _blocks(inputs) if name == COMPILED_REGION else []
                result, added = self._meter.measure(call, may_free, blocks_left)
            else:
                result, added = call(), {}
                blocks_left(result)
        except Exception as error:
            if is_out_of_memory(error):
                listener.ran_out(time, self._looker(arguments, None), error)
            raise
        for device in {life.device for life in (*inputs, *made)}:
            start, end = before.get(device, 0), trace.levels[device]
            highest = max(start + added.get(device.partition(":")[0], 0), start, end)
            trace.steps.setdefault(device, []).append(Step(time, start, end, highest))
        if name in copies.OPERATORS:
            self._copies.note(arguments[0][0], inputs, made)
        listener.after(time, self._looker(arguments, result))
        return result

    def _start(self, name: str, arguments: object) -> list[Life]:
        """Enter an operator in the trace. Returns the lives of its inputs."""
        trace, inputs = self._trace, self._operands(arguments)
        trace.settle()
        self._copies.discount()
        site = self._sites.site(name, inputs.values())
        trace.sites.append(site)
        if site.phase != Phase.BACKWARD:  # an operator's node is made before it runs
            self._forward_sites.setdefault(self._next_node() - 1, site)
        lives = self._lives(inputs)
        if name == LIFT_FRESH:
            self._claim(lives, inputs)
        return lives

    def _finish(self, name: str, result: object) -> list[Life]:
        """Returns the lives that the operator has started."""
        trace, outputs = self._trace, self._operands(result)
        trace.settle()
        known = len(trace.lives)
        self._lives(outputs)
        self._claim(trace.lives[known:], outputs)
        return trace.lives[known:]

    def _claim(self, lives: list[Life], tensors: dict[int, Any]) -> None:
        """Take the latest operator for the one that made these."""
        for life in lives:
            life.is_made = True
            LEDGER.record(life.key, self._api.storage(tensors[life.key]), self._trace.sites[-1])

    def _lives(self, tensors: dict[int, Any]) -> list[Life]:
        """Note that the latest operator uses these. Fake tensors and wrappers have no memory."""
        api, trace, lives = self._api, self._trace, []
        for position, (key, tensor) in enumerate(tensors.items()):
            life, address = trace.alive.get(key), api.data_address(tensor)
            if life is None and address:
                storage = api.storage(tensor)
                place = str(api.storage_device(storage)), address, api.storage_nbytes(storage)
                life = trace.begin(storage, key, place, position)
            elif life is None:
                continue
            elif address != life.address:
                trace.resize(life, address, api.storage_nbytes(life()))
            trace.use(life)
            lives.append(life)
        return lives

    def _is_measured(self, name: str, inputs: list[Life]) -> bool:
        trace = self._trace
        if not trace.measures_temporaries or not inputs or name.startswith(UNMEASURED):
            return False
        device = max(inputs, key=lambda life: life.nbytes).device
        if sum(life.nbytes for life in inputs) < LEAST_MEASURED_SHARE * trace.levels[device]:
            return False
        if not device.startswith(MEASURED_TYPES):
            trace.unmeasured[device] = "its allocator does not show them"
        elif not self._meter.is_ready():
            trace.unmeasured[device] = self._meter.obstacle
        return device not in trace.unmeasured

    def _looker(self, arguments: object, result: object) -> Look:
        """A `partial` would be called through C, and so show in the snapshot as a native holder."""
        return lambda function: self._look(arguments, result, function)

    def _look(self, arguments: object, result: object, function: Callable[[], Any]) -> Moment:
        # This gives one node a Python object. A long chain of those could crash its freeing.
        node = self._api.call("_C._current_autograd_node")()
        number = None if node is None else node._sequence_nr()  # noqa: SLF001
        del node
        forward = None if number is None else self._forward_sites.get(number)
        return Moment(self._hold(arguments, result, function), forward)


def _blocks(lives: list[Life]) -> list[Block]:
    return [
        Block(life.address, life.nbytes) for life in lives if life.device == "cpu" and life.nbytes
    ]
