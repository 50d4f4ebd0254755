"""Reads autograd graphs: nodes, what they saved, and their hooks.

`_saved_*` is never read, since it runs unpack hooks and recomputes checkpoints; `_raw_saved_*`
does neither. Reading gives each node a Python object that lives as long as the node, and torch
frees a chain of those by recursion. So whole graphs are read only in a forked child.
"""

from collections import OrderedDict, deque
from collections.abc import Callable
from typing import Any

from heapgraph.adapters.torch.api import Unavailable
from heapgraph.adapters.torch.fallback.tensors import TensorReader
from heapgraph.adapters.torch.shared import AUTOGRAD_TRAITS, RAW_SAVED
from heapgraph.capture.findings import Claim, Edge
from heapgraph.capture.python.untracked import PythonReferences
from heapgraph.graph.schema import Kind, Trait, TypeColumn, kinds
from heapgraph.system.introspect import is_a, namespace_of
from heapgraph.system.structs.torch import find_hooks

Getter = Callable[[Any], Any]


class GraphReader:
    """Makes a node of every autograd node that a tensor or a Python object leads to.

    Only a child may leave out `max_depth`, since reading everything changes the process.
    """

    def __init__(
        self, tensors: TensorReader, references: PythonReferences, max_depth: int | None
    ) -> None:
        self._references = references
        self.tensors, self.api, self.walked = tensors, tensors.api, tensors.walked
        self.edges = tensors.findings.edges
        self.max_depth = max_depth
        self.was_cut_short = False
        self._nodes: dict[int, int] = {}  # by the address of the Python object
        self._kept: list[object] = []  # so that no address is used twice
        self._unclaimed: set[int] = set()  # nodes whose Python object C++ may be holding
        self._unread: deque[tuple[Any, int, int]] = deque()
        self._slots: dict[int, list[tuple[str, Getter]]] = {}
        self._copy_slices = self.api.find("_C._functions.CopySlices")
        self._hooks_word: int | None = None
        self._look_for_hooks = max_depth is None and self._has_orphan_hooks()

    def read(self) -> None:
        """Read every autograd node that a tensor or a Python object leads to, breadth-first."""
        for function, node, _ in self.walked.with_trait(Trait.AUTOGRAD):
            self._nodes[id(function)] = node
            self._unclaimed.add(node)
            self._unread.append((function, node, 0))
        if self.max_depth is None:  # a SavedTensor can outlive what it points into
            for saved, node, _ in self.walked.with_trait(Trait.SAVED_TENSOR):
                self._try_to_read("saved tensor", self._read_saved, node, saved, "saved tensor")
        depth = 0
        while self.tensors.unread or self.tensors.with_history or self._unread:
            self.tensors.read_pending()
            while self.tensors.with_history:
                self._try_to_read("tensor", self._read_next_grad_fn, depth)
            if self._unread:
                function, node, depth = self._unread.popleft()
                self._try_to_read("autograd node", self._read_node, function, node, depth)

    def _try_to_read(self, noun: str, read: Callable[..., None], *arguments: object) -> None:
        """Call `read`, and count the object as unreadable if that fails."""
        try:
            read(*arguments)
        except Unavailable:
            return  # one note names all the calls that are missing
        except Exception as error:
            self.tensors.findings.count_unreadable(noun, error)

    def _may_descend(self, depth: int) -> bool:
        """Return whether a depth is within the limit, and remember if one was not."""
        allowed = self.max_depth is None or depth < self.max_depth
        self.was_cut_short |= not allowed
        return allowed

    def _read_next_grad_fn(self, depth: int) -> None:
        """Link the next waiting tensor to its grad_fn, and queue it if it may have a gradient."""
        seen = self.tensors.with_history.pop()
        if not self._may_descend(depth):
            return
        function = self.api.grad_fn(seen.tensor)
        if function is not None:
            node = self._link(seen.node, function, ".grad_fn", depth + 1)
            self.tensors.name_hooks(node, self.api.hooks(seen.tensor), "tensor hooks")
        # The child ignores the warning, and so finds a grad that was assigned by hand.
        quiet = function is None or (self.max_depth is None and seen.in_python)
        if quiet and not self.api.retains_grad(seen.tensor):
            self.tensors.may_have_grad.append(seen)

    def _link(self, source: int, function: Any, name: str, depth: int) -> int:
        """Add an edge to an autograd node, which is queued if it is new. Returns the node's id."""
        node = self._nodes.get(id(function))
        if node is None:
            traits = AUTOGRAD_TRAITS
            if type(function) is self._copy_slices:
                traits |= Trait.INCOMPLETE
            node = self._nodes[id(function)] = self.tensors.add_node(function, traits)
            self._kept.append(function)
            self._unread.append((function, node, depth))
        claim = Claim.COUNTED if node in self._unclaimed else Claim.NONE
        self._unclaimed.discard(node)
        self.edges.append(Edge(source, node, Kind.NATIVE, name, claim))
        return node

    def _members(self, function: Any) -> Any:
        """Return a node's getters. A custom Function can shadow any, so its base's are used."""
        is_custom = is_a(function, self.api.function_base)
        return namespace_of(self.api.function_base if is_custom else type(function))

    def _read_node(self, function: Any, node: int, depth: int) -> None:
        """Add an autograd node's edges to its saved tensors and to the nodes that follow it."""
        members = self._members(function)
        slots = self._slots.get(id(type(function)))
        if slots is None:
            slots = self._slots[id(type(function))] = [
                (f"saved {name.removeprefix(RAW_SAVED)!r}", member.__get__)
                for name, member in members.items()
                if name.startswith(RAW_SAVED)
            ]
        for name, getter in slots:
            try:
                saved = getter(function)
            except RuntimeError:  # released by backward
                continue
            if type(saved) is tuple:
                for at, item in enumerate(saved):
                    self._read_saved(node, item, f"{name}[{at}]")
            elif saved is not None:
                self._read_saved(node, saved, name)
        if type(function) is self.api.accumulate_grad:
            self.tensors.add_holder(node, function.variable, ".variable")
        elif self._may_descend(depth):
            for following, _ in members["next_functions"].__get__(function):
                if following is not None:
                    self._link(node, following, ".next_functions", depth + 1)
        if self.max_depth is None:
            self._read_metadata_and_hooks(function, node, members)

    def _read_metadata_and_hooks(self, function: Any, node: int, members: Any) -> None:
        """Add edges to a node's metadata and hooks. Asking creates them, so only a child may."""
        metadata = members["metadata"].__get__(function)
        if metadata:
            self._references.add([node], metadata, ".metadata")
        if self._look_for_hooks:
            for method, name in (("register_hook", "hooks"), ("register_prehook", "pre-hooks")):
                hooks = members[method](function, id).hooks_dict_ref()
                if len(hooks) > 1:
                    self.tensors.name_hooks(node, hooks, name)

    def _has_orphan_hooks(self) -> bool:
        """Return whether native code holds any dict of hooks, which is keyed by integers."""
        graph = self.walked.graph
        dicts = graph.nodes_of_types(graph.types[:, TypeColumn.ADDRESS] == id(OrderedDict))
        edges = graph.edges_of(dicts[self.walked.external[dicts] > 0])
        return bool(graph.is_kind(edges, kinds(Kind.KEY_LITERAL)).any())

    def _read_saved(self, node: int, saved: Any, name: str) -> None:
        """Add a node's edge to one saved tensor, or to its packed value and its hooks."""
        try:
            data, unpack = saved.data, saved.unpack_hook
        except AttributeError:
            self.api.missing.add("_C._autograd.SavedTensor.data")
            return
        if unpack is None:
            if data is not None:
                self.tensors.add_holder(node, data, name)
            return
        self._references.add([node], data, name)
        self._references.add([node], unpack, "unpack hook")
        # The pack hook has no getter.
        self._hooks_word, words = find_hooks(saved, id(unpack), self._hooks_word)
        objects = self.walked.graph.nodes_at(words).tolist() if words else []
        if packs := [each for each in objects if each >= 0]:
            self.edges.append(Edge(node, packs[-1], Kind.NATIVE, "pack hook", Claim.PRESUMED))
