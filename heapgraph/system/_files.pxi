# Part of _process.pyx: reads the kernel's files, and the environment.

from libc.stdlib cimport getenv

from heapgraph.system._buffers cimport HgVector, as_bytes, empty_vector, hg_vector_free, no_memory


cdef extern from "Python.h":
    bytes PyUnicode_EncodeFSDefault(str text)
    str PyUnicode_DecodeFSDefaultAndSize(const char *text, Py_ssize_t nbytes)


cdef extern from "files.h":
    bint hg_read_file(const char *path, HgVector *text)
    bint hg_list_folder(const char *path, HgVector *names)
    void hg_read_words(const char *path, uint64_t *words, size_t count)


cdef extern from "maps.h":
    ctypedef struct HgMapping:
        uintptr_t start, end
        uint64_t offset, inode
        const char *access
        const char *path
        size_t path_bytes
    const char *hg_next_mapping(const char *line, HgMapping *mapping)


def environment_variable(str name):
    cdef const char *value = getenv(name.encode())
    return "" if value == NULL else value.decode(errors="replace")


def read_file(str path):
    cdef bytes encoded = PyUnicode_EncodeFSDefault(path)
    cdef HgVector text = empty_vector()
    try:
        return as_bytes(&text) if hg_read_file(encoded, &text) else no_memory()
    finally:
        hg_vector_free(&text)


def list_folder(str path):
    cdef bytes encoded = PyUnicode_EncodeFSDefault(path)
    cdef HgVector text = empty_vector()
    try:
        if not hg_list_folder(encoded, &text):
            no_memory()
        names = PyUnicode_DecodeFSDefaultAndSize(text.data, text.used) if text.used else ""
        return [name for name in names.split("\0") if name not in ("", ".", "..")]
    finally:
        hg_vector_free(&text)


def read_words(str path, list numbers not None):
    cdef bytes encoded = PyUnicode_EncodeFSDefault(path)
    cdef size_t at, count = len(numbers)
    cdef bytearray words = bytearray(count * sizeof(uint64_t))
    cdef uint64_t *first = <uint64_t *><char *>words
    for at in range(count):
        first[at] = numbers[at]
    hg_read_words(encoded, first, count)
    return bytes(words)


cdef class Mapping:
    cdef readonly uintptr_t start, end
    cdef readonly uint64_t offset, inode
    cdef readonly str access, path


def parse_maps(bytes text not None):
    cdef HgMapping each
    cdef Mapping mapping
    cdef list found = []
    cdef const char *line = hg_next_mapping(text, &each)
    while line != NULL:
        mapping = Mapping()
        mapping.start, mapping.end, mapping.offset, mapping.inode = each.start, each.end, each.offset, each.inode
        mapping.access = each.access[:4].decode("ascii")
        mapping.path = PyUnicode_DecodeFSDefaultAndSize(each.path, each.path_bytes)
        found.append(mapping)
        line = hg_next_mapping(line, &each)
    return found
