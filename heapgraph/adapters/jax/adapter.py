"""JAX's side of the adapter seam."""

from heapgraph.adapters.imported import member_type
from heapgraph.adapters.jax.reader import JaxReader
from heapgraph.capture.protocol import Adapter, Reader


class JaxAdapter(Adapter):
    module = "jax"

    def reader(self) -> Reader | None:
        array = member_type("jax._src.array", "ArrayImpl")
        return None if array is None else JaxReader(array)
