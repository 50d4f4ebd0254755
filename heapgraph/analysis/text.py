"""Small pieces of wording."""

from collections.abc import Mapping, Sequence

PYTHON = "python"  # the "device" of the objects themselves


def printable(text: str, width: int = 200) -> str:
    """Text from the heap, with control characters and lone surrogates spelled out."""
    if not text.isprintable():
        text = "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
    return shorten(text, width)


def shorten(text: str, width: int) -> str:
    if len(text) <= width:
        return text
    head = (width - 3) // 2
    return f"{text[:head]}...{text[head + 3 - width :]}"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if abs(number) == 1 else 's'}"


def listed(items: Sequence[str]) -> str:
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


def format_bytes(by_device: Mapping[str, int]) -> str:
    parts = [
        f"{format_size(nbytes)} {'of Python objects' if device == PYTHON else f'on {device}'}"
        for device, nbytes in by_device.items()
    ]
    return printable(listed(parts)) or "no memory"


def columns(rows: Sequence[Sequence[str]], right: Sequence[int] = (), indent: int = 0) -> list[str]:
    """Align rows of equal length, leaving out the columns that are empty throughout."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = []
    for row in rows:
        cells = [
            cell.rjust(width) if at in right else cell.ljust(width)
            for at, (cell, width) in enumerate(zip(row, widths, strict=True))
            if width
        ]
        lines.append((" " * indent + "  ".join(cells)).rstrip())
    return lines
