"""Small pieces of wording that every layer shares: sizes, counts, and text from the heap."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence

PYTHON = "python"  # the "device" of the objects themselves


def printable(text: str, width: int = 200) -> str:
    """Escape the control characters and lone surrogates in text, and shorten it to `width`."""
    if not text.isprintable():
        text = "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
    return shorten(text, width)


def shorten(text: str, width: int) -> str:
    """Replace the middle of a text with "..." if it is longer than `width`."""
    if len(text) <= width:
        return text
    head = (width - 3) // 2
    return f"{text[:head]}...{text[head + 3 - width :]}"


def counted(number: int, noun: str, ending: str = "s") -> str:
    """Return a number with its noun, in the plural if need be: "1,024 storages"."""
    return f"{number:,} {noun}{'' if abs(number) == 1 else ending}"


def listed(items: Sequence[str]) -> str:
    """Join items as in "a, b and c"."""
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def format_size(nbytes: int) -> str:
    if abs(nbytes) < 1024:
        return f"{nbytes} B"
    size = float(nbytes)
    for unit in ("KiB", "MiB", "GiB", "TiB"):  # noqa: B007
        size /= 1024
        if abs(size) < 1023.95:
            break
    return f"{size:.1f} {unit}"


def on_device_text(device: str) -> str:
    return "of Python objects" if device == PYTHON else f"on {device}"


def format_bytes(by_device: Mapping[str, int]) -> str:
    """Format bytes by device, as in "4.0 MiB on cpu and 1.0 GiB on cuda:0"."""
    parts = [f"{format_size(n)} {on_device_text(device)}" for device, n in by_device.items()]
    return printable(listed(parts)) or "no memory"


def signed_size(nbytes: int) -> str:
    return f"{'+' if nbytes > 0 else ''}{format_size(nbytes)}"


def format_changes(by_device: Mapping[str, int]) -> str:
    """Format changes in bytes by device, as in "+4.0 MiB on cpu, -1.0 GiB on cuda:0"."""
    changes = [f"{signed_size(n)} {on_device_text(printable(d))}" for d, n in by_device.items()]
    return ", ".join(changes) or "No change in tensor memory"


def format_rate(bytes_per_second: float, fastest: float = 0.0) -> str:
    """Format a rate as in "+2.0 MiB/min": per second, minute or hour, whichever reaches 1 MiB.

    The rates of a list all get the unit of its `fastest`, so that they can be compared.
    """
    for unit, seconds in (("s", 1), ("min", 60), ("h", 3600)):  # noqa: B007
        if max(bytes_per_second, fastest) * seconds >= 2**20:
            break
    return f"{signed_size(round(bytes_per_second * seconds))}/{unit}"


def format_duration(seconds: float) -> str:
    for unit, length in (("days", 86400), ("h", 3600), ("min", 60), ("s", 1)):  # noqa: B007
        if seconds >= 2 * length:
            break
    return f"{seconds / length:,.{1 if seconds < 9.95 * length else 0}f} {unit}"
