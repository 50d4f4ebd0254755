"""What `peak()` has learnt from watching a step, in the form that a file's manifest stores.

Every field needs a default, as those of `Metadata` do.
"""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class IdleRecord:
    """One holder of idle memory. See `results.peak.Finding`."""

    storages: list[int] = field(default_factory=list)  # nodes
    kind: str = ""
    to_drop: list[str] = field(default_factory=list)
    stored_at: str = ""
    last_used_at: str = ""
    named_again_at: int = 0
    saving: int = 0
    moves_to: str = ""
    is_before_backward: bool = False


@dataclass(frozen=True)
class PeakRecord:
    """The peak at which a snapshot was taken. See `results.peak.Peak`."""

    nbytes: int = 0
    device: str = ""
    operator: str = ""
    forward_operator: str = ""
    phase: str = ""
    module: str = ""
    line: str = ""
    parts: dict[str, int] = field(default_factory=dict)
    idle: list[IdleRecord] = field(default_factory=list)
    saving: int = 0
    moves_to: str = ""
    has_failed: bool = False
    notes: list[str] = field(default_factory=list)
