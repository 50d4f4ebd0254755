"""Tells which rank of a distributed job this process is, whichever launcher has started it."""

import os
import sys

OF_SCHEDULERS = ("OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK", "SLURM_PROCID")
VARIABLES = ("RANK", "LOCAL_RANK", "NODE_RANK", "SLURM_STEP_ID", *OF_SCHEDULERS)
# srun and mpirun may start one of these on each node, which is then no rank, but starts ranks.
LAUNCHERS = ("torch.distributed.run", "accelerate.commands.launch", "deepspeed.launcher.launch")
MAX_DIGITS = 9


def rank_key() -> str:
    """Return a text that a rank's workers inherit unchanged, and that differs between ranks."""
    return ",".join(os.environ.get(name, "") for name in VARIABLES)


def is_lightnings_first_rank() -> bool:
    """Return whether the variables are those that Lightning sets in the process that launches."""
    return _number("RANK") < 0 and _number("LOCAL_RANK") == 0 and "NODE_RANK" in os.environ


def _number(name: str) -> int:
    text = os.environ.get(name, "")
    return int(text) if text.isdecimal() and len(text) <= MAX_DIGITS else -1


def _attribute(module: str, *names: str) -> object:
    """Follow names from a module through plain namespaces, without waking a lazy import."""
    found: object = sys.modules.get(module)
    for name in names:
        try:
            found = object.__getattribute__(found, "__dict__").get(name)
        except AttributeError:
            return None
    return found


def _is_launcher() -> bool:
    main = _attribute("__main__", "__spec__", "name")
    return (type(main) is str and main in LAUNCHERS) or any(n in sys.modules for n in LAUNCHERS)


def _from_local_rank(node: int, local: int) -> int:
    """Work out a rank from its place on its node. Lightning does not export the nodes' size."""
    if node == 0:
        return local
    if (size := _number("LOCAL_WORLD_SIZE")) > 0:
        return node * size + local
    told = _attribute("lightning_utilities.core.rank_zero", "rank_zero_only", "rank")
    return told if type(told) is int and told > local else -1  # at first it is the local rank


def rank_number() -> int:
    """Return this process's rank, or -1 if it has none or that is not known."""
    if (rank := _number("RANK")) >= 0:
        return rank
    node, local = _number("NODE_RANK"), _number("LOCAL_RANK")
    if node >= 0 and local >= 0:
        return _from_local_rank(node, local)
    for name in () if _is_launcher() else OF_SCHEDULERS:
        is_lone_task = name == "SLURM_PROCID" and _number("SLURM_NTASKS") == 1
        if _number(name) >= 0 and not is_lone_task:
            return _number(name)
    return local
