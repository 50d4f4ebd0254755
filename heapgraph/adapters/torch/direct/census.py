"""Finds every live TensorImpl and StorageImpl, by the vtable that each starts with.

With glibc's malloc it looks at the start of each block in use, and with any other at all memory.
Freed memory can keep a vtable's address, so each find must agree with itself and what it points to.
"""

import numpy as np

from heapgraph.adapters.torch.direct.kinds import Kinds, Sort, class_name
from heapgraph.adapters.torch.direct.layout import Layout
from heapgraph.adapters.torch.direct.tables import Tables
from heapgraph.capture.native import mappings, rtti
from heapgraph.capture.native._scan import fields_at, find_words, words_at
from heapgraph.capture.native.libraries import constants, loaded_libraries
from heapgraph.graph.schema import Array
from heapgraph.graph.sets import appended, distinct, is_among, positions_in

MOST_USES = 2**24
MOST_RANK = 255
MOST_BYTES = 2**48
WEAK_COUNT_MASK = 2**31 - 1  # the top bit is a flag


class Census:
    """The tensors and storages that the tables so far do not have."""

    def __init__(self, layout: Layout, known: Tables, blocks: Array | None) -> None:
        self._layout, self._at, self._known = layout, layout.at, known.objects
        self._kinds = Kinds(layout)
        vtables = rtti.vtables_of_subtypes(layout.vtables, constants(loaded_libraries()))
        addresses, vtables = self._candidates(vtables, blocks)
        is_new = ~is_among(addresses, self._known["address"]) & (addresses % rtti.WORD == 0)
        is_new &= addresses != layout.undefined_tensor
        addresses, vtables = addresses[is_new], vtables[is_new]
        counts = self._field(addresses, self._at.count, 4)
        weak_counts = self._field(addresses, self._at.weak_count, 4) & WEAK_COUNT_MASK
        is_live = (np.minimum(counts, weak_counts) > 0) & (counts + weak_counts < MOST_USES)
        addresses, sorts = addresses[is_live], self._sorts(vtables[is_live])

        storages = addresses[sorts == Sort.STORAGE]
        storages = storages[self._are_storages(storages)]
        tensors = addresses[sorts == Sort.TENSOR]
        self.tensors: Array = tensors[self._are_tensors(tensors, storages)]
        self.storages: Array = storages[self._have_owners(storages)]  # others come with a tensor

    def _candidates(self, vtables: Array, blocks: Array | None) -> tuple[Array, Array]:
        """The addresses that have one of these vtables, and which. `blocks` are malloc's."""
        known = self._known["address"][self._known["sort"] == Sort.TENSOR]
        # A program can replace `new` and leave malloc alone.
        if blocks is not None and len(known) and (positions_in(blocks, known) >= 0).all():
            words = fields_at(blocks)
            is_found = is_among(words, vtables)
            return blocks[is_found], words[is_found]
        addresses, words = find_words(mappings.object_memory(), vtables).T
        return addresses, words

    def _field(self, addresses: Array, offset: int, nbytes: int = rtti.WORD) -> Array:
        words = words_at(addresses + (offset - offset % rtti.WORD))
        shifted: Array = words >> 8 * (offset % rtti.WORD)
        return shifted if nbytes == rtti.WORD else shifted & (1 << 8 * nbytes) - 1

    def _sorts(self, vtables: Array) -> Array:
        present = distinct(vtables)
        sorts = [self._kinds.classify(vtable).sort for vtable in present.tolist()]
        found: Array = np.array(sorts, np.int64)[positions_in(present, vtables)]
        return found

    def _are_storages(self, storages: Array) -> Array:
        at = self._at
        is_real = is_among(self._field(storages, at.storage_device, 1), list(self._layout.devices))
        is_real &= self._field(storages, at.storage_nbytes) < MOST_BYTES
        is_real &= self._field(storages, at.storage_resizable, 1) <= 1
        return is_real

    def _have_owners(self, storages: Array) -> Array:
        """Whether each has an allocator, or else data that it was given."""
        after_flags = self._at.storage_resizable // rtti.WORD * rtti.WORD + rtti.WORD
        vtables = words_at(self._field(storages, after_flags))
        allocators = [
            vtable
            for vtable in distinct(vtables).tolist()
            if "Allocator" in map(class_name, rtti.ancestry(vtable))
        ]
        is_given = self._field(storages, self._at.storage_resizable, 1) == 0
        is_given &= self._field(storages, after_flags) == 0
        is_given &= self._field(storages, self._at.storage_data) != 0
        found: Array = is_among(vtables, allocators) | is_given
        return found

    def _are_tensors(self, tensors: Array, new_storages: Array) -> Array:
        at, known = self._at, self._known
        is_real = is_among(self._field(tensors, at.tensor_dtype, 2), list(self._layout.dtypes))
        is_real &= self._field(tensors, at.tensor_rank).view(np.uint64) <= MOST_RANK
        is_real &= self._field(tensors, at.tensor_keys) != 0
        metas = self._field(tensors, at.tensor_meta)
        is_real &= (metas == 0) | (self._sorts(words_at(metas)) == Sort.META)
        # Its storage must be alive, and have a user that is not yet known.
        users = np.bincount(known["storage"][known["storage"] >= 0], minlength=len(known))
        open_storages = known["address"][(known["sort"] == Sort.STORAGE) & (known["uses"] > users)]
        storages = self._field(tensors, at.tensor_storage)
        is_real &= (storages == 0) | is_among(storages, appended(open_storages, new_storages))
        return is_real
