"""Checks JSON against the tables of docs/json.md: every key, and the type of every value."""

import json
import re
from functools import cache
from pathlib import Path
from typing import NamedTuple

PAGE = Path(__file__).parents[1] / "docs" / "json.md"
SCALARS = {"int": (int,), "float": (int, float), "str": (str,), "bool": (bool,)}


class Key(NamedTuple):
    type: str
    description: str


@cache
def objects():
    """The keys of each object that the page describes."""
    found = {}
    for name, body in re.findall(r"(?ms)^### (\w+)\n(.*?)(?=^#|\Z)", PAGE.read_text()):
        base = re.search(r"has the keys of a \[(\w+)\]", body)
        found[name] = dict(found[base[1]]) if base else {}
        for keys, type, description in re.findall(r"(?m)^\| (`.*?`) \| `(.*?)` \| (.*) \|$", body):
            found[name] |= dict.fromkeys(re.findall(r"\w+", keys), Key(type, description))
    return found


def _check_object(value, name, where, is_command=False):
    keys = objects()[name]
    assert type(value) is dict, f"{where} is no {name}"
    assert not (extra := value.keys() - keys.keys()), f"{where} has undocumented keys: {extra}"
    for key, (expected, description) in keys.items():
        if description.startswith("Only the command"):
            assert (key in value) == is_command, f"{where}.{key}: {description}"
        elif not description.startswith("Only"):
            assert key in value, f"{where} lacks {key}"
        if key in value:
            _check(value[key], expected, f"{where}.{key}")


def _check(value, expected, where):
    if value is None and expected.endswith("?"):
        return
    expected = expected.removesuffix("?").replace("Bytes", "dict[str, int]")
    if expected in SCALARS:
        assert type(value) in SCALARS[expected], f"{where} is {value!r}, and no {expected}"
    elif inner := re.fullmatch(r"list\[(.*)\]", expected):
        assert type(value) is list, f"{where} is {value!r}, and no list"
        for at, item in enumerate(value):
            _check(item, inner[1], f"{where}[{at}]")
    elif inner := re.fullmatch(r"dict\[str, (.*)\]", expected):
        assert type(value) is dict, f"{where} is {value!r}, and no dict"
        for key, item in value.items():
            _check(item, inner[1], f"{where}[{key!r}]")
    else:
        _check_object(value, expected, where)


def documented(text):
    """Parse a command's JSON, and return it if it is as the page says."""
    content = json.loads(text)
    rest = dict(content)
    kind, version = rest.pop("kind"), rest.pop("version")
    (name,) = re.findall(rf"\| `{kind}` \| \[(\w+)\]", PAGE.read_text())
    assert version == 1
    _check_object(rest, name, kind, is_command=True)
    return content


def assert_documented(result, name):
    """Assert that a result's `to_dict()`, as JSON, is the page's object of that name."""
    _check(json.loads(json.dumps(result.to_dict())), name, name)
