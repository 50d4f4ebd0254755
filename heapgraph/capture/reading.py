"""Has the libraries' objects read after the walk, in the mode that plan.py chooses."""

import sys
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from heapgraph.capture.buffers.lenders import Lenders
from heapgraph.capture.buffers.memmaps import add_memmap_storages
from heapgraph.capture.buffers.strings import add_string_storages, string_arrays
from heapgraph.capture.findings import Findings
from heapgraph.capture.gpus import add_gpu_records, note_no_ledger
from heapgraph.capture.native.known import KnownObjects
from heapgraph.capture.native.python_objects import any_holds_memory, worth_explaining
from heapgraph.capture.native.search import NativeSearch
from heapgraph.capture.plan import Mode, Plan, Situation, choose_plan, is_malloc_evidence
from heapgraph.capture.protocol import ReadAgain, Reader
from heapgraph.capture.python import claims
from heapgraph.capture.python.untracked import PythonReferences
from heapgraph.capture.resident.baseline import BASELINE
from heapgraph.capture.resident.ledger import malloc_excess
from heapgraph.capture.tables import ArrayColumn
from heapgraph.capture.walked import MIN_DISCARDED, WalkedHeap
from heapgraph.graph.gpu_record import GpuSource
from heapgraph.graph.schema import SearchOutcome, Trait
from heapgraph.system import _process
from heapgraph.system.cpython import silence_warnings
from heapgraph.system.elf.loaded import loaded_libraries
from heapgraph.system.fork import Attempt, CannotFork, Failures, Stage
from heapgraph.system.forked_work import ForkedWork
from heapgraph.system.gpus import GpuReading

CHILD_SECONDS = 120
FULL_ATTEMPTS = 3  # after this many children have failed in an allocator, it is asked only briefly
UNCHANGING = (
    Trait.CAPSULE | Trait.CODE | Trait.MAY_HAVE_BOUND
)  # which other threads leave as they are
NOT_SEARCHED = (
    "Native memory was not searched, because {}. What only C++ holds is missing or shows as held "
    "by native code."
)
READ_WITHOUT_CHILD = "The objects of libraries were read in the process itself, because {}."
ALLOCATOR_IS_STUCK = (
    "A device's allocator did not answer, as when another thread waits inside it. Its reserved "
    "memory is not itemised, and its allocation stacks are missing."
)
ALLOCATOR_HAS_FAILED = (
    "A device's reserved memory is not itemised, and its allocation stacks are missing, because {}."
)
NO_ADDRESS_SPACE = "the process had used up its hard limit on address space"
ALLOCATOR_IS_UNASKED = (
    "The devices' allocators were not asked for their figures, because {} and other threads were "
    "running."
)


def discard(address: int, nbytes: int) -> None:
    """Give up a child's pages of data that it will never read.

    Otherwise each page that the job overwrites or frees would live on in the child.
    """
    if nbytes >= MIN_DISCARDED:
        _process.discard_pages(address, nbytes)


def prepare_child(readers: Sequence[Reader], attempt: Attempt) -> list[str]:
    """Silence warnings and ask the allocators, as a child's first step. Returns notes."""
    silence_warnings()
    failures = attempt.failures.in_stage(Stage.ALLOCATOR)
    if reason := attempt.failures.reason_to_skip(Stage.ALLOCATOR):
        has_raised = bool(failures[-1].traceback)
        return [ALLOCATOR_HAS_FAILED.format(reason) if has_raised else ALLOCATOR_IS_STUCK]
    for reader in readers:
        if reader.has_allocators():
            attempt.enter(Stage.ALLOCATOR)
            reader.read_allocators(Mode.CHILD, briefly=len(failures) >= FULL_ATTEMPTS)
            attempt.enter(Stage.READING)
    return []


