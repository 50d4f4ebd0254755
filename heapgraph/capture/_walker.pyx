"""Python's view of the heap walker in csrc/walker. _walker.pyi documents it."""

from cpython.buffer cimport PyBuffer_FillInfo
from cpython.object cimport PyObject, PyTypeObject
from libc.stdint cimport int64_t, uint64_t, uintptr_t
from libc.string cimport memcpy, memset

from heapgraph.system cimport _process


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
        int64_t limit, min_tracked_for_helper
        _process.c_bool (*takes_ctrl_c)() noexcept
        PyObject *muted_audit_hooks

    ctypedef struct HgInspectRow:
        int64_t traits, address

    ctypedef struct HgHeap:
        HgVector inspect
        int64_t failed_traversals
        bint collecting, interpreter_is_unknown

    ctypedef enum HgStatus:
        HG_DONE, HG_NO_MEMORY, HG_TOO_LARGE, HG_INTERRUPTED, HG_UNKNOWN_LAYOUT

    HgStatus hg_walk(const HgOptions *options, HgHeap *heap)


cdef extern from "run_counts.h":
    ctypedef struct PyCodeObject:
        PyObject *co_filename
        PyObject *co_qualname
    bint PyCode_Check(object)
    bint hg_may_have_run(object code)


cdef enum:
    MAX_RULES = 64


class _Plain:
    pass


cdef struct Listed:  # a buffer, in the ring of all that exist
    Listed *before
    Listed *after
    HgVector *vector


cdef Listed ring
ring.before = ring.after = &ring


def buffer_extents():
    # Only ints are made, so no collection can start and free a buffer meanwhile.
    found = []
    cdef Listed *each = ring.after
    while each != &ring:
        found.append(<uintptr_t>each.vector.data)
        found.append(<uintptr_t>each.vector.data + each.vector.capacity)
        each = each.after
    return found


cdef class Buffer:
    """Memory that the walker filled. numpy arrays view it, and so own no data of their own."""

    cdef HgVector vector
    cdef int exports
    cdef Listed listed

    def __cinit__(self):
        self.listed = Listed(&ring, ring.after, &self.vector)
        ring.after.before = &self.listed
        ring.after = &self.listed

    def __dealloc__(self):
        self.listed.before.after = self.listed.after
        self.listed.after.before = self.listed.before
        hg_vector_free(&self.vector)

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
        grown.vector.used = used + count
        return grown


TABLES = ("indptr", "indices", "names", "descriptor", "flags", "external", "address_low", "text",
          "text_ends", "address_runs", "descriptors", "types", "frames", "arrays", "inspect",
          "positions", "shapes")


def walk(list rules, type ndarray, bint numpy2, dict modules, int64_t limit, bint interruptible,
         int64_t min_tracked_for_helper, bytes standard_library):
    cdef HgTraitRule c_rules[MAX_RULES]
    cdef size_t at
    if len(rules) > MAX_RULES:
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
    options.min_tracked_for_helper = min_tracked_for_helper
    options.takes_ctrl_c = NULL
    if interruptible:
        options.takes_ctrl_c = _process.take_ctrl_c
    options.muted_audit_hooks = _process.muted_audit_hooks()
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


def code_by_file(list codes):
    cdef dict files = {}
    cdef tuple groups
    for code in codes:
        if not PyCode_Check(code):
            raise TypeError("expected a code object")
        path, name = <object>(<PyCodeObject *>code).co_filename, <object>(<PyCodeObject *>code).co_qualname
        if type(path) is str and type(name) is str:
            groups = files.get(path) or files.setdefault(path, ([], []))
            (<list>groups[0 if hg_may_have_run(code) else 1]).append(code)
    return files


def fail_allocation(long countdown):
    global hg_allocations_until_failure
    left, hg_allocations_until_failure = hg_allocations_until_failure, countdown
    return left


include "_collection_hook.pxi"
