"""Reads C++'s run-time type information, as the Itanium ABI lays it out.

An object with virtual functions starts with a pointer into its *vtable*. Just before that place is
a pointer to its type's record, which has the type's mangled name and its bases.
"""

import numpy as np

from heapgraph.graph.schema import Array
from heapgraph.graph.sets import appended, distinct, is_among
from heapgraph.system._memory import fields_at, find_words, words_at
from heapgraph.system.memory import WORD, bytes_at, word_at
from heapgraph.system.ranges import RangeColumn

NAME_WORDS = 256  # of a name; more are cut off
MAX_BASES = 16
# Where the record of the first base is, in words, by the class of the record itself.
FIRST_BASE = {
    "N10__cxxabiv117__class_type_infoE": 0,
    "N10__cxxabiv120__si_class_type_infoE": 2,
    "N10__cxxabiv121__vmi_class_type_infoE": 3,
}


def _name_in_type_info(record: int) -> str:
    start = word_at(record + WORD) & (2**63 - 1)  # some systems flag the top bit
    text = bytes_at(start - start % WORD, NAME_WORDS)[start % WORD :]
    return text.partition(b"\0")[0].decode("latin-1").removeprefix("*")


def ancestry(vtable: int) -> list[str]:
    """Return the mangled names of a type, its first base, and so on; none if this is no vtable."""
    names: list[str] = []
    record = word_at(vtable - WORD) if vtable % WORD == 0 else 0
    while record and len(names) < MAX_BASES:
        base = FIRST_BASE.get(_name_in_type_info(word_at(word_at(record) - WORD)))
        if base is None:
            break
        names.append(_name_in_type_info(record))
        record = word_at(record + base * WORD) if base else 0
    return names


def type_at(address: int) -> str:
    """Return the mangled name of the type of the object at an address, or an empty string."""
    return (ancestry(word_at(address)) or [""])[0]


def are_of_type(blocks: Array, constants: Array, mangled: str) -> Array:
    """Return whether each malloc block is an object of one type. `constants` has its vtable."""
    vtables = only_vtables(fields_at(blocks), constants)
    present = distinct(vtables)
    # A process has thousands of types, so only names that start alike are read in full.
    starts = words_at(words_at(present - WORD) + WORD) & (2**63 - 1)
    pairs = np.column_stack([words_at(starts - starts % WORD + at) for at in (0, WORD)])
    heads = np.take_along_axis(pairs.view(np.uint8), starts[:, None] % WORD + np.arange(WORD), 1)
    alike = present[(heads == np.frombuffer(mangled[:WORD].encode(), np.uint8)).all(axis=1)]
    return is_among(vtables, [each for each in alike.tolist() if ancestry(each)[:1] == [mangled]])


def only_vtables(words: Array, constants: Array) -> Array:
    """Replace by 0 each word that does not point into the libraries' `constants`."""
    starts, ends = constants[np.argsort(constants[:, RangeColumn.START])].T
    around = np.searchsorted(starts, words, side="right") - 1
    return np.where((around >= 0) & (words < ends[around]), words, 0)


def vtables_of_subtypes(vtables: list[int], constants: Array) -> Array:
    """Scan the libraries' `constants` for the vtables of some types and of all their subtypes."""
    records = new = words_at(np.array(vtables, np.int64) - WORD)
    candidates = []
    while len(new):
        places, _ = find_words(constants, new).T
        candidates.append(places + WORD)
        derived = np.concatenate([places - at * WORD for at in FIRST_BASE.values() if at])
        new = np.array([at for at in derived.tolist() if _is_type_info(at)], np.int64)
        new = distinct(new[~is_among(new, records)])
        records = appended(records, new)
    found = np.concatenate(candidates)
    primary: Array = found[words_at(found - 2 * WORD) == 0]  # the offset from the object's start
    return primary


def _is_type_info(address: int) -> bool:
    return _name_in_type_info(word_at(word_at(address) - WORD)) in FIRST_BASE
