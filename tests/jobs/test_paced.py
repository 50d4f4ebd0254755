"""When a sleeping child of a worker under `heapgraph diagnose` may write its file."""

from types import SimpleNamespace

import pytest

from heapgraph.jobs.triggers import paced
from heapgraph.jobs.triggers.schedule import ENOUGH

MIB = 2**20


@pytest.mark.parametrize(
    ("fitting", "taken", "may_write"), [(2, 2, True), (2, ENOUGH, False), (4, 2, False)]
)
def test_two_sleepers_make_room_only_if_a_verdict_needs_it(monkeypatch, fitting, taken, may_write):
    trigger = paced.PacedTrigger(None, None, 1.0, is_fork=True)
    monkeypatch.setattr(trigger, "_queue", SimpleNamespace(held=[1, 2], writing_count=0))
    monkeypatch.setattr(trigger._queue, "has_overdue", lambda: False, raising=False)
    monkeypatch.setattr(trigger, "_is_affordable", lambda _: False)  # every core is busy
    room = (fitting + 0.5) * 500 * MIB / (paced.HELD_ROOM_SHARE * paced.WORKERS_ROOM_SHARE)
    assert trigger._may_write(SimpleNamespace(count=taken), 500 * MIB, room) == may_write


@pytest.mark.parametrize(("fitting", "max_held"), [(4, 4), (5, 5), (20, 5)])
def test_sleepers_that_fill_the_room_give_way_to_a_later_one(monkeypatch, fitting, max_held):
    trigger = paced.PacedTrigger(None, None, None, is_fork=False)
    monkeypatch.setattr(trigger, "_queue", SimpleNamespace(held=[1, 2, 3, 4], writing_count=0))
    monkeypatch.setattr(trigger, "_quiet_at", float("inf"))
    room = (fitting + 0.5) * 500 * MIB / paced.HELD_ROOM_SHARE
    schedule = SimpleNamespace(count=ENOUGH, age=10, is_due=lambda _: True)
    assert trigger._should_fork(schedule, 500 * MIB, room)
    assert trigger._max_held(500 * MIB, room) == max_held
