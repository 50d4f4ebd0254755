"""What the numbers in a graph mean. It is part of the file format; the walker's tables.h agrees."""

from enum import IntEnum, StrEnum
from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]


class Kind(IntEnum):
    """The low four bits of an edge's name. The rest, its payload, is a text id unless noted."""

    INTERNAL = 0  # has no spelling in Python
    ATTRIBUTE = 1
    FIELD = 2  # a read-only attribute
    INDEX = 3  # payload: the position in a mutable sequence
    ITEM = 4  # payload: the position in a tuple
    KEY = 5  # the value under a string key
    KEY_LITERAL = 6  # the value under a key that the text spells
    KEY_OBJECT = 7  # the value under any other key; no payload
    MEMBER = 8  # payload 0: a set's element; 1: a dict's key, whose value is the next edge
    NAMESPACE = 9  # leads to a dict of attributes or variables, or to a closure's cells
    VARIABLE = 10
    CLOSURE = 11  # a cell's content
    NATIVE = 12  # inside C or C++, unseen by the collector; the text is the whole name
    NATIVE_ATTRIBUTE = 13  # the same, but it can be set from Python
    PARTS = 14  # leads to a dict of a model's submodules, parameters or buffers
    DEAD_VARIABLE = 15  # a local of a frame that has returned


CPP_REFERENCE = "(C++)"  # the name of the NATIVE edges that a search of native memory finds
KIND_BITS = 4
KIND_MASK = 15
PAYLOAD_MAX = 2**28 - 1
DICT_KEY = 1 << KIND_BITS | Kind.MEMBER


def kinds(*members: Kind) -> int:
    """Make the bit mask of some edge kinds, as `Graph.is_kind` and the kernels take it."""
    return sum(1 << member for member in members)


KEYED = kinds(Kind.KEY, Kind.KEY_LITERAL, Kind.KEY_OBJECT)
ENTRIES = KEYED | kinds(Kind.INDEX, Kind.MEMBER)
DROPPABLE = ENTRIES | kinds(Kind.ATTRIBUTE, Kind.VARIABLE, Kind.CLOSURE, Kind.NATIVE_ATTRIBUTE)
UNTRAVERSED = kinds(Kind.NATIVE, Kind.NATIVE_ATTRIBUTE)
NAMESPACES = kinds(Kind.NAMESPACE, Kind.PARTS)
ALL_KINDS = kinds(*Kind)
WITH_TEXT = ALL_KINDS - kinds(Kind.INDEX, Kind.ITEM, Kind.MEMBER, Kind.KEY_OBJECT)


class Root(IntEnum):
    """The low three bits of a node's flags: why it is alive whatever refers to it. Best first."""

    NONE = 0
    USER_MODULE = 1
    USER_FRAME = 2
    LIBRARY_MODULE = 3
    LIBRARY_FRAME = 4
    INTERPRETER = 5
    NATIVE = 6


ROOT_MASK = 7


class Flag:
    """The other bits of a node's flags."""

    FROZEN = 8  # by gc.freeze()
    OPAQUE = 16  # the collector sees none of its references
    HIDDEN = 32  # heapgraph's own
    NAMESPACE = 64  # the target of a NAMESPACE or PARTS edge


class ExtraFlag:
    """The bits of `Graph.node_flags`."""

    SEARCHED = 1  # only a search of native memory finds it


class SearchOutcome(StrEnum):
    """Whether a capture searched native memory: `Metadata.search`."""

    DONE = "done"
    COUNTED = "counted"  # every tensor was found, but holders could not be traced
    UNCHANGED = "unchanged"  # an earlier one found only weights, and they still hold
    NEEDLESS = "needless"  # there was no evidence that it would find anything
    OMITTED = "omitted"  # it was turned off, or failed, or the release had none


WEIGHED = (SearchOutcome.DONE, SearchOutcome.UNCHANGED)


