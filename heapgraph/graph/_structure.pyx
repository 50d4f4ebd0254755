"""Cycles: strong components, and the collector's own rule. Neither recurses."""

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
