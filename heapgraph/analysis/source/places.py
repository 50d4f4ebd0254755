"""A store site, and the places that it speaks of."""

from typing import NamedTuple

from heapgraph.graph.schema import Base, Storing

MAX_STEPS = 8
ANY_ATTRIBUTE = "*"  # set by a name that is not a literal
ABSENT_KEY = "\0"  # a literal string that is no key in the heap, and so matches none


class PlaceStep(NamedTuple):
    """An attribute or an entry in a place."""

    is_entry: bool
    name: str  # of the attribute; or the entry's key, if that is a literal string
    parameter: str = ""  # of the function, if the key is that; or `self`


ANY_ENTRY = PlaceStep(True, "")


class Place(NamedTuple):
    """Where a value is, as code spells it: `self.state['losses'][i]`."""

    base: Base
    start: str  # the name that it starts with
    steps: tuple[PlaceStep, ...] = ()

    def then(self, *steps: PlaceStep) -> "Place":
        """Return the place that these further steps lead to."""
        joined = self.steps + steps
        if len(joined) > MAX_STEPS:
            return Place(Base.UNKNOWN, "", joined[-MAX_STEPS:])
        return Place(self.base, self.start, joined)

    def attribute(self, name: str) -> "Place":
        return self.then(PlaceStep(False, name))

    @property
    def last_name(self) -> str:
        """The last attribute in the place, or else the variable that it starts from."""
        return next((step.name for step in reversed(self.steps) if not step.is_entry), self.start)

    @property
    def parameter(self) -> str:
        """The parameter that the place is, or nothing if it is none or lies inside one."""
        return self.start if self.base is Base.PARAMETER and not self.steps else ""


NOWHERE = Place(Base.UNKNOWN, "")


class SiteValue(NamedTuple):
    """What is known of a value that a line stores, or passes to a function."""

    place: Place = NOWHERE
    kind: str = ""  # a name from `schema`, such as CONSTANT_VALUE, or a type such as "list"
    called: str = ""  # the function whose result it is
    key: str = ""  # the literal string that it is
    parameters: tuple[str, ...] = ()  # of its function, that it is or was made from
    maker: str = ""  # of an argument: the function whose result it, or its variable, last was


class StoredFunction(NamedTuple):
    """A code object in a graph's table of them."""

    row: int  # -1 in a file that has only the sites
    file: str
    module: str  # nothing if that is not known
    qualified_name: str
    has_run: bool = True
    line: int = 0

    @property
    def name(self) -> str:
        return self.qualified_name.rpartition(".")[2]

    @property
    def package(self) -> str:
        return self.module.partition(".")[0]


class StoreSite(NamedTuple):
    """A line that stores a value in a place, or that calls a function."""

    place: Place  # of a call, its receiver
    how: Storing
    value: SiteValue  # of a call, `called` has the function's name
    line: int
    function: StoredFunction  # that has the line
    scope: StoredFunction  # that the place is in: a caller, if that has passed the container
    loop_line: int = 0  # the first line of the outermost loop around it
    arguments: tuple[tuple[int | str, SiteValue], ...] = ()  # of a call, by position or keyword
    maker: str = ""  # the function whose result the place starts from
    in_handler: bool = False  # the line runs only after an exception
