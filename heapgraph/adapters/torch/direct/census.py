"""Finds every live TensorImpl and StorageImpl, by the vtable that each starts with.

With glibc's malloc it looks at the start of each block in use, and with any other at all memory.
Freed memory can keep a vtable's address, so each find must agree with itself and what it points to.
"""

import numpy as np

from heapgraph.adapters.torch.direct.kinds import Sort, TypeClassifier, class_name
from heapgraph.adapters.torch.direct.layout import TorchLayout
from heapgraph.adapters.torch.direct.tables import ObjectColumn, ObjectTables
from heapgraph.graph.schema import Array
from heapgraph.graph.sets import appended, distinct, is_among, positions_in
from heapgraph.graph.tables import columns_of
from heapgraph.system._memory import fields_at, find_words, words_at
from heapgraph.system.address_map import malloc_memory
from heapgraph.system.cxx import rtti
from heapgraph.system.elf.loaded import constants, loaded_libraries
from heapgraph.system.memory import WORD
from heapgraph.system.structs.torch import WEAK_COUNT_MASK, allocator_offset

MAX_USES = 2**24
MAX_RANK = 255
MAX_STORAGE_BYTES = 2**48


class Census:
    """The live tensors and storages that a traversal has not reached."""

    def __init__(self, layout: TorchLayout, known: ObjectTables, blocks: Array | None) -> None:
        self._layout, self._at, self._known = layout, layout.at, known.objects
        self._kinds = TypeClassifier(layout)
        vtables = rtti.vtables_of_subtypes(layout.vtables, constants(loaded_libraries()))
        addresses, vtables = self._candidates(vtables, blocks)
        is_new = ~is_among(addresses, self._known[:, ObjectColumn.ADDRESS])
        is_new &= (addresses % WORD == 0) & (addresses != layout.undefined_tensor)
        addresses, vtables = addresses[is_new], vtables[is_new]
        counts = self._field(addresses, self._at.count, 4)
        weak_counts = self._field(addresses, self._at.weak_count, 4) & WEAK_COUNT_MASK
        is_live = (np.minimum(counts, weak_counts) > 0) & (counts + weak_counts < MAX_USES)
        addresses, sorts = addresses[is_live], self._sorts(vtables[is_live])

        storages = addresses[sorts == Sort.STORAGE]
        storages = storages[self._are_plausible_storages(storages)]
        tensors = addresses[sorts == Sort.TENSOR]
        self.tensors: Array = tensors[self._are_plausible_tensors(tensors, storages)]
        self.storages: Array = storages[self._have_owners(storages)]  # others come with a tensor

    def _candidates(self, vtables: Array, blocks: Array | None) -> tuple[Array, Array]:
        """Return the addresses that start with one of these vtables, and each one's vtable."""
        # `blocks` are the starts of malloc's blocks.
        addresses, sorts = columns_of(self._known, ObjectColumn.ADDRESS, ObjectColumn.SORT)
        known = addresses[sorts == Sort.TENSOR]
        # A program can replace `new` and leave malloc alone.
        if blocks is not None and len(known) and (positions_in(blocks, known) >= 0).all():
            words = fields_at(blocks)
            is_found = is_among(words, vtables)
            return blocks[is_found], words[is_found]
        addresses, words = find_words(malloc_memory(), vtables).T
        return addresses, words

    def _field(self, addresses: Array, offset: int, nbytes: int = WORD) -> Array:
        """Read an integer field of `nbytes` bytes from the object at each address."""
        words = words_at(addresses + (offset - offset % WORD))
        shifted: Array = words >> 8 * (offset % WORD)
        return shifted if nbytes == WORD else shifted & (1 << 8 * nbytes) - 1

    def _sorts(self, vtables: Array) -> Array:
        """Return the `Sort` of object that each vtable belongs to."""
        present = distinct(vtables)
        sorts = [self._kinds.classify(vtable).sort for vtable in present.tolist()]
        found: Array = np.array(sorts, np.int64)[positions_in(present, vtables)]
        return found

    def _are_plausible_storages(self, storages: Array) -> Array:
        at = self._at
        is_real = is_among(self._field(storages, at.storage_device, 1), list(self._layout.devices))
        is_real &= self._field(storages, at.storage_nbytes) < MAX_STORAGE_BYTES
        is_real &= self._field(storages, at.storage_resizable, 1) <= 1
        return is_real

    def _have_owners(self, storages: Array) -> Array:
        """Return whether each StorageImpl has an allocator, or else data that it was given."""
        allocator = allocator_offset(self._at.storage_resizable)
        vtables = words_at(self._field(storages, allocator))
        allocators = [
            vtable
            for vtable in distinct(vtables).tolist()
            if "Allocator" in map(class_name, rtti.ancestry(vtable))
        ]
        is_given = self._field(storages, self._at.storage_resizable, 1) == 0
        is_given &= self._field(storages, allocator) == 0
        is_given &= self._field(storages, self._at.storage_data) != 0
        found: Array = is_among(vtables, allocators) | is_given
        return found

    def _are_plausible_tensors(self, tensors: Array, new_storages: Array) -> Array:
        """Return whether each candidate has the fields of a live TensorImpl."""
        at, known = self._at, self._known
        is_real = is_among(self._field(tensors, at.tensor_dtype, 2), list(self._layout.dtypes))
        is_real &= self._field(tensors, at.tensor_rank).view(np.uint64) <= MAX_RANK
        is_real &= self._field(tensors, at.tensor_keys) != 0
        metas = self._field(tensors, at.tensor_meta)
        is_real &= (metas == 0) | (self._sorts(words_at(metas)) == Sort.META)
        # Its storage must be alive, and have a user that is not yet known.
        used, uses = known[:, ObjectColumn.STORAGE], known[:, ObjectColumn.USES]
        has_unknown_user = uses > np.bincount(used[used >= 0], minlength=len(known))
        is_storage = known[:, ObjectColumn.SORT] == Sort.STORAGE
        open_storages = known[:, ObjectColumn.ADDRESS][is_storage & has_unknown_user]
        storages = self._field(tensors, at.tensor_storage)
        is_real &= (storages == 0) | is_among(storages, appended(open_storages, new_storages))
        return is_real
