"""Follows the pointers among torch's C++ objects. _traversal.pyi documents it.

A traversal reads through csrc/system/peek.h, so a wrong pointer gives zeros and never a fault. It
takes an object only if its vtable is one of torch's and its use count is not zero.
"""

from libc.stdint cimport int8_t, int64_t, uint64_t, uintptr_t
from libc.string cimport memset

from heapgraph.system._buffers cimport (
    HgMap, HgVector, hg_map_free, hg_map_get, hg_vector_free, new_row, put,
)
from heapgraph.system._peek cimport (
    WORD, HgPages, hg_byte, hg_half_word, hg_pages_free, hg_word, new_pages,
)

import numpy as np

# `TorchLayout` in layout.py documents these.
cdef struct Layout:
    int64_t undefined_tensor, python_key, has_size_headers, inline_rank, count, weak_count
    int64_t tensor_storage, tensor_meta, tensor_rank, tensor_dtype, tensor_device, tensor_keys
    int64_t storage_data, storage_nbytes, storage_device, storage_resizable
    int64_t view_base, view_forward_base, tangent_entry, tangent_value
    int64_t node_count_block, node_count, node_edges, edge_size
    int64_t function_context, context_saved, hook_dict, metadata_dict
    int64_t saved_size, saved_hooks, saved_grad_fn, saved_accumulator, saved_tangent
    int64_t hooks_pack, hooks_unpack, hooks_data

# `Sort`, `FieldKind` and `FIXED_LABELS` in kinds.py document these.
cdef enum:
    NONE, TENSOR, STORAGE, NODE, META, PYTHON_HOOK, PYTHON_METADATA, PYTHON_SAVED_HOOKS
cdef enum:
    POINTER, WEAK_POINTER, EDGES, SAVED, SAVED_LIST, CONTEXT, HOOK, HOOK_LIST, TANGENT, VIEW, REST
cdef enum:
    BASE, FORWARD_BASE, PACK_HOOK, UNPACK_HOOK, SAVED_TANGENT, SAVED_GRAD_FN, SAVED_VARIABLE

cdef enum:
    COUNT_BLOCK_BYTES = 32  # of a std::shared_ptr
    MAX_RANK = 255
    MAX_ITEMS = 1 << 24  # of a vector
    MAX_USES = 1 << 30
    MAX_NODE_BYTES = 1 << 16

cdef struct Object:
    int64_t address, sort, kind, uses, size, device
    int64_t storage, shape, base, is_replayed
    int64_t data, nbytes, is_resizable

cdef struct Field:
    int64_t how, offset, label

cdef struct Kind:
    int64_t sort, number, size, has_shape, has_weak_users, first_field, field_count


cdef object columns(const HgVector *table, Py_ssize_t width):
    cdef Py_ssize_t row, column, first, count = table.used // WORD // width
    result = np.empty((width, count), np.int64)
    cdef int64_t[:, ::1] cells = result
    for first in range(0, count, 256):  # rows that stay in the cache
        for column in range(width):
            for row in range(first, min(first + 256, count)):
                cells[column, row] = (<int64_t *>table.data)[row * width + column]
    return result


