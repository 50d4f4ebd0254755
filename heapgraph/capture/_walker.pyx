"""Python's view of the C in csrc/."""

from cpython.buffer cimport PyBuffer_FillInfo
from cpython.object cimport PyObject, PyTypeObject
from libc.stdint cimport int64_t, uint64_t, uintptr_t
from libc.string cimport memcpy, memset


cdef extern from "walk.h":
    ctypedef struct HgVector:
        char *data
        size_t used, capacity

    bint hg_vector_reserve(HgVector *vector, size_t capacity)
    void hg_vector_free(HgVector *vector)
    long hg_allocations_until_failure

    ctypedef struct HgTraitRule:
        PyTypeObject *type
        uint64_t traits
        bint siblings

    ctypedef struct HgOptions:
        const HgTraitRule *rules
        size_t rule_count
        PyTypeObject *plain_class
        PyTypeObject *ndarray
        size_t itemsize_offset, itemsize_width
        PyObject *modules
        const char *standard_library
        int64_t limit, fewest_for_helper
        bint interruptible

    ctypedef struct HgInspectRow:
        int64_t traits, address

    ctypedef struct HgHeap:
        HgVector inspect
        int64_t failed_traversals
        bint collecting, interpreter_is_unknown

    ctypedef enum HgStatus:
        HG_DONE, HG_NO_MEMORY, HG_TOO_LARGE, HG_INTERRUPTED, HG_UNKNOWN_LAYOUT

    HgStatus hg_walk(const HgOptions *options, HgHeap *heap)


cdef enum:
    MOST_RULES = 64


class _Plain:
    pass


cdef size_t bytes_in_buffers = 0


def buffer_bytes():
    return bytes_in_buffers


cdef class Buffer:
    """Memory that the walker filled. numpy arrays view it, and so own no data of their own."""

    cdef HgVector vector
    cdef int exports

    def __dealloc__(self):
        self.set_used(0)
        hg_vector_free(&self.vector)

    cdef void set_used(self, size_t used) noexcept:
        global bytes_in_buffers
        bytes_in_buffers += used - self.vector.used
        self.vector.used = used

    def __getbuffer__(self, Py_buffer *view, int flags):
        PyBuffer_FillInfo(view, self, self.vector.data or <char *>"", self.vector.used, 0, flags)
        self.exports += 1

    def __releasebuffer__(self, Py_buffer *view):
        self.exports -= 1

    def extended(self, size_t count):
        cdef size_t used = self.vector.used
        cdef Buffer grown = Buffer() if self.exports and used + count > self.vector.capacity else self
        if not hg_vector_reserve(&grown.vector, used + count):
            raise MemoryError("not enough memory for the snapshot")
        if grown is not self and used:
            memcpy(grown.vector.data, self.vector.data, used)
        if count:
            memset(grown.vector.data + used, 0, count)
        grown.set_used(used + count)
        return grown


TABLES = ("indptr", "indices", "names", "descriptor", "flags", "external", "address_low", "text",
          "text_ends", "address_runs", "descriptors", "types", "frames", "arrays", "inspect")


def walk(list rules, type ndarray, bint numpy2, dict modules, int64_t limit, bint interruptible,
         int64_t fewest_for_helper, bytes standard_library):
    cdef HgTraitRule c_rules[MOST_RULES]
    cdef size_t at
    if len(rules) > MOST_RULES:
        raise ValueError("too many trait rules")
    for at in range(<size_t>len(rules)):
        kind, c_rules[at].traits, c_rules[at].siblings = rules[at]
        if not isinstance(kind, type):
            raise TypeError("a trait rule needs a type")
        c_rules[at].type = <PyTypeObject *>kind

    cdef HgOptions options
    options.rules, options.rule_count = c_rules, len(rules)
    options.plain_class, options.ndarray = <PyTypeObject *>_Plain, <PyTypeObject *>ndarray
    # After the object header come the scalar type, four chars, the type number, and in numpy 2
    # eight bytes of flags.
    options.itemsize_offset = sizeof(PyObject) + sizeof(void *) + (16 if numpy2 else 8)
    options.itemsize_width = sizeof(Py_ssize_t) if numpy2 else sizeof(int)
    options.modules, options.limit = <PyObject *>modules, limit
    options.interruptible, options.fewest_for_helper = interruptible, fewest_for_helper
    options.standard_library = standard_library

    # The addresses that the walk returns are good only until Python code runs, so the list for
    # them is made first: making it could start a collection.
    cdef list inspected = []
    cdef HgHeap heap
    memset(&heap, 0, sizeof(heap))
    cdef HgVector *vectors = <HgVector *>&heap  # the struct starts with them, in the order of TABLES
    cdef HgStatus status = hg_walk(&options, &heap)
    cdef const HgInspectRow *rows = <HgInspectRow *>heap.inspect.data
    cdef Buffer buffer
    try:
        check(status, limit)
        for at in range(heap.inspect.used // sizeof(HgInspectRow)):
            inspected.append(<object><PyObject *><uintptr_t>rows[at].address)
        tables = {}
        for at, name in enumerate(TABLES):
            tables[name] = buffer = Buffer()
            buffer.set_used(vectors[at].used)
            buffer.vector = vectors[at]
            vectors[at].data = NULL
        gaps = heap.failed_traversals > 0, heap.collecting, heap.interpreter_is_unknown
        return tables, inspected, gaps
    finally:
        for at in range(<size_t>len(TABLES)):
            hg_vector_free(&vectors[at])


cdef check(HgStatus status, int64_t limit):
    if status == HG_NO_MEMORY:
        raise MemoryError("not enough memory for the snapshot; the process is unharmed")
    if status == HG_TOO_LARGE:
        raise OverflowError(f"a snapshot holds at most {limit:,} objects, and as many references")
    if status == HG_INTERRUPTED:
        raise KeyboardInterrupt
    if status == HG_UNKNOWN_LAYOUT:
        raise RuntimeError(
            "this build of heapgraph does not match the interpreter; reinstall it from source"
        )


def fail_allocation(long countdown):
    global hg_allocations_until_failure
    left, hg_allocations_until_failure = hg_allocations_until_failure, countdown
    return left


include "_calls.pxi"
include "_process.pxi"
include "_child.pxi"
include "_monitor.pxi"
include "_dlpack.pxi"
include "_collection_hook.pxi"
