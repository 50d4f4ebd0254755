"""JAX."""

from heapgraph.graph.gpu_record import GpuPart
from heapgraph.libraries.table import Library, Remedy, RemedyCause

TABLE = Library(
    gpu_advice=(
        (
            GpuPart.JAX,
            "JAX takes most of a GPU at its first use. Start with "
            "XLA_PYTHON_CLIENT_PREALLOCATE=false.",
        ),
    ),
    only_with=("jax",),
    packages=("jax", "jaxlib"),
    device_types=("cpu", "cuda", "tpu"),
    remedies=(
        Remedy(
            RemedyCause.KEEPER,
            lambda path: path.depends_on_name(r"\(jit cache\)"),
            "jit keeps the arrays that a function used from outside when it was traced. Pass them "
            "as arguments, or call jax.clear_caches().",
        ),
    ),
    bookkeeping_modules=("jax", "jaxlib"),
)
