"""Collects the questions that a report's sections lead to, and chooses which to answer."""

import hashlib
import math
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from heapgraph.analysis.cuts.choice import LOOK_BACK
from heapgraph.analysis.holders.attribution import Attribution
from heapgraph.analysis.holders.listing import without_constants
from heapgraph.analysis.holders.printed import target_for
from heapgraph.analysis.retainers.explain import retainers
from heapgraph.analysis.retainers.rows import row_retainers
from heapgraph.graph.schema import DROPPABLE, Array
from heapgraph.graph.sets import distinct
from heapgraph.results.base import Lazy, details_of
from heapgraph.results.holder import Holder, Target, targets_of
from heapgraph.results.peak import Finding
from heapgraph.results.report import Answer, HolderEntry, holder_key

# The time that answers may take is counted in units of work, so that a report comes out the same on
# any machine. An answer costs one, and another for each of these amounts.
NODES_PER_UNIT, REFERENCES_PER_UNIT, CHOICES_PER_UNIT = 3_000_000, 2000, 12
MAX_WORK = 200
HOLDERS_PER_PLACE = 4  # so that the last of a list comes before most other questions
NEVER = math.inf  # the place of a question that gets only its command


class _QueuedQuestion(NamedTuple):
    """A "what keeps this alive?" question that a report may answer."""

    answer: Answer
    place: float  # in the queue
    nodes: Array


def _identity(nodes: Array) -> bytes:
    """Hash a set of nodes, whatever their order."""
    return hashlib.blake2b(np.sort(nodes).astype(np.int32).tobytes(), digest_size=16).digest()


class QuestionQueue:
    """The questions that a report's rows link to. Asking one returns the key of its answer."""

    def __init__(self, attribution: Attribution) -> None:
        self._attribution, self._heap = attribution, attribution.heap
        self._asked: dict[str, _QueuedQuestion] = {}
        self._keys: dict[bytes, str] = {}  # by the nodes that are asked about
        graph = self._heap.graph
        self._holder_of_row = np.zeros(len(graph.storages), np.uint64)
        self._holder_of_row[attribution.storages - graph.first_storage] = attribution.fingerprints

    def _ask(self, answer: Answer, nodes: Array, place: float) -> str:
        """Queue a question about `nodes` at `place`, or move it up there. Returns its key."""
        if earlier := self._asked.get(answer.key):
            self._asked[answer.key] = earlier._replace(place=min(place, earlier.place))
            return answer.key
        if answer.holder is None:
            retention = Lazy(partial(retainers, self._heap, nodes.astype(np.int32)))
        else:
            retention = Lazy(partial(row_retainers, self._heap, [answer.holder]))
        answer = replace(answer, retention=retention)
        self._asked[answer.key] = _QueuedQuestion(answer, place, nodes)
        return answer.key

    def _blank_answer(self, holder: Holder, key: str) -> Answer:
        """Build a holder's `Answer`, as yet without its retainers."""
        attribution = self._attribution

        def target() -> Target:
            argument = target_for(attribution, holder)
            return Target(argument, isinstance(argument, str) or len(targets_of(holder)) == 1)

        return Answer(key, details_of(holder.path).expression(), Lazy(target), None, holder)

    def _entry(self, answer: Answer, holder: Holder, place: float) -> HolderEntry:
        """Queue the question about a holder, and return the entry that links to its answer."""
        key = self._ask(answer, targets_of(holder), place / HOLDERS_PER_PLACE)
        return HolderEntry(holder, self._heap.verdict(holder.path.root.id), key)

    def about_holder(self, holder: Holder, place: float) -> HolderEntry:
        """Queue a question about a whole holder, of storages or of Python objects."""
        key = holder_key(holder.fingerprint) if holder.storages else f"o{holder.fingerprint}"
        self._keys.setdefault(_identity(targets_of(holder)), key)
        return self._entry(self._blank_answer(holder, key), holder, place)

    def about_part(
        self, holder: Holder, place: float, *, is_growth: bool = False, idle: Finding | None = None
    ) -> HolderEntry:
        """Queue a question about part of a holder, such as what is new, idle or on one device."""
        answer = self._blank_answer(holder, f"r{len(self._asked)}")
        return self._entry(replace(answer, is_growth=is_growth, finding=idle), holder, place)

    def _holder_key_of(self, nodes: Array) -> str:
        """Return the key of the one queued holder that has all of some storages, or else ""."""
        rows = nodes - self._heap.graph.first_storage
        if rows.min() < 0 or len(holders := distinct(self._holder_of_row[rows])) > 1:
            return ""
        key = holder_key(f"{holders[0]:016x}")
        return key if key in self._asked else ""

    def about_storage(self, storage: int, title: str, place: float, example: str) -> str:
        """Queue a question about one storage. `example` is the key of one that is held alike."""
        target, nodes = Target(storage, True), np.array([storage])
        answer = Answer(f"s{storage}", title, Lazy(lambda: target), None, example=example)
        return self._ask(replace(answer, part_of=self._holder_key_of(nodes)), nodes, place)

    def about_storages(self, storages: Array, title: str, place: float) -> str:
        """Queue one question about some storages, which may be in any order and repeated."""
        storages = without_constants(self._attribution, distinct(storages))
        return self.about_nodes(self._heap.memory.largest_first(storages), title, place)

    def about_nodes(self, nodes: Array, title: str, place: float) -> str:
        """Queue one question about some storages, largest first, or objects, if it is new."""
        target = Target(int(nodes[0]), len(nodes) == 1)
        key = f"s{nodes[0]}"
        if len(nodes) > 1 or key not in self._asked:
            key = self._keys.setdefault(_identity(nodes), f"n{len(self._asked)}")
        answer = Answer(key, title, Lazy(lambda: target), None, part_of=self._holder_key_of(nodes))
        return self._ask(answer, nodes, place)

    def _work(self, nodes: Array) -> float:
        """Estimate the units of work that answering a question about `nodes` takes."""
        graph, (_, edges) = self._heap.graph, self._heap.path_to(int(nodes[0]))
        choices = min(int(graph.is_kind(edges, DROPPABLE).sum()), LOOK_BACK)
        near = len(edges) + len(self._heap.links.edges_into(nodes.astype(np.int32)))
        size = graph.node_count / NODES_PER_UNIT + near / REFERENCES_PER_UNIT
        return 1 + size + choices / CHOICES_PER_UNIT

    def answers(self, share: float) -> list[Answer]:
        """List the answers in queue order. Only those within `share` of MAX_WORK get retainers."""
        found, left = list[Answer](), MAX_WORK * share
        for answer, place, nodes in sorted(self._asked.values(), key=lambda each: each.place):
            work = self._work(nodes) if place and left > 0 and place < NEVER else 0
            is_answered = not place or 0 < work <= left  # what a list opens on is free
            left -= work if is_answered else 0
            found.append(answer if is_answered else replace(answer, retention=None))
        return found
