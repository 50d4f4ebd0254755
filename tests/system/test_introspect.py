"""Reading a module, a class or an attribute runs none of the program's code."""

import sys
import types

from heapgraph.system.introspect import is_a, member, namespace_of, stored_attribute


def test_no_hook_runs(monkeypatch):
    calls = []

    def hook(*arguments):
        calls.append(arguments[1:])
        raise AttributeError

    hooks = {"__getattribute__": hook, "__getattr__": hook}
    meta = type("Meta", (type,), hooks | {"__instancecheck__": hook, "__subclasscheck__": hook})
    kind = meta("Kind", (), hooks | {"constant": 1})
    module, thing = type("Lazy", (types.ModuleType,), hooks)("lazy"), kind()
    thing.field, module.thing, module.Kind = 2, thing, kind
    monkeypatch.setitem(sys.modules, "lazy", module)
    calls.clear()
    found = [
        member("lazy", "Kind", "constant"),
        member("lazy", "thing", "field"),
        member("lazy", "thing", "missing", "further"),
        member("never imported", "thing"),
        stored_attribute(thing, "missing"),
        namespace_of(thing),
        namespace_of(1),
        is_a(thing, kind),
        is_a(module, kind),
    ]
    assert calls == []
    assert found == [1, 2, None, None, None, {"field": 2}, {}, True, False]