cdef class Traversal:
    cdef Layout at
    cdef object classify
    cdef bint in_child
    cdef uintptr_t heap_start, heap_end
    cdef HgPages *pages
    cdef HgMap kind_at, object_at, shape_at  # a position plus one, by vtable, address and hash
    cdef HgVector kinds, fields, objects, links, references, parts, shapes
    cdef int64_t unread, shape_count

    def __init__(self, dict layout, classify, bint in_child, heap):
        self.at, self.classify, self.in_child = layout, classify, in_child
        self.heap_start, self.heap_end = heap

    def __dealloc__(self):
        hg_pages_free(self.pages)
        hg_map_free(&self.kind_at)
        hg_map_free(&self.object_at)
        hg_map_free(&self.shape_at)
        hg_vector_free(&self.kinds)
        hg_vector_free(&self.fields)
        hg_vector_free(&self.objects)
        hg_vector_free(&self.links)
        hg_vector_free(&self.references)
        hg_vector_free(&self.parts)
        hg_vector_free(&self.shapes)

    def __enter__(self):
        self.pages = new_pages()
        self.pages.reads_ahead = not self.in_child
        self.pages.heap_start, self.pages.heap_bytes = self.heap_start, self.heap_end - self.heap_start
        return self

    def __exit__(self, kind, error, traceback):
        hg_pages_free(self.pages)
        self.pages = NULL

    cdef int check_open(self) except -1:
        if self.pages == NULL:
            raise RuntimeError("a traversal reads only inside its `with` block")
        return 0

    def add(self, const int64_t[::1] addresses, int64_t sort, int64_t[::1] rows):
        self.check_open()
        cdef Py_ssize_t at
        for at in range(addresses.shape[0]):
            rows[at] = self.find(addresses[at], sort, False)

    def read_owned(self, const int64_t[::1] addresses, int64_t sort, int64_t[::1] rows):
        self.check_open()
        cdef Py_ssize_t at
        for at in range(addresses.shape[0]):
            rows[at] = self.find(addresses[at], sort, True)
            self.read_queued()

    def add_context(self, uintptr_t context, int64_t label):
        self.check_open()
        cdef int64_t row = self.new_object(context, NODE, -1, 0)
        self.read_saved_list(row, context + self.at.context_saved, label)
        return row

    def add_saved(self, uintptr_t saved):
        self.check_open()
        cdef int64_t row = self.new_object(saved, NONE, -1, 0)
        self.read_saved(row, saved, SAVED_VARIABLE, -1)
        return row

    def read(self):
        self.check_open()
        self.read_queued()

    cdef int read_queued(self) except -1:
        while self.unread < <int64_t>(self.objects.used // sizeof(Object)):
            self.unread += 1
            self.read_object(self.unread - 1)
        return 0

    def tables(self):
        return {
            "objects": columns(&self.objects, sizeof(Object) // WORD),
            "links": columns(&self.links, 4),
            "references": columns(&self.references, 4),
            "parts": columns(&self.parts, 3),
            "shapes": columns(&self.shapes, 1),
        }

    cdef inline uint64_t word(self, uintptr_t address) noexcept:
        return hg_word(self.pages, address)

    cdef inline Object *row(self, int64_t number) noexcept:
        return <Object *>self.objects.data + number

    cdef Kind *kind_of(self, uintptr_t address) except NULL:
        """Return the type of the object at an address. It is valid until the next call."""
        cdef uint64_t vtable = self.word(address)
        if not hg_map_get(&self.kind_at, vtable):
            self.learn(vtable)
        return <Kind *>self.kinds.data + hg_map_get(&self.kind_at, vtable) - 1

    cdef int learn(self, uint64_t vtable) except -1:
        sort, number, size, has_shape, has_weak_users, fields = self.classify(vtable)
        cdef int64_t first = self.fields.used // sizeof(Field)
        for how, offset, label in fields:
            (<Field *>new_row(&self.fields, 3))[0] = Field(how, offset, label)
        cdef Kind kind = Kind(sort, number, size, has_shape, has_weak_users, first, len(fields))
        (<Kind *>new_row(&self.kinds, sizeof(Kind) // WORD))[0] = kind
        return put(&self.kind_at, vtable, self.kinds.used // sizeof(Kind))

    cdef int64_t uses(self, uintptr_t address, int64_t sort) noexcept:
        if sort != NODE:
            return hg_half_word(self.pages, address + self.at.count)
        if self.at.node_count_block:
            address = self.word(address + self.at.node_count_block)
        return hg_half_word(self.pages, address + self.at.node_count)

    cdef int64_t new_object(self, uintptr_t address, int64_t sort, int64_t kind, int64_t uses) except -1:
        cdef Object *found = <Object *>new_row(&self.objects, sizeof(Object) // WORD)
        memset(found, 0, sizeof(Object))
        found.address, found.sort, found.kind, found.uses = address, sort, kind, uses
        found.storage = found.shape = found.base = -1
        return self.objects.used // sizeof(Object) - 1

    cdef int64_t find(self, uintptr_t address, int64_t sort, bint is_owner) except -2:
        """Return the row of the live object at an address, or -1. The sort NONE means any.

        An object with one user is met once if that is the caller, and need not be remembered.
        """
        if not address or address == <uintptr_t>self.at.undefined_tensor:
            return -1
        cdef int64_t row = <int64_t>hg_map_get(&self.object_at, address) - 1
        if row >= 0:
            return row if sort == NONE or self.row(row).sort == sort else -1
        cdef Kind *kind = self.kind_of(address)
        if not TENSOR <= kind.sort <= NODE or (sort != NONE and kind.sort != sort):
            return -1
        cdef int64_t uses = self.uses(address, kind.sort)
        if not 0 < uses < MAX_USES:
            return -1
        row = self.new_object(address, kind.sort, kind.number, uses)
        # Some are remembered anyway, so that a loop of wrong pointers ends.
        if uses > 1 or not is_owner or kind.has_weak_users or row % 61 == 0:
            put(&self.object_at, address, row + 1)
        return row

    cdef int64_t link(self, int64_t source, uintptr_t address, int64_t label, int64_t position) except -2:
        """Record one use of the object at an address, if there is one, and return its row."""
        cdef int64_t target = self.find(address, NONE, True)
        cdef int64_t *link
        if target >= 0:
            link = new_row(&self.links, 4)
            link[0], link[1], link[2], link[3] = source, target, label, position
        return target

    cdef int refer(self, int64_t source, uintptr_t python_object, int64_t label, int64_t position) except -1:
        cdef int64_t *reference
        if python_object:
            reference = new_row(&self.references, 4)
            reference[0], reference[1], reference[2], reference[3] = source, python_object, label, position
        return 0

    cdef int add_part(self, int64_t owner, uintptr_t address, int64_t nbytes) except -1:
        cdef int64_t *part = new_row(&self.parts, 3)
        part[0], part[1], part[2] = owner, address, nbytes
        return 0

    cdef int read_object(self, int64_t row) except -1:
        cdef Object *found = self.row(row)
        if found.kind < 0:
            return 0
        cdef uintptr_t address = found.address
        cdef Kind kind = self.kind_of(address)[0]
        cdef uint64_t header = self.word(address - WORD) & ~<uint64_t>7
        cdef bint has_header = self.at.has_size_headers and <uint64_t>kind.size <= header < MAX_NODE_BYTES
        found.size = header if has_header and kind.sort == NODE else kind.size
        if kind.sort == NODE and self.at.node_count_block:
            found.size += COUNT_BLOCK_BYTES
        if kind.sort == STORAGE:
            found.data = self.word(address + self.at.storage_data)
            found.nbytes = max(<int64_t>self.word(address + self.at.storage_nbytes), 0)  # or symbolic
            found.device = self.device(address + self.at.storage_device)
            found.is_resizable = hg_byte(self.pages, address + self.at.storage_resizable)
        elif kind.sort == TENSOR:
            self.read_tensor(row, address, kind.has_shape)
        return self.read_fields(row, address, kind)

    cdef int64_t device(self, uintptr_t address) noexcept:
        """Read a device: its type in the low byte, and above it the index plus one."""
        return hg_byte(self.pages, address) | (<int8_t>hg_byte(self.pages, address + 1) + 1) * 256

    cdef int read_tensor(self, int64_t row, uintptr_t address, bint has_shape) except -1:
        cdef int64_t storage = self.find(self.word(address + self.at.tensor_storage), STORAGE, True)
        has_shape = has_shape and not self.word(address + self.at.tensor_keys) & self.at.python_key
        cdef int64_t shape = self.shape_of(address, has_shape)
        cdef Object *tensor = self.row(row)
        tensor.storage, tensor.shape = storage, shape
        tensor.device = self.device(address + self.at.tensor_device)
        cdef uintptr_t meta = self.word(address + self.at.tensor_meta)
        if not meta:
            return 0
        cdef Kind kind = self.kind_of(meta)[0]
        if kind.sort != META:
            return 0
        tensor.size += kind.size
        return self.read_fields(row, meta, kind)

    cdef int64_t shape_of(self, uintptr_t tensor, bint has_shape) except -1:
        """Number a tensor's dtype and sizes. `shapes` has dtype, rank and sizes for each."""
        cdef uint64_t dtype = hg_byte(self.pages, tensor + self.at.tensor_dtype)
        cdef int64_t axis, rank = <int64_t>self.word(tensor + self.at.tensor_rank)
        cdef uintptr_t sizes = tensor + self.at.tensor_rank + WORD
        if not has_shape or not 0 <= rank <= MAX_RANK:
            rank = -1
        if rank > self.at.inline_rank:
            sizes = self.word(sizes)
        cdef uint64_t key = dtype << 16 | <uint64_t>(rank + 1)
        for axis in range(rank):
            key *= 0x9E3779B97F4A7C15ULL
            key = (key ^ key >> 29) + self.word(sizes + axis * WORD)
        cdef int64_t *shape
        if not hg_map_get(&self.shape_at, key):
            shape = new_row(&self.shapes, 2 + max(rank, 0))
            shape[0], shape[1] = dtype, rank
            for axis in range(rank):
                shape[2 + axis] = self.word(sizes + axis * WORD)
            self.shape_count += 1
            put(&self.shape_at, key, self.shape_count)
        return hg_map_get(&self.shape_at, key) - 1

    cdef int64_t length(self, uintptr_t vector, int64_t item_size) noexcept:
        cdef uint64_t nbytes = self.word(vector + WORD) - self.word(vector)
        cdef uint64_t count = nbytes // <uint64_t>item_size if nbytes else 0
        return count if count < MAX_ITEMS else 0

    cdef int read_fields(self, int64_t row, uintptr_t base, Kind kind) except -1:
        cdef int64_t number, item, count
        cdef Field field
        cdef uintptr_t address, value
        for number in range(kind.first_field, kind.first_field + kind.field_count):
            field = (<Field *>self.fields.data)[number]
            address = base + field.offset
            value = self.word(address)
            if field.how == POINTER:
                self.link(row, value, field.label, -1)
            elif field.how == WEAK_POINTER:
                self.find(value, NODE, False)
            elif field.how == EDGES:
                count = self.length(address, self.at.edge_size)
                self.row(row).size += (count * self.at.edge_size + 23) // 16 * 16 if count else 0
                for item in range(count):
                    self.link(row, self.word(value + item * self.at.edge_size), field.label, -1)
            elif field.how == SAVED:
                self.read_saved(row, address, field.label, -1)
            elif field.how == SAVED_LIST:
                self.read_saved_list(row, address, field.label)
            elif field.how == CONTEXT and value:
                self.read_saved_list(row, value + self.at.context_saved, field.label)
            elif field.how == HOOK:
                self.read_hook(row, address, field.label)
            elif field.how == HOOK_LIST:
                for item in range(self.length(address, WORD)):
                    self.read_hook(row, value + item * WORD, field.label)
            elif field.how == TANGENT:
                self.read_tangent(row, value, field.label)
            elif field.how == VIEW:
                self.read_view(row, base)
            elif field.how == REST:
                self.add_part(row, address, 0)
        return 0

    cdef int read_hook(self, int64_t row, uintptr_t field, int64_t label) except -1:
        cdef uintptr_t hook = self.word(field)
        if not hook:
            return 0
        cdef int64_t sort = self.kind_of(hook).sort
        if sort == PYTHON_HOOK:
            return self.refer(row, self.word(hook + self.at.hook_dict), label, -1)
        if sort == PYTHON_METADATA:
            return self.refer(row, self.word(hook + self.at.metadata_dict), label, -1)
        return self.add_part(row, field, WORD)

    cdef int read_tangent(self, int64_t row, uintptr_t tangents, int64_t label) except -1:
        """Link a row to its forward-mode tangent. torch has at most one level of those."""
        cdef uintptr_t entry = self.word(tangents + self.at.tangent_entry) if tangents else 0
        if entry:
            self.link(row, self.word(entry + self.at.tangent_value), label, -1)
        return 0

    cdef int read_view(self, int64_t row, uintptr_t meta) except -1:
        """Link a view to its base and its forward-mode base."""
        # Each has an optional record: the base, two functions, and whether it is there.
        cdef int64_t base, size = self.at.view_forward_base - self.at.view_base
        cdef uintptr_t record = meta + self.at.view_base
        if hg_byte(self.pages, record + size - WORD):
            base = self.link(row, self.word(record), BASE, -1)
            self.row(row).base = base
            if self.word(record + WORD):
                self.row(row).is_replayed = True
        if hg_byte(self.pages, record + 2 * size - WORD):
            self.link(row, self.word(record + size), FORWARD_BASE, -1)
        return 0

    cdef int read_saved_list(self, int64_t row, uintptr_t vector, int64_t label) except -1:
        cdef int64_t item, count = self.length(vector, self.at.saved_size)
        self.row(row).size += count * self.at.saved_size
        for item in range(count):
            self.read_saved(row, self.word(vector) + item * self.at.saved_size, label, item)
        return 0

    cdef int read_saved(self, int64_t row, uintptr_t saved, int64_t label, int64_t position) except -1:
        """Link a row to a SavedVariable's tensor, or to what its hooks keep instead."""
        self.link(row, self.word(saved), label, position)
        self.read_tangent(row, self.word(saved + self.at.saved_tangent), SAVED_TANGENT)
        self.link(row, self.word(saved + self.at.saved_grad_fn), SAVED_GRAD_FN, -1)
        self.link(row, self.word(saved + self.at.saved_accumulator), SAVED_GRAD_FN, -1)
        cdef uintptr_t hooks = self.word(saved + self.at.saved_hooks)
        if not hooks:
            return 0
        if self.kind_of(hooks).sort != PYTHON_SAVED_HOOKS:
            return self.add_part(row, saved + self.at.saved_hooks, WORD)
        self.refer(row, self.word(hooks + self.at.hooks_data), label, position)
        self.refer(row, self.word(hooks + self.at.hooks_pack), PACK_HOOK, -1)
        return self.refer(row, self.word(hooks + self.at.hooks_unpack), UNPACK_HOOK, -1)