class Trait:
    """Bits that say what the instances of a type are."""

    HIDDEN = 1
    PLUMBING = 2  # folded out of paths
    INSPECT = 4  # an adapter reads it after the walk
    FRAME = 8
    MODULE = 1 << 4
    CLASS = 1 << 5
    FUNCTION = 1 << 6
    CONTAINER = 1 << 7
    EXCEPTION = 1 << 8
    TRACEBACK = 1 << 9
    ARRAY = 1 << 10  # numpy's
    TENSOR = 1 << 11
    PARAMETER = 1 << 12
    AUTOGRAD = 1 << 13
    INCOMPLETE = 1 << 14  # holds things that cannot be read
    MODEL = 1 << 15
    OPTIMIZER = 1 << 16
    TENSOR_MEMORY = 1 << 17  # a storage that an array library other than numpy uses
    THREAD_LOCAL = 1 << 18
    RECORD = 1 << 19  # a library's bag of the user's attributes
    STORAGE_HANDLE = 1 << 20
    FINALIZER = 1 << 21  # the function and arguments of a weakref.finalize
    CAPSULE = 1 << 22
    SAVED_TENSOR = 1 << 23
    NATIVE_HOLDER = 1 << 24  # an object of C++, or a library's variable, that a search has found
    GREENLET = 1 << 25
    CODE = 1 << 26
    MAY_HAVE_BOUND = 1 << 27  # a deque or an lru_cache
    POOL = 1 << 28  # a private pool's free memory, or what leads to that from a tensor in the pool


class DescriptorColumn(IntEnum):
    """The columns of `Graph.descriptors`.

    Nodes that agree in all four share a row, except code, and a function that alone has its code.
    """

    TYPE = 0  # a row of `types`
    LABEL = 1  # a text id
    SIZE = 2
    LENGTH = 3  # -1 for anything but a container


class TypeColumn(IntEnum):
    """The columns of `Graph.types`."""

    NAME = 0  # a text id
    MODULE = 1  # a text id
    TRAITS = 2
    ADDRESS = 3


class TensorColumn(IntEnum):
    """The columns of `Graph.tensors`."""

    NODE = 0
    DEVICE = 1  # a position in the list of devices
    NBYTES = 2  # by its shape, which may be less or more than its storage has
    IS_VIEW = 3


class StorageColumn(IntEnum):
    """The columns of `Graph.storages`."""

    DEVICE = 0  # a position in the list of devices
    ADDRESS = 1
    NBYTES = 2
    STACK = 3  # a text id


class FrameColumn(IntEnum):
    """The columns of `Graph.frames`."""

    NODE = 0
    THREAD = 1  # a text id


class RunColumn(IntEnum):
    """The columns of `Graph.address_runs`."""

    HIGH = 0  # an address without its low 16 bits
    FIRST = 1  # the first object that has those high bits


class PositionColumn(IntEnum):
    """The columns of `Graph.positions`: what each label of a frame or a generator stands for."""

    LABEL = 0  # a text id, in ascending order
    FUNCTION = 1  # a text id
    FILE = 2  # a text id
    LINE = 3


UNKNOWN_RANK = -1


class ShapeColumn(IntEnum):
    """The columns of `Graph.shapes`: what each label of a tensor or an array stands for.

    A label has a row for each axis, in order, or one row if it has no axis that is known.
    """

    LABEL = 0  # a text id, in ascending order
    DTYPE = 1  # a text id
    RANK = 2  # or UNKNOWN_RANK
    SIZE = 3


class NodeFlagColumn(IntEnum):
    """The columns of `Graph.node_flags`, which has a row for each node with flags beyond `Flag`."""

    NODE = 0
    FLAGS = 1


class PossibleEdgeColumn(IntEnum):
    """The columns of `Graph.possible_edges`: references that could not be confirmed.

    They stand apart from the graph's edges, so that no search, cut or count can follow one unasked.
    """

    SOURCE = 0
    TARGET = 1
    TYPES = 2  # a text id: the C++ types between the two, with a line for each


class WeakReferenceColumn(IntEnum):
    """The columns of `Graph.weak_references`: those that have a callback, as a container's do."""

    NODE = 0  # in ascending order
    REFERENT = 1


