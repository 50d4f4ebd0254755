"""Finds the function for which torch.compile has recorded the CUDA graphs of a private pool."""

import weakref
from collections import Counter
from types import CodeType
from typing import Any

from heapgraph.adapters.torch.api import Api
from heapgraph.adapters.torch.recording.sites import format_frame
from heapgraph.adapters.torch.segments import Pool
from heapgraph.system._process import instances_of
from heapgraph.system.introspect import member, member_type, stored_attribute


def _frame_number(compile_id: object) -> Any:
    """Return the part of a `CompileId` that is the same for each compilation of one function."""
    return stored_attribute(compile_id, "frame_id")


def _compiled_code(api: Api) -> dict[int, CodeType]:
    """Return the code that torch.compile has compiled, by its number."""
    entries_of = api.find("_C._dynamo.eval_frame._debug_get_cache_entry_list")
    references = member("torch._dynamo.convert_frame", "input_codes", "seen") if entries_of else []
    codes = (each() for each in references or [] if type(each) is weakref.ref)
    return {
        _frame_number(stored_attribute(entry, "compile_id")): code
        for code in codes
        if type(code) is CodeType
        for entry in entries_of(code)
    }


def compiled_functions(api: Api) -> dict[Pool, str]:
    """Give for each pool of torch.compile's the place of the function with most graphs in it."""
    kind = member_type("torch._inductor.cudagraph_trees", "CUDAGraphTreeManager")
    managers: list[object] = instances_of(kind) if kind else []
    places = {}
    codes = _compiled_code(api) if managers else {}
    for manager in managers:
        pool = stored_attribute(manager, "cuda_graphs_thread_pool")
        numbers = map(_frame_number, (stored_attribute(manager, "id_to_compile_id") or {}).values())
        for number, _ in Counter(n for n in numbers if n in codes).most_common(1 if pool else 0):
            code = codes[number]
            places[tuple(pool)] = format_frame(code.co_filename, code.co_firstlineno, code.co_name)
    return places
