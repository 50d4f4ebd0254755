def defer(seconds: int) -> bool:
    """Have the next SIGTERM call Python's handler, and end the process so many seconds later.

    A second SIGTERM ends it at once. False if this cannot be done, as off Linux.
    """

def end_in(seconds: int) -> None:
    """Move that end."""

def is_due() -> bool:
    """Whether the signal has come."""
