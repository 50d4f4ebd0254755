"""numpy."""

from heapgraph.libraries.table import Library, Remedy, RemedyCause

NUMBER_KINDS = ("int", "uint", "float", "bfloat", "complex", "datetime", "timedelta")

TABLE = Library(
    packages=("numpy",),
    remedies=(
        Remedy(  # true of every library that has views
            RemedyCause.VIEW,
            lambda path: path.ends_in_slice(),
            "A slice keeps the whole of its base. Store a copy: .clone(), or .copy() for numpy.",
        ),
    ),
    base_references=(".base",),
    item_bytes=(("bool", 1), *((f"{k}{8 * 2**n}", 2**n) for k in NUMBER_KINDS for n in range(6))),
    sized_packages=("numpy",),
    call_results=(("tolist", ("int", "float", "bool", "complex", "list")),),
    plain_packages=("numpy",),
    cached_types=("_ArrayMethod",),  # made when an operation first meets a dtype
)
