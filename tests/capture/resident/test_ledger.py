"""Resident memory, against the kernel's figures and memory that is planted."""

import json
import mmap
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import (
    TESTS,
    assert_counts_as_resident,
    needs_later_torch,
    needs_torch,
    run_python,
    torch,
)

import heapgraph
from heapgraph.capture import process
from heapgraph.system import procfs
from heapgraph.system.cgroups import memory_limit
from heapgraph.system.ranges import Ranges

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
MIB = 2**20


def under(malloc):
    """The environment of a process that uses this malloc."""
    if malloc == "glibc":
        return {}
    if not (found := sorted(Path("/usr/lib").glob(f"*/lib{malloc}*.so.?"))):
        pytest.skip(f"needs {malloc}")
    environment = {"LD_PRELOAD": str(found[0])}
    if "GLIBC_" in run_python("", env=environment, check=False).stderr:
        pytest.skip(f"this {malloc} needs a later glibc")
    return environment


@pytest.mark.slow
@pytest.mark.parametrize(
    ("malloc", "how"),
    [
        ("glibc", "live"),
        pytest.param("glibc", "background", marks=pytest.mark.long),
        pytest.param("jemalloc", "live", marks=pytest.mark.long),
        pytest.param("tcmalloc", "live", marks=pytest.mark.long),
    ],
)
def test_planted_memory_shows_in_its_own_part(program, malloc, how):
    # jemalloc returns free pages by the clock, which moves the kernel's figure between readings.
    steady = {"MALLOC_CONF": "dirty_decay_ms:0"} if malloc == "jemalloc" else {}
    assert program("planted_parts", how, env=under(malloc) | steady).stdout == f"{malloc}\n"


def test_reading_mallocs_lists_moves_no_chunk_out_of_sight(program):
    assert program("many_free_chunks").stdout == "found\n"


KERNEL_CACHE = {"ONEDNN_PRIMITIVE_CACHE_CAPACITY": "8", "LRU_CACHE_CAPACITY": "8"}


@pytest.mark.parametrize(
    ("cause", "malloc", "advice", "settings"),
    [
        ("untrimmed", "glibc", "ctypes.CDLL(None).malloc_trim(0) returns it", {}),
        ("arenas", "glibc", "Start with MALLOC_ARENA_MAX=1", {"MALLOC_ARENA_MAX": "1"}),
        ("copying_workers", "glibc", "of __main__.dataset[*], since reading", {}),
        ("native", "glibc", "memray", {}),
        ("native", "jemalloc", "memray", {}),
        ("native", "mimalloc", "may also be malloc's free space, which could not be read", {}),
        ("released", "tcmalloc", "MallocExtension_ReleaseFreeMemory()", {}),
        (
            "released",
            "jemalloc",
            "Add dirty_decay_ms:0 to MALLOC_CONF",
            {"MALLOC_CONF": "dirty_decay_ms:0"},
        ),
        pytest.param(
            "kernel_cache",
            "glibc",
            "LRU_CACHE_CAPACITY=8",
            KERNEL_CACHE,
            marks=[needs_torch, pytest.mark.long],
        ),
    ],
)
def test_a_known_cause_is_named_and_its_remedy_works(program, cause, malloc, advice, settings):
    sick = json.loads(program("known_causes", cause, "sick", env=under(malloc)).stdout)
    if cause == "kernel_cache" and sick["growth"] < 40 * MIB:
        pytest.skip("this torch does not use oneDNN here")
    cured = json.loads(
        program("known_causes", cause, "remedied", env=under(malloc) | settings).stdout
    )
    assert cured["growth"] < sick["growth"] / 3
    for view in ("diff",) if cause == "kernel_cache" else ("diff", "host", "overview"):
        assert advice in sick[view] and advice not in cured[view]
        assert ("memray" in sick[view]) == (cause == "native")
    assert " grew by " in sick["diff"].partition("\n")[0]
    assert sick["children"] == 2 * (cause == "copying_workers")
    if cause in ("untrimmed", "arenas"):
        assert sick["trimmable"] == pytest.approx(sick["trimmed"], rel=0.1)


def test_a_grandchild_is_listed_and_heapgraphs_own_child_is_not(tmp_path):
    inner = "data = b'x' * 50_000_000; print(flush=True); input()"
    outer = f"import subprocess, sys; subprocess.run([sys.executable, '-c', {inner!r}])"
    before = {child.pid for child in heapgraph.snapshot(native=False).host.children}
    plain = os.environ | {"LD_PRELOAD": ""}  # a sanitizer would make them larger
    with subprocess.Popen([sys.executable, "-c", outer], stdin=-1, stdout=-1, env=plain) as child:
        child.stdout.readline()
        saving = heapgraph.snapshot_in_background(tmp_path / "file")
        hosts = heapgraph.snapshot(native=False).host, heapgraph.load(saving.result()).host
        child.communicate(b"\n")
    for host in hosts:
        first, second = (each for each in host.children if each.pid not in before)
        assert first.pid == child.pid and first.private < 20_000_000
        assert 50_000_000 < second.private < second.resident < 80_000_000