class Action(IntEnum):
    """What an instruction does, in terms that are the same for every release of Python."""

    OTHER = 0  # pushes a result of which nothing is known
    NO_RESULT = 1
    NULL = 2  # pushes the empty slot of a call
    CONSTANT = 3  # ARGUMENT is 1 for a string. NAME is that, if the graph has it as a key or name
    PARAMETER = 4  # declares one; these come first
    LOAD_LOCAL = 5  # or a closure's variable
    LOAD_GLOBAL = 6
    LOAD_ATTRIBUTE = 7
    LOAD_ITEM = 8
    STORE_LOCAL = 9
    STORE_GLOBAL = 10
    STORE_NAME = 11  # in the body of a module or a class
    STORE_ATTRIBUTE = 12
    STORE_ITEM = 13
    DELETE = 14  # a variable
    OPERATOR = 15
    COPY = 16
    SWAP = 17
    BUILD = 18  # NAME is the type, and ARGUMENT the number of items
    FORMAT = 19
    FILL = 20  # adds to a container that is being built
    ITERATE = 21
    NEXT = 22
    UNPACK = 23
    KEYWORD = 24  # names one of the last arguments of the next call
    CALL = 25  # ARGUMENT is the number of arguments
    CALL_UNPACKED = 26  # with * or **
    RETURN = 27
    JUMP = 28  # may go to the instruction ARGUMENT of its function, with EFFECT
    END_BLOCK = 29  # the next instruction is reached only by a jump
    LOAD_SLICE = 30
    DELETE_ITEM = 31
    RAISE = 32


class InstructionColumn(IntEnum):
    """The columns of `Graph.instructions`: the bytecode of `Graph.functions`, one after another."""

    ACTION = 0
    ARGUMENT = 1
    EFFECT = 2  # on the height of the stack
    LINE = 3
    NAME = 4  # a text id


class FunctionColumn(IntEnum):
    """The columns of `Graph.functions`: the code that may have stored a reference."""

    FILE = 0  # a text id: the path from the folder that its package is in
    MODULE = 1  # a text id; nothing if that is not known
    NAME = 2  # a text id: its qualified name
    LINE = 3  # its first, which is that of its first decorator
    HAS_RUN = 4  # 0 if it is known never to have been called
    START = 5  # its first row of `instructions`


class Base(IntEnum):
    """What the name at the start of a store site's place is."""

    UNKNOWN = 0  # there is none
    GLOBAL = 1
    LOCAL = 2  # or a closure's variable
    PARAMETER = 3
    SELF = 4  # an instance of the class that the code is in, or that class
    CONSTRUCTOR = 5  # a class, which was called with the next name as a keyword
    RESULT = 6  # of the function; in no file


class Storing(IntEnum):
    """How a site stores."""

    ASSIGN = 0
    ACCUMULATE = 1  # assigns something that it has computed from the old value
    INSERT = 2
    CALL = 3  # of a function; the place is the call's receiver


CONSTANT_VALUE, EMPTY_VALUE, NUMBER_VALUE = "constant", "empty", "number"
COUNTED_VALUE = "counted"  # computed with a constant, as a counter is


class StoreSiteColumn(IntEnum):
    """The columns of `Graph.store_sites`: the lines of the user's code that store a reference.

    Only files of version 2 have it, in place of the code. The first eight are text ids.
    """

    NAME = 0  # the last one in the place
    PLACE = 1  # "self.state[].history[]"
    KEYS = 2  # a line for each "[]" of the place: its key, if that is a literal string
    VALUE = 3  # one of those above, a type such as "list", a call such as "detach()", or nothing
    FILE = 4
    FUNCTION = 5
    MODULE = 6  # whose globals the place may start from; nothing if that is not known
    SCOPE = 7  # the qualified name of the function whose variables it may start from
    BASE = 8
    HOW = 9  # a `Storing`
    LINE = 10
    LOOP_LINE = 11  # the first line of the outermost loop around it, or 0
    HAS_RUN = 12  # 0 if its function is known never to have been called


COMPILED_REGION = "compiled region"  # the name of an operator that stands for many


class Phase:
    """The part of a step that an operator runs in."""

    FORWARD = "forward"
    BACKWARD = "backward"
    OPTIMIZER = "optimizer"
    OTHER = "other"  # after a backward pass, and before the next forward one


