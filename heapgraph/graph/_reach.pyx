"""Breadth-first kernels: what is reachable, by which path, and what is lost without some edges."""

import numpy as np

from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t, uint64_t
from libc.stdlib cimport free, realloc
from libc.string cimport memcpy

from heapgraph.graph._common cimport poll, prefetch

from heapgraph.graph.schema import ALL_KINDS, KIND_MASK

cdef uint32_t _KIND_MASK = KIND_MASK

cdef enum:
    _UNSEEN = -1
    _START = -2
    _MANY = -2
    _FIRST_SEED = -3
    _BLOCKED = 0
    _OPEN = 1
    _BORDER = 2

UNSEEN, START, MANY = _UNSEEN, _START, _MANY
BLOCKED, OPEN, BORDER = _BLOCKED, _OPEN, _BORDER


def seed_origins(nodes):
    return _FIRST_SEED - nodes


cdef class _List:
    """A growing int32 list, so that a small search costs little in a large graph."""

    cdef int32_t *items
    cdef int64_t size, capacity

    def __dealloc__(self):
        free(self.items)

    cdef inline int add(self, int32_t item) except -1 nogil:
        cdef void *grown
        if self.size == self.capacity:
            grown = realloc(self.items, (2 * self.capacity + 64) * sizeof(int32_t))
            if grown == NULL:
                with gil:
                    raise MemoryError("no memory for a search of the heap graph")
            self.items = <int32_t *>grown
            self.capacity = 2 * self.capacity + 64
        self.items[self.size] = item
        self.size += 1
        return 0

    cdef object array(self):
        result = np.empty(self.size, np.int32)
        cdef int32_t[::1] view = result
        if self.size:
            memcpy(&view[0], self.items, self.size * sizeof(int32_t))
        return result


