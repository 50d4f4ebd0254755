"""The form of a library's table."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, fields
from enum import Enum, IntEnum, auto
from typing import Any, NamedTuple, Protocol

from heapgraph.graph.schema import Array

Patterns = tuple[re.Pattern[str], ...]


def patterns(*expressions: str) -> Patterns:
    return tuple(map(re.compile, expressions))


def matches(wanted: Patterns, name: str) -> bool:
    """Tell whether one of the patterns matches the whole name."""
    return any(pattern.fullmatch(name) for pattern in wanted)


class Carrier(Enum):
    """What has the reference by which an object points back to its owner."""

    OBJECT = auto()  # an attribute or an entry has the owner itself
    METHOD = auto()
    FUNCTION = auto()  # a closure or a partial
    GENERATOR = auto()
    FRAME = auto()


class BackReference(NamedTuple):
    """A marked reference that closes a cycle by leading back to an owner."""

    owner: str  # the name of its type
    carrier: Carrier


class CacheEntry(NamedTuple):
    """What the heap shows of one entry of a function's cache, and of that cache."""

    is_bounded: bool | None  # None if that cannot be seen
    instance: str  # the name of the type of `self`, if the key has that
    has_arguments: bool  # the key has any, besides `self`


class PathDescription(Protocol):
    """What a remedy may ask about a path."""

    root_label: str
    starts_in_cycle: bool  # no root holds it
    is_marked: bool  # it is part of an answer, which has a reference to drop on it
    marks_loop: bool  # that reference is on a loop, which dropping it breaks
    starts_frozen: bool  # by gc.freeze()
    ends_in_weak_key: bool  # the memory is not below its end, but under that in a weak dictionary
    names_from_mark: Sequence[str]  # the names from the marked reference on

    @property
    def is_stored(self) -> bool:
        """Whether what the path holds is kept for good, rather than in use by a running step."""

    @property
    def marked_has_history(self) -> bool:
        """Whether the marked reference leads to a tensor with an autograd graph."""

    @property
    def marks_hook(self) -> bool:
        """Whether the marked reference is the registration of a hook."""

    @property
    def marks_frame(self) -> bool:
        """Whether the marked reference keeps a frame, other than through an exception."""

    @property
    def marks_own_closure(self) -> bool:
        """Whether the marked reference is the variable by which an inner function calls itself."""

    @property
    def marks_class_registry(self) -> bool:
        """Whether the marked reference is one of the instances in a class's own collection."""

    @property
    def back_reference(self) -> BackReference | None:
        """The owner that the marked reference points back to, if it does."""

    @property
    def cache_entry(self) -> CacheEntry | None:
        """The entry of a cache that is marked, or without a mark that alone keeps the rest."""

    @property
    def end_made_at(self) -> str:
        """The innermost line of the stack that was recorded for the path's end, or nothing."""

    @property
    def keeps_weak_key(self) -> bool:
        """Whether the path has an entry of a weak dictionary whose value keeps its own key."""

    def marked_owner_has_trait(self, traits: int) -> bool:
        """Tell whether the object that has the marked reference has one of these traits."""

    def loop_leaves_by(self, pattern: str, beside: str) -> bool:
        """Tell whether the loop leaves an object by a name, and that has a reference `beside`."""

    def loop_has_trait(self, traits: int) -> bool:
        """Tell whether an object on the path's loop has one of these traits."""

    def has_trait(self, traits: int) -> bool:
        """Tell whether an object on the path has one of these traits."""

    def has_type(self, name: str) -> bool:
        """Tell whether an object on the path has the type of this name."""

    def has_base(self, name: str) -> bool:
        """Tell whether an object on the path has the type of this name, or a subclass of it."""

    def has_name(self, pattern: str) -> bool:
        """Tell whether the pattern matches the whole name of a reference on the path."""

    def depends_on_type(self, name: str, then: str = "") -> bool:
        """Tell whether an object of this type is at or below the mark, or else alone keeps the end.

        Only then is emptying that object the fix. `then` is the type of the next object.
        """

    def depends_on_name(self, pattern: str) -> bool:
        """Tell whether a reference of this name on the path alone leads to what is marked."""

    def depends_on_users_hook(self) -> bool:
        """Tell whether a hook that no known library registered alone leads to what is marked."""

    def depends_on_users_default(self) -> bool:
        """Tell whether a default argument, of no known library, alone leads to what is marked."""

    def ends_in_slice(self) -> bool:
        """Tell whether the path ends in a storage of which its views use only a small part."""


