"""The form of a library's table."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, fields
from enum import IntEnum, auto
from typing import Any, NamedTuple, Protocol

from heapgraph.graph.schema import Array, Root

Patterns = tuple[re.Pattern[str], ...]


def patterns(*expressions: str) -> Patterns:
    return tuple(map(re.compile, expressions))


def matches(wanted: Patterns, name: str) -> bool:
    """Whether one of the patterns matches the whole name."""
    return any(pattern.fullmatch(name) for pattern in wanted)


class PathDescription(Protocol):
    """What a remedy may ask about a path."""

    root_kind: Root
    root_label: str
    starts_in_cycle: bool  # no root holds it
    is_marked: bool  # it is part of an answer, which has a reference to drop on it
    starts_frozen: bool  # by gc.freeze()
    names_from_mark: Sequence[str]  # the names from the marked reference on

    @property
    def is_stored(self) -> bool:
        """Whether what it holds is kept, rather than in use by a step that is running."""

    @property
    def marked_has_history(self) -> bool:
        """Whether the marked reference leads to a tensor with an autograd graph."""

    def has_trait(self, traits: int) -> bool:
        """Whether an object on the path has one of these traits."""

    def has_type(self, name: str) -> bool:
        """Whether an object on the path has the type of this name."""

    def has_base(self, name: str) -> bool:
        """The same, or a subclass of it."""

    def has_name(self, pattern: str) -> bool:
        """Whether the pattern matches the whole name of a reference on the path."""

    def hangs_on_type(self, name: str, then: str = "") -> bool:
        """Whether it passes an object of this type, and nothing else leads to what is marked.

        Only then does emptying that object free anything. `then` is the type of the next object.
        """

    def hangs_on_name(self, pattern: str) -> bool:
        """The same, of a reference whose whole name the pattern matches."""

    def hangs_on_users_hook(self, pattern: str) -> bool:
        """The same, of a hook under such a name that is no library's own."""

    def ends_in_slice(self) -> bool:
        """Whether it ends in a storage of which all the views together use a small part."""


class Cause(IntEnum):
    """What a remedy blames. Of several remedies that apply, the one that is first here is given."""

    SESSION = auto()  # a state of the interpreter or the shell, which explains all that it holds
    KEEPER = auto()  # an object whose job is to keep things: a cache, a hook, an exception
    GRAPH = auto()  # an autograd graph
    VIEW = auto()
    TRAINING_STATE = auto()
    LIFETIME = auto()  # a place that merely lives longer than one might think


class Remedy(NamedTuple):
    """One line of advice, and the paths that it is true of."""

    cause: Cause
    applies: Callable[[PathDescription], bool]
    advice: str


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
    fewest: int = 1  # entries, for them to be more than the owner needs
    listed_in: str = ""  # a dict of the owner's, which must have the attribute's name for a key
    is_container: bool = True  # or else the attribute itself is what is marked
    # Another attribute, then a module and names from there: the owner may not have that value.
    unless: tuple[str, ...] = ()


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
    """What a role may ask about the paths to the storages. Each array has an entry for each.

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


@dataclass(frozen=True)
class Library:
    """The rules for one library. Every field is a tuple, so that tables merge by concatenation."""

    # A table whose names could mean something else applies only where these packages are imported.
    only_with: tuple[str, ...] = ()
    device_types: tuple[str, ...] = ()

    roles: tuple[RoleRule, ...] = ()  # the first that applies counts
    remedies: tuple[Remedy, ...] = ()
    base_references: tuple[str, ...] = ()  # from a view to what it is a view of
    unreadable_types: tuple[tuple[str, str], ...] = ()  # a type's name, and what to call one
    parameter_marks: tuple[str, ...] = ()  # attributes that make any tensor a parameter
    # A module, and the attributes that lead from it to a registry, which is then charged to it.
    registry_homes: tuple[tuple[str, ...], ...] = ()
    step_functions: tuple[str, ...] = ()  # which run a forward or a backward pass
    inner_nodes: tuple[str, ...] = ()  # from an autograd node to one that is part of it
    # The types of autograd node by which modules are inferred: see analysis/models/inference.py.
    leaf_nodes: tuple[str, ...] = ()  # which stand for a parameter
    lookup_nodes: tuple[str, ...] = ()  # which use a tied parameter for its first owner
    sum_nodes: tuple[str, ...] = ()
    scaling_nodes: tuple[str, ...] = ()  # with which a normalisation that is spelled out ends
    cast_nodes: tuple[str, ...] = ()
    reshaping_nodes: tuple[str, ...] = ()  # whose result takes over its input's storage
    saved_results: tuple[str, ...] = ()  # the names under which a node saves what it has computed
    # The search of native memory: see capture/native/ownership.py.
    owning_types: Patterns = ()  # which own what they point to, as native_holders do
    python_boxes: tuple[tuple[str, int], ...] = ()  # a mangled type, and where it has an object
    unowning_variables: Patterns = ()  # which own no tensor and no object of the user's
    own_libraries: Patterns = ()  # files of which only known variables are believed
    own_namespaces: Patterns = ()  # the same for C++ types, and the modules of their wrappers
    native_holders: tuple[NativeHolder, ...] = ()

    # Which reference to drop: see analysis/cuts/costs.py.
    keepers: tuple[Keeper, ...] = ()
    leaking_names: Patterns = ()  # variables, attributes and keys that are known for leaking
    leaking_globals: Patterns = ()  # the same, but only in a library's module
    leaking_containers: Patterns = ()  # dicts whose numbered entries are known for leaking
    hook_containers: Patterns = ()  # dicts of hooks, by their handles' numbers
    private_containers: Patterns = ()  # that only the library can reach, whatever their names say
    bookkeeping_modules: tuple[str, ...] = ()  # whose objects' containers are all private
    inner_containers: tuple[str, ...] = ()  # attributes with the entries of a dict-like or a queue
    lasting_types: tuple[str, ...] = ()  # whose instances serve the whole program
    weight_names: Patterns = ()  # an object's own parts, which are no mistake
    plain_packages: tuple[str, ...] = ()  # whose containers hold the user's data, not fields
    suspended_types: tuple[str, ...] = ()  # which have variables, as a frame does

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
    """One table with the rules of all, in their order."""
    rules: dict[str, tuple[Any, ...]] = {field.name: () for field in fields(Library)}
    for table in tables:
        for name in rules:
            rules[name] += getattr(table, name)
    return Library(**rules)
