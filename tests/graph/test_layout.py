"""The format can grow: tables are optional, facts have defaults, and old files are migrated."""

import json
import zipfile
from dataclasses import replace

import numpy as np
import pytest
from support import TESTS

import heapgraph
from heapgraph.graph import file
from heapgraph.graph.layout import REQUIRED, TABLES, Holds
from heapgraph.graph.migrations import VERSION
from heapgraph.graph.redact import redact
from heapgraph.graph.schema import Trait

FIXTURES = TESTS / "fixtures"
LATER_TABLES = [name for name in TABLES if name not in (*REQUIRED, "tensors", "storages", "frames")]


def answers(snapshot):
    results = [snapshot, snapshot.cycles(), *map(snapshot.retainers, snapshot.storages()[:5])]
    return "\n\n".join(map(str, results)) + "\n"


@pytest.mark.parametrize("version", range(1, VERSION + 1))
def test_a_file_of_each_version_gives_the_same_answers(version, tmp_path):
    """All the files are of one heap. The later ones have a row in each optional table too."""
    path = FIXTURES / f"version-{version}.heapgraph"
    assert json.loads(zipfile.ZipFile(path).read("manifest.json"))["version"] == version
    snapshot, expected = heapgraph.load(path), (FIXTURES / "answers.txt").read_text()
    snapshot.save(tmp_path / "again")
    assert answers(snapshot) == answers(heapgraph.load(tmp_path / "again"))
    ledger = "\n\nResident memory: 13.6 KiB\n  13.6 KiB python objects"
    if version > 1:  # whose row of `origins` shows that allocations were being recorded
        expected = expected.replace("Activations are", "Activations that were not recorded are")
        expected = expected.replace("; record_allocations() makes them exact", "")
    assert answers(snapshot).replace(ledger, "") == expected
    assert (ledger in answers(snapshot)) == (version > 1)


def test_a_trait_that_version_2_has_given_a_new_meaning_is_cleared(tmp_path):
    graph = file.load(FIXTURES / "version-1.heapgraph")
    types = graph.types.copy()
    types[0, 2] |= Trait.FINALIZER
    file.save(replace(graph, types=types), tmp_path / "file")
    assert len(file.load(tmp_path / "file").nodes_with(Trait.FINALIZER))
    old = rewritten(tmp_path / "file", lambda manifest: manifest.update(version=1))
    assert not len(file.load(old).nodes_with(Trait.FINALIZER))


def rewritten(path, change, extra=()):
    with zipfile.ZipFile(path) as source, zipfile.ZipFile(f"{path}.new", "w") as target:
        manifest = json.loads(source.read("manifest.json"))
        change(manifest)
        target.writestr("manifest.json", json.dumps(manifest))
        for name in [*source.namelist()[1:], *extra]:
            target.writestr(name, b"?" if name in extra else source.read(name))
    return f"{path}.new"


def test_missing_facts_have_defaults_and_unknown_facts_and_tables_are_passed_over(tmp_path):
    def change(manifest):
        del manifest["facts"]["rank"], manifest["facts"]["allocators"]
        manifest["facts"]["from_a_later_release"] = [{"any": "thing"}]

    snapshot = heapgraph.load(FIXTURES / "version-2.heapgraph")
    snapshot.save(tmp_path / "file")
    changed = heapgraph.load(rewritten(tmp_path / "file", change, ["later_table.npy"]))
    assert changed.to_dict() == snapshot.to_dict()


@pytest.mark.parametrize("name", LATER_TABLES)
def test_an_optional_table_is_saved_checked_and_redacted(name, tmp_path):
    graph, table = file.load(FIXTURES / "version-1.heapgraph"), TABLES[name]
    assert getattr(graph, name).shape[1] == len(table.columns)
    assert len(getattr(graph, name)) == 0 or name in ("positions", "shapes")  # by the migration
    rows, last_text = np.zeros((2, len(table.columns)), np.int64), len(graph.text_ends) - 2
    rows[:, table.columns_of(Holds.TEXT)] = last_text
    rows[:, table.columns_of(Holds.MODULE)] = -1
    rows[:, table.columns_of(Holds.NODE)] = graph.first_storage + np.arange(2)[:, None]
    file.save(redact(replace(graph, **{name: rows})), tmp_path / "file")
    loaded = file.load(tmp_path / "file")
    texts = getattr(loaded, name)[:, table.columns_of(Holds.TEXT)].ravel()
    assert len(getattr(loaded, name)) == 2
    assert {loaded.string(text) for text in texts} <= {graph.string(last_text), ""}
    first = "" if name == "residency" else graph.string(last_text)  # a file's name is data
    assert not len(texts) or loaded.string(texts[0]) == first

    for column in table.holds:
        damaged = rows.copy()
        damaged[1, table.columns[column]] = -2
        file.save(replace(graph, **{name: damaged}), tmp_path / "file")
        with pytest.raises(heapgraph.SnapshotFileError, match=f"{column.lower()} of {name}"):
            file.load(tmp_path / "file")