def _has_evidence(walked: WalkedHeap, findings: Findings, situation: Situation) -> bool:
    """Tell whether a search of native memory would find something."""
    excess = findings.malloc_excess
    if findings.has_evidence:
        return True
    if situation.searched_excess is None:
        is_malloc = is_malloc_evidence(excess, BASELINE.growth(excess))
        return is_malloc or any_holds_memory(walked, findings)
    # A fall outdates the weights too, and no holder that the search would trace may be missed.
    if excess is None or is_malloc_evidence(excess, abs(excess - situation.searched_excess)):
        return True
    return len(worth_explaining(walked, findings, loaded_libraries())) > 0


def _read_once(readers: Sequence[Reader], walked: WalkedHeap, situation: Situation) -> Findings:
    """Read everything in this process, as far as the plan of `walked` allows."""
    search = NativeSearch() if walked.mode is Mode.SEARCH else None
    walked = replace(walked, blocks=None if search is None else search.block_starts())
    findings, known = Findings(walked.graph.node_count), KnownObjects()
    references = PythonReferences(walked, findings)
    with _process.HeldSignals():  # no handler may run while a library's modes are turned off
        for number, reader in enumerate(readers):
            reader.read(walked.seen_by(number), findings, references)
        add_string_storages(walked, findings)
        add_memmap_storages(walked, findings)
        Lenders(walked, findings, references, readers).link_all()
        for reader in readers:
            reader.finish(findings, known)
        if search is not None:
            search.add_untracked(walked, findings, known, references)
        references.mark_unexplained()
        claims.settle(walked, findings)
        findings.tabulate()
        findings.malloc_excess = malloc_excess(walked, findings)
        if search is not None:
            search.run(walked, findings, known)
        elif situation.looks_for_evidence:
            findings.has_evidence = _has_evidence(walked, findings, situation)
        for reader in readers:
            reader.account(findings)
    if search is None:
        is_needless = situation.looks_for_evidence and not findings.has_evidence
        findings.search = SearchOutcome.NEEDLESS if is_needless else SearchOutcome.OMITTED
    return findings


def _search_obstacle(readers: Sequence[Reader]) -> str:
    """Return why native memory cannot be searched here, or "" if it can."""
    if sys.platform != "linux":
        return "that can be done only on Linux"
    return next(filter(None, (reader.why_no_search() for reader in readers)), "")


def _read_as_planned(
    readers: Sequence[Reader], walked: WalkedHeap, situation: Situation
) -> Findings | Situation:
    """Read in this process. Returns the new situation instead, if that calls for another mode."""
    plan = choose_plan(situation)
    try:
        findings = _read_once(readers, replace(walked, plan=plan), situation)
    except ReadAgain as error:
        obstacle = situation.search_obstacle or _search_obstacle(readers)
        return replace(situation, fork_obstacle=str(error), search_obstacle=obstacle)
    if situation.malloc_excess is not None:
        findings.malloc_excess = situation.malloc_excess
    has_evidence = situation.has_evidence or findings.has_evidence
    situation = replace(situation, has_evidence=has_evidence, malloc_excess=findings.malloc_excess)
    if (next_plan := choose_plan(situation)).mode is not plan.mode:
        for reader in readers:
            reader.release()  # or a search would take what they have read for holders
        return situation
    if next_plan.why_no_search:
        findings.notes.append(NOT_SEARCHED.format(next_plan.why_no_search))
    return findings


def read_in_child(
    readers: Sequence[Reader], walked: WalkedHeap, situation: Situation, attempt: Attempt
) -> Findings:
    """Read the libraries' objects in a forked child, and search native memory if that is wanted."""
    walked = replace(walked, gpus=attempt.gpus)
    unread = np.delete(walked.arrays, string_arrays(walked)[0], axis=0)
    large = unread[unread[:, ArrayColumn.NBYTES] >= MIN_DISCARDED]
    for address, nbytes in large[:, [ArrayColumn.ADDRESS, ArrayColumn.NBYTES]].tolist():
        discard(address, nbytes)
    for number, reader in enumerate(readers):
        reader.prepare(walked.seen_by(number), attempt)
    obstacle = attempt.failures.reason_to_skip(Stage.SEARCHING) or _search_obstacle(readers)
    obstacle = NO_ADDRESS_SPACE if attempt.has_reclaimed else obstacle
    outcome: Findings | Situation = replace(situation, is_forked=True, search_obstacle=obstacle)
    while isinstance(outcome, Situation):
        if choose_plan(outcome).mode is Mode.SEARCH:
            attempt.enter(Stage.SEARCHING)
        outcome = _read_as_planned(readers, walked, outcome)
    return outcome


