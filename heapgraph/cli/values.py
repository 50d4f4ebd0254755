"""Reads sizes, times and counts as people type them."""

import re
from argparse import ArgumentTypeError
from fractions import Fraction

from heapgraph.jobs.triggers.api import signal_number
from heapgraph.system.cgroups import capacity

NUMBER = r"\s*(\d{1,30}\.?\d{0,30}|\.\d{1,30})\s*"
SECONDS = {"ms": 0.001, "": 1, "s": 1, "m": 60, "min": 60, "h": 3600}
MAX_SECONDS = 365 * 24 * 3600


class InputError(Exception):
    """Bad input. The message is all that the user sees."""


def size(text: str) -> int:
    """Parse a size into bytes. kB, MB and so on are powers of 1000; KiB and bare k, m, of 1024."""
    match = re.fullmatch(NUMBER + r"(?:([kmgt])(i?b?)|b?)\s*", text.lower())
    if not match:
        raise ArgumentTypeError(f"{text!r} is not a size; write it like 10MB, '10 MiB' or 1.5g")
    power = "kmgt".index(match[2]) + 1 if match[2] else 0
    return int(Fraction(match[1]) * (1000 if match[3] == "b" else 1024) ** power)


def threshold(text: str) -> int:
    """Parse into bytes a size, or a percentage of the cgroup's (or else the machine's) memory."""
    match = re.fullmatch(NUMBER + r"%\s*", text)
    if match and not 0 < Fraction(match[1]) <= 100:
        raise ArgumentTypeError(f"{text!r} is not a percentage above 0 and up to 100")
    try:
        nbytes = int(capacity() * Fraction(match[1]) / 100) if match else size(text)
    except ArgumentTypeError:
        message = f"{text!r} is not a size; write it like 20GiB, 1.5g or 80%"
        raise ArgumentTypeError(message) from None
    if not match and nbytes < 2**20:
        raise ArgumentTypeError(f"{text!r} is less than any process has; add a unit, or %")
    return nbytes


def seconds(text: str) -> float:
    """Parse a length of time, such as "30", "5m" or "1.5h", into seconds."""
    match = re.fullmatch(NUMBER + r"(ms|s|min|m|h|)\s*", text.lower())
    if not match or not 0 < (value := float(match[1]) * SECONDS[match[2]]) <= MAX_SECONDS:
        raise ArgumentTypeError(f"{text!r} is not a length of time; write it like 30, 5m or 1.5h")
    return value


def positive_integer(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,9}", text) or not int(text):
        raise ArgumentTypeError(f"{text!r} is not a whole number from 1 to 999999999")
    return int(text)


def parse_signal(text: str) -> int:
    try:
        return signal_number(text)
    except ValueError as error:
        raise ArgumentTypeError(str(error)) from None
