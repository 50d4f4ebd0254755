"""Common libraries of which only one thing is known: a program uses their objects whole."""

from heapgraph.libraries.table import Library

TABLE = Library(
    packages=(
        *("pandas", "polars", "xarray", "scipy", "sklearn", "h5py", "PIL", "cupy"),
        *("tqdm", "click", "typer", "pybind11_builtins"),
    ),
)
