"""The messages of the leak assertions."""

from heapgraph._wording import counted, format_bytes, format_size, listed, on_device_text, printable
from heapgraph.graph.gpu_record import GpuPart
from heapgraph.render.text.diagnosis import MAX_PROBLEMS, problem_lines
from heapgraph.render.text.layout import and_more, columns, indented, note_lines
from heapgraph.render.text.lines import Text, plain
from heapgraph.render.text.retention import retention_lines
from heapgraph.results.diagnosis import Problem
from heapgraph.results.gpu import UnownedPart
from heapgraph.results.leak import BlockLeak, RepeatedLeak

MAX_TYPES = 8


def no_leaks_message(leak: BlockLeak) -> str:
    storages = counted(leak.storage_count, "storage")
    verb = "outlives" if leak.storage_count == 1 else "outlive"
    amount, net = format_bytes(leak.nbytes), format_size(leak.net_bytes)
    lines: list[Text] = [f"{storages} made inside no_leaks() {verb} it: {amount}."]
    if leak.net_bytes < sum(leak.nbytes.values()):
        lines.append(f"That is {net} more than they replace: see min_bytes.")
    lines += ["", *retention_lines(leak.answer)]
    lines += ["", "If a holder is meant to keep it, list the object or its name in allow=[...]."]
    return plain(lines)


def gpu_growth_warning(grown: list[UnownedPart]) -> str:
    """Say what a block has added to GPUs beside tensors, and how to tell whether that is a leak."""
    parts = listed(
        [f"{format_size(each.nbytes)} on {each.device} in {each.part}" for each in grown]
    )
    return (
        f"the block left no tensor, but added {parts}. A library's first use does that once; "
        "assert_no_leak() tells whether it goes on."
    )


def _count_per_call(count: int, calls: int) -> str:
    rate = count / calls
    return f"+{rate:,.0f}" if rate >= 100 else f"+{rate:.3g}"


def _bytes_per_call(nbytes: int, calls: int) -> str:
    rate = nbytes / calls
    return f"+{format_size(round(rate))}" if rate >= 100 else f"+{rate:.3g} B"


def _leak_headline(leak: RepeatedLeak) -> str:
    calls, resident = counted(leak.calls, "call"), leak.resident
    if resident is None and leak.gpu_threshold_mb is not None:
        nbytes = sum(each.nbytes for each in leak.on_gpus if each.is_lasting)
        return (
            f"GPU memory grew by {format_size(nbytes)} outside tensors in {calls}, past the "
            f"threshold of {leak.gpu_threshold_mb:g} MiB."
        )
    if resident is None:
        return f"Memory grew in each of {leak.rounds} rounds of {calls}."
    return (
        f"Resident memory grew by {format_size(resident.nbytes)} in {calls} "
        f"({_bytes_per_call(resident.nbytes, leak.calls)} per call), past the threshold of "
        f"{resident.threshold_mb:g} MiB."
    )


def _growth_per_call_table(leak: RepeatedLeak) -> list[Text]:
    calls, types = leak.calls, list(leak.counts_by_type.items())
    rows: list[tuple[Text, ...]] = [
        (_bytes_per_call(nbytes, calls), f"on {printable(device)}", f"(+{format_size(nbytes)})")
        for device, nbytes in leak.bytes_by_device.items()
    ]
    rows += [
        (_bytes_per_call(n, calls), f"on {device}, in {text}", f"(+{format_size(n)})")
        for device, _, n, text, _ in leak.on_gpus
    ]
    rows += [(_count_per_call(n, calls), name, f"(+{n:,})") for name, n in types[:MAX_TYPES]]
    rows += [("", line, "") for line in and_more(len(types) - MAX_TYPES, "type")]
    title = f"Growth per call (and in the last {counted(calls, 'call')})"
    return ["", title, *columns(rows, right=[0], indent=2)] if rows else []


def assert_no_leak_message(leak: RepeatedLeak) -> str:
    lines = [_leak_headline(leak), *_growth_per_call_table(leak)]
    for holder in leak.holders:
        rate = _bytes_per_call(holder.nbytes, leak.calls)
        lines += ["", f"{rate} per call {on_device_text(printable(holder.device))}:"]
        lines += indented(retention_lines(holder.answer), 2)
    remedies = [each.advice for each in leak.on_gpus if each.advice]
    if any(each.part == GpuPart.MERGED for each in leak.on_gpus):
        remedies.append("The driver does not say whether that is this process's. Run it alone.")
    if remedies:
        lines += ["", *remedies]
    elif not leak.holders and not leak.on_gpus:
        lines += ["", "No holder grew, so native code, or an object that grows in place, has it."]
    lines += leak.resident.advice if leak.resident else []
    return plain(lines if leak.holders else lines + note_lines(leak.notes))  # an answer has them


def children_message(nbytes: int, calls: int, rounds: int) -> str:
    return (
        f"Child processes grew in each of {rounds} rounds of {counted(calls, 'call')}, in the last "
        f"by {format_size(nbytes)} ({_bytes_per_call(nbytes, calls)} per call)."
    )


def garbage_message(problems: list[Problem]) -> str:
    """Show the diagnosis of the cycles that each call leaves, and the answer about the largest."""
    lines: list[Text] = ["Each call leaves tensors in reference cycles."]
    for problem in problems[:MAX_PROBLEMS]:
        lines += ["", *problem_lines(problem)]
    answer = problems[0].retention
    return plain(lines if answer is None else [*lines, "", *retention_lines(answer)])
