"""A torch.distributed process group, as far as comparing ranks needs one."""

import sys
from typing import Any


class Group:
    """A process that has initialised no group counts as a group of one."""

    def __init__(self, group: object = None) -> None:
        dist: Any = sys.modules.get("torch.distributed")
        is_running = dist is not None and dist.is_available() and dist.is_initialized()
        if group is not None and not is_running:
            raise ValueError("a group was given, but torch.distributed is not initialised")
        self._dist, self._group = dist if is_running else None, group
        if is_running and dist.get_rank(group) < 0:
            raise ValueError(f"rank {dist.get_rank()} is not a member of the group")
        self.rank: int = dist.get_rank() if is_running else 0

    def gather(self, value: object) -> list[Any] | None:
        """Every member's value on the group's first rank, and None on the others."""
        dist, group = self._dist, self._group
        if dist is None:
            return [value]
        first = 0 if group is None else dist.get_global_rank(group, 0)
        values = [None] * dist.get_world_size(group) if self.rank == first else None
        dist.gather_object(value, values, dst=first, group=group)
        return values
