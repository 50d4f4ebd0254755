"""Python's view of the C in csrc/."""

from cpython.buffer cimport PyBUF_SIMPLE, PyBuffer_FillInfo, PyBuffer_Release, PyObject_GetBuffer
from cpython.exc cimport PyErr_SetFromErrno
from cpython.object cimport Py_TYPE, PyObject, PyTypeObject
from cpython.pycapsule cimport PyCapsule_GetName, PyCapsule_GetPointer
from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t, uintptr_t
from libc.string cimport memset, strcmp


cdef extern from "walk.h":
    ctypedef struct HgVector:
        char *data
        size_t used

    bint hg_vector_reserve(HgVector *vector, size_t capacity)
    void hg_vector_free(HgVector *vector)
    long hg_allocations_until_failure

    ctypedef struct HgTraitRule:
        PyTypeObject *type
        uint32_t traits
        bint siblings

    ctypedef struct HgOptions:
        const HgTraitRule *rules
        size_t rule_count
        PyTypeObject *plain_class
        PyTypeObject *ndarray
        size_t itemsize_offset, itemsize_width
        PyObject *modules
        int64_t limit
        bint interruptible, may_thread

    ctypedef struct HgInspectRow:
        int64_t traits, address

    enum:
        HG_TRAIT_BUFFER

    ctypedef struct HgHeap:
        HgVector inspect
        int64_t failed_traversals
        bint collecting

    ctypedef enum HgStatus:
        HG_DONE, HG_NO_MEMORY, HG_TOO_LARGE, HG_INTERRUPTED, HG_UNKNOWN_LAYOUT

    HgStatus hg_walk(const HgOptions *options, HgHeap *heap)


cdef extern from "Python.h":
    unsigned long Py_TPFLAGS_IMMUTABLETYPE


cdef extern from "process.h":
    void hg_pause()
    void hg_resume()
    list hg_other_threads_globals()
    long hg_fork(unsigned seconds)
    int hg_reap(long pid) nogil
    double hg_cpu_seconds(long pid)
    bint hg_peek(uintptr_t address, void *into, size_t bytes)


cdef enum:
    MOST_RULES = 64


class _Plain:
    pass


cdef class Buffer:
    """Memory that the walker filled. numpy arrays view it, and so own no data of their own."""

    cdef HgVector vector
    cdef int exports

    def __dealloc__(self):
        hg_vector_free(&self.vector)

    def __getbuffer__(self, Py_buffer *view, int flags):
        PyBuffer_FillInfo(view, self, self.vector.data or <char *>"", self.vector.used, 0, flags)
        self.exports += 1

    def __releasebuffer__(self, Py_buffer *view):
        self.exports -= 1

    def extend(self, size_t count):
        if self.exports:
            raise BufferError("the buffer cannot grow while an array views it")
        if not hg_vector_reserve(&self.vector, self.vector.used + count):
            raise MemoryError("not enough memory for the snapshot")
        memset(self.vector.data + self.vector.used, 0, count)
        self.vector.used += count


TABLES = ("indptr", "indices", "names", "descriptor", "flags", "external", "address_low", "text",
          "text_ends", "address_runs", "descriptors", "types", "frames", "arrays", "inspect")


def walk(list rules, type ndarray, bint numpy2, dict modules, int64_t limit, bint interruptible,
         bint may_thread):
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
    options.interruptible, options.may_thread = interruptible, may_thread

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
        # Another thread may need its memoryview gone before it can resize what the view exports.
        for at in range(<size_t>len(inspected)):
            if rows[at].traits & HG_TRAIT_BUFFER:
                inspected[at] = exported_range(inspected[at])
        tables = {}
        for at, name in enumerate(TABLES):
            tables[name] = buffer = Buffer()
            buffer.vector = vectors[at]
            vectors[at].data = NULL
        return tables, inspected, heap.failed_traversals, heap.collecting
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


def paused(function, argument):
    hg_pause()
    try:
        return function(argument)
    finally:
        hg_resume()


def map_while_idle(getter, list things, str library, is_installed):
    for namespace in hg_other_threads_globals():
        path = dict.get(namespace, "__file__")
        if type(path) is not str or not is_installed(path) or dict.__contains__(namespace, library):
            return None
    return [getter(thing) for thing in things]


def fork(unsigned seconds):
    cdef long pid = hg_fork(seconds)
    if pid < 0:
        PyErr_SetFromErrno(OSError)
    return pid


def reap(long pid):
    cdef int code
    with nogil:
        code = hg_reap(pid)
    return code


def cpu_seconds(long pid):
    return hg_cpu_seconds(pid)


def peek(uintptr_t address, int count):
    cdef uintptr_t words[64]
    if not 0 < count <= 64 or not hg_peek(address, words, count * sizeof(uintptr_t)):
        return []
    return [words[at] for at in range(count)]


cdef exported_range(exporter):
    cdef Py_buffer view
    if not Py_TYPE(exporter).tp_flags & Py_TPFLAGS_IMMUTABLETYPE:  # it could define __buffer__
        return None
    try:
        PyObject_GetBuffer(exporter, &view, PyBUF_SIMPLE)
    except (ValueError, BufferError):  # closed, released, or not contiguous
        return None
    result = <uintptr_t>view.buf, view.len
    PyBuffer_Release(&view)
    return result


# The structs of the DLPack standard, as far as they are read.
cdef struct DLTensor:
    void *data
    int32_t device_type, device_id, ndim
    uint8_t code, bits
    uint16_t lanes
    int64_t *shape
    int64_t *strides
    uint64_t byte_offset

cdef struct DLManaged:
    DLTensor tensor
    void *context

cdef struct DLManagedVersioned:
    uint32_t major, minor
    void *context
    void *deleter
    uint64_t flags
    DLTensor tensor


def dlpack_contents(capsule):
    cdef const char *name = PyCapsule_GetName(capsule)
    cdef DLTensor *tensor
    cdef void *context
    if name == NULL:
        return None
    cdef void *managed = PyCapsule_GetPointer(capsule, name)
    if not strcmp(name, "dltensor") or not strcmp(name, "numpy_dltensor"):
        tensor, context = &(<DLManaged *>managed).tensor, (<DLManaged *>managed).context
    elif not strcmp(name, "dltensor_versioned") or not strcmp(name, "numpy_dltensor_versioned"):
        if (<DLManagedVersioned *>managed).major != 1:
            return None
        tensor = &(<DLManagedVersioned *>managed).tensor
        context = (<DLManagedVersioned *>managed).context
    else:
        return None

    cdef int64_t dense = 1, span = 1
    cdef int axis
    for axis in range(tensor.ndim):
        dense *= tensor.shape[axis]
        if tensor.strides != NULL:
            span += (tensor.shape[axis] - 1) * max(tensor.strides[axis], 0)
    cdef int64_t elements = span if tensor.strides != NULL and dense else dense
    # torch allocates the struct right behind its handle on the tensor; numpy's context is the array.
    cdef bint behind_handle = <char *>context + sizeof(void *) == <char *>managed
    return (
        tensor.device_type,
        tensor.device_id,
        <uintptr_t>tensor.data + tensor.byte_offset,
        elements * tensor.bits * tensor.lanes // 8,
        (<uintptr_t *>context)[0] if behind_handle else <uintptr_t>context,
    )


include "_collection_hook.pxi"
