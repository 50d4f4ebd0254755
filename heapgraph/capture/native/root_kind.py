"""The kinds of root that a search starts from."""

from enum import IntEnum


class RootKind(IntEnum):
    """What a root is."""

    STATIC = 0
    THREAD_LOCAL = 1
    STACK = 2
    NODE = 3  # a part of something that has a node in the graph
    OWNING_NODE = 4  # the same, and it points to a C++ object that is its alone
    TRAVERSED_NODE = 5  # an object that tells the collector what it owns, and has not named this
    NURSE = 6  # a pybind11 instance, as the owner of its `keep_alive` list
