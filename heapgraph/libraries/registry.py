"""Lists the tables of all libraries, and merges those that apply to a process.

To teach heapgraph a library, write its `Library` table in a module here, and add it to `TABLES`.
"""

import sys
from collections.abc import Collection

from heapgraph.libraries import (
    asyncio,
    caches,
    greenlet,
    huggingface,
    ipython,
    jax,
    lightning,
    matplotlib,
    numpy,
    others,
    own,
    pyarrow,
    pytest,
    python,
    tensorflow,
    torch,
    weakref,
)
from heapgraph.libraries.table import Library, merged

TABLES = (
    *(python.TABLE, caches.TABLE, weakref.TABLE, asyncio.TABLE, ipython.TABLE),
    *(torch.TABLE, numpy.TABLE, greenlet.TABLE),
    *(jax.TABLE, tensorflow.TABLE, pyarrow.TABLE, others.TABLE),
    *(huggingface.ACCELERATE, huggingface.TRANSFORMERS, huggingface.PEFT),
    *(lightning.LIGHTNING, lightning.TORCHMETRICS, matplotlib.TABLE, pytest.TABLE, own.TABLE),
)
ALL_RULES = merged(TABLES)  # for a capture, which does not know yet what is imported


def rules_for(imported: Collection[str]) -> Library:
    """Merge the tables that apply to a process that has imported these packages."""
    return merged(table for table in TABLES if set(table.only_with).issubset(imported))


def known_packages(rules: Library, installed: Collection[str]) -> frozenset[str]:
    """Return the top-level packages whose internals a program does not change.

    They are those that the tables name, wherever they lie, and the standard library. A module that
    is not `installed` only shares a name with one of the latter.
    """
    standard = sys.stdlib_module_names.intersection(installed)
    return standard.union(["builtins"], rules.packages, rules.own_packages)
