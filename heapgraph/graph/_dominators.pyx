"""The dominator tree, without recursion."""

import numpy as np

from libc.stdint cimport int32_t, int64_t, uint8_t
from libc.string cimport memset

from heapgraph.graph._common cimport poll, prefetch


# One record for each node that has edges, by preorder number. `link` and `label` serve each phase
# in turn.
cdef struct Visit:
    int32_t parent  # in the search; at the end, the immediate dominator
    int32_t semi
    int32_t link  # the edge to resume at; then an ancestor; then a jump pointer
    int32_t label  # the least semidominator on the way to that ancestor; then the depth

cdef struct Arc:
    int32_t source, target


cdef inline int32_t _least_semi(Visit *visits, int32_t node, int32_t linked) noexcept nogil:
    """The least semidominator on the linked part of the tree above `node`, whose path it halves."""
    cdef int32_t least = linked, above
    while node > linked:
        above = visits[node].link
        if above > linked:
            visits[node].label = min(visits[node].label, visits[above].label)
            visits[node].link = visits[above].link
        least = min(least, visits[node].label)
        node = visits[node].link
    return least


cdef inline int32_t _climb(const Visit *visits, int32_t node, int32_t limit) noexcept nogil:
    """The nearest of a node and its dominators whose number is at most `limit`."""
    while node > limit:
        node = visits[node].link if visits[node].link > limit else visits[node].parent
    return node


