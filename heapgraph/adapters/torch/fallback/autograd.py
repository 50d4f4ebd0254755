"""Reads autograd graphs: nodes, what they saved, and their hooks.

`_saved_*` is never read, since it runs unpack hooks and recomputes checkpoints; `_raw_saved_*`
does neither. Reading gives each node a Python object that lives as long as the node, and torch
frees a chain of those by recursion. So whole graphs are read only in a forked child.
"""

from collections import OrderedDict, deque
from collections.abc import Callable
from typing import Any

import numpy as np

from heapgraph.adapters.torch.api import Unavailable
from heapgraph.adapters.torch.tensors import TensorReader
from heapgraph.capture._walker import peek
from heapgraph.capture.findings import Claim, Edge
from heapgraph.capture.untracked import PythonReferences
from heapgraph.capture.walked import is_a
from heapgraph.graph.schema import Kind, Trait, TypeColumn, kinds

AUTOGRAD_TRAITS = Trait.AUTOGRAD | Trait.INSPECT
RAW_SAVED = "_raw_saved_"
WORD = np.dtype(np.uintp).itemsize

Getter = Callable[[Any], Any]


class GraphReader:
    """Makes a node of every autograd node that a tensor or a Python object leads to.

    Only a child may leave out `most_depth`, since reading everything changes the process.
    """

    def __init__(
        self, tensors: TensorReader, references: PythonReferences, most_depth: int | None
    ) -> None:
        self._references = references
        self.tensors, self.api, self.walked = tensors, tensors.api, tensors.walked
        self.edges = tensors.findings.edges
        self.most_depth = most_depth
        self.was_cut_short = False
        self._nodes: dict[int, int] = {}  # by the address of the Python object
        self._kept: list[object] = []  # so that no address is used twice
        self._unclaimed: set[int] = set()  # nodes whose Python object C++ may be holding
        self._unread: deque[tuple[Any, int, int]] = deque()
        self._slots: dict[int, list[tuple[str, Getter]]] = {}
        self._copy_slices = self.api.find("_C._functions.CopySlices")
        self._hooks_word: int | None = None
        self._look_for_hooks = most_depth is None and self._has_orphan_hooks()

    def read(self) -> None:
        for function, node, _ in self.walked.with_trait(Trait.AUTOGRAD):
            self._nodes[id(function)] = node
            self._unclaimed.add(node)
            self._unread.append((function, node, 0))
        if self.most_depth is None:  # a SavedTensor can outlive what it points into
            for saved, node, _ in self.walked.with_trait(Trait.SAVED_TENSOR):
                self._try("saved tensor", self._read_saved, node, saved, "saved tensor")
        depth = 0
        while self.tensors.unread or self.tensors.with_history or self._unread:
            self.tensors.read_pending()
            while self.tensors.with_history:
                self._try("tensor", self._read_history, depth)
            if self._unread:
                function, node, depth = self._unread.popleft()
                self._try("autograd node", self._read_node, function, node, depth)

    def _try(self, noun: str, read: Callable[..., None], *arguments: object) -> None:
        try:
            read(*arguments)
        except Unavailable:
            return  # one note names all the calls that are missing
        except Exception as error:
            self.tensors.findings.count_unreadable(noun, error)

    def _may_descend(self, depth: int) -> bool:
        allowed = self.most_depth is None or depth < self.most_depth
        self.was_cut_short |= not allowed
        return allowed

    def _read_history(self, depth: int) -> None:
        seen = self.tensors.with_history.pop()
        if not self._may_descend(depth):
            return
        function = self.api.grad_fn(seen.tensor)
        if function is not None:
            node = self._link(seen.node, function, ".grad_fn", depth + 1)
            self.tensors.name_hooks(node, self.api.hooks(seen.tensor), "tensor hooks")
        # The child ignores the warning, and so finds a grad that was assigned by hand.
        quiet = function is None or (self.most_depth is None and seen.in_python)
        if quiet and not self.api.retains_grad(seen.tensor):
            self.tensors.may_have_grad.append(seen)

    def _link(self, source: int, function: Any, name: str, depth: int) -> int:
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
        """A custom Function's context can shadow any name, so its base class is asked."""
        is_custom = is_a(function, self.api.function_base)
        return vars(self.api.function_base if is_custom else type(function))

    def _read_node(self, function: Any, node: int, depth: int) -> None:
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
            self.tensors.holds(node, function.variable, ".variable")
        elif self._may_descend(depth):
            for following, _ in members["next_functions"].__get__(function):
                if following is not None:
                    self._link(node, following, ".next_functions", depth + 1)
        if self.most_depth is None:
            self._read_extras(function, node, members)

    def _read_extras(self, function: Any, node: int, members: Any) -> None:
        """Both of these create what they do not find."""
        metadata = members["metadata"].__get__(function)
        if metadata:
            self._references.add([node], metadata, ".metadata")
        if self._look_for_hooks:
            for method, name in (("register_hook", "hooks"), ("register_prehook", "pre-hooks")):
                hooks = members[method](function, id).hooks_dict_ref()
                if len(hooks) > 1:
                    self.tensors.name_hooks(node, hooks, name)

    def _has_orphan_hooks(self) -> bool:
        """Whether native code holds any dict of hooks, which is keyed by integers."""
        graph = self.walked.graph
        dicts = graph.nodes_of_types(graph.types[:, TypeColumn.ADDRESS] == id(OrderedDict))
        edges = graph.edges_of(dicts[self.walked.external[dicts] > 0])
        return bool(graph.is_kind(edges, kinds(Kind.KEY_LITERAL)).any())

    def _read_saved(self, node: int, saved: Any, name: str) -> None:
        try:
            data, unpack = saved.data, saved.unpack_hook
        except AttributeError:
            self.api.missing.add("_C._autograd.SavedTensor.data")
            return
        if unpack is None:
            if data is not None:
                self.tensors.holds(node, data, name)
            return
        self._references.add([node], data, name)
        self._references.add([node], unpack, "unpack hook")
        pack = self._pack_hook(saved, id(unpack))
        if pack >= 0:
            self.edges.append(Edge(node, pack, Kind.NATIVE, "pack hook", Claim.PRESUMED))

    def _pack_hook(self, saved: Any, unpack: int) -> int:
        """The node of the pack hook, which has no getter, or -1.

        The saved variable points to a record in which the pack hook stands just before the unpack
        hook. Finding the known address there confirms the layout, and `peek` cannot crash.
        """
        instance = peek(id(saved) + object.__basicsize__, 1)
        words = peek(instance[0], 20) if instance else []
        for at in range(len(words)) if self._hooks_word is None else [self._hooks_word]:
            record = peek(words[at], 6) if words and words[at] % WORD == 0 else []
            if unpack in record[2:]:
                self._hooks_word = at
                before = self.walked.graph.nodes_at(record[1 : record.index(unpack, 2)])
                return int(max(before[before >= 0][-1:], default=-1))
        return -1
