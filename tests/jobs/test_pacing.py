"""When `heapgraph diagnose` takes snapshots, and which it keeps, on clocks that are simulated."""

import os
from collections import Counter
from itertools import pairwise
from types import SimpleNamespace

import pytest
from job_support import write

from heapgraph.cli.endings import with_ending
from heapgraph.graph import file
from heapgraph.jobs.supervise import running
from heapgraph.jobs.supervise.files import MAX_ENDED_WORKERS, MAX_FILES, MIN_FILES, WatchedFiles
from heapgraph.jobs.supervise.program import Ending
from heapgraph.jobs.triggers.schedule import Schedule
from heapgraph.results.diagnosis import Diagnosis, DiagnosisDetails, Extent
from heapgraph.system.cgroups import kill_count
from heapgraph.system.cpus import SpareCores
from heapgraph.system.family import lineage_of

MIB, GIB, DAY = 2**20, 2**30, 86400


def moments(seconds, resident=lambda _: GIB, cost=0.04, limit=64 * GIB):
    schedule, now, taken = Schedule(0, 0), 0.0, []
    while now < seconds:
        schedule.observe(now, resident(now), now)
        if schedule.is_due(limit - resident(now)):
            schedule.note_snapshot(cost)
            taken.append(now)
        now += max(schedule.seconds_to_next_look, now / 2000)
    return taken


def test_a_short_job_gets_enough_snapshots_and_a_long_one_few():
    assert 5 <= len(moments(7)) <= 12
    assert moments(7)[-1] > 3.5
    week = moments(7 * DAY)
    assert len(week) < 250 and max(b - a for a, b in pairwise(week)) < 1.3 * 3600


@pytest.mark.parametrize("cost", [0.04, 0.4])
def test_forks_take_under_two_percent_of_a_job_that_grows_fast(cost):
    assert cost * len(moments(600, lambda now: int(now * 50 * MIB), cost)) < 0.02 * 600


def test_snapshots_follow_a_late_rise_to_the_limit():
    def resident(now):
        return GIB + int(max(now - DAY, 0) * MIB)

    taken = [resident(now) for now in moments(DAY + 7 * 1024, resident, limit=8 * GIB)]
    assert sum(size > GIB for size in taken) >= 12 and taken[-1] > 7.7 * GIB


@pytest.mark.parametrize(
    ("resident", "cpu_share", "job_age", "is_fork", "watched_by"),
    [
        (lambda now: GIB, 0.01, 0, False, None),
        (lambda now: GIB + int(min(now, 0.3) * GIB), 0.01, 0, True, None),
        (lambda now: GIB + int(now * 10 * MIB), 0.01, 0, True, 1.5),
        (lambda now: GIB + int(now * MIB / 10), 0.01, DAY, True, 61),
        (lambda now: GIB, 1, 3, False, 2),
        (lambda now: GIB, 1, 3, True, 11),
        (lambda now: GIB, 1, 3600, True, None),
    ],
)
def test_which_workers_are_watched(resident, cpu_share, job_age, is_fork, watched_by):
    schedule, watched = Schedule(0, 0), []
    for now in (tick / 10 for tick in range(1, 3000)):
        schedule.observe(now, resident(now), cpu_share * now)
        watched += [now] if schedule.is_worker_worth_watching(job_age, is_fork=is_fork) else []
    assert not watched if watched_by is None else watched[0] <= watched_by


@pytest.fixture
def job(tmp_path, monkeypatch):
    """Watched files, and a function that adds an empty one with some metadata."""
    facts, (root,) = {}, lineage_of(os.getpid(), 1)
    monkeypatch.setattr(file, "read_facts", facts.__getitem__)
    watched = WatchedFiles(tmp_path)
    watched.add_member(os.getpid())

    def save(created, worker=None, reason="interval", top=root):
        path = tmp_path / f"host-1-20260101T000000Z-{len(facts):03}-{reason}.heapgraph"
        lineage = [top] if worker is None else [f"{999_000_000 + worker}:1", top]
        facts[path] = SimpleNamespace(created=created, lineage=lineage, rank=-1, pid=1)
        path.touch()
        watched.update()
        return path

    return watched, save


def test_the_files_of_a_week_are_few_and_spread_over_it(tmp_path, job):
    watched, save = job
    strangers, by_signal, week = save(1, top="1:1"), save(5, reason="signal"), moments(7 * DAY)
    for now in week:
        save(now)
        assert len(watched.files) <= MAX_FILES + 1
    times = [each.facts.created for each in watched.files if each.path != by_signal]
    assert len(times) >= MIN_FILES and times[-3:] == week[-3:]
    assert max(b - a for a, b in pairwise(times)) < 2 * DAY
    assert set(tmp_path.iterdir()) == {strangers, by_signal, *(e.path for e in watched.files)}