cdef class Links:
    """A graph that can be searched in both directions.

    The edges into a node form a linked list. Building that is one pass with one random access an
    edge, a third of the cost of a transposed matrix.
    """

    # Pointers, since the collector cannot see what a typed memoryview holds, and so a later
    # snapshot would take these arrays for the user's.
    cdef const int32_t *_indptr
    cdef const int32_t *_indices
    cdef const int32_t *_sources
    cdef const int32_t *_first_in
    cdef const int32_t *_next_in
    cdef const uint32_t *_names
    cdef tuple _arrays
    cdef list _spare_marks
    cdef readonly object sources

    def __init__(self, indptr, indices, names):
        cdef const uint32_t[::1] edge_names = names
        self._spare_marks = []
        self.sources = np.empty(len(indices), np.int32)
        cdef int32_t[::1] sources = self.sources
        lists = np.full(len(indptr) - 1, -1, np.int32), np.empty(len(indices), np.int32)
        self._arrays = (indptr, indices, names, *lists)
        cdef int32_t[::1] first_in = lists[0], next_in = lists[1]
        cdef const int32_t[::1] starts = indptr, targets = indices
        cdef int32_t node, edge
        with nogil:
            for node in range(first_in.shape[0] - 1, -1, -1):
                poll(node)
                for edge in range(starts[node + 1] - 1, starts[node] - 1, -1):
                    if edge >= 32:
                        prefetch(&first_in[targets[edge - 32]])
                    sources[edge] = node
                    next_in[edge] = first_in[targets[edge]]
                    first_in[targets[edge]] = edge
        self._indptr, self._indices, self._names = &starts[0], &targets[0], &edge_names[0]
        self._sources, self._first_in, self._next_in = &sources[0], &first_in[0], &next_in[0]

    cdef object _borrow_marks(self):
        """Zeroed scratch, one int32 a node. Whoever zeroes it again may give it back."""
        if self._spare_marks:
            return self._spare_marks.pop()
        return np.zeros(len(self._arrays[0]) - 1, np.int32)

    cdef _give_back(self, marks, _List used):
        cdef int32_t[::1] view = marks
        cdef int64_t at
        for at in range(used.size):
            view[used.items[at]] = 0
        self._spare_marks.append(marks)

    def edges_into(self, const int32_t[::1] nodes, int64_t limit=1 << 40):
        cdef _List edges = _List()
        cdef int32_t edge
        cdef int64_t at
        for at in range(nodes.shape[0]):
            edge = self._first_in[nodes[at]]
            while edge >= 0 and edges.size < limit:
                edges.add(edge)
                edge = self._next_in[edge]
        return edges.array()

    def in_degrees(self, const int32_t[::1] nodes, int64_t limit):
        result = np.zeros(nodes.shape[0], np.int64)
        cdef int64_t[::1] degree = result
        cdef int32_t edge
        cdef int64_t at
        for at in range(nodes.shape[0]):
            edge = self._first_in[nodes[at]]
            while edge >= 0 and degree[at] < limit:
                degree[at] += 1
                edge = self._next_in[edge]
        return result

    def search(self, const int32_t[::1] seeds, const uint8_t[::1] access, bint backward,
               uint64_t kinds=ALL_KINDS, const uint8_t[::1] banned=None, int64_t limit=1 << 40):
        cdef _List nodes = _List(), via = _List(), parents = _List()
        cdef _List border = _List(), border_parents = _List()
        scratch = self._borrow_marks()
        cdef int32_t[::1] marks = scratch
        cdef bint has_bans = banned is not None
        cdef int32_t node, other, edge, end
        cdef int64_t at = 0
        for at in range(seeds.shape[0]):
            if not marks[seeds[at]]:
                marks[seeds[at]] = 1
                nodes.add(seeds[at])
                via.add(_START)
                parents.add(-1)
        at = 0
        with nogil:
            while at < nodes.size <= limit:
                poll(at)
                node = nodes.items[at]
                edge = self._first_in[node] if backward else self._indptr[node]
                end = -1 if backward else self._indptr[node + 1]
                while edge != end:
                    other = self._sources[edge] if backward else self._indices[edge]
                    if marks[other] or access[other] == _BLOCKED or (has_bans and banned[edge]):
                        pass
                    elif access[other] == _BORDER or not kinds >> (self._names[edge] & _KIND_MASK) & 1:
                        border.add(edge)
                        border_parents.add(<int32_t>at)
                    else:
                        marks[other] = 1
                        nodes.add(other)
                        via.add(edge)
                        parents.add(<int32_t>at)
                    edge = self._next_in[edge] if backward else edge + 1
                at += 1
        # An edge to a node that was entered later, by another path, is no border.
        cdef int64_t kept = 0
        for at in range(border.size):
            edge = border.items[at]
            if not marks[self._sources[edge] if backward else self._indices[edge]]:
                border.items[kept], border_parents.items[kept] = edge, border_parents.items[at]
                kept += 1
        border.size = border_parents.size = kept
        self._give_back(scratch, nodes)
        return nodes.array(), via.array(), parents.array(), border.array(), border_parents.array()

    def path_tree(self, const int32_t[::1] via, const int32_t[::1] wanted):
        cdef _List nodes = _List(), parents = _List(), climb = _List()
        scratch = self._borrow_marks()
        cdef int32_t[::1] marks = scratch  # a node's position, plus one
        positions = np.empty(wanted.shape[0], np.int32)
        cdef int32_t[::1] position_of = positions
        cdef int32_t node, parent
        cdef int64_t at
        with nogil:
            for at in range(wanted.shape[0]):
                poll(at)
                node = wanted[at]
                while node >= 0 and not marks[node]:
                    marks[node] = -1
                    climb.add(node)
                    node = self._sources[via[node]] if via[node] >= 0 else -1
                parent = marks[node] - 1 if node >= 0 and marks[node] > 0 else -1
                while climb.size:
                    climb.size -= 1
                    nodes.add(climb.items[climb.size])
                    parents.add(parent)
                    parent = <int32_t>nodes.size - 1
                    marks[climb.items[climb.size]] = parent + 1
                position_of[at] = marks[wanted[at]] - 1
        self._give_back(scratch, nodes)
        return nodes.array(), parents.array(), positions

    def tops(self, const int32_t[::1] via):
        result = np.full(via.shape[0], -1, np.int32)
        cdef int32_t[::1] top = result
        cdef int32_t at, node, found
        with nogil:
            for at in range(via.shape[0]):
                poll(at)
                if at + 16 < via.shape[0] and via[at + 16] >= 0:
                    prefetch(&self._sources[via[at + 16]])
                node = at
                while top[node] < 0 and via[node] >= 0:
                    node = self._sources[via[node]]
                found = top[node] = node if top[node] < 0 else top[node]
                node = at
                while top[node] < 0:
                    top[node] = found
                    node = self._sources[via[node]]
        return result

    def reattach(self, const int32_t[::1] via, const uint8_t[::1] access, const uint8_t[::1] roots,
                 const int32_t[::1] removed, const uint8_t[::1] banned):
        cdef _List affected = _List(), saved = _List(), saved_via = _List(), lost = _List()
        scratch = self._borrow_marks()
        cdef int32_t[::1] marks = scratch  # 1: its path is broken; 2: it has found another
        cdef int32_t node, other, edge, found
        cdef int64_t at, spread = 0
        cdef int attempt
        with nogil:
            for at in range(removed.shape[0]):
                node = self._indices[removed[at]]
                if via[node] == removed[at] and access[node] and not marks[node]:
                    marks[node] = 1
                    affected.add(node)
            at = 0
            while at < affected.size:
                poll(at)
                node = affected.items[at]
                at += 1
                for edge in range(self._indptr[node], self._indptr[node + 1]):
                    other = self._indices[edge]
                    if via[other] == edge and not marks[other]:
                        marks[other] = 1
                        affected.add(other)
            # Being a root itself is the worse explanation, so it is tried second.
            for attempt in range(2):
                for at in range(affected.size):
                    poll(at)
                    node = affected.items[at]
                    if marks[node] != 1:
                        continue
                    found = _START if attempt and roots[node] else _UNSEEN
                    edge = -1 if attempt else self._first_in[node]
                    while edge >= 0 and found == _UNSEEN:
                        other = self._sources[edge]
                        if access[other] and not marks[other] and not banned[edge]:
                            found = edge
                        edge = self._next_in[edge]
                    if found != _UNSEEN:
                        marks[node] = 2
                        saved.add(node)
                        saved_via.add(found)
                while spread < saved.size:
                    node = saved.items[spread]
                    spread += 1
                    for edge in range(self._indptr[node], self._indptr[node + 1]):
                        other = self._indices[edge]
                        if marks[other] == 1 and not banned[edge]:
                            marks[other] = 2
                            saved.add(other)
                            saved_via.add(edge)
            for at in range(affected.size):
                if marks[affected.items[at]] == 1:
                    lost.add(affected.items[at])
        self._give_back(scratch, affected)
        return lost.array(), saved.array(), saved_via.array()


