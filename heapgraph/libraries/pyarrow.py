"""Apache Arrow."""

from heapgraph.libraries.table import Library

POOL = "Arrow's pool may have it: try pyarrow.default_memory_pool().release_unused()."

TABLE = Library(packages=("pyarrow",), memory_pools=(("pyarrow", POOL),))
