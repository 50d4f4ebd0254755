"""greenlet, on which gevent and eventlet are built."""

from heapgraph.graph.schema import Trait
from heapgraph.libraries.table import Library, Remedy, RemedyCause

TABLE = Library(
    only_with=("greenlet",),
    packages=("greenlet", "gevent", "eventlet"),
    remedies=(
        Remedy(
            RemedyCause.LIFETIME,
            lambda path: (
                (path.is_marked or path.starts_in_cycle)
                and path.has_trait(Trait.GREENLET)
                and path.depends_on_name(r"\(frame\)")
            ),
            "A suspended greenlet keeps its variables. Let it finish, or call throw() on it.",
        ),
    ),
)