@pytest.mark.parametrize(
    ("line", "files", "limit"),
    [
        ("0::/a/b", {"a/b/memory.max": "max", "a/memory.max": "5000"}, 5000),
        ("0::/outside/name", {"memory.max": "700"}, 700),
        ("4:memory:/a", {"memory/a/memory.limit_in_bytes": "900"}, 900),
        ("4:memory:/", {"memory/memory.limit_in_bytes": "9223372036854771712"}, 0),
        ("3:cpu:/a", {"memory.max": "700"}, 0),
    ],
)
def test_the_limit_of_a_cgroup(tmp_path, line, files, limit):
    for name, text in {"../../../proc/self/cgroup": line, **files}.items():
        path = (tmp_path / "sys/fs/cgroup" / name).resolve()
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{text}\n")
    assert memory_limit(str(tmp_path)) == limit


def test_the_ledger_survives_a_file_and_states_the_limit(tmp_path):
    graph = heapgraph.snapshot(native=False).graph
    facts = replace(graph.facts, host=graph.facts.host | {"limit": 2**33})
    live = heapgraph.Snapshot(replace(graph, facts=facts))
    live.save(tmp_path / "file")
    assert heapgraph.load(tmp_path / "file").host.to_dict() == live.host.to_dict()
    assert "of the cgroup's 8.0 GiB" in str(live.host)


def test_a_file_without_a_ledger():
    old = heapgraph.load(TESTS / "fixtures" / "version-1.heapgraph")
    change = old.diff(old)
    assert old.host is None and change.resident_bytes is None and change.bytes_by_part == {}


def test_a_system_that_tells_only_the_total(monkeypatch):
    monkeypatch.setattr(process, "read_residence", lambda _: None)
    kept = np.ones(20 * MIB, np.uint8)
    host = heapgraph.snapshot(native=False).host
    assert host.parts["tensors and arrays"] >= kept.nbytes and host.parts["not itemised"] > 0
    assert "tells only the total" in str(host)


def test_a_kernel_that_does_not_itemise_resident_memory(monkeypatch):
    """gVisor's /proc/self/status has VmRSS, but none of its parts."""
    status = b"Name:\tpython\nVmSize:\t9000000 kB\nVmRSS:\t4194304 kB\nVmData:\t8000000 kB\n"
    read = procfs.read_file
    monkeypatch.setattr(
        procfs, "read_file", lambda path: status if path.endswith("/status") else read(path)
    )
    host = heapgraph.snapshot(native=False).host
    assert host.resident == 2**32 and "not itemised" in host.parts
    assert "tells only the total" in str(host) and not host.to_dict()["findings"]


def test_huge_pages_that_are_not_resident_get_a_note(monkeypatch):
    read = procfs.read_file
    more = {"/proc/self/status": b"HugetlbPages:\t6144 kB\n"}
    monkeypatch.setattr(procfs, "read_file", lambda path: read(path) + more.get(path, b""))
    notes = heapgraph.snapshot(native=False).host.to_dict()["notes"]
    assert any("6.0 MiB from the kernel's pool of huge pages" in note for note in notes)


@pytest.mark.parametrize("user", ["stand-in", pytest.param("torch", marks=needs_torch)])
def test_what_torchs_mimalloc_keeps_is_no_native_leak_and_its_remedy_works(program, tmp_path, user):
    if user == "stand-in":
        shutil.copy(under("mimalloc")["LD_PRELOAD"], tmp_path / "libc10.so")
    elif (
        b"mi_malloc" not in Path(torch.__file__).with_name("lib").joinpath("libc10.so").read_bytes()
    ):
        pytest.skip("this torch has no mimalloc")
    sick, cured = (
        json.loads(
            program(
                "kept_by_mimalloc",
                user,
                timeout=1200,
                env={"MIMALLOC_PURGE_DELAY": delay, "MIMALLOC_DECOMMIT_DELAY": delay},
            ).stdout
        )
        for delay in ("1000000", "0")
    )
    assert sick["growth"] > 200 * MIB and cured["growth"] < sick["growth"] / 3
    assert "MIMALLOC_PURGE_DELAY=0" in sick["diff"] and "MIMALLOC_PURGE_DELAY" not in cured["diff"]
    assert "mimalloc here, which cannot be read" in " ".join(sick["host"]["notes"])
    assert "leak" not in sick["diff"]
    assert [each["cause"] for each in sick["host"]["findings"]] == ["untrimmed"]