class ModuleColumn(IntEnum):
    """The columns of `Graph.modules`: the modules that were running when storages were made."""

    PARENT = 0  # the row of the one that had called it, or -1
    NAME = 1  # a text id; nothing, where the graph has the name
    TYPE_NAME = 2  # a text id


class OriginColumn(IntEnum):
    """The columns of `Graph.origins`: what made a storage, or which rows a module has."""

    NODE = 0
    MODULE = 1  # a row of `modules`, or -1
    OPERATOR = 2  # a text id
    PHASE = 3  # the text id of a `Phase`


class BlockFlag:
    """The bits of a block's flags."""

    FREE = 1
    EXPANDABLE = 2  # its segment is mapped page by page
    PRIVATE = 4  # its segment is in a pool of its own, as a CUDA graph has


class BlockColumn(IntEnum):
    """The columns of `Graph.blocks`: what the devices' allocators have reserved."""

    DEVICE = 0  # a position in the list of devices
    SEGMENT = 1  # an address
    ADDRESS = 2
    NBYTES = 3
    FLAGS = 4
    RELEASABLE = 5  # the bytes that emptying the allocator's cache would return
    WHOLE_PAGES = 6  # the bytes that it could return if the segment were expandable


class HostMemoryColumn(IntEnum):
    """The columns of `Graph.host_memory`: the parts of the process's resident memory."""

    PART = 0  # a text id
    NBYTES = 1


class HostFigure(StrEnum):
    """The keys of `Metadata.host`. They are bytes, unless noted."""

    TRIMMABLE = "trimmable"  # by malloc_trim()
    RELEASABLE = "releasable"  # by another malloc's own call
    ARENAS = "arenas"  # how many glibc has
    FREE_IN_ARENAS = "free_in_arenas"  # beyond the main one
    KERNELS = "kernels"  # how many oneDNN has generated
    LIMIT = "limit"  # of the cgroup
    SWAPPED = "swapped"
    LIBRARY_CODE = "library_code"  # that is mapped, whether or not it is resident
    COPIED_FROM_PARENT = "copied_from_parent"  # by a fork; left out unless it is known
    # Memory that the ledger cannot look into. Each is left out if there is none.
    UNREAD_ARENAS = "unread_arenas"  # of glibc's, whose place was not found
    HUGE_PAGES = "huge_pages"  # from the kernel's pool, which are not in VmRSS
    MIMALLOC = "mimalloc"  # 1 if torch allocates with a copy of its own
    SAVING_CHILDREN = "saving_children"  # 1 if a snapshot's child hid a descendant's private memory


class ChildColumn(IntEnum):
    """The columns of `Graph.children`: the process's descendants."""

    PID = 0
    NAME = 1  # a text id
    RESIDENT = 2
    PRIVATE = 3  # -1 if it is not known


class Backed(IntEnum):
    """What a storage's pages are mapped from."""

    BY_NOTHING = 0
    BY_FILE = 1
    BY_SHARED_MEMORY = 2


class ResidencyColumn(IntEnum):
    """The columns of `Graph.residency`: the storages that are mapped, or partly untouched."""

    NODE = 0
    RESIDENT = 1
    BACKED = 2
    FILE = 3  # a text id


class AbsentReason(IntEnum):
    """Why a storage takes none of the process's memory."""

    IMPORTED = 0  # from another process, by CUDA IPC
    UNMAPPED = 1  # by a custom allocator, as in a sleep mode
    IN_POOL = 2  # it points into the free memory of a private pool, which is a storage itself


class AbsentColumn(IntEnum):
    """The columns of `Graph.absent`: the storages that count for no bytes."""

    NODE = 0
    REASON = 1  # an `AbsentReason`


class BoundColumn(IntEnum):
    """The columns of `Graph.bounds`: the containers that drop old entries beyond a length."""

    NODE = 0
    LENGTH = 1
    MAX_LENGTH = 2


class AmountColumn(IntEnum):
    """The columns of `Graph.weights` and `Graph.copies`: some bytes that are put down to a node."""

    NODE = 0
    NBYTES = 1