class RemedyCause(IntEnum):
    """What a remedy blames. Of several remedies that apply, the one that is first here is given."""

    SESSION = auto()  # a state of the interpreter or the shell, which explains all that it holds
    KEEPER = auto()  # an object whose job is to keep things: a cache, a hook, an exception
    GRAPH = auto()  # an autograd graph
    CYCLE = auto()
    VIEW = auto()
    TRAINING_STATE = auto()
    LIFETIME = auto()  # a place that merely lives longer than one might think


class Remedy(NamedTuple):
    """One line of advice, and the paths that it is true of."""

    cause: RemedyCause
    applies: Callable[[PathDescription], bool]
    advice: str | Callable[[PathDescription], str]  # the line, or what writes it for a path


class NativeHolder(NamedTuple):
    """A C++ type or variable that is known to hold memory."""

    name: re.Pattern[str]  # matches the whole of its name
    words: str  # what to call it
    advice: str = ""  # for the paths that reach it with no Python object before it
    only_in_containers: bool = False  # its own words own no object, though an old one may fit


class Keeper(NamedTuple):
    """An attribute, in which a library keeps a container of things on the user's behalf.

    Its entries are what an answer marks, since the library has a call that drops them.
    """

    owner: str  # the name of the class that has it, or of a base of that; "" for any
    attribute: str  # a pattern for its whole name
    advice: str = ""  # for an answer that marks an entry
    filled_by: tuple[str, ...] = ()  # the library's functions that add an entry
    min_entries: int = 1  # entries, for them to be more than the owner needs
    listed_in: str = ""  # a dict of the owner's, which must have the attribute's name for a key
    is_container: bool = True  # or else the attribute itself is what is marked
    # Another attribute, then a module and names from there: the owner may not have that value.
    unless: tuple[str, ...] = ()
    target: str = ""  # the name of the type that the attribute must lead to; "" for any
    # The owner is work that has yet to be done, and is no suspect while a variable has it.
    is_pending: bool = False


class CacheType(NamedTuple):
    """A type of object that keeps a function's results in dicts, under the arguments."""

    owner: str  # its name, or that of a base
    attribute: str  # a pattern for the whole names of those dicts
    limit: str = ""  # the attribute that is an int if it is bounded
    bounded_entry: str = ""  # or else the type that the dict's values have if it is


class Role(IntEnum):
    """What a storage is for."""

    PLAIN = 0
    ACTIVATIONS = 1
    PARAMETERS = 2
    GRADIENTS = 3
    OPTIMIZER_STATE = 4
    BUFFERS = 5

    @property
    def title(self) -> str:
        return "" if self is Role.PLAIN else self.name.lower().replace("_", " ")


class StoragePaths(NamedTuple):
    """What a role rule may ask about the paths to the storages. Arrays have an entry per storage.

    Objects are given as positions in the tree of those paths, and -1 stands for none.
    """

    tensor: Array  # the last object that has a name, which may be a view
    above_tensor: Array
    model: Array  # the outermost
    optimizer: Array
    graph_output: Array  # the object through which the path enters an autograd graph
    in_graph: Array
    is_gradient: Array
    is_parameter: Array
    is_model_part: Array  # registered with its model, as parameters and buffers are


class RoleRule(NamedTuple):
    """The storages that have a role, and the object that each is then counted under."""

    role: Role
    applies: Callable[[StoragePaths], Array]
    holder: Callable[[StoragePaths], Array]


