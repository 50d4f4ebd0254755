"""Common libraries of which little is known but that a program uses their objects whole."""

from heapgraph.graph.gpu_record import GpuPart
from heapgraph.libraries.table import Library

TABLE = Library(
    packages=(
        *("pandas", "polars", "xarray", "scipy", "sklearn", "h5py", "PIL", "cupy"),
        *("tqdm", "click", "typer", "pybind11_builtins"),
    ),
    gpu_advice=(
        (
            GpuPart.CUPY,
            "CuPy keeps what it has freed. Call cupy.get_default_memory_pool().free_all_blocks().",
        ),
    ),
)
