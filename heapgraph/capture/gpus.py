"""Turns the driver's answers into a snapshot's records of its GPUs."""

from heapgraph.capture.findings import Findings
from heapgraph.graph.gpu_record import UNKNOWN, GpuRecord, GpuSource, OtherProcessRecord
from heapgraph.system.fork import Attempt, Stage
from heapgraph.system.procfs import is_in_pid_namespace

NO_LEDGER = "What {} has outside the libraries' allocators was not seen, because {}."
WAS_LATE = (
    "The GPU's driver answered {:.1f} s after the snapshot. What the job allocated or freed "
    "meanwhile counts as the rest of its process."
)
FIRST_WITH_LOCAL_PIDS = (535, 113)  # earlier drivers give a container the host's pids

Listed = list[tuple[int, str, int | None]]  # each process's pid, name and bytes


def gives_host_pids(driver_version: str) -> bool:
    """Return whether the driver's pids are not the ones that this process knows."""
    release = tuple(int(each) for each in driver_version.split(".")[:2] if each.isdecimal())
    return release < FIRST_WITH_LOCAL_PIDS and is_in_pid_namespace()


def _own_bytes(listed: Listed | str, pid: int, has_host_pids: bool) -> tuple[int, str]:
    """Return a process's bytes on a GPU, or else UNKNOWN and the reason."""
    if isinstance(listed, str):
        return UNKNOWN, f"the driver lists no processes ({listed})"
    sizes = {each: nbytes for each, _, nbytes in listed}
    if has_host_pids or pid not in sizes:
        return UNKNOWN, "the driver does not know this process by its pid, as in some containers"
    if not (nbytes := sizes[pid]):  # a context alone takes some
        return UNKNOWN, "the driver gives no process's size, as in some containers and under WSL"
    return nbytes, ""


def note_no_ledger(findings: Findings, device: str, reason: str) -> None:
    findings.notes.append(NO_LEDGER.format(device, reason))
    findings.unread_gpu_sources.add(GpuSource.DRIVER)


def add_gpu_records(attempt: Attempt, findings: Findings, *, job_goes_on: bool) -> None:
    """Add a record of each GPU that the driver has described, and a note on any other."""
    if (reading := attempt.gpus) is None:
        return
    if attempt.failures.reason_to_skip(Stage.ALLOCATOR):
        findings.unread_gpu_sources.add(GpuSource.ALLOCATORS)
    if reading.failure:
        note_no_ledger(findings, "the GPU", reading.failure)
    if reading.delay and job_goes_on:
        findings.notes.append(WAS_LATE.format(reading.delay))
    for ordinal, answer in reading.answers.items():
        device = f"cuda:{ordinal}"
        if isinstance(answer, str):
            note_no_ledger(findings, device, answer)
            continue
        total, used, free, listed = answer
        has_host_pids = gives_host_pids(reading.driver_version)
        process, why = _own_bytes(listed, reading.pid, has_host_pids)
        # Unless this process is in the list, any other there may be this one.
        is_listed = not has_host_pids and any(each[0] == reading.pid for each in listed)
        others = [
            OtherProcessRecord(pid, name, nbytes or UNKNOWN)
            for pid, name, nbytes in (listed if is_listed else [])
            if pid != reading.pid
        ]
        findings.gpus.append(GpuRecord(device, total, used, free, process, why, others))
