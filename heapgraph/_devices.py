"""The `device` option of the functions that are set up long before they take a snapshot."""

import re


def device_name(device: object) -> str | None:
    """Refuses now what would otherwise match nothing, and so pass in silence."""
    if device is None:
        return None
    if not isinstance(device, str) and type(device).__name__ != "device":
        raise TypeError(f"device must be a string or a torch.device, not a {type(device).__name__}")
    name = str(device)
    if name.partition(":")[0] == "gpu" or not re.fullmatch(r"[a-z][a-z0-9_]*(:\d+)?", name):
        raise ValueError(f"device must be a name such as 'cpu', 'cuda' or 'cuda:0', not {name!r}")
    return "cpu" if name == "cpu:0" else name


def device_matches(device: str, wanted: str | None) -> bool:
    return wanted in (None, device, device.partition(":")[0])