def test_earlier_snapshots_are_kept_apart():
    earlier = heapgraph.snapshot(native=False)
    earlier.holders()
    own = heapgraph.snapshot(native=False).diff(earlier).bytes_by_part["heapgraph's own"]
    assert own > sum(array.nbytes for array in earlier.graph.arrays().values())


@pytest.mark.parametrize("part", ["malloc's free space", "Python's free space"])
@pytest.mark.parametrize("in_child", [False, True])
def test_free_space_that_looking_leaves_is_not_headlined(part, in_child):
    graph = heapgraph.snapshot(native=False).graph
    earlier = replace(graph, facts=replace(graph.facts, in_child=in_child))
    ledger = graph.host_memory.copy()
    ledger[[graph.string(name) == part for name in ledger[:, 0]], 1] += graph.nbytes
    change = heapgraph.Snapshot(replace(earlier, host_memory=ledger)).diff(
        heapgraph.Snapshot(earlier)
    )
    assert change.bytes_by_part == {part: graph.nbytes}
    assert ("resident memory grew" in str(change)) == in_child


@needs_later_torch
def test_a_mapped_checkpoint_counts_as_far_as_it_is_resident(tmp_path):
    torch.save({f"w{n}": torch.ones(2**22) for n in range(4)}, tmp_path / "weights.pt")
    state = torch.load(tmp_path / "weights.pt", mmap=True)
    for _ in range(2):
        snapshot = assert_counts_as_resident(
            tmp_path / "weights.pt",
            lambda each: sum(each.retainers(state["w1"]).freed_bytes.values()),
        )
        answer = snapshot.retainers(state["w1"])
        assert answer.target.nbytes >= 64 * MIB and "weights.pt" in str(answer)
        assert "mapped from weights.pt" in str(snapshot) and "slice" not in str(answer)
        del answer
        state["w1"].sum()
    redacted = heapgraph.snapshot(redact=True, native=False)
    assert "mapped from a file" in str(redacted.retainers(state["w1"]))

    weight = torch.nn.Parameter(state.pop("w2"))
    state = None
    assert heapgraph.snapshot(native=False).retainers(weight).freed_bytes["cpu"] >= 64 * MIB


@needs_torch
def test_shared_memory_counts_in_full_and_says_so():
    memory = mmap.mmap(-1, 8 * MIB)
    for tensor in (
        torch.ones(2 * MIB).share_memory_(),
        torch.frombuffer(memory, dtype=torch.uint8),
    ):
        answer = heapgraph.snapshot(native=False).retainers(tensor)
        assert str(answer).startswith("8.0 MiB on cpu") and "in shared memory" in str(answer)


def test_a_memmap_is_a_storage_of_its_file(tmp_path):
    np.save(tmp_path / "rows.npy", np.ones(2**22))
    rows = np.load(tmp_path / "rows.npy", mmap_mode="r")
    assert "32.0 MiB mapped from rows.npy" in str(heapgraph.snapshot(native=False))
    for count in (0, len(rows) // 4, len(rows)):
        rows[:count].sum()
        assert_counts_as_resident(rows.filename, lambda each: each.retained(rows).get("cpu", 0))


def test_an_answer_says_if_its_memory_was_never_touched():
    source = """
        import heapgraph, numpy as np
        arrays = np.zeros(2**23), np.ones(2**23)
        print(["is resident" in str(heapgraph.snapshot().retainers(each)) for each in arrays])
    """
    assert run_python(source).stdout == "[True, False]\n"


def test_data_does_not_pass_for_the_header_of_a_block():
    earlier = heapgraph.snapshot(native=False)
    mapping = mmap.mmap(-1, 64 * MIB, mmap.MAP_PRIVATE)
    mapping.write(np.array([0, 0, 2, 1], np.uint32).tobytes() * (4 * MIB))
    change = heapgraph.snapshot(native=False).diff(earlier)
    assert change.bytes_by_part["other anonymous mappings"] == pytest.approx(64 * MIB, rel=0.1)


RANGES = st.lists(st.tuples(st.integers(0, 60), st.integers(0, 9)), max_size=8)


@given(RANGES, RANGES, st.integers(1, 7))
def test_ranges_agree_with_sets(first, second, step):
    def both(pairs):
        starts, sizes = np.array(pairs, np.int64).reshape(-1, 2).T
        return Ranges.of(starts, starts + sizes), {a + n for a, size in pairs for n in range(size)}

    (a, in_a), (b, in_b) = both(first), both(second)
    for ranges, members in ((a | b, in_a | in_b), (a & b, in_a & in_b), (a - b, in_a - in_b)):
        assert ranges.every(step).tolist() == sorted(n for n in members if n % step == 0)
        assert ranges.nbytes == len(members) and (ranges.starts < ranges.ends).all()
    assert a.shared_with(b) == len(in_a & in_b)
