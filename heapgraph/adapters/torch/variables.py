"""The environment variables that configure torch's allocators."""

import os

from heapgraph.system.introspect import member

# torch reads the first of these that is set, even to nothing; and the last only from 2.10.
ALLOCATOR_VARIABLES = ("PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_HIP_ALLOC_CONF", "PYTORCH_ALLOC_CONF")
WITHOUT_COMMON_VARIABLE = ("2.8.", "2.9.")


def allocator_settings() -> tuple[str, str]:
    """Return the name and the value of the variable that torch's allocators read, or would."""
    is_old = str.startswith(member("torch", "__version__") or "", WITHOUT_COMMON_VARIABLE)
    names = ALLOCATOR_VARIABLES[:-1] if is_old else ALLOCATOR_VARIABLES
    name = next((each for each in names if each in os.environ), ALLOCATOR_VARIABLES[0])
    return name, os.environ.get(name, "")
