"""Reads the libraries' objects after the walk, in a forked child unless none is needed."""

import sys
import warnings
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from heapgraph.capture import _walker, claims
from heapgraph.capture.attempts import Attempt, CannotFork, Failures, Stage
from heapgraph.capture.child import ForkedWork
from heapgraph.capture.findings import Findings
from heapgraph.capture.host.ledger import has_unexplained_malloc
from heapgraph.capture.lenders import Lenders
from heapgraph.capture.memmaps import add_memmap_storages
from heapgraph.capture.native.known import KnownObjects
from heapgraph.capture.native.python_objects import any_holds_memory
from heapgraph.capture.native.search import NativeSearch
from heapgraph.capture.protocol import ReadAgain, Reader
from heapgraph.capture.strings import add_string_storages, string_arrays
from heapgraph.capture.untracked import PythonReferences
from heapgraph.capture.walked import ArrayColumn, Walked
from heapgraph.graph.schema import Search, Trait

CHILD_SECONDS = 120
FULL_ATTEMPTS = 3  # after so many children have failed in an allocator, it is asked only briefly
UNCHANGING = Trait.CAPSULE | Trait.CODE  # which other threads leave as they are
LEAST_DISCARDED = 2**14  # bytes; giving up less is not worth a system call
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
    """In a child, give up the pages of data that it will never read.

    Otherwise each page that the job overwrites or frees would live on in the child.
    """
    if nbytes >= LEAST_DISCARDED:
        _walker.discard_pages(address, nbytes)


def silence_warnings() -> None:
    """In a child. `simplefilter()` would take a lock, from Python 3.14 on."""
    vars(warnings)["filters"].insert(0, ("ignore", None, Warning, None, 0))


def prepare_child(readers: Sequence[Reader], attempt: Attempt) -> list[str]:
    """A child's first step: silence warnings, and ask the allocators. Returns notes."""
    silence_warnings()
    failures = attempt.failures.in_stage(Stage.ALLOCATOR)
    if reason := attempt.failures.reason_to_skip(Stage.ALLOCATOR):
        has_raised = bool(failures[-1].traceback)
        return [ALLOCATOR_HAS_FAILED.format(reason) if has_raised else ALLOCATOR_IS_STUCK]
    for reader in readers:
        if reader.has_allocators():
            attempt.enter(Stage.ALLOCATOR)
            reader.read_allocators(in_child=True, briefly=len(failures) >= FULL_ATTEMPTS)
            attempt.enter(Stage.READING)
    return []


def read_here(readers: Sequence[Reader], walked: Walked, native: bool | None = False) -> Findings:
    """Read in this process. No signal handler runs while a library's modes are turned off.

    If `native` is None, the findings say whether there is evidence for a search.
    """
    try:
        return _read_once(readers, walked, native)
    except ReadAgain:
        return _read_once(readers, replace(walked, is_thorough=False), False)


def _read_once(readers: Sequence[Reader], walked: Walked, native: bool | None) -> Findings:
    search = NativeSearch() if walked.is_thorough else None
    walked = replace(walked, blocks=None if search is None else search.block_starts())
    findings, known = Findings(walked.graph.node_count), KnownObjects()
    references = PythonReferences(walked, findings)
    with _walker.HeldSignals():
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
        if search is not None:
            search.run(walked, findings, known)
        elif native is None:
            findings.has_evidence = (
                findings.has_evidence
                or any_holds_memory(walked, findings)
                or has_unexplained_malloc(walked, findings)
            )
        for reader in readers:
            reader.account(findings, known)
    if search is None:
        is_needless = native is None and not findings.has_evidence
        findings.search = Search.NEEDLESS if is_needless else Search.OMITTED
    return findings


def _why_no_search(readers: Sequence[Reader]) -> str | None:
    if sys.platform != "linux":
        return "that can be done only on Linux"
    return next(filter(None, (reader.why_no_search() for reader in readers)), None)