@dataclass(frozen=True, eq=False, repr=False)
class Library:
    """The rules for one library. Every field is a tuple, so that tables merge by concatenation."""

    # A table whose names could mean something else applies only where these packages are imported.
    only_with: tuple[str, ...] = ()
    # Top-level packages whose internals are not the program's to change, wherever they lie.
    packages: tuple[str, ...] = ()
    device_types: tuple[str, ...] = ()
    allocator_files: Patterns = ()  # paths of shared libraries that may have a malloc of their own

    roles: tuple[RoleRule, ...] = ()  # the first that applies counts
    remedies: tuple[Remedy, ...] = ()
    base_references: tuple[str, ...] = ()  # from a view to what it is a view of
    unreadable_types: tuple[tuple[str, str], ...] = ()  # a type's name, and what to call one
    parameter_marks: tuple[str, ...] = ()  # attributes that make any tensor a parameter
    # A module, and the attributes that lead from it to a registry, which is then charged to it.
    registry_homes: tuple[tuple[str, ...], ...] = ()
    step_functions: tuple[str, ...] = ()  # which run a forward or a backward pass
    inner_nodes: tuple[str, ...] = ()  # from an autograd node to one that is part of it
    graph_references: tuple[str, ...] = ()  # from a tensor to its autograd graph
    gradient_references: tuple[str, ...] = ()  # patterns: from a tensor to its gradient
    saved_references: tuple[str, ...] = ()  # patterns: from an autograd node to a saved tensor
    wrapper_attributes: tuple[str, ...] = ()  # from a callable to the function that it wraps
    item_bytes: tuple[tuple[str, int], ...] = ()  # a dtype's name, and the size of one element
    sized_packages: tuple[str, ...] = ()  # whose objects have no native memory that goes uncounted
    # The types of autograd node by which modules are inferred: see analysis/modules/inference.py.
    leaf_nodes: tuple[str, ...] = ()  # which stand for a parameter
    lookup_nodes: tuple[str, ...] = ()  # which look rows up in a parameter
    scaling_nodes: tuple[str, ...] = ()  # with which a normalisation that is spelled out ends
    normalising_nodes: tuple[str, ...] = ()  # by which one is known
    cast_nodes: tuple[str, ...] = ()
    form_nodes: tuple[str, ...] = ()  # which only cast, reshape or slice their input
    reshaping_nodes: tuple[str, ...] = ()  # whose result takes over its input's storage
    saved_results: tuple[str, ...] = ()  # the names under which a node saves what it has computed
    operator_endings: tuple[str, ...] = ()  # what follows the operator in a node type's name
    lookup_modules: Patterns = ()  # the types of module whose weight only lookup nodes use
    uncalled_modules: tuple[str, ...] = ()  # whose parts their parent uses without calling them
    sequence_modules: tuple[str, ...] = ()  # which call their children in order, and do no more
    in_place_flags: tuple[str, ...] = ()  # an attribute that makes a module overwrite its input
    # The search of native memory: see capture/native/ownership.py.
    owning_types: Patterns = ()  # which own what they point to, as native_holders do
    python_boxes: tuple[tuple[str, int], ...] = ()  # a mangled type, and where it has an object
    unowning_variables: Patterns = ()  # which own no tensor and no object of the user's
    own_libraries: Patterns = ()  # files of which only known variables are believed
    own_namespaces: Patterns = ()  # the same for C++ types, and the modules of their wrappers
    native_holders: tuple[NativeHolder, ...] = ()

    # Which line stored a reference: see analysis/source/stored_at.py.
    call_results: tuple[tuple[str, tuple[str, ...]], ...] = ()  # a function, and the types it gives
    detaching_calls: tuple[str, ...] = ()  # whose result has no autograd graph
    # A pattern for the name of a reference that the interpreter keeps, and the module and function
    # that have it do so.
    registrations: tuple[tuple[str, str, str], ...] = ()
    key_setters: tuple[
        tuple[str, str], ...
    ] = ()  # a key's type, and its method that stores a value
    caching_wrappers: tuple[
        str, ...
    ] = ()  # types of function that keep their arguments and results
    common_methods: tuple[str, ...] = ()  # a call of which, on an unknown object, says nothing
    cell_files: Patterns = ()  # the file name of a notebook's cell, with a group for its number

    # What to say about resident memory: see analysis/host/.
    kernel_caches: tuple[tuple[str, str], ...] = ()  # a package, and advice with {count} and {size}
    memory_pools: tuple[tuple[str, str], ...] = ()  # a package, and how to empty its pool
    mimalloc_advice: tuple[str, ...] = ()  # with {size}
    mimalloc_notes: tuple[str, ...] = ()  # with {part}

    # The remedy for a `GpuPart` that is too large, for cuFFT's "plans", and for an idle "context".
    gpu_advice: tuple[tuple[str, str], ...] = ()

    # Which reference to drop: see analysis/cuts/costs.py.
    keepers: tuple[Keeper, ...] = ()
    leaking_names: Patterns = ()  # variables, attributes and keys that are known for leaking
    leaking_globals: Patterns = ()  # the same, but only in a known library's module
    leaking_containers: Patterns = ()  # dicts whose numbered entries are known for leaking
    hook_containers: Patterns = ()  # dicts of hooks, by their handles' numbers
    caches: tuple[CacheType, ...] = ()
    cache_links: tuple[tuple[str, str], ...] = ()  # a type in a cache, and its attribute for a key
    cache_keys: tuple[str, ...] = ()  # types of key by which a decorator fills a dict without limit
    weak_containers: tuple[str, ...] = ()  # types whose entries go when what they refer to does
    filled_containers: Patterns = ()  # of a library's own objects, which the user's calls add
    private_containers: Patterns = ()  # that only the library can reach, whatever their names say
    bookkeeping_modules: tuple[str, ...] = ()  # whose objects' containers are all private
    inner_containers: tuple[str, ...] = ()  # attributes with the entries of a dict-like or a queue
    lasting_types: tuple[str, ...] = ()  # whose instances serve the whole program
    weight_names: Patterns = ()  # a model's own parts, which are no mistake
    plain_packages: tuple[str, ...] = ()  # whose containers hold the user's data, not fields
    suspended_types: tuple[str, ...] = ()  # which have variables, as a frame does

    # What could be saved: see analysis/savings/.
    operator_packages: tuple[str, ...] = ()  # which compute for a program, and are no part of it
    training_packages: tuple[str, ...] = ()  # which run a training, and own its optimizer
    training_flags: tuple[str, ...] = ()  # attributes of a model that are False in eval mode
    backward_calls: tuple[str, ...] = ()
    resuming_calls: tuple[str, ...] = ()  # by which a program may go on with a training, or save it
    gradient_attributes: tuple[str, ...] = ()
    size_attributes: tuple[str, ...] = ()  # of a tensor, which do not read its values
    loading_calls: tuple[str, ...] = ()  # which read weights from a file
    restoring_calls: tuple[str, ...] = ()  # which copy weights into a model
    waiting_calls: tuple[str, ...] = ()  # of which a loop that only waits is made

    # What a diff leaves out: see analysis/diff/noise.py.
    own_packages: tuple[str, ...] = ()  # all that they hold, and their instances that C code holds
    caching_modules: tuple[str, ...] = ()  # all that they hold
    registries: tuple[str, ...] = ()  # all under a reference of this name
    library_registries: tuple[str, ...] = ()  # the same, unless the user's code holds it
    import_registries: tuple[str, ...] = ()  # the same, if a module was imported in between
    cached_types: tuple[str, ...] = ()  # their instances that no module or frame holds
    import_garbage: tuple[str, ...] = ()  # modules whose types' instances an import leaves behind
    shell_packages: tuple[str, ...] = ()  # which are busy while they run a cell of the user's

    # What both assertions exempt: the entries of these containers.
    bounded_places: tuple[tuple[str, ...], ...] = ()  # a module, and attributes from there
    recording_attributes: tuple[tuple[str, str], ...] = ()  # a type's name, and an attribute

    # What no_leaks() exempts: attributes of an optimizer.
    optimizer_parameters: tuple[str, ...] = ()
    optimizer_state: tuple[str, ...] = ()


def merged(tables: Iterable[Library]) -> Library:
    """Concatenate the rules of several tables into one, in their order."""
    rules: dict[str, tuple[Any, ...]] = {field.name: () for field in fields(Library)}
    for table in tables:
        for name in rules:
            rules[name] += getattr(table, name)
    return Library(**rules)