cdef class Forest:
    """Shortest paths from the roots, grown one tier of roots at a time.

    `origin` names, for each node, the one edge out of a hub that all its paths start with, or is
    MANY. A search for every path to a node can stop wherever the origin is not MANY.
    """

    cdef const int32_t[::1] _indptr, _indices
    cdef const uint8_t[::1] _hubs
    cdef int32_t[::1] _via, _origin, _queue
    cdef uint8_t[::1] _tier
    cdef _List _contested
    cdef readonly object via, origin, tier

    def __init__(self, indptr, indices, hubs):
        self._indptr, self._indices, self._hubs = indptr, indices, hubs
        self._via = self.via = np.full(len(hubs), _UNSEEN, np.int32)
        self._origin = self.origin = np.full(len(hubs), _UNSEEN, np.int32)
        self._tier = self.tier = np.zeros(len(hubs), np.uint8)
        self._queue = np.empty(len(hubs), np.int32)
        self._contested = _List()

    def reserve(self, const int32_t[::1] nodes, uint8_t tier):
        cdef int64_t at
        for at in range(nodes.shape[0]):
            self._origin[nodes[at]], self._via[nodes[at]], self._tier[nodes[at]] = _MANY, _START, tier

    def release(self, const int32_t[::1] nodes):
        cdef int64_t at
        for at in range(nodes.shape[0]):
            self._origin[nodes[at]] = self._via[nodes[at]] = _UNSEEN

    cdef inline int _contest(self, int32_t node) except -1 nogil:
        if self._origin[node] != _MANY and not self._hubs[node]:
            self._origin[node] = _MANY
            self._contested.add(node)
        return 0

    def grow(self, const int32_t[::1] seeds, uint8_t tier, const int32_t[::1] seed_via=None,
             const uint8_t[::1] deferred=None):
        cdef const int32_t *indptr = &self._indptr[0]
        cdef const int32_t *indices = &self._indices[0] if self._indices.shape[0] else NULL
        cdef int32_t[::1] origin = self._origin, via = self._via, queue = self._queue
        cdef bint has_via = seed_via is not None, has_deferred = deferred is not None, hub
        cdef _List waiting = _List()
        cdef int64_t at, size = 0, resumed = 0
        cdef int32_t node, other, edge, label, ahead
        with nogil:
            for at in range(seeds.shape[0]):
                node = seeds[at]
                if origin[node] != _UNSEEN:
                    self._contest(node)
                    continue
                origin[node] = _MANY if self._hubs[node] else _FIRST_SEED - node
                via[node] = seed_via[at] if has_via else _START
                queue[size] = node
                size += 1
            at = 0
            while at < size or resumed < waiting.size:
                while at == size and resumed < waiting.size:
                    for resumed in range(resumed, waiting.size):
                        edge = waiting.items[resumed]
                        other = indices[edge]
                        if origin[other] != _UNSEEN:
                            self._contest(other)
                        else:  # that origin is right if the edge starts at a hub
                            origin[other], via[other], queue[size] = edge, edge, other
                            size += 1
                    resumed = waiting.size
                if at == size:
                    break
                poll(at)
                # The queue is known ahead, so each of three dependent misses is started early.
                if at + 24 < size:
                    prefetch(indptr + queue[at + 24])
                    prefetch(indices + indptr[queue[at + 12]])
                    ahead = queue[at + 4]
                    for edge in range(indptr[ahead], min(indptr[ahead + 1], <int64_t>indptr[ahead] + 8)):
                        prefetch(&origin[indices[edge]])
                node = queue[at]
                at += 1
                self._tier[node] = tier
                if indptr[node] == indptr[node + 1]:
                    continue
                hub, label = self._hubs[node], origin[node]
                for edge in range(indptr[node], indptr[node + 1]):
                    other = indices[edge]
                    if hub:
                        label = edge
                    if origin[other] != _UNSEEN:
                        if origin[other] != label:
                            self._contest(other)
                    elif has_deferred and deferred[edge]:
                        waiting.add(edge)
                    else:
                        origin[other], via[other], queue[size] = label, edge, other
                        size += 1

    def settle(self):
        cdef int32_t node, edge
        cdef int64_t steps = 0
        with nogil:
            while self._contested.size:
                steps += 1
                poll(steps)
                self._contested.size -= 1
                node = self._contested.items[self._contested.size]
                for edge in range(self._indptr[node], self._indptr[node + 1]):
                    if self._origin[self._indices[edge]] != _UNSEEN:
                        self._contest(self._indices[edge])