# Exact dominators in O(m log n): semidominators as Lengauer and Tarjan find them; then each node's
# dominator as the nearest common ancestor of its parent and its semidominator, which is searched
# with jump pointers, since a plain climb is quadratic on a long chain with many cross edges.
#
# Half of a heap has no edges. Such leaves dominate nothing, so they are numbered apart, and each is
# placed at the end, under the nearest common dominator of its referrers.
cdef class _Dominators:
    cdef int32_t[::1] number, node_at, parent
    cdef int32_t[:, ::1] visit_rows, arc_rows
    cdef int32_t size, first_leaf, end, arc_count

    def __init__(self, int32_t count, int32_t inner, int32_t edges):
        self.number = np.zeros(count, np.int32)  # from 1; 0 is above the roots
        self.node_at, self.parent = np.empty(count + 1, np.int32), np.empty(count + 1, np.int32)
        self.visit_rows = np.empty((inner + 1, 4), np.int32)
        self.arc_rows = np.empty((edges + 1, 2), np.int32)
        self.first_leaf = inner + 1

    cdef int search(self, const int32_t[::1] indptr, const int32_t[::1] indices,
                    const int32_t[::1] roots, const uint8_t[::1] tier) except -1 nogil:
        """Numbers the nodes depth first, and lists the edges that are not in the search's tree."""
        cdef int32_t *number = &self.number[0]
        cdef int32_t *node_at = &self.node_at[0]
        cdef int32_t *parent = &self.parent[0]
        cdef Visit *visits = <Visit *>&self.visit_rows[0, 0]
        cdef Arc *arcs = <Arc *>&self.arc_rows[0, 0]
        cdef int32_t size = 1, leaf = self.first_leaf, count = 0, here, node, other, edge, end
        cdef int64_t at
        node_at[0], visits[0] = -1, Visit(0, 0, 0, 0)
        for at in range(roots.shape[0]):
            node = roots[at]
            if indptr[node] == indptr[node + 1]:
                if not number[node]:
                    number[node], node_at[leaf] = leaf, node
                    leaf += 1
                parent[number[node]] = 0
                continue
            if number[node]:
                visits[number[node]].semi = 0
                continue
            here = number[node] = size
            node_at[here], visits[here] = node, Visit(0, 0, 0, 0)
            size += 1
            edge = indptr[node]
            while here:
                end = indptr[node + 1]
                while edge < end:
                    other = indices[edge]
                    edge += 1
                    if tier[node] and tier[other] < tier[node]:
                        continue
                    if number[other]:
                        arcs[count] = Arc(here, number[other])
                        count += 1
                    elif indptr[other] == indptr[other + 1]:
                        poll(leaf)
                        number[other], node_at[leaf], parent[leaf] = leaf, other, here
                        leaf += 1
                    else:
                        poll(size)
                        number[other], node_at[size], visits[size] = size, other, Visit(here, here, 0, 0)
                        visits[here].link = edge
                        here, node = size, other
                        size += 1
                        edge, end = indptr[node], indptr[node + 1]
                        for other in range(edge, min(end, <int64_t>edge + 8)):
                            prefetch(&number[indices[other]])
                            prefetch(&indptr[indices[other]])
                here = visits[here].parent
                if here:
                    node, edge = node_at[here], visits[here].link
                    if visits[here].parent:  # the way back up is known, and as cold as the way down
                        prefetch(&indptr[node_at[visits[here].parent]])
                        prefetch(&indices[visits[visits[here].parent].link])
        self.size, self.end, self.arc_count = size, leaf, count
        return 0

    cdef int find_semidominators(self) except -1:
        cdef Visit *visits = <Visit *>&self.visit_rows[0, 0]
        cdef const Arc *arcs = <Arc *>&self.arc_rows[0, 0]
        cdef int32_t[::1] sources = np.empty(self.arc_count + 1, np.int32)
        cdef int32_t *starts = &self.parent[0]  # not yet in use below the leaves
        cdef int32_t size = self.size, here, at, semi, total = 0
        with nogil:
            # A counting sort by target puts the sources in the order of their use.
            memset(starts, 0, size * sizeof(int32_t))
            for at in range(self.arc_count):
                if arcs[at].target < size:
                    starts[arcs[at].target] += 1
            for here in range(size):
                total += starts[here]
                starts[here] = total
            for at in range(self.arc_count):
                poll(at)
                if arcs[at].target < size:
                    starts[arcs[at].target] -= 1
                    sources[starts[arcs[at].target]] = arcs[at].source
            for here in range(size - 1, 0, -1):
                poll(here)
                semi = visits[here].semi
                for at in range(total - 1, starts[here] - 1, -1):
                    if at >= 24:  # each of the first three loads of a climb is started early
                        prefetch(&visits[sources[at - 24]])
                        if sources[at - 12] > here:
                            prefetch(&visits[visits[sources[at - 12]].link])
                        if sources[at - 5] > here and visits[sources[at - 5]].link > here:
                            prefetch(&visits[visits[visits[sources[at - 5]].link].link])
                    if semi:
                        semi = min(semi, sources[at], _least_semi(visits, sources[at], here))
                total = starts[here]
                visits[here] = Visit(visits[here].parent, semi, visits[here].parent, semi)
        return 0

    cdef int find_dominators(self) except -1 nogil:
        cdef Visit *visits = <Visit *>&self.visit_rows[0, 0]
        cdef int32_t here, above, jump, semi
        self.parent[0] = 0
        for here in range(1, self.size):
            poll(here)
            semi = visits[here].semi
            above = _climb(visits, visits[here].parent, semi) if semi else 0
            jump = visits[above].link
            if visits[above].label - visits[jump].label == visits[jump].label - visits[visits[jump].link].label:
                jump = visits[jump].link
            else:
                jump = above
            visits[here] = Visit(above, semi, jump, visits[above].label + 1)
            self.parent[here] = above
        return 0

    cdef int place_leaves(self) except -1 nogil:
        """Also closes the gap that the nodes which were not reached leave in the numbers."""
        cdef const Visit *visits = <Visit *>&self.visit_rows[0, 0]
        cdef const Arc *arcs = <Arc *>&self.arc_rows[0, 0]
        cdef int32_t at, low, high
        for at in range(self.arc_count):
            poll(at)
            if arcs[at].target >= self.size and self.parent[arcs[at].target]:
                low, high = self.parent[arcs[at].target], arcs[at].source
                while low != high:
                    low, high = _climb(visits, max(low, high), min(low, high)), min(low, high)
                self.parent[arcs[at].target] = low
        for at in range(self.size, min(self.first_leaf, self.size + self.end - self.first_leaf)):
            self.end -= 1
            self.node_at[at], self.parent[at] = self.node_at[self.end], self.parent[self.end]
            self.number[self.node_at[at]] = at
        return 0


def dominators(const int32_t[::1] indptr, const int32_t[::1] indices, const int32_t[::1] roots,
               const uint8_t[::1] tier):
    cdef int32_t count = <int32_t>indptr.shape[0] - 1, inner = 0, node, size
    with nogil:
        for node in range(count):
            inner += indptr[node] < indptr[node + 1]
    cdef _Dominators work = _Dominators(count, inner, indices.shape[0])
    with nogil:
        work.search(indptr, indices, roots, tier)
    size = work.size + work.end - work.first_leaf
    work.find_semidominators()
    with nogil:
        work.find_dominators()
        work.place_leaves()
    return work.node_at.base[:size], work.parent.base[:size], work.number.base


def tree_ranges(const int32_t[::1] parents):
    cdef int32_t count = <int32_t>parents.shape[0], at
    starts, sizes = np.zeros(count, np.int32), np.ones(count, np.int32)
    cdef int32_t[::1] start = starts, size = sizes, next_free = np.ones(count, np.int32)
    with nogil:
        for at in range(count - 1, 0, -1):
            size[parents[at]] += size[at]
        for at in range(1, count):
            start[at] = start[parents[at]] + next_free[parents[at]]
            next_free[parents[at]] += size[at]
    return starts, sizes
