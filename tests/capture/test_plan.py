"""Each row of the table of modes in docs/how-it-works.md, as a choice and as a real capture."""

import itertools
import re
import threading
from dataclasses import fields

import pytest
from support import TESTS

from heapgraph.capture.plan import Mode, Situation, choose_plan
from heapgraph.capture.process import capture
from heapgraph.capture.protocol import ReadAgain, Reader
from heapgraph.capture.walked import TraitRule
from heapgraph.graph.schema import Trait
from heapgraph.system import _process, fork

NO_FORK, NO_SEARCH = "there is no fork", "there is no search"
# A situation, its mode, and the reason that a note must give for the lack of a search.
ROWS = [
    (Situation(None), Mode.IN_PROCESS, ""),
    (Situation(False, has_evidence=True), Mode.IN_PROCESS, ""),
    (Situation(None, has_evidence=True, search_obstacle=NO_SEARCH), Mode.IN_PROCESS, NO_SEARCH),
    (Situation(False, needs_child=True), Mode.CHILD, ""),
    (Situation(False, needs_child=True, has_other_threads=True), Mode.CHILD, ""),
    (Situation(True, search_obstacle=NO_SEARCH), Mode.CHILD, NO_SEARCH),
    (Situation(True), Mode.SEARCH, ""),
    (Situation(None, has_evidence=True), Mode.SEARCH, ""),
    (Situation(None, has_evidence=True, needs_child=True), Mode.SEARCH, ""),
    (Situation(False, needs_child=True, fork_obstacle=NO_FORK), Mode.FALLBACK, ""),
    (Situation(True, fork_obstacle=NO_FORK), Mode.FALLBACK, NO_FORK),
    (Situation(None, has_evidence=True, fork_obstacle=NO_FORK), Mode.FALLBACK, NO_FORK),
    (Situation(False, has_other_threads=True), Mode.BESIDE_THREADS, ""),
    (Situation(True, has_other_threads=True, fork_obstacle=NO_FORK), Mode.BESIDE_THREADS, NO_FORK),
]


class Witness(Reader):
    """Brings a situation about, and notes the mode of the reading that is kept."""

    name = version = ""

    def __init__(self, situation):
        self.situation = situation

    def rules(self):
        return []

    def survey(self, walked):
        return self.situation.needs_child

    def why_no_search(self):
        return self.situation.search_obstacle or None

    def read(self, walked, findings, references):
        findings.has_evidence = self.situation.has_evidence
        findings.notes.append(f"read in {walked.mode.name}")


def notes_of(reader, native):
    return _process.paused(lambda _: capture([reader], native), None).graph.facts.notes


@pytest.fixture
def bring_about(monkeypatch):
    def arrange(situation):
        monkeypatch.setattr(_process, "is_only_thread", lambda: not situation.has_other_threads)
        monkeypatch.setattr(fork, "why_fork_is_unsafe", lambda: situation.fork_obstacle)
        # Other tests leave evidence of their own in this process.
        for name in ("any_holds_memory", "is_malloc_evidence"):
            monkeypatch.setattr(f"heapgraph.capture.reading.{name}", lambda *_: False)

    return arrange


@pytest.mark.parametrize(("situation", "mode", "why_no_search"), ROWS)
def test_a_capture_reads_in_the_mode_of_its_row(situation, mode, why_no_search, bring_about):
    assert choose_plan(situation)[::2] == (mode, why_no_search)
    bring_about(situation)
    notes = notes_of(Witness(situation), situation.native)
    assert [note for note in notes if note.startswith("read in")] == [f"read in {mode.name}"]
    reasons = re.findall(r"Native memory was not searched, because (.*?)\.", " ".join(notes))
    assert reasons == ([why_no_search] if why_no_search else [])


def test_another_thread_calls_for_a_child_if_a_reader_has_objects():
    class Read:
        pass

    reader, kept, done = Witness(Situation(False)), Read(), threading.Event()
    reader.rules = lambda: [TraitRule(type(kept), Trait.INSPECT)]
    thread = threading.Thread(target=done.wait)
    thread.start()
    try:
        assert "read in CHILD" in notes_of(reader, False)
    finally:
        done.set()
        thread.join()


def test_a_reader_that_fails_half_way_reads_again_without_a_child(bring_about):
    class Failing(Witness):
        def read(self, walked, findings, references):
            super().read(walked, findings, references)
            if walked.mode is Mode.IN_PROCESS:
                raise ReadAgain("it had failed")
            findings.notes.append(walked.plan.why_no_child)

    bring_about(Situation(False))
    notes = notes_of(Failing(Situation(False)), False)
    assert notes[:2] == ["read in FALLBACK", "it had failed"]


def test_no_situation_gives_a_plan_that_cannot_be_carried_out_or_hides_what_it_omits():
    choices = {
        int | None: [None],
        bool: (False, True),
        str: ("", "an obstacle"),
        bool | None: (None, False, True),
    }
    for values in itertools.product(*(choices[each.type] for each in fields(Situation))):
        situation = Situation(*values)
        plan = choose_plan(situation)
        assert plan.mode.is_forked or not situation.is_forked
        assert not plan.mode.is_forked or situation.is_forked or not situation.fork_obstacle
        assert (
            plan.mode in (Mode.CHILD, Mode.SEARCH, Mode.BESIDE_THREADS)
            or not situation.has_other_threads
        )
        assert plan.mode.is_forked or plan.why_no_child or not situation.needs_child
        if situation.native or (situation.native is None and situation.has_evidence):
            assert (plan.mode is Mode.SEARCH) != bool(plan.why_no_search)
        else:
            assert plan.mode is not Mode.SEARCH and not plan.why_no_search


def test_the_manual_has_a_row_for_each_mode_and_each_is_tested():
    page = (TESTS.parent / "docs" / "how-it-works.md").read_text()
    documented = re.findall(r"^\| `([A-Z_]+)` \|", page, re.MULTILINE)
    assert set(documented) == {mode.name for _, mode, _ in ROWS} == set(Mode.__members__)
