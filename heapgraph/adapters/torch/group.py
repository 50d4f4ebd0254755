"""A torch.distributed process group, as far as comparing ranks needs one."""

from typing import Any


class TorchProcessGroup:
    """A group that this process is a member of. None is the default group."""

    def __init__(self, dist: Any, group: object) -> None:
        if dist.get_rank(group) < 0:
            raise ValueError(f"rank {dist.get_rank()} is not a member of the group")
        self._dist, self._group = dist, group
        self.rank: int = dist.get_rank()

    def gather(self, value: object) -> list[Any] | None:
        """Send a value to the group's first rank, which gets every member's. Others get None."""
        dist, group = self._dist, self._group
        first = 0 if group is None else dist.get_global_rank(group, 0)
        values = [None] * dist.get_world_size(group) if self.rank == first else None
        dist.gather_object(value, values, dst=first, group=group)
        return values
