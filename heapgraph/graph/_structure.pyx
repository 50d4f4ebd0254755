"""Depth-first kernels and the collector's own rule. Each keeps its stack in an array."""

import numpy as np

from libc.stdint cimport int8_t, int32_t, int64_t, uint8_t

from heapgraph.graph._common cimport poll, prefetch


# Tarjan's algorithm in Pearce's form, which keeps one number a node: its visit order while it is
# open, and its component once it is closed. Linear, whatever the duplicate edges.
def strong_components(const int32_t[::1] indptr, const int32_t[::1] indices):
    cdef int32_t count = <int32_t>indptr.shape[0] - 1
    result = np.zeros(count, np.int32)  # 0: unseen; above: open; below: closed
    cdef int32_t[::1] mark = result
    cdef int32_t[:, ::1] path = np.empty((count, 4), np.int32)  # node, next edge, own order, low
    cdef int32_t[::1] waiting = np.empty(count, np.int32)
    cdef int32_t start, node, other, edge, end, low, order
    cdef int32_t visits = 0, closed = 0, depth, held = 0
    with nogil:
        for node in range(count):
            if indptr[node] == indptr[node + 1]:
                closed += 1
                mark[node] = -closed
        for start in range(count):
            if mark[start]:
                continue
            visits += 1
            node, edge, order, low, depth = start, indptr[start], visits, visits, 0
            mark[node] = order
            while True:
                end = indptr[node + 1]
                while edge < end:
                    other = indices[edge]
                    edge += 1
                    if mark[other] == 0:
                        path[depth, 0], path[depth, 1] = node, edge
                        path[depth, 2], path[depth, 3] = order, low
                        depth += 1
                        visits += 1
                        poll(visits)
                        node, edge, end = other, indptr[other], indptr[other + 1]
                        order = low = mark[node] = visits
                        for other in range(edge, min(end, <int64_t>edge + 8)):
                            prefetch(&mark[indices[other]])
                            prefetch(&indptr[indices[other]])
                    elif 0 < mark[other] < low:
                        low = mark[other]
                if low == order:
                    closed += 1
                    while held and mark[waiting[held - 1]] >= order:
                        held -= 1
                        mark[waiting[held]] = -closed
                    mark[node] = -closed
                else:
                    mark[node] = low
                    waiting[held] = node
                    held += 1
                if not depth:
                    break
                depth -= 1
                node, edge, order = path[depth, 0], path[depth, 1], path[depth, 2]
                low = min(low, path[depth, 3])
        for node in range(count):
            mark[node] = -mark[node] - 1
    return result


# One record a node, by preorder number, so that a visit costs one cache miss. The last two fields
# serve each of the three phases in turn.
cdef struct Visit:
    int32_t parent  # in the search; at the end, the immediate dominator
    int32_t semi
    int32_t link  # the edge to resume at; then an ancestor; then a jump pointer
    int32_t label  # the first edge from a later node; then the least semi above; then the depth

cdef struct LateEdge:
    int32_t source, following


cdef inline int32_t _least_semi(Visit *visits, int32_t *stack, int32_t start, int32_t linked) noexcept nogil:
    """The least semidominator on the linked part of the tree above `start`, compressing it."""
    cdef int32_t depth = 0, node = start, above
    while visits[node].link > linked:
        stack[depth] = node
        depth += 1
        node = visits[node].link
    while depth:
        depth -= 1
        above, node = node, stack[depth]
        visits[node].link = visits[above].link
        visits[node].label = min(visits[node].label, visits[above].label)
    return visits[start].label


cdef int32_t _search(const int32_t[::1] indptr, const int32_t[::1] indices, const int32_t[::1] roots,
                     const uint8_t[::1] tier, int32_t[::1] number, int32_t[::1] node_at,
                     Visit *visits, LateEdge *late) except -1 nogil:
    """Numbers the nodes depth first, and lists the edges that lead to an earlier number."""
    cdef int32_t size = 1, lates = 0, here, node, other, edge, end, seen
    cdef int64_t at
    node_at[0], visits[0] = -1, Visit(0, 0, 0, 0)
    for at in range(roots.shape[0]):
        node = roots[at]
        if number[node]:
            visits[number[node]].semi = 0
            continue
        here = number[node] = size
        node_at[here], visits[here] = node, Visit(0, 0, 0, -1)
        size += 1
        edge = indptr[node]
        while here:
            end = indptr[node + 1]
            while edge < end:
                other = indices[edge]
                edge += 1
                if tier[node] and tier[other] < tier[node]:
                    continue
                seen = number[other]
                if seen > here:  # a descendant: this node is a candidate as it stands
                    visits[seen].semi = min(visits[seen].semi, here)
                elif seen:
                    if visits[seen].semi and seen != here:
                        late[lates] = LateEdge(here, visits[seen].label)
                        visits[seen].label = lates
                        lates += 1
                else:
                    poll(size)
                    number[other], node_at[size], visits[size] = size, other, Visit(here, here, 0, -1)
                    size += 1
                    if indptr[other] < indptr[other + 1]:
                        visits[here].link = edge
                        here, node = size - 1, other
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
    return size


