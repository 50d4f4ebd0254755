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
