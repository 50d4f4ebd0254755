"""Tells which rank of a distributed job this process is, whichever launcher has started it."""

import os
import sys

from heapgraph.libraries.launchers import LAUNCHERS, LIGHTNING_RANK, RANK_VARIABLES, SCHEDULER_RANKS
from heapgraph.system.introspect import member

MAX_DIGITS = 9


def rank_key() -> str:
    """Return a text that a rank's workers inherit unchanged, and that differs between ranks."""
    return ",".join(os.environ.get(name, "") for name in RANK_VARIABLES)


def is_lightnings_first_rank() -> bool:
    """Return whether the variables are those that Lightning sets in the process that launches."""
    return (
        _environment_number("RANK") < 0
        and _environment_number("LOCAL_RANK") == 0
        and "NODE_RANK" in os.environ
    )


def _environment_number(name: str) -> int:
    text = os.environ.get(name, "")
    return int(text) if text.isdecimal() and len(text) <= MAX_DIGITS else -1


def is_launcher() -> bool:
    """Return whether this process only starts ranks, as torchrun does."""
    main = member("__main__", "__spec__", "name")
    return (type(main) is str and main in LAUNCHERS) or any(n in sys.modules for n in LAUNCHERS)


def ranks_on_node() -> int:
    """Return how many ranks share this machine, or 1 if the launcher does not say."""
    return max(_environment_number("LOCAL_WORLD_SIZE"), 1)


def _from_local_rank(node: int, local: int) -> int:
    """Work out a rank from its place on its node. Lightning does not export the nodes' size."""
    if node == 0:
        return local
    if (size := _environment_number("LOCAL_WORLD_SIZE")) > 0:
        return node * size + local
    told = member(*LIGHTNING_RANK)
    return told if type(told) is int and told > local else -1  # at first it is the local rank


def rank_number() -> int:
    """Return this process's rank, or -1 if it has none or that is not known."""
    if (rank := _environment_number("RANK")) >= 0:
        return rank
    node, local = _environment_number("NODE_RANK"), _environment_number("LOCAL_RANK")
    if node >= 0 and local >= 0:
        return _from_local_rank(node, local)
    for name in () if is_launcher() else SCHEDULER_RANKS:
        is_lone_task = name == "SLURM_PROCID" and _environment_number("SLURM_NTASKS") == 1
        if _environment_number(name) >= 0 and not is_lone_task:
            return _environment_number(name)
    return local
