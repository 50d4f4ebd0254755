"""Saving, loading, and files that are not what they should be."""

import io
import json
import os
import pickle
import random
import re
import shutil
import stat
import struct
import sys
import zipfile

import numpy as np
import pytest
from support import TESTS, needs_torch, run_python

import heapgraph
from heapgraph import SnapshotFileError
from heapgraph.graph import atomic, file, packing
from heapgraph.timelines import digests

FIXTURE = TESTS / "fixtures" / "version-1.heapgraph"


def answers(snapshot):
    storages = snapshot.storages()[:3]
    results = [snapshot, snapshot.cycles(), *map(snapshot.retainers, storages)]
    retained = [
        snapshot.retained(storage.referrers[0].source) for storage in storages if storage.referrers
    ]
    return [(str(result), result.to_dict()) for result in results], retained


def members(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def zipped(path, contents, method=zipfile.ZIP_STORED, folder=""):
    with zipfile.ZipFile(path, "w", method) as archive:
        for name, content in contents.items():
            archive.writestr(folder + name, content)
    return path


def npy(array):
    stream = io.BytesIO()
    np.save(stream, array)
    return stream.getvalue()


@pytest.mark.parametrize("compress", [False, True])
def test_a_loaded_snapshot_answers_as_the_live_one(compress, tmp_path):
    held = {"\udc80 é": np.zeros(10_000_000, "b")}
    live, path = heapgraph.snapshot(), tmp_path / "mémoire vive.heapgraph"
    live.save(path, compress=compress)
    path.chmod(0o444)
    loaded = heapgraph.load(path)
    assert answers(loaded) == answers(live)
    assert os.listdir(tmp_path) == [path.name]
    assert all(map(np.array_equal, loaded.graph.arrays().values(), live.graph.arrays().values()))
    assert compress or np.array_equal(np.load(path)["indices"], live.graph.indices)
    assert compress or loaded.graph.indices.ctypes.data % 64 == 0
    with pytest.raises(heapgraph.NotInSnapshotError, match="only its own nodes"):
        loaded.retainers(held)


@needs_torch
def test_a_file_opens_without_torch(tmp_path):
    source = """
        import sys, torch, heapgraph
        losses = [torch.ones(999, requires_grad=True).exp().sum()]
        snapshot = heapgraph.snapshot()
        snapshot.save(sys.argv[1])
        print(snapshot.retainers(snapshot.storages()[0]), snapshot)
    """
    reader = """
        import sys
        sys.modules["torch"] = None
        import heapgraph
        snapshot = heapgraph.load(sys.argv[1])
        print(snapshot.retainers(snapshot.storages()[0]), snapshot)
    """
    live = run_python(source, tmp_path / "file").stdout
    assert "SumBackward0" in live
    assert run_python(reader, tmp_path / "file").stdout == live


def test_the_version_1_fixture_opens_whole():
    snapshot = heapgraph.load(FIXTURE)
    activation = snapshot.storages()[0]
    answer = snapshot.retainers(activation)
    assert (activation.nbytes, activation.device, answer.verdict) == (16384, "cpu", "reachable")
    assert [reference.name for reference in answer.paths[0].references][:3] == [
        ".history",
        "[0]",
        ".grad_fn",
    ]
    assert activation.allocation_stack[-1] == "<string>:13 in step"
    assert [cycle.retained_bytes for cycle in snapshot.cycles()] == [{"cpu": 400}]
    assert snapshot.to_dict()["versions"]["heapgraph"] == "0.1.0"
    assert b"/" not in snapshot.graph.text.tobytes()


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
@pytest.mark.parametrize("folder", ["", "my snapshot/"])
def test_a_file_that_was_zipped_again_opens(method, folder, tmp_path):
    contents = dict(sorted(members(FIXTURE).items())) | {".DS_Store": b"x"}
    again = zipped(tmp_path / "again.zip", contents, method, folder)
    assert answers(heapgraph.load(again)) == answers(heapgraph.load(FIXTURE))


def with_manifest(**changes):
    contents = members(FIXTURE)
    return contents | {"manifest.json": json.dumps(json.loads(contents["manifest.json"]) | changes)}


class Bomb:
    def __reduce__(self):
        return sys.exit, ("the pickle was loaded",)


BAD_FILES = {
    "does not exist": lambda path: None,
    "is a directory": lambda path: path.mkdir(),
    "is empty": lambda path: path.touch(),
    "has no heapgraph manifest": lambda path: path.write_text("hello"),
    "torch's memory snapshot": lambda path: path.write_bytes(pickle.dumps(Bomb())),
    "written by torch.save": lambda path: zipped(path, {"model/data.pkl": b""}),
    "unpack it first": lambda path: zipped(path, {"inner.heapgraph": FIXTURE.read_bytes()}),
    "damaged: it is cut short": lambda path: path.write_bytes(FIXTURE.read_bytes()[:-30]),
    r"newer version of heapgraph \(format 4": lambda path: zipped(path, with_manifest(version=4)),
    "damaged: the manifest has no facts": lambda path: zipped(path, with_manifest(facts=[])),
    "wrong type": lambda path: zipped(
        path, members(FIXTURE) | {"flags.npy": npy(np.array([Bomb()]))}
    ),
    "claims to expand": lambda path: zipped(
        path, members(FIXTURE) | {"text.npy": npy(np.zeros(2**27, "B"))}, zipfile.ZIP_DEFLATED
    ),
    "other than deflate": lambda path: zipped(path, members(FIXTURE), zipfile.ZIP_BZIP2),
}


@pytest.mark.parametrize("message", BAD_FILES)
def test_a_bad_file_gets_an_error_that_says_why(message, tmp_path):
    BAD_FILES[message](tmp_path / "bad")
    with pytest.raises(SnapshotFileError, match=message):
        heapgraph.load(tmp_path / "bad")


def test_a_heap_that_packs_very_well_still_opens(tmp_path, monkeypatch):
    monkeypatch.setattr(file, "FREE_EXPANSION", 0)
    monkeypatch.setattr(file, "MAX_EXPANSION", 2)
    monkeypatch.setattr(packing, "BLOCK_ROWS", 7)
    original = heapgraph.load(FIXTURE)
    original.save(tmp_path / "file", compress=True)
    loaded = heapgraph.load(tmp_path / "file").graph.arrays().values()
    assert all(map(np.array_equal, loaded, original.graph.arrays().values()))


@pytest.mark.parametrize(
    ("rows", "message"), [(1, "too long"), (10**5, "cut short"), (10**11, "claims to expand")]
)
def test_a_packed_array_of_another_length_than_it_claims_is_refused(rows, message, tmp_path):
    heapgraph.load(FIXTURE).save(tmp_path / "file", compress=True)
    found = members(tmp_path / "file")
    header, _, packed = found["flags.packed"].partition(b"\n")
    claim = re.sub(rb"\(\d+,\), } *", b"(%d,), }" % rows, header).ljust(len(header))
    zipped(tmp_path / "bad", found | {"flags.packed": claim + b"\n" + packed})
    with pytest.raises(SnapshotFileError, match=message):
        heapgraph.load(tmp_path / "bad")


def test_a_flipped_bit_in_a_mapped_array_is_noticed(tmp_path):
    heapgraph.load(FIXTURE).save(tmp_path / "file")
    content = bytearray((tmp_path / "file").read_bytes())
    content[content.index(b"history")] ^= 1
    (tmp_path / "file").write_bytes(content)
    with pytest.raises(SnapshotFileError, match=r"checksum of 'text\.npy'"):
        heapgraph.load(tmp_path / "file")


@pytest.mark.slow
@pytest.mark.long
@pytest.mark.skipif(sys.platform != "linux", reason="needs a memory cap")
def test_fuzzed_files_load_soundly_or_are_refused(program):
    result = program("fuzz_files", FIXTURE, "fuzzed", 0, 600, env={"OPENBLAS_NUM_THREADS": "1"})
    loaded, refused = map(int, result.stdout.split())
    assert min(loaded, refused) > 100


def test_saving_over_a_mapped_file_does_not_disturb_its_reader(tmp_path):
    heapgraph.load(FIXTURE).save(tmp_path / "file")
    loaded = heapgraph.load(tmp_path / "file")
    heapgraph.snapshot().save(tmp_path / "file")
    assert answers(loaded) == answers(heapgraph.load(FIXTURE))


@pytest.mark.skipif(os.name != "posix", reason="needs a file size limit")
@pytest.mark.parametrize("fault", ["full", "killed"])
def test_a_failed_save_leaves_the_earlier_file_whole(fault, tmp_path):
    path = shutil.copy(FIXTURE, tmp_path / "file")
    result = run_python(
        """
        import resource, signal, sys, heapgraph
        snapshot = heapgraph.snapshot()
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, 500_000))
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL if sys.argv[2] == "killed" else signal.SIG_IGN)
        snapshot.save(sys.argv[1])
        """,
        path,
        fault,
        check=False,
    )
    assert path.read_bytes() == FIXTURE.read_bytes()
    if fault == "full":
        assert f"File too large: '{path}'" in result.stderr
        assert os.listdir(tmp_path) == ["file"]
    else:
        assert result.returncode < 0


def test_saving_to_a_bad_place_names_it(tmp_path):
    snapshot = heapgraph.load(FIXTURE)
    with pytest.raises(FileNotFoundError, match="nowhere"):
        snapshot.save(tmp_path / "nowhere" / "file")
    with pytest.raises(IsADirectoryError):
        snapshot.save(tmp_path)


needs_modes = pytest.mark.skipif(os.name != "posix", reason="needs file modes")
needs_root = pytest.mark.skipif(
    sys.platform != "linux" or os.geteuid() != 0, reason="needs other users"
)
USER, GROUP, STRANGER = 54321, 54322, 54323


@pytest.fixture
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


def mode_of(path):
    return stat.S_IMODE(os.stat(path).st_mode)


def earlier_file(path, mode, *owners):
    path.touch()
    if owners:
        os.chown(path, *owners)
    path.chmod(mode)
    return path


def let_stranger_read(path, attribute):
    """Set and return an ACL that admits the owner and STRANGER, and not the file's group."""
    entries = [(0x01, 6, -1), (0x02, 4, STRANGER), (0x04, 0, -1), (0x10, 4, -1), (0x20, 0, -1)]
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
    try:
        os.setxattr(path, attribute, acl)
    except (AttributeError, OSError) as error:
        pytest.skip(f"needs ACLs: {error}")
    return acl


@needs_modes
@pytest.mark.parametrize(
    ("earlier", "private", "meanwhile", "after"),
    [
        (None, False, 0o644, 0o644),
        (None, True, 0o600, 0o600),
        (0o644, True, 0o600, 0o600),
        *[(mode, False, 0o600, mode) for mode in (0o600, 0o400, 0o640, 0o664)],
    ],
)
def test_the_mode_is_never_wider_than_it_was(
    earlier, private, meanwhile, after, tmp_path, usual_umask
):
    path = tmp_path / "file"
    if earlier is not None:
        earlier_file(path, earlier)
    with atomic.replacing(path, private=private) as stream:
        assert mode_of(stream.fileno()) == meanwhile
    assert mode_of(path) == after


@needs_modes
def test_private_snapshots_and_digests_are_for_their_owner(tmp_path, usual_umask):
    file.save(file.load(FIXTURE), tmp_path / "file", private=True)
    digests.append(tmp_path / "digests", "{}")
    assert (mode_of(tmp_path / "file"), mode_of(tmp_path / "digests")) == (0o600, 0o600)


@needs_root
def test_saving_over_a_file_keeps_its_owner_and_group(tmp_path):
    path = earlier_file(tmp_path / "file", 0o640, USER, GROUP)
    heapgraph.load(FIXTURE).save(path)
    assert (path.stat().st_uid, path.stat().st_gid, mode_of(path)) == (USER, GROUP, 0o640)


@needs_root
def test_a_group_that_cannot_be_kept_gives_nobody_more(tmp_path):
    modes = {0o640: 0o600, 0o604: 0o600, 0o664: 0o644}
    paths = [earlier_file(tmp_path / str(mode), mode, USER, GROUP) for mode in modes]
    os.chown(tmp_path, USER, USER)
    source = f"""
        import os, sys
        from heapgraph.graph.atomic import replacing
        os.chroot(sys.argv[1]), os.chdir("/")  # the folders above it are root's alone
        os.setgroups([]), os.setgid({USER}), os.setuid({USER})
        for name in os.listdir():
            with replacing(name):
                pass
    """
    run_python(source, tmp_path)
    assert [mode_of(path) for path in paths] == list(modes.values())
    assert {path.stat().st_gid for path in paths} == {USER}


def test_saving_over_a_file_keeps_its_acl_and_inherits_none(tmp_path):
    plain, listed = earlier_file(tmp_path / "plain", 0o640), earlier_file(tmp_path / "acl", 0o600)
    acl = let_stranger_read(listed, atomic.ACL)
    let_stranger_read(tmp_path, "system.posix_acl_default")
    for path in (plain, listed):
        heapgraph.load(FIXTURE).save(path)
    assert os.getxattr(listed, atomic.ACL) == acl
    assert atomic.ACL not in os.listxattr(plain) and mode_of(plain) == 0o640


@pytest.mark.skipif(sys.platform != "linux", reason="needs names of any 255 bytes")
@pytest.mark.parametrize(
    "name",
    ["x" * 255, "堆" * 85, "x" + "🧠" * 63, "\udcff" * 255],
    ids=["latin", "chinese", "emoji", "undecodable"],
)
def test_the_longest_names_work(name, tmp_path):
    heapgraph.load(FIXTURE).save(tmp_path / name)
    assert os.listdir(tmp_path) == [name]
    assert answers(heapgraph.load(tmp_path / name)) == answers(heapgraph.load(FIXTURE))


def test_a_file_holds_no_values_and_a_redacted_one_no_keys(tmp_path):
    key, value, number = (random.Random(n).randbytes(8).hex() for n in range(3))
    by_customer = {key: {int(number[:12], 16): np.zeros(10_000_000, "b"), "value": value}}
    for redact in (False, True):
        snapshot = heapgraph.snapshot(redact=redact)
        snapshot.save(tmp_path / "file")
        content = (tmp_path / "file").read_bytes()
        assert value.encode() not in content
        assert (
            (key.encode() in content) == (str(int(number[:12], 16)).encode() in content) != redact
        )
    path = snapshot.retainers(next(iter(by_customer[key].values()))).paths[0]
    assert [reference.name for reference in path.references][:3] == [
        "by_customer",
        *["[<redacted>]"] * 2,
    ]
    assert answers(heapgraph.load(tmp_path / "file")) == answers(snapshot)
