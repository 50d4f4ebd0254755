"""asyncio."""

from heapgraph.libraries.table import Keeper, Library, Remedy, RemedyCause

TABLE = Library(
    only_with=("asyncio",),
    packages=("uvloop",),
    remedies=(
        Remedy(
            RemedyCause.LIFETIME,
            lambda path: (
                path.is_marked and path.has_type("TimerHandle") and path.depends_on_type("Context")
            ),
            "A timer keeps the context variables of the code that set it. Call cancel() on it and "
            "let the loop run, or set it with context=contextvars.Context().",
        ),
        Remedy(
            RemedyCause.LIFETIME,
            lambda path: path.is_marked and path.depends_on_type("Task", then="coroutine"),
            "A task that waits keeps its coroutine's variables. Call cancel() on it, and await it.",
        ),
        Remedy(
            RemedyCause.LIFETIME,
            lambda path: path.is_marked and path.depends_on_type("TimerHandle"),
            "A timer keeps its callback and the arguments until it fires. Call cancel() on it.",
        ),
    ),
    keepers=(
        Keeper(
            "Task",
            "|_coro",  # the reference has no name in the C type
            filled_by=("create_task", "ensure_future"),
            is_container=False,
            target="coroutine",
            is_pending=True,
        ),
        Keeper(
            "TimerHandle",
            "_callback|_args|_context",
            filled_by=("call_later", "call_at"),
            is_container=False,
            unless=("_callback", "asyncio.futures", "_set_result_unless_cancelled"),  # sleep()'s
            is_pending=True,
        ),
    ),
    bookkeeping_modules=(
        *(f"asyncio.{name}" for name in ("base_events", "locks", "selector_events")),
        *("asyncio.unix_events", "asyncio.windows_events", "_asyncio", "selectors", "uvloop"),
    ),
    lasting_types=("AbstractEventLoop",),
)
