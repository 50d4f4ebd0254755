"""The errors that questions and files raise."""


class SnapshotFileError(ValueError):
    """A snapshot file is missing, foreign, damaged, or from a newer version."""

    __module__ = "heapgraph"


class NotInSnapshotError(LookupError):
    """The target is not something that this snapshot captured."""

    __module__ = "heapgraph"