def read_in_child(
    readers: Sequence[Reader], walked: Walked, native: bool | None, attempt: Attempt
) -> Findings:
    """Read in a forked child, and search native memory if that is asked for or called for."""
    unread = np.delete(walked.arrays, string_arrays(walked)[0], axis=0)
    large = unread[unread[:, ArrayColumn.NBYTES] >= LEAST_DISCARDED]
    for address, nbytes in large[:, [ArrayColumn.ADDRESS, ArrayColumn.NBYTES]].tolist():
        discard(address, nbytes)
    for number, reader in enumerate(readers):
        reader.prepare(walked.seen_by(number), attempt)
    obstacle = attempt.failures.reason_to_skip(Stage.SEARCHING) or _why_no_search(readers)
    if attempt.has_reclaimed:
        obstacle = NO_ADDRESS_SPACE
    if obstacle or not native:
        findings = read_here(readers, walked, None if native is None else False)
        is_wanted = native or (native is None and findings.has_evidence)
        if obstacle and is_wanted:
            findings.notes.append(NOT_SEARCHED.format(obstacle))
        if obstacle or not is_wanted:
            return findings
        del findings
        for reader in readers:
            reader.release()
    attempt.enter(Stage.SEARCHING)
    return read_here(readers, replace(walked, is_thorough=True))


def read(
    readers: Sequence[Reader], walked: Walked, native: bool | None, failures: Failures
) -> Findings | ForkedWork[Findings]:
    """Read for a live snapshot, or start a child that does if one is needed.

    If none can be started, or the `failures` of earlier ones rule it out, it reads what is safe.
    """
    for number, reader in enumerate(readers):
        reader.prepare(walked.seen_by(number), None)
    with _walker.HeldSignals():
        wishes = [reader.survey(walked.seen_by(number)) for number, reader in enumerate(readers)]
    has_allocators = any(reader.has_allocators() for reader in readers)
    is_shared = walked.has_other_threads and len(walked.objects) > walked.count(UNCHANGING)
    if not (native or any(wishes) or has_allocators or is_shared):
        findings = read_here(readers, walked, native)
        if native is False or not findings.has_evidence:
            return findings
        if obstacle := _why_no_search(readers):
            findings.notes.append(NOT_SEARCHED.format(obstacle))
            return findings
        native = True
        del findings  # whose addresses the search would take for holders
        for reader in readers:
            reader.release()

    def in_child(attempt: Attempt) -> Findings:
        notes = prepare_child(readers, attempt)
        inherited = replace(walked, in_child=True, has_other_threads=False)
        findings = read_in_child(readers, inherited, native, attempt)
        findings.notes += notes
        return findings

    try:
        if failures.allow_retry():
            return ForkedWork(in_child, CHILD_SECONDS, failures)
        failure = failures.all[-1].reason
    except CannotFork as error:
        failure = str(error)
    findings = _read_without_child(readers, walked, failure)
    if native or (native is None and findings.has_evidence):
        findings.notes.append(NOT_SEARCHED.format(failure))
    if failures.all and not any(failure in note for note in findings.notes):
        findings.notes.append(READ_WITHOUT_CHILD.format(failure))
    return findings


def _read_without_child(readers: Sequence[Reader], walked: Walked, failure: str) -> Findings:
    with_allocators = [reader for reader in readers if reader.has_allocators()]
    # An allocator's lock is awaited with the GIL held, which would freeze every other thread.
    is_alone = _walker.is_only_thread()
    with _walker.HeldSignals():
        for reader in with_allocators if is_alone else ():
            reader.read_allocators(in_child=False, briefly=False)
    findings = read_here(
        readers, replace(walked, has_other_threads=not is_alone, child_failure=failure)
    )
    if with_allocators and not is_alone:
        findings.notes.append(ALLOCATOR_IS_UNASKED.format(failure))
    return findings