@pytest.mark.parametrize("at_once", [1, 8])
def test_the_files_of_workers_that_come_and_go_do_not_pile_up(job, at_once):
    watched, save = job
    for epoch in range(10):
        for worker in range(at_once):
            for second in range(4):
                save(10 * epoch + second, 100 * epoch + worker)
    counts = Counter(each.facts.lineage[0] for each in watched.files)
    assert list(counts.values()) == [4] * max(at_once, MAX_ENDED_WORKERS)


def test_the_snapshot_of_a_fatal_error_stays_the_last(job):
    watched, save = job
    kept = [save(1), save(2, reason="oom")]
    save(3)
    watched.end_at_failures()
    assert [each.path for each in watched.files] == kept


@pytest.mark.parametrize(
    ("quota", "spare"), [("max 100000", 1.0), ("50000 100000", 0.1), ("400000 100000", 1.0)]
)
def test_a_core_is_spare_only_within_the_quota(tmp_path, monkeypatch, quota, spare):
    def count(idle_seconds, used_seconds):
        ticks = idle_seconds * os.sysconf("SC_CLK_TCK")
        write(
            tmp_path / "proc/stat", f"cpu 0 0 0 9 0\ncpu0 1 1 1 {ticks} 0\ncpu1 0 0 0 {ticks} 0\n"
        )
        write(
            tmp_path / "sys/fs/cgroup/cpu.stat", f"usage_usec {used_seconds * 10**6}\nuser_usec 1"
        )

    for folder in ("proc/self", "sys/fs/cgroup"):
        (tmp_path / folder).mkdir(parents=True)
    write(tmp_path / "proc/self/cgroup", "0::/job\n")
    write(tmp_path / "sys/fs/cgroup/cpu.max", quota)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0})
    monkeypatch.setattr("heapgraph.system.cpus.monotonic", lambda: 100.0)
    count(0, 0)
    cores = SpareCores(str(tmp_path))
    count(10, 4)
    assert cores.measure(110.0) == pytest.approx(spare)


def test_a_kill_by_the_kernel_is_counted_and_is_a_problem(tmp_path):
    for folder in ("proc/self", "sys/fs/cgroup"):
        (tmp_path / folder).mkdir(parents=True)
    write(tmp_path / "proc/vmstat", "pgfault 5\noom_kill 7\n")
    assert kill_count(str(tmp_path)) == 7
    write(tmp_path / "proc/self/cgroup", "0::/\n")
    write(tmp_path / "sys/fs/cgroup/memory.max", str(GIB))
    write(tmp_path / "sys/fs/cgroup/memory.events", "oom 3\noom_kill 2\noom_group_kill 0\n")
    assert kill_count(str(tmp_path)) == 2
    healthy = Diagnosis([], [], DiagnosisDetails(Extent(6), [], []))
    found = with_ending(healthy, Ending(-9, False, True, GIB, 1), "train.py")
    assert [problem.kind for problem in found.problems] == ["out of memory"]
    assert "The kernel killed the program for lack of memory." in str(found)
    assert with_ending(healthy, Ending(-9, False, False, GIB, 1), "train.py").verdict == "undecided"


@pytest.mark.parametrize(("saving_seconds", "is_clear"), [(3, True), (30, False)])
def test_an_attach_asks_a_parent_and_its_fork_in_turn_but_often_enough(
    monkeypatch, tmp_path, saving_seconds, is_clear
):
    """In a watch of a minute the parent's own snapshots are quick, and the fork's may be slow."""
    clock, asked, overlaps = SimpleNamespace(now=0.0), Counter(), 0
    monkeypatch.setattr(running, "time", SimpleNamespace(monotonic=lambda: clock.now))
    job = running.RunningJob(os.getpid(), tmp_path, False, 60)
    root = job._root
    fork = job._workers[0, 0] = running._Member(0, job._new_schedule(0), 0, True, root.pid)
    while clock.now < 60:
        for member in (root, fork):
            member.schedule.observe(clock.now, GIB, clock.now)
        fork.requests = [end for end in fork.requests if end > clock.now]
        due = [each for each in (root, fork) if not each.requests and each.schedule.is_due(GIB)]
        for member in job._in_turn(due):
            member.schedule.note_snapshot(0.04)
            member.asked_at, asked[member.pid] = clock.now, asked[member.pid] + 1
            member.requests += [clock.now + saving_seconds] * (member is fork)
        overlaps += bool(fork.requests) and clock.now - root.asked_at < running.HEAD_START
        clock.now += running.POLL_SECONDS
    assert asked[root.pid] >= 5 and asked[fork.pid] >= (5 if is_clear else 2)
    assert (not overlaps) == is_clear