cdef inline void _look_ahead(Visit *visits, LateEdge *late, int32_t node, int stage) noexcept nogil:
    """Starts the loads that `node` will need: at each stage, one more of its late edges."""
    cdef int32_t edge = visits[node].label if node > 0 else -1, steps = 0
    while edge >= 0 and steps <= stage:
        if steps == stage:
            prefetch(&late[edge])
            break
        prefetch(&visits[late[edge].source])
        edge = late[edge].following
        steps += 1


# Exact dominators: semidominators as Lengauer and Tarjan find them, O(m log n); then each node's
# dominator as the nearest common ancestor of its parent and its semidominator, which is searched
# with jump pointers, since a plain climb is quadratic on a long chain with many cross edges.
def dominators(const int32_t[::1] indptr, const int32_t[::1] indices, const int32_t[::1] roots,
               const uint8_t[::1] tier):
    cdef int32_t count = <int32_t>indptr.shape[0] - 1
    numbers = np.zeros(count, np.int32)  # from 1; 0 is above the roots
    nodes, parents = np.empty(count + 1, np.int32), np.empty(count + 1, np.int32)
    cdef int32_t[::1] number = numbers, node_at = nodes, parent = parents
    cdef int32_t[:, ::1] visit_rows = np.empty((count + 1, 4), np.int32)
    cdef int32_t[:, ::1] late_rows = np.empty((indices.shape[0] + 1, 2), np.int32)
    cdef Visit *visits = <Visit *>&visit_rows[0, 0]
    cdef LateEdge *late = <LateEdge *>&late_rows[0, 0]
    cdef int32_t size, here, other, edge, jump, semi
    cdef int stage
    with nogil:
        size = _search(indptr, indices, roots, tier, number, node_at, visits, late)
        for here in range(size - 1, 0, -1):
            poll(here)
            for stage in range(5):
                _look_ahead(visits, late, here - 12 * (5 - stage), stage)
            edge, semi = visits[here].label, visits[here].semi
            while edge >= 0 and semi:
                semi = min(semi, _least_semi(visits, &parent[0], late[edge].source, here))
                edge = late[edge].following
            visits[here] = Visit(visits[here].parent, semi, visits[here].parent, semi)

        parent[0] = 0
        for here in range(1, size):
            poll(here)
            semi = visits[here].semi
            other = visits[here].parent if semi else 0
            while other > semi:
                other = visits[other].link if visits[other].link > semi else visits[other].parent
            jump = visits[other].link
            if visits[other].label - visits[jump].label == visits[jump].label - visits[visits[jump].link].label:
                jump = visits[jump].link
            else:
                jump = other
            visits[here] = Visit(other, semi, jump, visits[other].label + 1)
            parent[here] = other
    return nodes[:size], parents[:size], numbers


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


def collections_survived(const int32_t[::1] indptr, const int32_t[::1] indices,
                         const uint8_t[::1] opaque, const uint8_t[::1] frozen, int rounds):
    cdef int32_t count = <int32_t>indptr.shape[0] - 1
    result = np.full(count, -1, np.int8)
    cdef int8_t[::1] fate = result
    cdef int32_t[::1] holders = np.zeros(count, np.int32), queue = np.empty(count, np.int32)
    cdef uint8_t[::1] gone = np.zeros(indices.shape[0], np.uint8), spared = np.zeros(count, np.uint8)
    cdef int32_t node, other, edge, size, at
    cdef int round
    with nogil:
        for edge in range(indices.shape[0]):
            holders[indices[edge]] += 1
        for round in range(rounds + 1):
            if round:
                # The collector spares what it cannot account for, and all it sees from there...
                for node in range(count):
                    spared[node] = frozen[node]
                for edge in range(indices.shape[0]):
                    if opaque[edge] and not gone[edge]:
                        spared[indices[edge]] = True
                size = at = 0
                for node in range(count):
                    if spared[node]:
                        queue[size] = node
                        size += 1
                while at < size:
                    poll(at)
                    for edge in range(indptr[queue[at]], indptr[queue[at] + 1]):
                        if not gone[edge] and not spared[indices[edge]]:
                            spared[indices[edge]] = True
                            queue[size] = indices[edge]
                            size += 1
                    at += 1
                # ...and clears the references that it can see in the rest.
                for node in range(count):
                    for edge in range(indptr[node], indptr[node] if spared[node] else indptr[node + 1]):
                        if not gone[edge] and not opaque[edge]:
                            gone[edge] = True
                            holders[indices[edge]] -= 1
            size = at = 0
            for node in range(count):
                if not holders[node] and fate[node] < 0:
                    fate[node] = round
                    queue[size] = node
                    size += 1
            if round and not size:
                break
            while at < size:
                poll(at)
                for edge in range(indptr[queue[at]], indptr[queue[at] + 1]):
                    other = indices[edge]
                    if not gone[edge]:
                        gone[edge] = True
                        holders[other] -= 1
                        if not holders[other]:
                            fate[other] = round
                            queue[size] = other
                            size += 1
                at += 1
    return result
