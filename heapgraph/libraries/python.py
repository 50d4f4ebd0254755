"""The interpreter and the standard library."""

from heapgraph.graph.schema import Trait
from heapgraph.libraries.table import Keeper, Library, Remedy, RemedyCause, patterns

LAST_ERROR = r"last_(exc|value|traceback)"
LOGGERS = "logging keeps every logger for good. Use one, and put what varies in a LoggerAdapter."
AT_EXIT = "atexit keeps its callbacks until the process ends. Call atexit.unregister()."
SIGNAL_HANDLER = r"SIG\w+ handler"
SIGNALS = "A signal handler stays until it is replaced. Restore the old one with signal.signal()."

TABLE = Library(
    waiting_calls=("sleep", "wait", "pause", "time", "monotonic", "is_set", "exists", "print"),
    device_types=("cpu",),
    remedies=(
        Remedy(
            RemedyCause.SESSION,
            lambda path: path.starts_in_cycle and path.starts_frozen,
            "gc.freeze() hides this cycle from the collector. Break it, or call gc.unfreeze().",
        ),
        Remedy(
            RemedyCause.SESSION,
            lambda path: path.root_label == "sys" and path.has_name(LAST_ERROR),
            "Python keeps the last error, and its frames. Call heapgraph.clear_tracebacks().",
        ),
        Remedy(
            RemedyCause.KEEPER,
            lambda path: path.marks_frame,
            "A stored frame keeps its variables, and those of its callers. Clear this when it is "
            "done with, or store only what is needed from the frame.",
        ),
        Remedy(
            RemedyCause.KEEPER,
            lambda path: path.is_marked and path.names_from_mark[0].startswith("<ContextVar "),
            "A context keeps each variable that is set in it. Call reset() with set()'s token.",
        ),
        Remedy(
            RemedyCause.KEEPER,
            lambda path: path.has_trait(Trait.TRACEBACK),
            "A stored exception keeps its frames. Store str(error), or clear its __traceback__.",
        ),
        Remedy(
            RemedyCause.KEEPER,
            lambda path: path.is_marked and path.depends_on_type("cycle"),
            "itertools.cycle keeps every item. Use a generator: while True: yield from items.",
        ),
        Remedy(
            RemedyCause.LIFETIME,
            lambda path: not path.is_marked and path.depends_on_name("atexit .*"),
            AT_EXIT,
        ),
        Remedy(
            RemedyCause.LIFETIME,
            lambda path: not path.is_marked and path.depends_on_name(SIGNAL_HANDLER),
            SIGNALS,
        ),
        Remedy(
            RemedyCause.LIFETIME,
            lambda path: path.depends_on_users_default(),
            "A default argument is made once and shared by all calls. Default to None instead.",
        ),
        Remedy(
            RemedyCause.LIFETIME,
            lambda path: path.has_name(r"locals\(\)"),
            "locals() made a copy of the variables, which outlives del. Call locals() again.",
        ),
        Remedy(
            RemedyCause.LIFETIME,
            lambda path: path.marks_class_registry,
            "A class's collection outlives every instance, and keeps each object that is added. "
            "Store weak references in it, or remove each object when it is done with.",
        ),
    ),
    keepers=(
        Keeper("Manager", "loggerDict", LOGGERS, ("getLogger", "getChild")),
        Keeper("PlaceHolder", "loggerMap", LOGGERS, ("getLogger", "getChild")),
        Keeper(
            "finalize",
            "_registry",
            "weakref.finalize keeps its function and arguments, so an object that they refer to "
            "never dies. Call detach(), and pass a function that is no method of the object.",
            ("finalize",),
        ),
        Keeper("Logger", "handlers", filled_by=("addHandler",)),
        Keeper("", "atexit (callback|arguments)", AT_EXIT, is_container=False),
        Keeper("", "atexit callbacks", AT_EXIT),
        Keeper("", SIGNAL_HANDLER, SIGNALS, is_container=False),
    ),
    registrations=(("atexit .*", "atexit", "register"), (SIGNAL_HANDLER, "signal", "signal")),
    key_setters=(("ContextVar", "set"),),
    caching_wrappers=("_lru_cache_wrapper",),
    registry_homes=(
        ("logging", "Logger", "manager"),
        ("logging", "root"),
        ("weakref", "finalize", "_registry"),
    ),
    wrapper_attributes=("__func__", "func"),  # of a method, and of a partial
    call_results=(("str", ("str",)), ("repr", ("str",))),
    inner_containers=("data", "queue", "_queue"),
    filled_containers=patterns(r"_?queue|_work_queue|_pending_work_items|buffer|handlers"),
    unowning_variables=patterns(r"_rtld_global.*|main_arena"),
    own_libraries=patterns(r"(lib)?python.*", r"lib(c|stdc\+\+|gomp|omp|iomp5)[.-].*"),
    leaking_globals=patterns(LAST_ERROR),
    plain_packages=("builtins", "collections", "_queue"),
    suspended_types=("generator", "coroutine"),
    caching_modules=(
        *("_struct", "abc", "copyreg", "encodings", "enum", "functools", "linecache", "re"),
        *("typing", "warnings", "zipimport"),
    ),
    registries=(
        "subclass registry",
        "_abc_impl",
        "path_importer_cache",
        "sys.modules",
        "_shutdown_locks",  # threading keeps a finished thread's lock until the next starts
    ),
    library_registries=("modules",),
    import_registries=("loggerDict",),
    cached_types=("str", "bytes", "int", "tuple", "code", "ReferenceType"),
    import_garbage=("builtins", "weakref"),
)