def _survey(readers: Sequence[Reader], walked: WalkedHeap, situation: Situation) -> Situation:
    """Have the readers prepare, and add to the situation what they need."""
    for number, reader in enumerate(readers):
        reader.prepare(walked.seen_by(number), None)
    with _process.HeldSignals():
        wishes = [reader.survey(walked.seen_by(number)) for number, reader in enumerate(readers)]
    has_allocators = any(reader.has_allocators() for reader in readers)
    is_shared = situation.has_other_threads and len(walked.objects) > walked.count(UNCHANGING)
    uses_gpu = GpuReading().uses_gpu
    needs_child = any(wishes) or has_allocators or is_shared or uses_gpu
    obstacle = _search_obstacle(readers)
    return replace(situation, needs_child=needs_child, uses_gpu=uses_gpu, search_obstacle=obstacle)


def _start_child(
    readers: Sequence[Reader], walked: WalkedHeap, situation: Situation, failures: Failures
) -> ForkedWork[Findings]:
    """Start a child that reads. Raises CannotFork, also if earlier children rule out another."""

    def work(attempt: Attempt) -> Findings:
        notes = prepare_child(readers, attempt)
        findings = read_in_child(
            readers, replace(walked, plan=Plan(Mode.CHILD)), situation, attempt
        )
        findings.notes += notes
        add_gpu_records(attempt, findings, job_goes_on=situation.has_other_threads)
        return findings

    if not failures.allow_retry():
        raise CannotFork(failures.all[-1].reason)
    return ForkedWork(work, CHILD_SECONDS, failures, reads_gpus=situation.uses_gpu)


def _ask_allocators_here(readers: Sequence[Reader], plan: Plan) -> list[str]:
    """Ask the devices' allocators without a child, if that is safe. Returns notes."""
    with_allocators = [reader for reader in readers if reader.has_allocators()]
    # An allocator's lock is awaited with the GIL held, which would freeze every other thread.
    if with_allocators and plan.mode is Mode.BESIDE_THREADS:
        return [ALLOCATOR_IS_UNASKED.format(plan.why_no_child)]
    with _process.HeldSignals():
        for reader in with_allocators:
            reader.read_allocators(plan.mode, briefly=False)
    return []


def read(
    readers: Sequence[Reader], walked: WalkedHeap, situation: Situation, failures: Failures
) -> Findings | ForkedWork[Findings]:
    """Read the libraries' objects for a live snapshot, or start a child that does.

    If a child is needed and there can be none, it reads what is safe and notes the rest.
    """
    outcome: Findings | Situation = _survey(readers, walked, situation)
    notes: list[str] = []
    while isinstance(outcome, Situation):
        situation = outcome
        if not choose_plan(situation).mode.is_forked:
            outcome = _read_as_planned(readers, walked, situation)
            continue
        try:
            return _start_child(readers, walked, situation, failures)
        except CannotFork as error:
            has_others = not _process.is_only_thread()
            outcome = replace(situation, fork_obstacle=str(error), has_other_threads=has_others)
        notes = _ask_allocators_here(readers, choose_plan(outcome))
    outcome.notes += notes
    reason = situation.fork_obstacle
    if situation.uses_gpu:
        note_no_ledger(outcome, "the GPU", reason)
        outcome.unread_gpu_sources |= {GpuSource.ALLOCATORS} if notes else set()
    if failures.all and not any(reason in note for note in outcome.notes):
        outcome.notes.append(READ_WITHOUT_CHILD.format(reason))
    return outcome
