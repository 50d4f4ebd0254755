from collections.abc import Callable
from typing import Any

class Operands:
    """Finds the tensors that have a storage, in any tuples, lists and dicts."""

    def __init__(
        self,
        tensor_type: type,
        has_storage: Callable[[Any], bool],
        identity_of: Callable[[Any], int],
    ) -> None: ...
    def __call__(self, *values: object) -> dict[int, Any]:
        """Return one tensor for each storage in the values, by the address of its StorageImpl."""
