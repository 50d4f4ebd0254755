"""Says what is known about a part of a GPU's memory: what is in it, and how to make it smaller."""

from heapgraph._wording import counted, format_size, listed, printable
from heapgraph.analysis.gpu.ledger import counted_parts, ledgers, record_of
from heapgraph.graph.arrays import Graph
from heapgraph.graph.gpu_record import UNKNOWN, GpuCount, GpuPart, OtherProcessRecord
from heapgraph.libraries.registry import ALL_RULES

MAX_NAMED = 3  # of the other processes
MANY_PLANS = 32
MANY_WORKSPACES = 5  # a training step has two, for its forward and its backward thread
CONTEXT_SPREAD = 1.25  # by which the contexts of one process may differ in size
UNLISTED = "none that the driver lists here"
DRIVER_WAS_UNREAD = (
    "The GPU's driver gave no figures, so growth outside the libraries' allocators would not be "
    "seen. Watch the process in nvidia-smi."
)


def count_of(graph: Graph, device: str, what: GpuCount) -> int:
    return graph.facts.gpu_counts.get(device, {}).get(what, 0)


def other_processes(graph: Graph, device: str) -> list[OtherProcessRecord]:
    """List the other processes that the driver sees on a GPU, largest first."""
    record = record_of(graph, device)
    return sorted(record.others if record else [], key=lambda each: -each.nbytes)


def _process_text(process: OtherProcessRecord) -> str:
    name = (
        f"{printable(process.name, 40)} (pid {process.pid})"
        if process.name
        else f"pid {process.pid}"
    )
    return name if process.nbytes == UNKNOWN else f"{name} with {format_size(process.nbytes)}"


def contents_of_part(graph: Graph, device: str, part: str) -> str:
    """Say in a few words what is in a part, or nothing if its name says all that is known."""
    if part == GpuPart.WORKSPACES and (count := count_of(graph, device, GpuCount.WORKSPACES)):
        streams = counted(count_of(graph, device, GpuCount.STREAMS), "stream")
        threads = counted(count_of(graph, device, GpuCount.THREADS), "thread")
        return f"{count:,}, for {streams} and {threads}"
    facts = []
    if part in (GpuPart.REST, GpuPart.MERGED) and (
        plans := count_of(graph, device, GpuCount.PLANS)
    ):
        facts.append(counted(plans, "cuFFT plan"))
    if part in (GpuPart.OTHERS, GpuPart.MERGED):
        others = other_processes(graph, device)
        facts += map(_process_text, others[:MAX_NAMED])
        facts += [f"{len(others) - MAX_NAMED:,} more"] if others[MAX_NAMED:] else []
    if part == GpuPart.OTHERS:
        return listed(facts) or UNLISTED
    return f"with {listed(facts)}" if facts else ""


def part_text(graph: Graph, device: str, part: str) -> str:
    """Name a part, followed by what is in it."""
    contents = contents_of_part(graph, device, part)
    return printable(part) + (f": {contents}" if contents else "")


def _advice(key: str) -> str | None:
    return dict(ALL_RULES.gpu_advice).get(key)


def advice_on(graph: Graph, device: str, part: str, *, new_plans: int | None = None) -> str | None:
    """Return the remedy for a part that is too large. `new_plans` are those since it was small."""
    plans = count_of(graph, device, GpuCount.PLANS) if new_plans is None else new_plans
    if part in (GpuPart.REST, GpuPart.MERGED) and plans >= (MANY_PLANS if new_plans is None else 2):
        return _advice(GpuCount.PLANS)
    if (
        part == GpuPart.WORKSPACES
        and count_of(graph, device, GpuCount.WORKSPACES) < MANY_WORKSPACES
    ):
        return None
    return _advice(part)


def is_idle(graph: Graph, device: str) -> bool:
    """Tell whether no library of the process has any memory on a GPU, where it has a context."""
    is_absent = device in graph.facts.devices and len(graph.absent) > 0
    return not counted_parts(graph, device) and not is_absent


def idle_context_advice(graph: Graph, device: str) -> str | None:
    """Return the remedy for a bare context on one GPU, if the process's tensors are on others.

    If it is larger than their contexts, then a library has memory there, and may well need it.
    """
    busy = [each.device for each in graph.facts.gpus if not is_idle(graph, each.device)]
    if not busy or not is_idle(graph, device):
        return None
    rests = {name: parts.get(GpuPart.REST, 0) for name, parts in ledgers(graph).items()}
    largest = max(rests.get(name, 0) for name in busy)
    return _advice("context") if rests.get(device, 0) <= CONTEXT_SPREAD * largest else None


def includes_gpus(device: str | None) -> bool:
    """Tell whether a `device` argument selects any GPU that can have a ledger."""
    return device is None or device.startswith("cuda")
